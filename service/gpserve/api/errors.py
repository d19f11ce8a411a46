"""Exceptions as responses, in the error format of the request's protocol."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, NamedTuple

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import iter_route_contexts
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.routing import compile_path

from gpserve.api.auth import authorise_request
from gpserve.api.context import get_context, get_matched_route
from gpserve.api.media_types import JSON
from gpserve.api.openapi import describe_content
from gpserve.api.validation import describe_parameter_errors
from gpserve.errors import (
    Busy,
    GPServeError,
    InvalidInput,
    MethodNotAllowed,
    NotFound,
    RequestTimeout,
    Unauthorized,
    did_you_mean,
)
from gpserve.jobs.executors.base import classify_error
from gpserve.operations.service import CallerDisconnected
from gpserve.operations.spec import Access
from gpserve.schemas.base import Schema
from gpserve.schemas.kserve import InferError
from gpserve.schemas.problems import Problem
from gpserve.schemas.serialisation import dump_json
from gpserve.schemas.umbridge import BridgeError, BridgeErrorDetail

log = logging.getLogger("gpserve.request")

HANDLED_EXCEPTIONS = (
    GPServeError,
    RequestValidationError,
    HTTPException,
    ClientDisconnect,
    MemoryError,
    Exception,
)
_STATUS_DESCRIPTIONS = {
    401: "The key is missing or wrong.",
    403: "The key may not do this, or the request comes from another site.",
    404: "There is no such model, version, alias or job.",
    408: "The body arrived too slowly.",
    409: "The request conflicts with an earlier one or with what is stored.",
    413: "The request is over a limit.",
    415: "The body's media type or encoding is not supported.",
    422: "The input is not valid.",
    429: "The server is busy. Try again after `Retry-After` seconds.",
    503: "The server is starting or stopping, or cannot reach its store or workers.",
    507: "The store is full.",
}
# What a route that only reads the store can return.
LOOKUP_STATUSES = (401, 403, 404, 409, 422, 429, 503)


class _Route(NamedTuple):
    method: str
    template: str
    verb: str
    """The first word of the operation id."""


@dataclass(frozen=True)
class ErrorFormat:
    """How one protocol reports errors."""

    tag: str
    """The OpenAPI tag of the protocol's routes."""
    schema: type[Schema]
    build_body: Callable[[GPServeError], Schema]
    media_type: str = JSON
    bad_request_statuses: tuple[int, ...] = ()
    """The native statuses that this protocol reports as 400."""

    def map_status(self, status: int) -> int:
        return 400 if status in self.bad_request_statuses else status

    def describe_responses(
        self, statuses: Iterable[int] = _STATUS_DESCRIPTIONS
    ) -> dict[int | str, dict[str, Any]]:
        """The `responses` argument of a route that can return these statuses."""
        causes: dict[int, list[str]] = {}
        for status in statuses:
            causes.setdefault(self.map_status(status), []).append(_STATUS_DESCRIPTIONS[status])
        content = describe_content(self.schema, self.media_type)
        return {
            status: {"description": " ".join(sentences), "content": content}
            for status, sentences in sorted(causes.items())
        }


def _build_problem(error: GPServeError) -> Problem:
    problem_type = "/problems/" + error.title.lower().replace(" ", "-")
    return Problem(type=problem_type, title=error.title, status=error.status, detail=str(error))


def _build_bridge_error(error: GPServeError) -> BridgeError:
    error_type = "ModelNotFound" if isinstance(error, NotFound) else type(error).__name__
    return BridgeError(error=BridgeErrorDetail(type=error_type, message=str(error)))


def _build_infer_error(error: GPServeError) -> InferError:
    return InferError(error=str(error))


NATIVE_ERRORS = ErrorFormat("Native", Problem, _build_problem, "application/problem+json")
UMBRIDGE_ERRORS = ErrorFormat("UM-Bridge", BridgeError, _build_bridge_error, JSON, (404, 415, 422))
KSERVE_ERRORS = ErrorFormat(
    "Open Inference Protocol", InferError, _build_infer_error, JSON, (415, 422)
)


async def handle_exception(request: Request, exception: Exception) -> Response:
    error = _classify_exception(request, exception)
    route = get_matched_route(request.scope)
    error_format = NATIVE_ERRORS
    if request.scope["path"].startswith("/v2"):
        error_format = KSERVE_ERRORS
    elif route and UMBRIDGE_ERRORS.tag in route.tags:
        error_format = UMBRIDGE_ERRORS
    return Response(
        dump_json(error_format.build_body(error)),
        error_format.map_status(error.status),
        _build_error_headers(request, error),
        error_format.media_type,
    )


def _classify_exception(request: Request, exception: Exception) -> GPServeError:
    match exception:
        case GPServeError():
            return exception
        case RequestValidationError():
            return InvalidInput(describe_parameter_errors(exception.errors()))
        case HTTPException():
            return _explain_routing_failure(request)
        case ClientDisconnect():
            return CallerDisconnected("The caller has disconnected.")
        case MemoryError():
            return classify_error(exception)
    request_id = get_context(request).request_id.decode()
    log.error("unexpected error", exc_info=exception, extra={"fields": {"request_id": request_id}})
    return GPServeError(f"The server failed. Its log has the stack trace, under {request_id}.")


def _build_error_headers(request: Request, error: GPServeError) -> dict[str, str]:
    match error:
        case Busy():
            return {"retry-after": str(error.retry_after)}
        case Unauthorized():
            # No Basic challenge: a browser would keep the password and send it for any page.
            return {"www-authenticate": 'Bearer realm="gpserve"'}
        case MethodNotAllowed():
            return {"allow": ", ".join(_list_allowed_methods(request))}
        case RequestTimeout():
            return {"connection": "close"}
    return {}


def _explain_routing_failure(request: Request) -> GPServeError:
    try:
        authorise_request(request, Access.PREDICT)
    except GPServeError as error:
        return error
    path = request.scope["path"][:200]
    if methods := _list_allowed_methods(request):
        return MethodNotAllowed(f"{path} takes {', '.join(methods)}, not {request.method}.")
    hint = _suggest_route(path, _list_routes(request))
    root_path = get_context(request).service.settings.root_path
    return NotFound(f"There is nothing at {path}.{hint} {root_path}/docs lists every route.")


def _suggest_route(path: str, routes: list[_Route]) -> str:
    """A path such as /train ends in the verb of a route, but does not resemble its template."""
    last_segment = path.rstrip("/").rpartition("/")[2].casefold()
    with_verb = [f"{r.method} {r.template}" for r in routes if r.verb == last_segment]
    if nearest := get_close_matches(path, with_verb, n=1, cutoff=0):
        return f" Did you mean {nearest[0]}?"
    return did_you_mean(path, (route.template for route in routes))


def _list_allowed_methods(request: Request) -> list[str]:
    path = request.scope["path"]
    return [
        route.method
        for route in _list_routes(request)
        if compile_path(route.template)[0].match(path)
    ]


def _list_routes(request: Request) -> list[_Route]:
    """The documented routes."""
    return [
        _Route(method, route.path, (route.name or "").partition("_")[0])
        for route in iter_route_contexts(request.app.routes)
        if route.path and getattr(route, "include_in_schema", False)
        for method in route.methods or ()
    ]
