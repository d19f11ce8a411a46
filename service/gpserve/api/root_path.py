"""The path prefix behind a proxy, which may forward it or strip it."""

from collections.abc import Iterable
from urllib.parse import quote_from_bytes

from fastapi.responses import RedirectResponse
from starlette.types import ASGIApp, Receive, Scope, Send


class RootPathMiddleware:
    """Strips `root_path` from a request that has it, so that all routing sees unprefixed paths."""

    def __init__(self, app: ASGIApp, root_path: str, route_paths: Iterable[str]) -> None:
        self._app = app
        self._root_path = root_path
        self._route_segments = frozenset(map(_get_first_segment, route_paths))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path, root_path = scope.get("path", ""), self._root_path
        if path == root_path and _get_first_segment(path) not in self._route_segments:
            # The page's relative URLs resolve only from a path that ends with a slash.
            query = quote_from_bytes(scope["query_string"], safe="=&%+")
            redirect = RedirectResponse(f"{root_path}/{query and '?' + query}", 308)
            return await redirect(scope, receive, send)
        # With the prefix "/v1", a stripped "/v1/models" is told from "/v1/v1/models" by the rest.
        rest = path.removeprefix(root_path)
        if rest.startswith("/") and _get_first_segment(rest) in self._route_segments:
            scope["path"] = rest
        return await self._app(scope, receive, send)


def _get_first_segment(path: str) -> str:
    return path.removeprefix("/").partition("/")[0]
