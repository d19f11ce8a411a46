"""Execution of a command: one request to the service, and the output of its response."""

import json
import os
import sys
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx

from gpserve.cli.arguments import requires_file
from gpserve.cli.output import MEDIA_TYPES, select_format, write_output
from gpserve.cli.text import escape_to_one_line, print_diagnostic
from gpserve.client import Client
from gpserve.client.connection import ProgressCallback, Request, format_path
from gpserve.client.request_body import JSON, RequestBody, encode_json
from gpserve.client.results import decode_response
from gpserve.endpoints import Endpoint
from gpserve.errors import InvalidInput


def execute_command(arguments: Namespace) -> None:
    command: Endpoint = arguments.command
    output_path = None if arguments.output == "-" else arguments.output
    output_format = select_format(command, arguments.format, output_path)
    request = Request(
        command.method,
        format_path(command, {name: getattr(arguments, name) for name in command.path_parameters}),
        _build_body(command, arguments),
        MEDIA_TYPES[output_format] if command.tabular else JSON,
        command.writes,
        "always" if command.long_running else "never",
    )
    with _show_progress(arguments.quiet) as progress, _create_client(arguments, progress) as client:
        if key := command.listing_key:
            items = client.connection.fetch_all_pages(request.path, key, arguments.options)
            response = httpx.Response(200, json={key: items})
        else:
            callback = progress if command.long_running else None
            response = client.connection.execute_request(request, callback)
    if command.response:
        write_output(response, command, output_format, output_path)
    if not arguments.quiet:
        for note in _collect_notes(response, "seed" in arguments.options):
            print_diagnostic(f"Note: {note}")


def _build_body(command: Endpoint, arguments: Namespace) -> RequestBody:
    """Options go in the query string where possible, so that the service parses them by type."""
    if command.body == "json" and not command.is_operation:
        return encode_json(_parse_json_values(arguments.options))
    # Removing rows needs no input, so it must not consume the standard input of a script.
    only_removes = "remove" in arguments.options and arguments.file is None
    has_file = command.body in ("table", "binary") and not only_removes
    content = _read_input(arguments.file, requires_file(command)) if has_file else b""
    return RequestBody(content, query=arguments.options)


def _parse_json_values(options: Mapping[str, list[str]]) -> dict[str, Any]:
    """Parse each value as JSON, or else keep it as a string. A repeated flag becomes a list."""

    def parse_value(text: str) -> Any:
        try:
            return json.loads(text)
        except ValueError:
            return text

    parsed = {name: list(map(parse_value, values)) for name, values in options.items()}
    return {name: values[0] if len(values) == 1 else values for name, values in parsed.items()}


def _read_input(path: str | None, required: bool) -> bytes:
    """Read `path`, or standard input for None or "-". An optional input may be absent."""
    may_be_absent = path is None and not required
    if path is None or path == "-":
        source = "Standard input"
        content = b"" if may_be_absent and sys.stdin.isatty() else sys.stdin.buffer.read()
    else:
        source, content = path, Path(path).read_bytes()
    if not content and not may_be_absent:
        raise InvalidInput(f"{source} is empty.")
    return content


def _create_client(arguments: Namespace, progress: ProgressCallback | None) -> Client:
    if arguments.url or (os.environ.get("GPSERVE_URL") and not arguments.store):
        return Client(arguments.url, timeout=None)
    from gpserve.cli.local import create_local_client

    if progress:
        progress("loading (the first run also compiles, for up to a minute)", 0)
    client = create_local_client(arguments.store, arguments.command)
    if progress:
        progress("working", 0)
    return client


@contextmanager
def _show_progress(quiet: bool) -> Iterator[ProgressCallback | None]:
    """Show a progress bar, indeterminate until a job reports progress, and erase it on exit."""
    if quiet or not sys.stderr.isatty():
        yield None
        return
    from rich import console, progress

    with progress.Progress(
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.description}", markup=False),
        console=console.Console(stderr=True),
        transient=True,
    ) as bar:
        task = bar.add_task("working", total=None)
        yield lambda stage, fraction: bar.update(
            task,
            description=escape_to_one_line(stage),
            completed=fraction,
            total=1 if fraction else None,  # None leaves the total as it is.
        )


def _collect_notes(response: httpx.Response, has_seed_flag: bool) -> list[str]:
    """Read the notes and the seed from a JSON body, or from the headers of a file response."""
    headers = response.headers
    if headers.get("content-type") == JSON:
        metadata = decode_response(response)
    else:
        metadata = {
            key: json.loads(headers[f"gpserve-{key}"])
            for key in ("notes", "seed")
            if f"gpserve-{key}" in headers
        }
    notes = list(metadata.get("notes", ()))
    if metadata.get("seed") is not None and not has_seed_flag:
        notes.append(f"--seed {metadata['seed']} reproduces these samples.")
    return notes
