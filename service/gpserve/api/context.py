"""What the code that handles a request needs besides the request itself."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from fastapi.requests import HTTPConnection
from fastapi.routing import APIRoute
from starlette.types import Scope

from gpserve.operations.service import Service

if TYPE_CHECKING:
    from gpserve.api.auth import Authenticator
    from gpserve.api.metrics import Metrics
    from gpserve.api.transfers import TransferBudget

CONTEXT_KEY = "gpserve.context"


@dataclass(slots=True, eq=False)
class RequestContext:
    service: Service
    authenticator: Authenticator
    transfers: TransferBudget
    metrics: Metrics | None
    request_id: bytes
    headers: dict[bytes, bytes]
    """By lower-case name. Repeated headers are joined with commas, as RFC 9110 defines."""


def get_context(request: HTTPConnection) -> RequestContext:
    context: RequestContext = request.scope[CONTEXT_KEY]
    return context


def get_matched_route(scope: Scope) -> APIRoute | None:
    """The documented route that handles this request, if its path and its method have one."""
    route = scope.get("route")
    if isinstance(route, APIRoute) and route.include_in_schema and route.methods:
        method = "GET" if scope["method"] == "HEAD" else scope["method"]
        return route if method in route.methods else None
    return None
