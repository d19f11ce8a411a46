"""Helpers shared by the resilience scripts."""

import argparse
import json
import socket
import sys
import time

import httpx
import numpy as np

ASYNC_HEADERS = {"Prefer": "respond-async"}
# Fixed hyperparameters make a fit take milliseconds, so that most of a write's time is storage.
FIXED_MODEL = {
    "kernel": {"type": "matern32", "lengthscale": 0.3, "variance": 1.0},
    "noise": 0.01,
    "duplicates": "keep",
}


def parse_options(description, **defaults):
    """Parse one command-line flag for each keyword, with the type of its default."""
    parser = argparse.ArgumentParser(description=description)
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=type(default), default=default, help=f"({default})")
    return parser.parse_args()


def exit_with_report(faults, **measurements):
    print(json.dumps({**measurements, "faults": faults}, indent=2))
    sys.exit(bool(faults))


def generate_rows(rng, row_count, feature_count=2):
    """Return a request body with X and y. The values of y are distinct, so they identify rows."""
    X = rng.random((row_count, feature_count))
    y = np.sin(5 * X).sum(axis=1) + rng.normal(0, 0.1, row_count)
    return {"X": X.tolist(), "y": y.tolist()}


def fetch_stored_targets(http, model_name):
    """Return version → its stored y, or the error's text if that version cannot be read."""
    targets, after = {}, 0
    while after is not None:
        page = http.get(f"/v1/models/{model_name}/versions", params={"after": after})
        if page.status_code == 404:
            break
        for entry in page.raise_for_status().json()["versions"]:
            data = http.get(f"/v1/models/{model_name}@{entry['version']}/data")
            targets[entry["version"]] = data.json()["y"] if data.is_success else data.text
        after = page.json()["next"]
    return targets


def wait_for_job(http, location, condition=lambda _: False, timeout=600):
    """Poll the job until it ends, `condition(job)` is true, or `timeout` seconds have passed."""
    deadline = time.monotonic() + timeout
    while True:
        job = http.get(location).raise_for_status().json()
        has_ended = job["status"] not in ("queued", "running")
        if has_ended or condition(job) or time.monotonic() > deadline:
            return job
        time.sleep(0.02)


def open_raw_request(url, request, content_length=None):
    """Send `request` on a new socket, and return the socket without reading the response."""
    url = httpx.URL(url)
    headers = {"Host": url.host, "Content-Length": content_length or len(request.body)}
    lines = [f"{request.method} {request.path} HTTP/1.1"]
    lines += [f"{name}: {value}" for name, value in (headers | dict(request.headers)).items()]
    connection = socket.create_connection((url.host, url.port), timeout=60)
    try:
        connection.sendall("\r\n".join([*lines, "", ""]).encode() + request.body)
    except OSError:
        connection.close()
        raise
    return connection
