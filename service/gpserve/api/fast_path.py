"""Single predictions, in all three protocols, without FastAPI's routing and dependency injection.

Those cost several times as much as the prediction does. The endpoints are the routers' own, so a
request gets the same response on either path.
"""

from functools import lru_cache

from fastapi import Request, Response
from fastapi.routing import APIRoute
from starlette.types import ASGIApp, Receive, Scope, Send

from gpserve.api.context import CONTEXT_KEY, RequestContext
from gpserve.api.protocols import kserve, umbridge
from gpserve.api.routers import operations
from gpserve.operations.definitions.prediction import PREDICT
from gpserve.operations.spec import Access

# Enough for one point with the default limit on features.
MAX_BODY_BYTES = 64 * 2**10
# Keeps the cache of paths small.
_MAX_PATH_LENGTH = 200

# Each endpoint takes the request and its path parameters, and needs only `Access.PREDICT`.
_ENDPOINT_NAMES = {
    PREDICT.operation_id,
    umbridge.evaluate_model.__name__,
    umbridge.compute_gradient.__name__,
    umbridge.apply_jacobian.__name__,
    kserve.infer_model.__name__,
    kserve.infer_model_version.__name__,
}
_ROUTES = [
    route
    for router in (operations.router, umbridge.router, kserve.router)
    for route in router.routes
    if isinstance(route, APIRoute) and route.name in _ENDPOINT_NAMES
]


class FastPath:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_candidate = scope.get("method") == "POST" and len(scope["path"]) <= _MAX_PATH_LENGTH
        if not (is_candidate and (match := _match_route(scope["path"]))):
            return await self._app(scope, receive, send)
        route, path_parameters = match
        context: RequestContext = scope[CONTEXT_KEY]
        headers = context.headers
        if (
            int(headers.get(b"content-length", 0)) > MAX_BODY_BYTES
            or b"origin" in headers  # needs the CORS middleware
            or (scope["query_string"] and route.path != PREDICT.path)  # a dependency refuses it
        ):
            return await self._app(scope, receive, send)
        scope["route"] = route
        context.authenticator.authorise_headers(headers, Access.PREDICT)
        response: Response = await route.endpoint(Request(scope, receive), **path_parameters)
        return await response(scope, receive, send)


@lru_cache(maxsize=4096)
def _match_route(path: str) -> tuple[APIRoute, dict[str, str]] | None:
    for route in _ROUTES:
        if match := route.path_regex.match(path):
            return route, match.groupdict()
    return None
