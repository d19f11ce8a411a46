"""Parsing and writing JSON of any size without blocking the event loop for long.

Parsers and writers in C hold the GIL, so a thread does not help with a large document. One is
therefore parsed in a worker process, and written in slices.
"""

import codecs
import gc
import re
from collections.abc import Buffer, Callable, Iterator
from typing import Any

import numpy as np
from pydantic_core import from_json

from gpserve.errors import InvalidInput
from gpserve.gp.progress import Progress
from gpserve.schemas.serialisation import dump_json

# Parsing this much takes a few tens of milliseconds.
MAX_INLINE_BYTES = 4 * 2**20
SLICE_CELLS = 50_000
# The list that is X or its first column, and the bracket that opens the list's first item.
_X_PREFIX = re.compile(rb'"X"\s*:\s*(?:\{\s*"[^"]*"\s*:\s*)?\[\s*(?=([\[{]?))')
# By that bracket: the byte that occurs once per row, and the bytes after which that is not certain.
_ROW_MARKERS = {b"": (b",", b'"]'), b"[": (b"[", b'"'), b"{": (b"{", b"]")}


def parse_object(body: bytes) -> dict[str, Any]:
    """NaN and Infinity are accepted here, so that the code that rejects them can name the cell."""
    try:
        document = from_json(body.removeprefix(codecs.BOM_UTF8) or b"{}", allow_inf_nan=True)
    except ValueError as error:
        is_file = b"{" not in body[:100]
        hint = " For a file, send its own Content-Type, such as text/csv, or none." * is_file
        raise InvalidInput(f"The body is not valid JSON in UTF-8: {error}.{hint}") from None
    if not isinstance(document, dict):
        raise InvalidInput('The body should be a JSON object, as in {"X": [[0.5], [2.0]]}.')
    return document


def count_min_rows(body: bytes) -> int:
    """A lower bound on the rows of X, found without parsing, which takes seconds at the limit."""
    if not (match := _X_PREFIX.search(body)):
        return 0
    (marker, terminators), start, end = _ROW_MARKERS[match[1]], match.end(), len(body)
    for terminator in terminators:
        if (index := body.find(terminator, start, end)) >= 0:
            end = index
    offsets = range(start, end, MAX_INLINE_BYTES)  # In slices, since counting holds the GIL.
    marker_count = sum(body.count(marker, i, min(i + MAX_INLINE_BYTES, end)) for i in offsets)
    return marker_count + (marker == b",")


def run_parser[T](parser: Callable[[bytes], T], body: Buffer, _: Progress) -> T:
    """A worker's task. JSON has no cycles, and looking for them doubles the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        return parser(bytes(body))
    finally:
        if was_enabled:
            gc.enable()


def count_cells(value: object) -> int:
    """Roughly how many scalars `value` holds, assuming that a list's items are of equal size."""
    if isinstance(value, np.ndarray):
        return value.size
    if isinstance(value, dict):
        total = 0
        for item in value.values():  # This runs for every response, so arrays skip the call.
            total += item.size if type(item) is np.ndarray else count_cells(item)
        return total
    return len(value) * count_cells(value[0]) if isinstance(value, list) and value else 1


def dump_in_slices(value: object) -> Iterator[bytes]:
    cell_count = count_cells(value)
    if cell_count > SLICE_CELLS and isinstance(value, dict):
        for index, (key, item) in enumerate(value.items()):
            yield (b"," if index else b"{") + dump_json(key) + b":"
            yield from dump_in_slices(item)
        yield b"}"
    elif cell_count > SLICE_CELLS and isinstance(value, list | np.ndarray):
        items_per_slice = SLICE_CELLS * len(value) // cell_count
        for start in range(0, len(value), max(items_per_slice, 1)):
            yield b"," if start else b"["
            if items_per_slice:
                yield dump_json(value[start : start + items_per_slice])[1:-1]
            else:
                yield from dump_in_slices(value[start])
        yield b"]"
    else:
        yield dump_json(value)
