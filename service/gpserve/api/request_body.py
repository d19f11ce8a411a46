"""The options and tables of a native request, from JSON, a file or a form."""

from collections.abc import Callable
from functools import partial
from hashlib import sha256
from pathlib import PurePath
from pickle import PickleBuffer
from typing import Any, NamedTuple

from fastapi import Request
from pydantic import BaseModel
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from gpserve.api.context import get_context
from gpserve.api.json_codec import MAX_INLINE_BYTES, count_min_rows, run_parser
from gpserve.api.media_types import (
    BINARY,
    FORM,
    JSON,
    TYPES_BY_SUFFIX,
    UPLOAD_HINT,
    detect_body_type,
    parse_content_type,
)
from gpserve.api.transfers import iterate_body, read_body
from gpserve.api.validation import ParsedInputs, parse_json_inputs, validate_fields
from gpserve.errors import InvalidInput, UnsupportedMedia
from gpserve.operations.request import IdempotencyKey, ModelReference
from gpserve.schemas.files import FileOptions
from gpserve.tables import read_file


class Payload(NamedTuple):
    data: bytes = b""
    media_type: str = ""
    form_fields: tuple[tuple[str, str], ...] = ()
    """The fields of a form other than its file. They count as part of the query string."""
    charset: str = ""


async def receive_payload(request: Request) -> Payload:
    media_type, charset = parse_content_type(get_context(request).headers.get(b"content-type", b""))
    if media_type == FORM:
        return await _receive_form(request)
    return Payload(await read_body(request), media_type, (), charset)


async def parse_payload[Options: BaseModel](
    request: Request,
    payload: Payload,
    schema: type[Options],
    query_options: dict[str, Any],
    reference: ModelReference | None = None,
) -> ParsedInputs[Options]:
    """`reference` is the model that the table is for, if any."""
    service, data = get_context(request).service, payload.data
    media_type = detect_body_type(data, payload.media_type)
    if media_type == JSON:
        if query_options and (keys := query_options.keys() & FileOptions.model_fields):
            raise InvalidInput(f'"{min(keys)}" is for a file, but the body is JSON. Leave it out.')
        if len(data) <= MAX_INLINE_BYTES:
            return parse_json_inputs(schema, query_options, data)
        if len(data) > 2 * service.settings.max_rows:
            row_count = await service.run_in_thread(count_min_rows, data)
            service.limits.check_count(
                "max_rows", row_count, "X has at least {} rows", "Send fewer"
            )
        parser = partial(parse_json_inputs, schema, query_options)
        return await parse_in_worker(request, parser, data)

    if "X" not in schema.model_fields:
        raise UnsupportedMedia(f'This route takes no table. Send "Content-Type: {JSON}".')
    file_fields = {k: v for k, v in query_options.items() if k in FileOptions.model_fields}
    other_fields = {k: v for k, v in query_options.items() if k not in file_fields}
    if payload.charset:
        file_fields.setdefault("encoding", payload.charset)
    options = validate_fields(schema, {**other_fields, "X": None})
    file_options = validate_fields(FileOptions, file_fields)
    max_cells = service.limits.max_file_cells
    features = (await service.load_model(reference)).model.encoding.features if reference else ()
    categories = [label for feature in features for label in feature.categories]
    table = await service.run_in_thread(
        read_file, data, media_type, file_options, max_cells, categories
    )
    return ParsedInputs(options, table)


async def parse_in_worker[T](request: Request, parser: Callable[[bytes], T], body: bytes) -> T:
    """`parser` should return arrays, since one object per cell would be slow to send back."""
    # A `PickleBuffer` is sent without being copied.
    task = partial(run_parser, parser, PickleBuffer(body))
    return await get_context(request).service.run_in_worker(task, request.receive)


async def fingerprint_request(
    request: Request, key: str | None, payload: Payload
) -> IdempotencyKey | None:
    """Pairs an Idempotency-Key with a digest of the request. A form's boundary is left out."""
    if not key:
        return None
    digest = sha256(ascii((request.scope["path"], request.scope["query_string"])).encode())
    digest.update(ascii(payload.form_fields).encode())
    await get_context(request).service.run_in_thread(digest.update, payload.data)
    return IdempotencyKey(key, digest.hexdigest())


async def _receive_form(request: Request) -> Payload:
    try:
        form = await MultiPartParser(request.headers, iterate_body(request)).parse()
    except MultiPartException as error:
        raise InvalidInput(f"The form cannot be parsed. {error.message} {UPLOAD_HINT}") from None
    try:
        files = [part for _, part in form.multi_items() if isinstance(part, UploadFile)]
        if len(files) != 1:
            raise InvalidInput(f"The form has {len(files)} files. Send one, as in -F file=@a.csv.")
        fields = tuple((key, part) for key, part in form.multi_items() if isinstance(part, str))
        # A part's own media type is unreliable: Windows labels CSV as Excel.
        suffix = PurePath(files[0].filename or "").suffix.lower()
        return Payload(await files[0].read(), TYPES_BY_SUFFIX.get(suffix, BINARY), fields)
    finally:
        await form.close()
