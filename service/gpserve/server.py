"""Runs the service on a port: its key, socket, worker processes and shutdown."""

import asyncio
import gc
import logging
import multiprocessing
import os
import secrets
import signal
import socket
import sys
import threading
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory
from types import FrameType
from typing import TYPE_CHECKING, cast

import uvicorn
from pydantic import SecretStr
from uvicorn.supervisors import Multiprocess

from gpserve.api.http_protocol import HttpProtocol
from gpserve.api.logs import build_log_config
from gpserve.errors import GPServeError
from gpserve.jobs import create_executor
from gpserve.settings import Settings
from gpserve.store.backends.filesystem import create_private_directory, sync_file

if TYPE_CHECKING:
    from starlette.types import ASGIApp

    from gpserve.operations.service import Service

log = logging.getLogger("gpserve.server")
# Longer than a load balancer's usual minute, so that it never reuses a connection that is closing.
KEEP_ALIVE_SECONDS = 75
# Concurrent requests hold more objects than Python's default, so it would collect constantly.
GC_THRESHOLD = 10_000
# A request releases the GIL several times, and each time a busy thread may keep it this long.
GIL_SWITCH_SECONDS = 0.0005


def serve(settings: Settings) -> None:
    """Serves until SIGTERM or SIGINT, then lets running work end. Raises if it cannot start."""
    settings, key_file = ensure_api_key(settings)
    with _open_listener(settings) as listener, suppress(KeyboardInterrupt):
        config = uvicorn.Config(
            partial(_load_app, settings),
            factory=True,
            lifespan="on",
            workers=settings.workers,
            log_config=build_log_config(settings.log_level),
            access_log=False,
            proxy_headers=False,
            server_header=False,
            http=cast(
                "type[asyncio.Protocol]",
                partial(HttpProtocol, write_timeout=settings.transfer_timeout_seconds),
            ),
            ws="none",
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            # The service cancels its operations first. This ends transfers that are under way.
            timeout_graceful_shutdown=round(settings.drain_seconds) + 1,
            timeout_worker_healthcheck=60,
        )
        _log_startup(settings, listener, key_file)
        # Uvicorn raises the signal again once it has drained; that is a clean exit.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        if settings.workers == 1:
            uvicorn.Server(config).run([listener])
            return
        with TemporaryDirectory(prefix="gpserve-metrics-") as directory:
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = directory
            supervisor = Multiprocess(config, [listener])
            supervisor.run()
        if any(
            worker.exitcode == uvicorn.config.STARTUP_FAILURE for worker in supervisor.processes
        ):
            raise GPServeError("A worker could not start. The log above says why.")


def ensure_api_key(settings: Settings) -> tuple[Settings, Path | None]:
    """The settings with a generated key if they need one, and the file that holds it."""
    if settings.api_key or (settings.no_auth and not settings.predict_key):
        return settings, None
    if settings.is_remote:
        raise GPServeError(
            "Replicas on a bucket need one key that they all know. Set GPSERVE_API_KEY or, if "
            "something else guards them, GPSERVE_NO_AUTH=true."
        )
    if settings.is_loopback and not settings.predict_key:
        return settings, None
    path = (settings.key_file or Path(settings.store, "api-key")).absolute()
    try:
        key = _read_or_create_key(path)
    except OSError as error:
        raise GPServeError(
            f"A key cannot be kept in {path}: {error.strerror}. Set GPSERVE_API_KEY."
        ) from None
    if not key:
        raise GPServeError(f"{path} is empty. Delete it to get a new key, or set GPSERVE_API_KEY.")
    return settings.model_copy(update={"api_key": SecretStr(key)}), path


def _read_or_create_key(path: Path) -> str:
    if not path.exists():
        create_private_directory(path.parent)
        # The temporary file is private from the start, and linking publishes it atomically.
        with NamedTemporaryFile("w", dir=path.parent) as file, suppress(FileExistsError):
            print(secrets.token_urlsafe(32), file=file, flush=True)
            sync_file(file.fileno())
            path.hardlink_to(file.name)
    return path.read_text().strip()


def _open_listener(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except OSError as error:
        raise GPServeError(
            f"Cannot listen on {settings.host}, port {settings.port}: {error.strerror}. "
            "Choose another with --host or --port."
        ) from None


def _log_startup(settings: Settings, listener: socket.socket, key_file: Path | None) -> None:
    host = f"[{settings.host}]" if ":" in settings.host else settings.host
    url = f"http://{host}:{listener.getsockname()[1]}"
    log.info("Starting on %s (the first start also compiles)", url, extra={"fields": {"url": url}})
    if key_file:
        log.warning("Requests need the key that is in %s", key_file)
    elif not (settings.api_key or settings.is_loopback):
        log.warning("There is no key: whoever can reach this port can read and delete models.")


def _load_app(settings: Settings) -> ASGIApp:
    """Runs in each process that serves requests, on its event loop."""
    # Imports make little garbage, and looking for it would take a fifth of the start.
    gc.disable()
    try:
        executor = create_executor(settings)
        # Imported only now, so that the training workers start while this process loads.
        from gpserve.api.app import create_app
        from gpserve.operations.service import Service

        service = Service(settings, executor)
    except GPServeError as error:
        log.error("%s", error)
        sys.exit(uvicorn.config.STARTUP_FAILURE)
    _drain_on_signals(service)
    if parent := multiprocessing.parent_process():
        threading.Thread(target=_exit_with_parent, args=(parent,), daemon=True).start()
    return create_app(settings, service, _tune_runtime_when_ready)


def _drain_on_signals(service: Service) -> None:
    """The service starts its drain clock at the signal, not once uvicorn has done waiting."""
    loop, stop_listening = asyncio.get_running_loop(), signal.getsignal(signal.SIGTERM)
    assert callable(stop_listening)

    def handle_signal(number: int, frame: FrameType | None) -> None:
        loop.call_soon_threadsafe(service.begin_drain)
        stop_listening(number, frame)

    signal.signal(signal.SIGTERM, handle_signal)
    signal.signal(signal.SIGINT, handle_signal)


async def _tune_runtime_when_ready(service: Service) -> None:
    try:
        await service.wait_until_ready()
    except Exception:
        log.exception("The numerical code cannot be loaded, so the server will never be ready.")
        return
    finally:
        # What is loaded by now lives for ever, and walking it makes a full collection a long stall.
        gc.freeze()
        gc.enable()
    gc.set_threshold(GC_THRESHOLD)
    sys.setswitchinterval(GIL_SWITCH_SECONDS)
    log.info("Ready")


def _exit_with_parent(parent: multiprocessing.process.BaseProcess) -> None:
    """A worker whose supervisor was killed would otherwise keep the port."""
    parent.join()
    os.kill(os.getpid(), signal.SIGTERM)
