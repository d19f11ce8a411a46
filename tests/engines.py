"""An S3 server and a Dask cluster on loopback, for tests and the resilience benchmarks."""

import logging
import os
import secrets
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import httpx

ROOT = Path(__file__).parents[1]


@contextmanager
def start_s3_server():
    """Set the AWS_* variables, and yield a function that returns the URL of a new, empty store."""
    from moto.server import create_backend_app
    from werkzeug.serving import make_server

    app, lock = create_backend_app("s3"), threading.Lock()

    def handle_serially(environ, start_response):
        # S3 checks If-None-Match and writes atomically; moto does so only under a lock.
        with lock:
            return list(app(environ, start_response))

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, handle_serially, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    endpoint = f"http://127.0.0.1:{server.port}"
    # With static credentials, no client requests any from a cloud's metadata service.
    environment = {key: value for key, value in os.environ.items() if not key.startswith("AWS_")}
    environment |= {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_REGION": "us-east-1",
        "AWS_ALLOW_HTTP": "true",
        "NO_PROXY": "127.0.0.1",
    }
    try:
        with mock.patch.dict(os.environ, environment, clear=True):
            httpx.put(f"{endpoint}/models", timeout=120, trust_env=False).raise_for_status()
            yield lambda: f"s3://models/{secrets.token_hex(4)}"
    finally:
        server.shutdown()


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class DaskCluster:
    """A scheduler and workers in separate processes, with no nanny to restart them."""

    def __init__(self, workers, port=None):
        from distributed import Client

        port = port or find_free_port()
        self.address = f"tcp://127.0.0.1:{port}"
        self._processes = []
        self._start_process("scheduler", "--port", str(port))
        for _ in range(workers):
            self._start_process("worker", self.address, "--nthreads", "1", "--no-nanny")
        try:
            self.client = Client(self.address, timeout=120, set_as_default=False)
            self.client.wait_for_workers(workers, timeout=120)
        except BaseException:
            self._kill_processes()
            raise

    def get_busy_workers(self):
        """Return the processes of the workers that are running one of gpserve's operations."""
        addresses = [
            address
            for address, keys in self.client.processing().items()
            if any(key.startswith("gpserve-") for key in keys)
        ]
        pids = self.client.run(os.getpid, workers=addresses).values() if addresses else ()
        return [process for process in self._processes if process.pid in pids]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.close()
        self._kill_processes()

    def _start_process(self, role, *arguments):
        loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command = [sys.executable, "-m", f"distributed.cli.dask_{role}", *arguments, *loopback]
        environment = os.environ | {"PYTHONPATH": str(ROOT)}
        self._processes.append(
            subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL)
        )

    def _kill_processes(self):
        for process in self._processes:
            process.kill()
            process.wait()
