"""A real gpserve process on a free loopback port, for tests."""

import os
import socket
import subprocess
import sys
import time
from http.client import HTTPResponse
from pathlib import Path

import httpx

START_TIMEOUT_SECONDS = 300  # the first start after an install compiles


class Server:
    """`url`, `http` (a client that sends the key, if one is set), `store`, `process`, `log()`."""

    def __init__(self, directory: Path, **settings):
        self.store = settings.setdefault("store", directory / "store")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = settings.setdefault("port", probe.getsockname()[1])
        environment = {k: v for k, v in os.environ.items() if not k.startswith("GPSERVE_")}
        environment |= {f"GPSERVE_{key.upper()}": str(value) for key, value in settings.items()}
        self._log = directory / "server.log"
        with self._log.open("ab") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "gpserve", "serve"],
                cwd=directory,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self.url = f"http://127.0.0.1:{port}"
        key = settings.get("api_key")
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=120, trust_env=False)

    def wait_until_ready(self):
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                if self.http.get("/readyz").is_success:
                    return self
            except httpx.TransportError:
                pass
            time.sleep(0.05)
        self.stop()
        raise RuntimeError(f"The server did not become ready:\n{self.read_log()}")

    def read_log(self) -> str:
        return self._log.read_text()

    def stop(self) -> int:
        """Sends SIGTERM, and returns the exit code."""
        self.http.close()
        self.process.terminate()
        try:
            return self.process.wait(60)
        finally:
            self.process.kill()

    def open_request(self, path, body=b"", length=None, headers=""):
        """A socket that has sent a POST with `body`, and declared `length` bytes of it."""
        connection = socket.create_connection(("127.0.0.1", self.http.base_url.port), timeout=120)
        length = len(body) if length is None else length
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n{headers}"
        connection.sendall(head.encode() + b"\r\n" + body)
        return connection


def read_response(connection):
    """The next response on a socket, of which only the status and headers have been read."""
    response = HTTPResponse(connection)
    response.begin()
    return response
