"""What `Client` and `Model` share: turning a method call into a request to an endpoint."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import httpx

from gpserve.client.connection import (
    Connection,
    JobPolicy,
    ProgressCallback,
    Request,
    format_path,
)
from gpserve.client.request_body import JSON, RequestBody, encode_json, encode_query
from gpserve.client.results import NPZ
from gpserve.client.tables import Data
from gpserve.endpoints import MODEL_PATH, Endpoint
from gpserve.endpoints.generated import ENDPOINTS
from gpserve.schemas.catalog import Entry

_PREFER_NPZ = f"{NPZ}, {JSON};q=0.5"
# For a smaller request, opening an NPZ archive takes longer than parsing the response as JSON.
_MIN_NPZ_REQUEST_BYTES = 2000


class Resource(ABC):
    connection: Connection

    def _call_endpoint(
        self,
        endpoint_name: str,
        options: Mapping[str, Any] | None = None,
        X: Data = None,
        y: Data = None,
        *,
        progress: ProgressCallback | None = None,
        returns_arrays: bool = False,
        **path_parameters: str,
    ) -> httpx.Response:
        """For an endpoint with a binary body, `X` is its content."""
        endpoint, options = ENDPOINTS[endpoint_name], options or {}
        match endpoint.body:
            case "table":
                body = self._encode_tables(endpoint, X, y, options)
            case "json":
                body = encode_json(options)
            case _:
                body = encode_query(options, X or b"")
        request = Request(
            endpoint.method,
            format_path(endpoint, self._get_path_parameters(endpoint) | path_parameters),
            body,
            _select_media_type(endpoint, body, options) if returns_arrays else JSON,
            endpoint.writes,
            _select_job_policy(endpoint, options),
        )
        return self.connection.execute_request(request, progress)

    def _list_entries(self, endpoint_name: str) -> list[Entry]:
        """Fetch all pages of a listing of model versions."""
        endpoint = ENDPOINTS[endpoint_name]
        path = format_path(endpoint, self._get_path_parameters(endpoint))
        items = self.connection.fetch_all_pages(path, str(endpoint.listing_key))
        return [Entry.model_validate(item, extra="ignore") for item in items]

    def _get_path_parameters(self, endpoint: Endpoint) -> dict[str, str]:
        """Return the path parameters that identify this resource."""
        return {}

    @abstractmethod
    def _encode_tables(
        self, endpoint: Endpoint, X: Data, y: Data, options: Mapping[str, Any]
    ) -> RequestBody: ...


def _select_media_type(endpoint: Endpoint, body: RequestBody, options: Mapping[str, Any]) -> str:
    """Prefer NPZ where the response may be large: for training rows, or for many query points."""
    if endpoint.body == "table":
        size = len(body.content)
        if isinstance(sample_count := options.get("n_samples"), Integral):
            size *= max(1, int(sample_count))
        return _PREFER_NPZ if size > _MIN_NPZ_REQUEST_BYTES else JSON
    return _PREFER_NPZ if endpoint.method == "GET" else JSON


def _select_job_policy(endpoint: Endpoint, options: Mapping[str, Any]) -> JobPolicy:
    """The body's size predicts the duration of a plain fit, but not of a search or an analysis."""
    if not endpoint.long_running:
        return "never"
    is_analysis = endpoint.path.startswith(MODEL_PATH) and not endpoint.writes
    is_search = options.get("search") is not None or options.get("select")
    return "always" if is_analysis or is_search else "if_large"
