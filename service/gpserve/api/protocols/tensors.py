"""The input tensors of an Open Inference Protocol request, in JSON or binary, as one table."""

import math
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from gpserve.api.json_codec import parse_object
from gpserve.api.protocols.vectors import to_json_cells
from gpserve.api.validation import validate_fields
from gpserve.errors import InvalidInput
from gpserve.formatting import format_names
from gpserve.schemas.kserve import InferRequest, InputTensor, OpenParameters
from gpserve.tables import Table, from_array, from_json

_DTYPES = {"BOOL": np.dtype("?")} | {
    f"{name}{8 * size}": np.dtype(f"<{code}{size}")
    for name, code in (("FP", "f"), ("INT", "i"), ("UINT", "u"))
    for size in (1, 2, 4, 8)
    if (code, size) != ("f", 1)
}

Cells = np.ndarray | list[Any]


class ParsedInference(NamedTuple):
    request: InferRequest
    """Without its input tensors."""
    X: Table
    notes: list[str]


def parse_inference(json_length: int, features: tuple[str, ...], body: bytes) -> ParsedInference:
    inference = validate_fields(InferRequest, parse_object(body[:json_length]))
    remaining = memoryview(body)[json_length:]
    cells: list[Cells] = []
    for tensor in inference.inputs:
        size = tensor.parameters.binary_data_size if tensor.parameters else None
        if size is None:
            cells.append(_flatten_json_data(tensor))
        elif tensor.data:
            raise _build_tensor_error(
                tensor, "has both data and a binary_data_size. Send one of them"
            )
        elif size <= len(remaining):
            cells.append(_decode_binary_data(tensor, remaining[:size]))
            remaining = remaining[size:]
        else:
            raise _build_tensor_error(
                tensor, f"claims {size} bytes, but only {len(remaining)} follow the JSON"
            )
    if remaining:
        raise InvalidInput(
            f"{len(remaining)} bytes follow the JSON that no binary_data_size claims."
        )
    table = _build_table(inference.inputs, cells, features)
    notes = _describe_ignored_parameters(inference)
    inference.inputs.clear()
    return ParsedInference(inference, table, notes)


def _describe_ignored_parameters(inference: InferRequest) -> list[str]:
    """`parameters` is an open map at every level, so an unknown key gets a note and no error."""
    maps: list[OpenParameters | None] = [inference.parameters]
    maps += [tensor.parameters for tensor in inference.inputs]
    maps += [output.parameters for output in inference.outputs or ()]
    names = [name for parameters in maps if parameters for name in parameters.model_extra or ()]
    return [f"Ignored the unknown parameters {format_names(names)}."] if names else []


def _build_table(
    tensors: list[InputTensor], cells: list[Cells], features: tuple[str, ...]
) -> Table:
    first, flat = tensors[0], cells[0]
    is_column = first.name in features and (len(features) == 1 or first.name != "X")
    if len(tensors) == 1 and not is_column:
        # As with a flat list, a vector is one point unless the model has one feature.
        width = first.shape[-1] if len(first.shape) == 2 or len(features) > 1 else 1
        if isinstance(flat, np.ndarray):
            return from_array(flat.reshape(-1, width))
        return from_json([flat[i : i + width] for i in range(0, len(flat), width)], first.name)
    names = [tensor.name for tensor in tensors]
    for tensor in tensors:
        if tensor.shape not in (first.shape[:1], [first.shape[0], 1]):
            raise _build_tensor_error(
                tensor, f"is one feature, so its shape should be [{first.shape[0]}]"
            )
        if names.count(tensor.name) > 1:
            raise _build_tensor_error(tensor, "is sent twice")
    if all(isinstance(column, np.ndarray) for column in cells):
        return from_array(np.column_stack(cells), names)
    columns = (column if isinstance(column, list) else to_json_cells(column) for column in cells)
    return from_json(dict(zip(names, columns, strict=True)), "inputs")


def _flatten_json_data(tensor: InputTensor) -> list[Any]:
    data = tensor.data
    if not isinstance(data, list):
        raise _build_tensor_error(tensor, "needs a list as its data, or a binary_data_size")
    if data and isinstance(data[0], list):
        if any(not isinstance(row, list) or len(row) != tensor.shape[-1] for row in data):
            raise _build_tensor_error(
                tensor, f"has a row that does not fit its shape {tensor.shape}"
            )
        data = list(chain.from_iterable(data))
    _check_value_count(tensor, len(data))
    return data


def _decode_binary_data(tensor: InputTensor, raw: memoryview) -> Cells:
    if tensor.datatype == "BYTES":
        cells = _decode_strings(tensor, raw)
        _check_value_count(tensor, len(cells))
        return cells
    dtype = _DTYPES[tensor.datatype]
    _check_value_count(tensor, len(raw) / dtype.itemsize)
    return np.frombuffer(raw, dtype)


def _decode_strings(tensor: InputTensor, raw: memoryview) -> list[Any]:
    """Each string is its length in four bytes, then that many bytes of UTF-8."""
    cells: list[str] = []
    start = 0
    while start < len(raw):
        end = start + 4 + int.from_bytes(raw[start : start + 4], "little")
        if end > len(raw):
            raise _build_tensor_error(tensor, f"is truncated in item {len(cells)}")
        try:
            cells.append(str(raw[start + 4 : end], "utf-8"))
        except UnicodeDecodeError:
            raise _build_tensor_error(tensor, f"is not UTF-8 in item {len(cells)}") from None
        start = end
    return cells


def _check_value_count(tensor: InputTensor, count: float) -> None:
    if count != math.prod(tensor.shape):
        raise _build_tensor_error(
            tensor, f"has {count:.12g} values, which do not fill its shape {tensor.shape}"
        )
    if not count:
        raise _build_tensor_error(tensor, "is empty, but needs at least one point")


def _build_tensor_error(tensor: InputTensor, problem: str) -> InvalidInput:
    return InvalidInput(f'The input "{tensor.name[:100]}" {problem}.')
