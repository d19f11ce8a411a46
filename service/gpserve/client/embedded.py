"""The in-process service: the server's ASGI application on an event loop in a thread."""

import asyncio
import shutil
import tempfile
import threading
import weakref
from concurrent.futures import Future
from multiprocessing.util import Finalize
from os import PathLike
from typing import Any

import httpx

from gpserve.api.app import create_app
from gpserve.errors import did_you_mean
from gpserve.operations.service import Service
from gpserve.settings import Settings

# These override the environment: the service has one process and no socket.
_FIXED_SETTINGS = {"host": "localhost", "api_key": None, "predict_key": None, "workers": 1}
# These override the environment too, but the caller may set them.
_DEFAULT_SETTINGS = {"scheduler": None, "metrics": False, "drain_seconds": 0}


class EmbeddedTransport(httpx.BaseTransport):
    """An httpx transport that starts a service and passes each request to it without a socket."""

    def __init__(self, store: str | PathLike[str] | None, overrides: dict[str, Any]) -> None:
        """With `store=None`, the store is a temporary directory that `close` removes."""
        _validate_overrides(overrides)
        remove_store = None
        if store is None:
            store = tempfile.mkdtemp(prefix="gpserve-local-")
            # Unlike `atexit`, Finalize runs when a child process exits, and only in its creator.
            remove_store = Finalize(None, shutil.rmtree, (store, True), exitpriority=0)
            overrides = {"cache_dir": None, **overrides}
        settings = Settings(**{**_DEFAULT_SETTINGS, **overrides, **_FIXED_SETTINGS, "store": store})
        started: Future[tuple[asyncio.AbstractEventLoop, httpx.ASGITransport]] = Future()
        stop_requested: Future[None] = Future()
        coroutine = _run_service(settings, started, stop_requested, remove_store)
        self._thread = threading.Thread(target=asyncio.run, args=[coroutine], daemon=True)
        self._thread.start()
        self._loop, self._asgi_transport = started.result()
        self._request_stop = weakref.finalize(self, stop_requested.set_result, None)
        # Shutdown starts threads, which is not allowed while the interpreter exits.
        self._request_stop.atexit = False

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        future = asyncio.run_coroutine_threadsafe(self._forward_request(request), self._loop)
        try:
            return future.result()
        finally:
            future.cancel()  # stops the operation after a KeyboardInterrupt

    def close(self) -> None:
        self._request_stop()
        self._thread.join()

    async def _forward_request(self, request: httpx.Request) -> httpx.Response:
        response = await self._asgi_transport.handle_async_request(request)
        content = await response.aread()
        return httpx.Response(response.status_code, headers=response.headers, content=content)


def _validate_overrides(overrides: dict[str, Any]) -> None:
    """Raise TypeError for a setting that does not exist or that could not take effect."""
    for name, value in overrides.items():
        if name not in Settings.model_fields:
            hint = did_you_mean(name, Settings.model_fields)
            raise TypeError(f"There is no setting {name!r}.{hint}")
        if name == "port" or _FIXED_SETTINGS.get(name, value) != value:
            raise TypeError(
                f"The setting {name!r} applies only to `gpserve serve`: Client.local runs in one "
                "process and opens no port. Omit it."
            )


async def _run_service(
    settings: Settings,
    started: Future[Any],
    stop_requested: Future[None],
    remove_store: Finalize[None] | None,
) -> None:
    """Run the application's lifespan, and resolve `started` with its event loop and transport."""
    try:
        app = create_app(settings, Service(settings))
        async with app.router.lifespan_context(app):
            started.set_result((asyncio.get_running_loop(), httpx.ASGITransport(app)))
            await asyncio.wrap_future(stop_requested)
    except Exception as error:
        started.set_exception(error)
    finally:
        if remove_store:
            remove_store()
