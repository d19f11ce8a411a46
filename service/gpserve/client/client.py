"""The client: its connection, and the operations that do not address a stored model."""

import os
from collections.abc import Mapping
from functools import partial
from os import PathLike
from typing import Any, Self, Unpack

import httpx

from gpserve.client.connection import Connection, ProgressCallback
from gpserve.client.generated.methods import ClientMethods
from gpserve.client.generated.options import ImportOptions, ImputeTableOptions, TrainOptions
from gpserve.client.generated.results import Imputation
from gpserve.client.imputation import restore_layout
from gpserve.client.model import Model
from gpserve.client.naming import apply_table_metadata, resolve_training_names
from gpserve.client.request_body import RequestBody, encode_tables
from gpserve.client.results import parse_response
from gpserve.client.tables import Data, FileSource, read_source
from gpserve.endpoints import Endpoint
from gpserve.errors import InvalidInput
from gpserve.schemas.catalog import Entry
from gpserve.schemas.jobs import Job
from gpserve.schemas.summary import Summary

_DEFAULT_URL = "http://127.0.0.1:8000"
_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")


class Client(ClientMethods):
    """A connection to a gpserve service. It is thread-safe."""

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        timeout: float | None = 600,
        retries: int = 3,
        transport: httpx.BaseTransport | None = None,
    ) -> None:
        """`url` and `api_key` default to GPSERVE_URL and GPSERVE_API_KEY.

        `timeout` is in seconds and applies to each response. A job has no timeout.
        """
        base_url = _parse_url(url or os.environ.get("GPSERVE_URL") or _DEFAULT_URL)
        key = (os.environ.get("GPSERVE_API_KEY", "") if api_key is None else api_key).strip()
        http = httpx.Client(
            base_url=base_url,
            headers={b"authorization": f"Bearer {key}".encode()} if key else None,
            timeout=httpx.Timeout(timeout, connect=10),
            transport=transport,
            # A proxy would resolve a loopback address to its own host.
            trust_env=base_url.host not in _LOOPBACK_HOSTS,
        )
        self.connection = Connection(http, retries)

    @classmethod
    def local(cls, store: str | PathLike[str] | None = None, **settings: Any) -> Self:
        """Run the service in this process. Without a `store`, `close` deletes the models."""
        from gpserve.client.embedded import EmbeddedTransport

        client = cls("http://localhost", "", transport=EmbeddedTransport(store, settings))
        client.connection = Connection(client.connection.http, retries=0, in_process=True)
        return client

    def close(self) -> None:
        self.connection.http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def train(
        self,
        X: Data,
        y: Data = None,
        *,
        progress: ProgressCallback | None = None,
        **options: Unpack[TrainOptions],
    ) -> Model:
        """Fit a model and store it. Without `y`, `target` names the target columns of `X`."""
        return self._parse_model(self._call_endpoint("train", options, X, y, progress=progress))

    def model(self, name: str, version: int | str | None = None) -> Model:
        """Open a stored model at a `version` number or alias. By default, follow the newest."""
        model = Model(self.connection, name if version is None else f"{name}@{version}")
        model.summary  # noqa: B018 (raises NotFound here instead of at the first query)
        return model

    def models(self) -> list[Entry]:
        """List the newest version of each model, sorted by name."""
        return self._list_entries("models")

    def import_model(
        self,
        source: FileSource,
        name: str | None = None,
        *,
        progress: ProgressCallback | None = None,
    ) -> Model:
        """Store the output of `Model.export`, given as a path, bytes or an open file."""
        options = ImportOptions(name=name)
        response = self._call_endpoint("import", options, read_source(source), progress=progress)
        return self._parse_model(response)

    def impute(
        self,
        X: Data,
        *,
        progress: ProgressCallback | None = None,
        **options: Unpack[ImputeTableOptions],
    ) -> Imputation:
        """Impute the missing values in each column of a table from the other columns."""
        response = self._call_endpoint("impute_table", options, X, progress=progress)
        return restore_layout(Imputation.from_response(response), X)

    def job(self, job_id: str) -> Job:
        """Return the status, progress and result of a job that any client submitted."""
        return parse_response(Job, self._call_endpoint("job", id=job_id))

    def cancel(self, job_id: str) -> Job:
        """Cancel a job, and return its status."""
        return parse_response(Job, self._call_endpoint("cancel", id=job_id))

    def _encode_tables(
        self, endpoint: Endpoint, X: Data, y: Data, options: Mapping[str, Any]
    ) -> RequestBody:
        X, options = apply_table_metadata(endpoint, X, y, options)
        return encode_tables(X, y, options, partial(resolve_training_names, options))

    def _parse_model(self, response: httpx.Response) -> Model:
        summary = parse_response(Summary, response)
        return Model(self.connection, summary.name, summary)


def _parse_url(url: str) -> httpx.URL:
    try:
        parsed = httpx.URL(url if "://" in url else f"http://{url}")
        if parsed.scheme in ("http", "https") and parsed.host:
            return parsed
    except httpx.InvalidURL:
        pass
    raise InvalidInput(f'"{url}" is not a valid URL. Use the form {_DEFAULT_URL}.')
