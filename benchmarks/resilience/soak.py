"""Applies a mixed load with misbehaving clients, and checks statuses, memory and latency."""

import itertools
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial

import httpx
import numpy as np

from benchmarks.harness import start_server
from benchmarks.http_requests import Request, build_json_request, build_tensor_request
from benchmarks.measuring import get_resident_bytes, time_call
from benchmarks.resilience.common import (
    ASYNC_HEADERS,
    FIXED_MODEL,
    exit_with_report,
    generate_rows,
    open_raw_request,
    parse_options,
    wait_for_job,
)

FEATURE_COUNT = 4
MAX_P99_MS = 50
MAX_MEMORY_GROWTH = 1.1
STALLED_CONNECTIONS = 4


class LoadClient:
    """Runs one kind of request in a loop, and counts the outcomes."""

    def __init__(self, url, seconds, seed):
        self.url, self.seconds, self.rng = url, seconds, np.random.default_rng(seed)
        self.statuses = Counter()
        hooks = {"response": [self._count_response]}
        self.http = httpx.Client(base_url=url, timeout=300, trust_env=False, event_hooks=hooks)

    def _count_response(self, response):
        is_back_pressure = "Retry-After" in response.headers
        self.statuses["back-pressure" if is_back_pressure else response.status_code] += 1

    def generate_rows(self, row_count):
        return generate_rows(self.rng, row_count, FEATURE_COUNT)

    def send_without_reading(self, request, outcome, connection_count, hold_seconds):
        """Send `request` on new connections, and close them unread after `hold_seconds`."""
        with ExitStack() as connections:
            for _ in range(connection_count):
                try:
                    connections.enter_context(open_raw_request(self.url, request))
                    self.statuses[outcome] += 1
                except ConnectionError:
                    # The server may reject an upload before it is complete.
                    self.statuses["back-pressure"] += 1
            time.sleep(hold_seconds)


def train_model(client, iteration):
    rows = client.generate_rows(int(client.rng.integers(200, 900)))
    client.http.post("/v1/models", json=rows | {"name": "retrained"})
    if iteration % 5 == 4:
        client.http.delete("/v1/models/retrained")


def run_job(client, iteration):
    """Submit a training job, and cancel every second one after it has started."""
    body = client.generate_rows(1200) | {"name": "job"}
    response = client.http.post("/v1/models", json=body, headers=ASYNC_HEADERS)
    if location := response.headers.get("Location"):
        wait_for_job(client.http, location, lambda job: iteration % 2 and job["progress"] > 0)
        client.http.delete(location)


def append_row(client, iteration):
    if iteration % 200 == 0:
        client.http.post("/v1/models", json=client.generate_rows(300) | {"name": "growing"})
    client.http.post("/v1/models/growing/observations", json=client.generate_rows(1))
    time.sleep(0.02)


def predict_point(client, iteration):
    name = ("steady", "growing", "retrained")[iteration % 3]
    client.http.post(f"/v1/models/{name}/predict", json={"X": client.generate_rows(1)["X"]})
    time.sleep(0.002)


def send_mixed_queries(client, _):
    http, X = client.http, client.generate_rows(1000)["X"]
    http.post("/v1/models/steady/predict", json={"X": X})
    http.post("/v1/models/steady/sample", json={"X": X[:200], "n_samples": 10})
    http.post("/v1/models/steady/predict", json={"X": [[None, *X[0][1:]]]})
    http.post("/v1/models/steady/predict", json={"X": [["invalid"]]})
    http.get("/v1/models")
    http.get("/metrics")
    time.sleep(0.1)


def abandon_prediction(client, _):
    """Request tens of CPU-seconds of predictions, and disconnect after half a second."""
    request = build_tensor_request("large", client.rng.random((300_000, FEATURE_COUNT)))
    client.send_without_reading(request, "abandoned", connection_count=1, hold_seconds=0.5)
    time.sleep(1.5)


def stall_reading(client, _):
    """Request responses of about 20 MB, and leave them unread for a tenth of the run."""
    X = client.rng.random((1000, FEATURE_COUNT))
    request = build_json_request("/v1/models/steady/predict", X=X, outputs=["covariance"])
    client.send_without_reading(request, "unread", STALLED_CONNECTIONS, client.seconds / 10)


ACTIONS = (
    *(train_model, run_job, append_row, predict_point, send_mixed_queries),
    *(abandon_prediction, stall_reading),
)


def repeat_action(action, url, seconds, seed):
    """Call `action` repeatedly for `seconds`, and return the count of each outcome."""
    client, deadline = LoadClient(url, seconds, seed), time.monotonic() + seconds
    with client.http:
        for iteration in itertools.count():
            if time.monotonic() > deadline:
                break
            action(client, iteration)
    return client.statuses


def probe_until_done(server, futures):
    """Return the latencies of each probe in milliseconds, and samples of the memory in MB."""
    probes = {
        "health": Request("/healthz", method="GET"),
        "prediction": build_json_request("/v1/models/steady/predict", X=[[0.5] * FEATURE_COUNT]),
    }
    latencies, megabytes = {name: [] for name in probes}, []
    for iteration in itertools.count():
        # Memory is sampled only while every client is active.
        if any(future.done() for future in futures):
            break
        for name, request in probes.items():
            latencies[name].append(1000 * time_call(partial(request.send, server.http)))
        if iteration % 10 == 0:
            megabytes.append(get_resident_bytes(server.process.pid) / 1e6)
        time.sleep(0.02)
    return latencies, megabytes


def main():
    options = parse_options(__doc__, seconds=600.0, workers=1)
    rng = np.random.default_rng(0)
    # Each client has its own process, so that the load does not delay the probes' client.
    with start_server(workers=options.workers) as server, ProcessPoolExecutor(len(ACTIONS)) as pool:
        for body in (
            generate_rows(rng, 500, FEATURE_COUNT) | {"name": "steady"},
            generate_rows(rng, 3000, FEATURE_COUNT) | FIXED_MODEL | {"name": "large"},
        ):
            server.http.post("/v1/models", json=body).raise_for_status()
        futures = [
            pool.submit(repeat_action, action, server.url, options.seconds, seed)
            for seed, action in enumerate(ACTIONS)
        ]
        latencies, megabytes = probe_until_done(server, futures)
        statuses = sum((future.result() for future in futures), Counter())
    faults = [
        f"{count} responses with status {status}"
        for status, count in statuses.items()
        if str(status).startswith("5")
    ]
    # The first fifth includes starting workers and filling the cache.
    fifths = [round(np.median(part)) for part in np.array_split(megabytes, 5) if len(part)]
    if len(fifths) < 5:
        faults.append(f"the probes were so slow that memory was sampled {len(megabytes)} times")
    elif fifths[-1] > MAX_MEMORY_GROWTH * fifths[1]:
        faults.append(f"memory grew from {fifths[1]} MB to {fifths[-1]} MB")
    latency_ms = {}
    for name, samples in latencies.items():
        p50, p99 = np.percentile(samples, [50, 99]).round(1)
        latency_ms[name] = {"p50": p50, "p99": p99}
        if p99 > MAX_P99_MS:
            faults.append(f"the {name} probe's p99 of {p99} ms exceeds {MAX_P99_MS} ms")
    exit_with_report(faults, statuses=statuses, megabytes=fifths, latency_ms=latency_ms)


if __name__ == "__main__":
    main()
