"""Receiving and sending bodies within limits on their size, their total memory and their rate."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Mapping

from fastapi import Request
from fastapi.responses import StreamingResponse
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from gpserve.api.context import CONTEXT_KEY, RequestContext, get_context
from gpserve.api.http_constants import BODY_COMPLETE_KEY, MIN_PROGRESS_BYTES
from gpserve.errors import Busy, RequestTimeout, TooLarge, UnsupportedMedia

# A larger body counts against the budget, and is sent in chunks of this size.
CHUNK_BYTES = 2**20


class TransferBudget:
    """The memory that the large request and response bodies of one process hold together."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._reservations: dict[RequestContext, int] = {}

    def reserve_bytes(self, owner: RequestContext, byte_count: int, *, force: bool = False) -> None:
        """Replaces the owner's reservation. A body that is alone may exceed the budget."""
        self.release_bytes(owner)
        reserved_bytes = sum(self._reservations.values())
        if reserved_bytes and reserved_bytes + byte_count > self._max_bytes and not force:
            raise Busy(
                "Other large requests and responses fill the memory for transfers "
                "(GPSERVE_MEMORY_BYTES). Send this request again in a moment."
            )
        self._reservations[owner] = byte_count

    def release_bytes(self, owner: RequestContext) -> None:
        self._reservations.pop(owner, None)


async def read_body(request: Request) -> bytes:
    scope = request.scope
    context: RequestContext = scope[CONTEXT_KEY]
    declared_bytes = _check_body_headers(context)
    if 0 < declared_bytes <= CHUNK_BYTES and BODY_COMPLETE_KEY in scope:
        if (body := (await request.receive()).get("body")) is None:
            raise ClientDisconnect
        return body  # type: ignore[no-any-return]
    chunks = [chunk async for chunk in iterate_body(request)]
    if sum(map(len, chunks)) <= CHUNK_BYTES:
        return b"".join(chunks)
    return await context.service.run_in_thread(b"".join, chunks)  # A large join releases the GIL.


async def iterate_body(request: Request) -> AsyncGenerator[bytes]:
    """Raises as soon as the body is known to be too large, too slow or over the budget."""
    context, loop = get_context(request), asyncio.get_running_loop()
    _check_body_headers(context)
    timeout = context.service.settings.transfer_timeout_seconds
    received_bytes, checkpoint_bytes, deadline, has_more = 0, 0, loop.time() + timeout, True
    while has_more:
        try:
            async with asyncio.timeout_at(deadline):
                message = await request.receive()
        except TimeoutError:
            raise RequestTimeout(
                f"The body stalled after {received_bytes:,} bytes: fewer than "
                f"{MIN_PROGRESS_BYTES:,} arrived in {timeout:g} seconds. Send it again, or raise "
                "GPSERVE_TRANSFER_TIMEOUT_SECONDS."
            ) from None
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        chunk, has_more = message.get("body", b""), message.get("more_body", False)
        received_bytes += len(chunk)
        _check_body_size(context, received_bytes)
        if received_bytes > CHUNK_BYTES:
            context.transfers.reserve_bytes(context, received_bytes)
        if received_bytes - checkpoint_bytes >= MIN_PROGRESS_BYTES:
            checkpoint_bytes, deadline = received_bytes, loop.time() + timeout
        yield chunk


def _check_body_headers(context: RequestContext) -> int:
    """Returns the declared length, which is 0 for a chunked body."""
    if context.headers.get(b"content-encoding", b"identity") != b"identity":
        raise UnsupportedMedia("The body is compressed. Send it without a Content-Encoding.")
    declared_bytes = int(context.headers.get(b"content-length", 0))
    _check_body_size(context, declared_bytes)
    return declared_bytes


def _check_body_size(context: RequestContext, byte_count: int) -> None:
    if byte_count > (limit := context.service.settings.max_body_bytes):
        raise TooLarge(
            f"The body is over the limit of {limit:,} bytes. Send Parquet, which is smaller, "
            "or fewer rows, or raise GPSERVE_MAX_BODY_BYTES."
        )


class LargeResponse(StreamingResponse):
    """Counts `memory_bytes` against the transfer budget until the last chunk has been sent."""

    def __init__(
        self,
        chunks: Iterable[bytes],
        memory_bytes: int,
        status: int,
        headers: Mapping[str, str] | None,
        media_type: str,
    ) -> None:
        super().__init__(_yield_between_chunks(chunks), status, headers, media_type)
        self._memory_bytes = memory_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        context: RequestContext = scope[CONTEXT_KEY]
        # A version that has been saved must be reported as saved.
        context.transfers.reserve_bytes(context, self._memory_bytes, force=self.status_code == 201)
        await super().__call__(scope, receive, send)


async def _yield_between_chunks(chunks: Iterable[bytes]) -> AsyncIterator[bytes]:
    for chunk in chunks:
        yield chunk
        await asyncio.sleep(0)  # Lets other requests run.
