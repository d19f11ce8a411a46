"""The page at `/`: static files that call the public API, as any other client does."""

from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.staticfiles import StaticFiles

_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "connect-src 'self'",
    # Plotly writes its own style sheet, and draws heat maps as images.
    "style-src 'self' 'unsafe-inline'",
    "img-src 'self' data: blob:",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "X-Content-Type-Options": "nosniff",
    # Browsers ask whether a file has changed, so an upgrade never mixes old modules with new.
    "Cache-Control": "no-cache",
}

_page_files = StaticFiles(directory=Path(__file__).parent / "static")
_plotly_files = StaticFiles(packages=[("plotly", "package_data")])  # found, but not imported

router = APIRouter(include_in_schema=False)


@router.api_route("/", methods=["GET", "HEAD"])
async def get_index_page(request: Request) -> Response:
    return await get_static_file("index.html", request)


@router.api_route("/static/{path:path}", methods=["GET", "HEAD"])
async def get_static_file(path: str, request: Request) -> Response:
    files = _plotly_files if path == "plotly.min.js" else _page_files
    response = await files.get_response(path, request.scope)
    response.headers.update(_HEADERS)
    return response
