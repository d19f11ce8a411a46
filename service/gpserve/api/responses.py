"""Results as responses: JSON, a table file or a NumPy archive."""

import io
import json
from collections.abc import Mapping, Sequence

import numpy as np
from fastapi import Request, Response

from gpserve.api import json_codec
from gpserve.api.context import get_context
from gpserve.api.media_types import JSON, NPZ, negotiate_response_type
from gpserve.api.transfers import CHUNK_BYTES, LargeResponse
from gpserve.operations.request import ModelReference
from gpserve.operations.result_columns import AxisLabels, get_field
from gpserve.operations.spec import AnySpec, Result
from gpserve.schemas.base import Schema
from gpserve.schemas.serialisation import dump_json
from gpserve.tables import PARQUET, write_file

# Proxies reject a response whose headers are longer than about four kilobytes.
_MAX_NOTES_HEADER_BYTES = 3000
# The memory of one scalar in an array, and in a list.
_ARRAY_CELL_BYTES = 8
_LIST_CELL_BYTES = 32
_JSON_CONTENT_TYPE = (b"content-type", JSON.encode())


class JsonBytesResponse(Response):
    """Serialised JSON. The base class builds its headers too slowly for a single prediction."""

    def __init__(self, body: bytes, status: int = 200) -> None:
        self.body, self.status_code, self.background = body, status, None
        self.raw_headers = [(b"content-length", b"%d" % len(body)), _JSON_CONTENT_TYPE]


def build_json_response(
    value: object, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    """Writes arrays directly, which is many times faster than through the response model."""
    if json_codec.count_cells(value) <= json_codec.SLICE_CELLS:
        body = dump_json(value)
        if headers is None and len(body) <= CHUNK_BYTES:
            return JsonBytesResponse(body, status)
        return build_bytes_response(body, JSON, headers, status)
    memory_bytes = CHUNK_BYTES + sum(
        json_codec.count_cells(item)
        * (_ARRAY_CELL_BYTES if isinstance(item, np.ndarray) else _LIST_CELL_BYTES)
        for item in (value.values() if isinstance(value, dict) else [value])
    )
    return LargeResponse(json_codec.dump_in_slices(value), memory_bytes, status, headers, JSON)


def build_bytes_response(
    body: bytes, media_type: str, headers: Mapping[str, str] | None = None, status: int = 200
) -> Response:
    if len(body) <= CHUNK_BYTES:
        return Response(body, status, headers, media_type)
    # In chunks, since a transport copies whatever it cannot send at once.
    chunks = (body[start : start + CHUNK_BYTES] for start in range(0, len(body), CHUNK_BYTES))
    headers = {**(headers or {}), "content-length": str(len(body))}
    return LargeResponse(chunks, len(body), status, headers, media_type)


async def build_result_response[Options: Schema](
    request: Request,
    spec: AnySpec[Options],
    result: Result,
    model_name: str | None,
    options: Options | None = None,
) -> Response:
    """The result in the format that the request accepts."""
    context = get_context(request)
    media_type = negotiate_response_type(context.headers.get(b"accept", b""))
    if media_type == JSON or (to_columns := spec.to_columns) is None:
        return build_json_response(result)
    service = context.service
    if media_type == NPZ:
        return build_bytes_response(await service.run_in_thread(_write_archive, result), NPZ)
    labels = AxisLabels()
    if model_name:
        reference = ModelReference(model_name, get_field(result, "version", int))
        encoding = (await service.load_model(reference)).model.encoding
        labels = AxisLabels(encoding.names, encoding.targets, getattr(options, "quantiles", None))
    body = await service.run_in_thread(lambda: write_file(to_columns(result, labels), media_type))
    headers = build_metadata_headers(
        result["version"], result.get("seed"), get_field(result, "notes", list)
    )
    charset = "" if media_type == PARQUET else "; charset=utf-8"
    return build_bytes_response(body, media_type + charset, headers)


def build_metadata_headers(version: object, seed: object, notes: Sequence[str]) -> dict[str, str]:
    """The fields that a file cannot hold. Each is JSON in ASCII, so none can break a header."""
    included_notes, remaining_bytes = [], _MAX_NOTES_HEADER_BYTES
    for note in notes:
        remaining_bytes -= len(json.dumps(note)) + 2
        if remaining_bytes < 0:
            included_notes.append("There are more notes. Ask for JSON to read them all.")
            break
        included_notes.append(note)
    fields = {"version": version, "seed": seed, "notes": included_notes}
    return {f"gpserve-{k}": json.dumps(value) for k, value in fields.items() if value is not None}


def _write_archive(result: Result) -> bytes:
    """The numeric arrays under their keys, and the rest of the result as UTF-8 under `json`."""
    arrays = {k: v for k, v in result.items() if isinstance(v, np.ndarray) and v.dtype != object}
    rest = dump_json({key: value for key, value in result.items() if key not in arrays})
    np.savez(file := io.BytesIO(), allow_pickle=False, json=np.frombuffer(rest, np.uint8), **arrays)
    return file.getvalue()
