"""HTTP requests that are encoded in advance, so that a timing excludes the client's encoding."""

import io
from collections.abc import Mapping
from typing import Any, NamedTuple

import httpx
import numpy as np
import orjson
import polars as pl

from benchmarks.data import Array, Split

CSV, PARQUET = "text/csv", "application/vnd.apache.parquet"
Columns = Mapping[str, Any]
_MAX_JSON_ROWS = 10_000


class Request(NamedTuple):
    path: str
    body: bytes = b""
    headers: Mapping[str, str] = {}
    method: str = "POST"

    def send(self, http: httpx.Client) -> httpx.Response:
        """Send the request, and raise `RuntimeError` on a 4xx or 5xx status."""
        response = http.request(
            self.method, self.path, content=self.body, headers=self.headers, timeout=None
        )
        if response.is_error:
            raise RuntimeError(
                f"{self.method} {self.path} returned {response.status_code}: {response.text[:500]}"
            )
        return response


def build_json_request(path: str, **body: Any) -> Request:
    content = orjson.dumps(body, option=orjson.OPT_SERIALIZE_NUMPY)
    return Request(path, content, {"Content-Type": "application/json"})


def build_file_request(
    path: str,
    table: Columns | pl.DataFrame,
    media_type: str = PARQUET,
    accept: str | None = None,
    **options: Any,
) -> Request:
    """Encode `table` as Parquet or CSV. `accept` defaults to the same media type."""
    frame, file = pl.DataFrame(table, nan_to_null=True), io.BytesIO()
    (frame.write_parquet if media_type == PARQUET else frame.write_csv)(file)
    query = {
        name: value if isinstance(value, str) else orjson.dumps(value).decode()
        for name, value in options.items()
    }
    headers = {"Content-Type": media_type, "Accept": accept or media_type}
    return Request(str(httpx.URL(path, params=query)), file.getvalue(), headers)


def build_tensor_request(model_name: str, X: Array, outputs: tuple[str, ...] = ()) -> Request:
    """Encode a KServe V2 inference request with binary input and output tensors."""
    size = {"binary_data_size": X.nbytes}
    header = {
        "inputs": [{"name": "X", "shape": X.shape, "datatype": "FP64", "parameters": size}],
        "parameters": {"binary_data_output": True},
    }
    if outputs:
        header["outputs"] = [{"name": name} for name in outputs]
    encoded = orjson.dumps(header)
    headers = {"Inference-Header-Content-Length": str(len(encoded))}
    return Request(f"/v2/models/{model_name}/infer", encoded + X.tobytes(), headers)


def name_columns(X: Array, y: Array | None = None) -> dict[str, Array]:
    """Name the columns x1, x2, … and y, as the service names those of a plain matrix."""
    table = {f"x{j + 1}": np.ascontiguousarray(column) for j, column in enumerate(X.T)}
    return table if y is None else table | {"y": y}


def build_training_request(model_name: str, split: Split, **options: Any) -> Request:
    """Encode the training rows as JSON, or as Parquet above `_MAX_JSON_ROWS` rows."""
    if len(split.y) > _MAX_JSON_ROWS:
        table = name_columns(split.X, split.y)
        return build_file_request("/v1/models", table, name=model_name, target="y", **options)
    return build_json_request("/v1/models", name=model_name, X=split.X, y=split.y, **options)


def build_csv_training_request(model_name: str, frame: pl.DataFrame, **options: Any) -> Request:
    """Encode `frame` as the CSV file that a user would upload. The last column is the target."""
    target = frame.columns[-1]
    return build_file_request("/v1/models", frame, CSV, name=model_name, target=target, **options)
