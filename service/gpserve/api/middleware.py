"""What surrounds every request: its context and id, its metrics and its log line."""

import asyncio
import itertools
import logging
import re
import secrets
from collections.abc import Awaitable
from time import perf_counter

from fastapi import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gpserve.api.auth import Authenticator
from gpserve.api.context import CONTEXT_KEY, RequestContext, get_matched_route
from gpserve.api.errors import handle_exception
from gpserve.api.metrics import Metrics
from gpserve.api.transfers import TransferBudget
from gpserve.errors import Unavailable
from gpserve.operations.service import Service

log = logging.getLogger("gpserve.request")

_SLOW_REQUEST_SECONDS = 1.0
_UNMATCHED_LABEL = "other"
_REQUEST_ID_PATTERN = re.compile(rb"[\w.:=-]{1,100}")


class RequestMiddleware:
    def __init__(self, app: ASGIApp, service: Service, metrics: Metrics | None) -> None:
        self._app = app
        self._service = service
        self._metrics = metrics
        self._authenticator = Authenticator(service.settings)
        self._transfers = TransferBudget(service.capacity.transfer_bytes)
        self._process_id = secrets.token_hex(6).encode()
        self._request_counter = itertools.count(1)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        start_time, status = perf_counter(), 0
        headers = _merge_headers(scope["headers"])
        request_id = headers.get(b"x-request-id")
        if not (request_id and _REQUEST_ID_PATTERN.fullmatch(request_id)):
            request_id = b"%s-%x" % (self._process_id, next(self._request_counter))
        scope[CONTEXT_KEY] = context = RequestContext(
            self._service, self._authenticator, self._transfers, self._metrics, request_id, headers
        )

        def send_with_request_id(message: Message) -> Awaitable[None]:
            nonlocal status
            if not status:
                status = message["status"]
                message["headers"] = [(b"x-request-id", request_id), *message["headers"]]
            return send(message)

        error: Exception | None = None
        try:
            await self._app(scope, receive, send_with_request_id)
        except Exception as raised:
            # FastAPI raises an unexpected exception again after it has been logged and answered.
            if status not in (0, 500):
                raise
            error = raised
        except asyncio.CancelledError:
            # uvicorn cancels the requests that outlast the drain.
            if status or not self._service.is_draining:
                raise
            error = Unavailable("The service stopped before this was done. Send it again.")
        finally:
            self._transfers.release_bytes(context)
        if error and not status:
            response = await handle_exception(Request(scope), error)
            await response(scope, receive, send_with_request_id)
        del error  # Its traceback refers to this frame.
        return self._record_request(scope, request_id, status, perf_counter() - start_time)

    def _record_request(self, scope: Scope, request_id: bytes, status: int, seconds: float) -> None:
        if route := get_matched_route(scope):
            method, template = scope["method"], route.path
        elif status >= 400:
            method = template = _UNMATCHED_LABEL
        else:
            return  # A static file.
        if self._metrics:
            self._metrics.count_request(method, template, status, seconds)
        # A log line costs a good part of a single prediction, so successful queries get none.
        # Neither do the routes without a key, which are probes that are expected to fail at times.
        is_notable = status != 200 and not (route and not route.dependencies)
        level = logging.INFO if is_notable or seconds > _SLOW_REQUEST_SECONDS else logging.DEBUG
        if log.isEnabledFor(level):
            fields = {
                "request_id": request_id.decode(),
                "method": method,
                "route": template,
                "status": status,
                "seconds": round(seconds, 6),
            }
            log.log(level, "request", extra={"fields": fields})


def _merge_headers(lines: list[tuple[bytes, bytes]]) -> dict[bytes, bytes]:
    headers = dict(lines)
    if len(headers) == len(lines):
        return headers
    values: dict[bytes, list[bytes]] = {}
    for name, value in lines:
        values.setdefault(name, []).append(value)
    return {name: b", ".join(parts) for name, parts in values.items()}
