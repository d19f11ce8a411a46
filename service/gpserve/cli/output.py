"""Output of a response: as tables on a terminal, or in a machine-readable format."""

import io
import os
import sys
from pathlib import Path

import httpx

from gpserve.cli.text import escape_control_characters
from gpserve.cli.views import TableView, build_views
from gpserve.client.request_body import JSON, PARQUET
from gpserve.endpoints import Endpoint
from gpserve.errors import InvalidInput

_FILE_FORMATS = {
    "csv": "text/csv",
    "tsv": "text/tab-separated-values",
    "json": JSON,
    "parquet": PARQUET,
}
# A table is rendered from Parquet, which distinguishes numbers from strings without quoting.
MEDIA_TYPES = _FILE_FORMATS | {"table": PARQUET}
# Responses that are a single table, although the service offers them only as JSON.
_SINGLE_TABLE_RESPONSES = ("ModelList", "VersionList", "AliasList", "Columns")


def select_format(command: Endpoint, requested: str | None, output_path: str | None) -> str:
    """Return the output format. Reject an unusable destination before any request is sent."""
    is_terminal = output_path is None and sys.stdout.isatty()
    if command.response == "binary":
        output_format = "binary"
    else:
        output_format = requested or _infer_format(command, output_path, is_terminal)
    if is_terminal and output_format in ("binary", "parquet"):
        raise InvalidInput("The result is binary, and the output is a terminal. Add --output FILE.")
    if output_path is not None:
        path = Path(output_path)
        if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
            raise InvalidInput(
                f'--output "{output_path}" cannot be written. It must be a writable file in an '
                "existing directory."
            )
    return output_format


def write_output(
    response: httpx.Response, command: Endpoint, output_format: str, output_path: str | None
) -> None:
    """Write to `output_path`, or to standard output if it is None."""
    is_terminal = output_path is None and sys.stdout.isatty()
    content = response.content
    if output_format == "table":
        from gpserve.cli.terminal import render_tables

        content = render_tables(_read_views(response, command), is_terminal).encode()
    elif output_format == "json":
        content += b"\n"
    elif output_format != "binary" and not command.tabular:
        from gpserve.tables import write_file

        content = write_file(_read_views(response, command)[0].columns, MEDIA_TYPES[output_format])
    if is_terminal and output_format != "table":
        content = escape_control_characters(content.decode()).encode()
    if output_path:
        Path(output_path).write_bytes(content)
    else:
        sys.stdout.buffer.write(content)
        sys.stdout.buffer.flush()


def _infer_format(command: Endpoint, output_path: str | None, is_terminal: bool) -> str:
    suffix = Path(output_path or "").suffix.lower().removeprefix(".")
    if suffix in _FILE_FORMATS:
        return suffix
    if suffix in ("xlsx", "xls"):
        raise InvalidInput(
            f'--output "{output_path}" names a workbook, which is not an output format. '
            "Use the suffix .csv, .tsv, .json or .parquet."
        )
    if is_terminal:
        return "table"
    return "csv" if command.tabular or command.response in _SINGLE_TABLE_RESPONSES else "json"


def _read_views(response: httpx.Response, command: Endpoint) -> list[TableView]:
    if not command.tabular:
        return build_views(command.response, response.json())
    import polars as pl

    return [TableView(pl.read_parquet(io.BytesIO(response.content)).to_dict())]
