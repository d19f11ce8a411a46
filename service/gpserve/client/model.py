"""The client's handle on a stored model."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, Self, Unpack

from gpserve.client.connection import Connection, ProgressCallback
from gpserve.client.generated.methods import ModelMethods
from gpserve.client.generated.options import ImputeOptions, ObserveOptions
from gpserve.client.generated.results import Imputation
from gpserve.client.imputation import restore_layout
from gpserve.client.request_body import ColumnNames, RequestBody, encode_tables
from gpserve.client.results import parse_response
from gpserve.client.tables import Columns, Data, is_labelled_series, to_unique_names
from gpserve.endpoints import Endpoint
from gpserve.schemas.catalog import Entry
from gpserve.schemas.summary import Summary


class Model(ModelMethods):
    """Returned by `Client.train`, `Client.model` and `Client.import_model`."""

    def __init__(
        self, connection: Connection, reference: str, summary: Summary | None = None
    ) -> None:
        """`reference` is `name`, `name@3` or `name@alias`. Queries use the `summary`'s version."""
        self.connection, self._reference, self._summary = connection, reference, summary
        self.name = reference.partition("@")[0]

    def __repr__(self) -> str:
        return f"Model({self._query_reference!r})"

    @property
    def summary(self) -> Summary:
        """The features and, for each target, the fitted kernel, noise, mean and scores."""
        return self._summary or parse_response(Summary, self._call_endpoint("show"))

    @property
    def version(self) -> int:
        return self.summary.version

    @property
    def features(self) -> list[str]:
        return self.summary.features

    @property
    def notes(self) -> list[str]:
        return self.summary.notes

    def impute(self, X: Data, **options: Unpack[ImputeOptions]) -> Imputation:
        """Impute missing feature values from the training rows."""
        response = self._call_endpoint("impute", options, X, returns_arrays=True)
        return restore_layout(Imputation.from_response(response), X)

    def observe(
        self,
        X: Data = None,
        y: Data = None,
        *,
        progress: ProgressCallback | None = None,
        **options: Unpack[ObserveOptions],
    ) -> Self:
        """Store a new version with rows added or removed, and return this object, which uses it."""
        response = self._call_endpoint("observe", options, X, y, progress=progress)
        is_pinned = "@" in self._reference
        if is_pinned or self._summary:
            self._summary = parse_response(Summary, response)
        if is_pinned:
            self._reference = self._query_reference
        return self

    def versions(self) -> list[Entry]:
        """List the versions, oldest first."""
        return self._list_entries("versions")

    def export(self, to: str | PathLike[str] | None = None) -> bytes:
        """Return the model as a file for `Client.import_model`, and write it to the path `to`."""
        content = self._call_endpoint("export").content
        if to is not None:
            Path(to).write_bytes(content)
        return content

    def delete(self) -> None:
        """Delete the version that the reference pins, or else every version."""
        self._call_endpoint("delete")

    @property
    def _query_reference(self) -> str:
        return f"{self.name}@{self._summary.version}" if self._summary else self._reference

    def _get_path_parameters(self, endpoint: Endpoint) -> dict[str, str]:
        if not endpoint.versioned:
            return {"name": self.name}
        return {"name": self._reference if endpoint.writes else self._query_reference}

    def _encode_tables(
        self, endpoint: Endpoint, X: Data, y: Data, options: Mapping[str, Any]
    ) -> RequestBody:
        if is_labelled_series(X) and X.index.isin(self.features).any():  # one row of a frame
            X = dict(zip(to_unique_names(X.index), X.tolist(), strict=True))
        return encode_tables(X, y, options, self._resolve_column_names)

    def _resolve_column_names(self, X: Columns, y: Columns | None) -> ColumnNames | None:
        if X.names and y is None:
            return ColumnNames([], [])  # saves the request for the summary
        summary = self.summary
        targets = [target.name for target in summary.targets]
        if y and y.names not in (None, targets):
            return None
        return ColumnNames(summary.features, targets)
