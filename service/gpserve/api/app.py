"""The FastAPI application."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from functools import cache
from typing import Any

from fastapi import FastAPI
from fastapi.middleware.cors import CORSMiddleware
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import HTMLResponse
from fastapi.routing import iter_route_contexts
from fastapi.staticfiles import StaticFiles
from starlette.types import ASGIApp, Receive, Scope, Send

from gpserve.api import page
from gpserve.api.errors import HANDLED_EXCEPTIONS, handle_exception
from gpserve.api.fast_path import FastPath
from gpserve.api.metrics import Metrics
from gpserve.api.middleware import RequestMiddleware
from gpserve.api.openapi import generate_specification
from gpserve.api.protocols import kserve, umbridge
from gpserve.api.root_path import RootPathMiddleware
from gpserve.api.routers import aliases, health, jobs, models, operations
from gpserve.operations.service import Service
from gpserve.settings import Settings

ROUTERS = (
    operations.router,
    models.router,
    aliases.router,
    jobs.router,
    umbridge.router,
    kserve.router,
    health.router,
)

type BackgroundTask = Callable[[Service], Coroutine[None, None, None]]


class App(FastAPI):
    def __init__(self, service: Service, *background_tasks: BackgroundTask) -> None:
        metrics = Metrics() if service.settings.metrics else None
        if metrics:
            background_tasks = (metrics.refresh_gauges, *background_tasks)
            service.query_observers.append(metrics.count_extrapolations)

        @asynccontextmanager
        async def run_service(_: FastAPI) -> AsyncIterator[None]:
            async with service:
                tasks = [asyncio.create_task(run(service)) for run in background_tasks]
                yield
                for task in tasks:
                    task.cancel()

        super().__init__(
            title="gpserve",
            lifespan=run_service,
            exception_handlers=dict.fromkeys(HANDLED_EXCEPTIONS, handle_exception),
            redirect_slashes=False,
            docs_url=None,
            redoc_url=None,
            # Its records of exceptions could quote users' data.
            telemetry={"tracing": False, "metrics": False, "logs": False},
        )
        for router in (*ROUTERS, page.router):
            self.include_router(router)
        self.add_api_route("/docs", get_docs_page, include_in_schema=False)
        self.mount("/swagger", StaticFiles(packages=[("fastapi_swagger", "resources")]))
        # Outside FastAPI's own middleware, which costs as much as a single prediction does.
        self._entry_point: ASGIApp = RequestMiddleware(FastPath(super().__call__), service, metrics)
        self._prefix = service.settings.root_path
        if self._prefix:
            paths = [route.path for route in iter_route_contexts(self.routes) if route.path]
            self._entry_point = RootPathMiddleware(self._entry_point, self._prefix, paths)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._entry_point(scope, receive, send)

    def openapi(self) -> dict[str, Any]:
        return get_specification() | ({"servers": [{"url": self._prefix}]} if self._prefix else {})


def create_app(settings: Settings, service: Service, *background_tasks: BackgroundTask) -> FastAPI:
    """The app's lifespan starts and stops `service`, and runs `background_tasks` in between."""
    app = App(service, *background_tasks)
    if settings.allowed_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=settings.allowed_origins,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=["*"],
        )
    return app


@cache
def get_specification() -> dict[str, Any]:
    return generate_specification([route for router in ROUTERS for route in router.routes])


async def get_docs_page() -> HTMLResponse:
    return get_swagger_ui_html(
        title="gpserve API",
        openapi_url="openapi.json",
        swagger_js_url="swagger/swagger-ui-bundle.js",
        swagger_css_url="swagger/swagger-ui.css",
        swagger_favicon_url="swagger/favicon-32x32.png",
        swagger_ui_parameters={
            "validatorUrl": None,  # A validator would be sent the specification, on another host.
            "tryItOutEnabled": True,
            "defaultModelsExpandDepth": 0,  # Rendering every schema makes each click slow.
        },
    )
