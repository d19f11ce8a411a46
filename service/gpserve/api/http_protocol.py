"""uvicorn's HTTP/1.1 protocol, with fewer writes, no `Upgrade` and a timeout on stalled readers."""

from asyncio import TimerHandle, Transport
from typing import Any, cast

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from gpserve.api.http_constants import BODY_COMPLETE_KEY, MIN_PROGRESS_BYTES


class _HeadBuffer:
    """One response's transport, which sends the head together with the first part of the body.

    uvicorn writes them separately, and a write is an eighth of the time of a single prediction.
    """

    __slots__ = ("_head", "_transport")

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._head: bytes | None = None

    def write(self, data: bytes) -> None:
        if self._head is None:
            self._head = data
        else:
            self._transport.write(self._head + data)
            self._head = b""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)


class HttpProtocol(HttpToolsProtocol):
    def __init__(self, *arguments: Any, write_timeout: float, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._write_timeout = write_timeout
        self._write_timer: TimerHandle | None = None
        self._running_cycle: RequestResponseCycle | None = None

    def data_received(self, data: bytes | memoryview) -> None:
        """Parses a request with `Upgrade` again without that header, as RFC 9110, 7.8 allows.

        httptools treats whatever follows such headers as another protocol, so it drops the body.
        curl --http2 and Java's HttpClient send `Upgrade: h2c` with ordinary requests.
        """
        self._unset_keepalive_if_required()
        while self.parser is not None:
            try:
                self.parser.feed_data(data)
                return
            except httptools.HttpParserUpgrade as upgrade:
                if self.scope["method"] == "CONNECT":
                    self.send_400_response("CONNECT is not supported.")
                    return
                data = self._serialise_head_without_upgrade() + data[upgrade.args[0] :]
                self.parser = httptools.HttpRequestParser(self)
                self.parser.set_dangerous_leniencies(lenient_data_after_close=True)
            except httptools.HttpParserError:
                self.logger.warning("Invalid HTTP request received.")
                self.send_400_response("Invalid HTTP request received.")
                return

    def on_message_complete(self) -> None:
        self.scope[BODY_COMPLETE_KEY] = True  # type: ignore[literal-required]
        super().on_message_complete()

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._running_cycle = cycle
        # No body follows the head of "100 Continue", or that of a response to HEAD.
        if cycle.scope["method"] != "HEAD" and not cycle.waiting_for_100_continue:
            cycle.transport = cast(Transport, _HeadBuffer(cycle.transport))
        super()._start_asgi_task(cycle, app)

    def _should_upgrade(self) -> bool:
        """Keeps uvicorn from starting a request that `data_received` is about to parse again."""
        return True

    def _serialise_head_without_upgrade(self) -> bytes:
        method, version = self.scope["method"].encode(), self.scope["http_version"].encode()
        lines = [b"%s %s HTTP/%s" % (method, self.url, version)]
        lines += [b"%s: %s" % (name, value) for name, value in self.headers if name != b"upgrade"]
        return b"\r\n".join([*lines, b"", b""])

    def pause_writing(self) -> None:
        super().pause_writing()
        self._start_write_timer()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._cancel_write_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        # uvicorn tells the last request that it parsed, which under pipelining has not started.
        if self._running_cycle:
            self.cycle = self._running_cycle
        super().connection_lost(exc)
        self._cancel_write_timer()

    def _start_write_timer(self) -> None:
        buffered_bytes = self.transport.get_write_buffer_size()
        self._write_timer = self.loop.call_later(
            self._write_timeout, self._abort_if_stalled, buffered_bytes
        )

    def _cancel_write_timer(self) -> None:
        if self._write_timer:
            self._write_timer.cancel()

    def _abort_if_stalled(self, earlier_buffered_bytes: int) -> None:
        if earlier_buffered_bytes - self.transport.get_write_buffer_size() >= MIN_PROGRESS_BYTES:
            self._start_write_timer()
        else:
            self.transport.abort()  # `close` would wait for the buffer to be sent.
