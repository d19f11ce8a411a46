"""Sends SIGKILL during writes, and checks that every write is durable and atomic."""

import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import httpx
import numpy as np
import psutil

from benchmarks.internals import Server, wait_until
from benchmarks.resilience.common import (
    ASYNC_HEADERS,
    FIXED_MODEL,
    exit_with_report,
    fetch_stored_targets,
    generate_rows,
    parse_options,
)

MAX_VERSIONS = 8
MAX_WRITES_PER_KILL = 40


class Write(NamedTuple):
    method: str
    path: str
    body: dict | None
    idempotency_key: str


class Writer:
    """Trains, appends to and deletes versions of one model, and tracks the expected state."""

    def __init__(self, model_name, rng):
        self.model_name, self._rng = model_name, rng
        self.acknowledged_count = 0
        self._expected_targets, self._latest_version = {}, 0
        self._pending = None

    def write_until_disconnected(self, http):
        with suppress(httpx.TransportError):
            while True:
                self._pending = self._choose_write()
                self._send_pending_write(http)

    def find_faults(self, http):
        """Check that the pending write is complete or absent, and that a retry applies it once."""
        stored, faults = fetch_stored_targets(http, self.model_name), []
        if stored not in (
            self._expected_targets,
            self._apply_pending_write(max(stored, default=0)),
        ):
            faults.append(f"{self.model_name}: a version is lost or partial")
        self._send_pending_write(http)
        if fetch_stored_targets(http, self.model_name) != self._expected_targets:
            faults.append(f"{self.model_name}: a retried write was not applied exactly once")
        return faults

    def _send_pending_write(self, http):
        method, path, body, idempotency_key = self._pending
        response = http.request(
            method, path, json=body, headers={"Idempotency-Key": idempotency_key}
        )
        if method == "DELETE":
            assert response.status_code in (204, 404), response.text
        else:
            version = response.raise_for_status().json()["version"]
            assert version > self._latest_version, f"{self.model_name} reused version {version}"
            self._latest_version = version
        self._expected_targets = self._apply_pending_write(self._latest_version)
        self.acknowledged_count += 1

    def _apply_pending_write(self, new_version):
        """Return the state after the pending write. A delete ignores `new_version`."""
        write, targets = self._pending, self._expected_targets
        if write.method == "DELETE":
            deleted_version = int(write.path.rpartition("@")[2])
            return {version: y for version, y in targets.items() if version != deleted_version}
        previous = targets[max(targets)] if write.path.endswith("observations") else []
        return targets | {new_version: previous + write.body["y"]}

    def _choose_write(self):
        path, key = f"/v1/models/{self.model_name}", secrets.token_hex(8)
        versions = list(self._expected_targets)
        if len(versions) > MAX_VERSIONS:
            return Write("DELETE", f"{path}@{self._rng.choice(versions)}", None, key)
        if versions and self._rng.random() < 0.8:
            body = generate_rows(self._rng, 2) | {"refit": False}
            return Write("POST", f"{path}/observations", body, key)
        body = generate_rows(self._rng, 50) | FIXED_MODEL | {"name": self.model_name}
        return Write("POST", "/v1/models", body, key)


def count_acknowledged(writers):
    return sum(writer.acknowledged_count for writer in writers)


def kill_during_writes(server, writers, rng):
    """Return the location of a job submitted just before the kill, and the server's children."""
    # The delay is counted in writes, so that a slow machine checks as much as a fast one.
    kill_after = count_acknowledged(writers) + rng.integers(MAX_WRITES_PER_KILL)
    body = generate_rows(rng, 200) | {"name": "job"}
    with ThreadPoolExecutor(len(writers)) as pool:
        futures = [pool.submit(writer.write_until_disconnected, server.http) for writer in writers]
        try:
            wait_until(lambda: count_acknowledged(writers) >= kill_after)
            response = server.http.post("/v1/models", json=body, headers=ASYNC_HEADERS)
            children = psutil.Process(server.process.pid).children(recursive=True)
            time.sleep(rng.uniform(0, 0.05))
        finally:
            server.process.kill()
    server.stop()
    for future in futures:
        future.result()
    return response.headers["Location"], children


def find_orphans(children):
    """Return the PIDs of the `children` that are still running after a grace period."""

    def is_running(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    _, alive = psutil.wait_procs(list(filter(is_running, children)), timeout=5)
    return [process.pid for process in alive if is_running(process)]


def main():
    options = parse_options(__doc__, kills=200, writers=4, seed=0)
    rng, faults = np.random.default_rng(options.seed), []
    writers = [Writer(f"m{index}", child) for index, child in enumerate(rng.spawn(options.writers))]
    with TemporaryDirectory(prefix="gpserve-resilience-") as directory:
        server = Server(Path(directory)).wait_until_ready()
        try:
            for _ in range(options.kills):
                job_location, children = kill_during_writes(server, writers, rng)
                server = Server(Path(directory)).wait_until_ready()
                faults += [f"worker {pid} outlived its server" for pid in find_orphans(children)]
                if server.http.get(job_location).json()["status"] not in ("succeeded", "failed"):
                    faults.append(f"{job_location} was left running")
                for writer in writers:
                    faults += writer.find_faults(server.http)
        finally:
            server.stop()
    exit_with_report(faults, kills=options.kills, acknowledged_writes=count_acknowledged(writers))


if __name__ == "__main__":
    main()
