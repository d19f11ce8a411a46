"""Load generation with `wrk`, and the baseline server that gpserve is compared with."""

import json
import os
import socket
import statistics
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import NamedTuple

import httpx

from benchmarks import REPOSITORY
from benchmarks.http_requests import Request

_WRK_SCRIPT = Path(__file__).with_name("post.lua")
_ROUND_COUNT = 7


class LoadResult(NamedTuple):
    seconds_per_request: float
    """The inverse of the throughput over all connections."""
    median_seconds: float
    p99_seconds: float


def run_wrk(http: httpx.Client, request: Request, connections: int, seconds: int = 1) -> LoadResult:
    request.send(http)  # Loads the model, and raises with the response body on an error.
    headers = dict(request.headers)
    if "Authorization" in http.headers:
        headers["Authorization"] = http.headers["Authorization"]
    command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "-s", str(_WRK_SCRIPT)]
    command += [f"-H{name}: {value}" for name, value in headers.items()]
    with NamedTemporaryFile() as body_file:
        body_file.write(request.body)
        body_file.flush()
        command += [str(http.base_url.join(request.path)), "--", body_file.name]
        output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    failure_count, request_count, *microseconds = json.loads(output.splitlines()[-1])
    if failure_count or not request_count:
        raise RuntimeError(
            f"{failure_count} of {request_count} requests to {request.path} failed:\n{output}"
        )
    elapsed, median, p99 = (value / 1e6 for value in microseconds)
    return LoadResult(elapsed / request_count, median, p99)


def time_interleaved(connections: int, *targets: tuple[httpx.Client, Request]) -> list[float]:
    """Return each target's median seconds per request. Rounds alternate to cancel drift."""
    rounds = [
        [run_wrk(*target, connections).seconds_per_request for target in targets]
        for _ in range(_ROUND_COUNT)
    ]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


@contextmanager
def start_baseline(**environment: str) -> Iterator[httpx.Client]:
    """Run `benchmarks.baseline`. The client's first request blocks until it has started."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        # Uvicorn treats an inherited socket as a Unix socket, and does not set TCP_NODELAY on it.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        command = [sys.executable, "-m", "uvicorn", "benchmarks.baseline:app", "--no-access-log"]
        command += ["--log-level=warning", f"--fd={listener.fileno()}"]
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        process = subprocess.Popen(
            command, cwd=REPOSITORY, env=os.environ | environment, pass_fds=[listener.fileno()]
        )
    try:
        with httpx.Client(base_url=url, trust_env=False) as http:
            yield http
    finally:
        process.kill()
        process.wait()
