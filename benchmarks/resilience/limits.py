"""Exceeds each default limit under a memory cap, and expects a rejection within a second."""

import resource
import time

import numpy as np
import polars as pl

from benchmarks.harness import start_server
from benchmarks.http_requests import CSV, Request, build_file_request, build_json_request
from benchmarks.internals import DEFAULT_SETTINGS as LIMITS
from benchmarks.measuring import get_resident_bytes
from benchmarks.resilience.common import (
    FIXED_MODEL,
    exit_with_report,
    generate_rows,
    open_raw_request,
    parse_options,
)

PREDICT_PATH, SAMPLE_PATH = "/v1/models/small/predict", "/v1/models/small/sample"


def build_compressed_request(row_count, column_count):
    """Build a Parquet upload of a few kilobytes that expands to `row_count` × `column_count`."""
    zeros = pl.zeros(row_count, eager=True)
    frame = pl.DataFrame({f"c{index}": zeros for index in range(column_count)})
    return build_file_request("/v1/models", frame, target="c0")


def build_oversized_requests(rng):
    def build_training(**body):
        return build_json_request("/v1/models", **body)

    rows, deep_kernel, row_count = generate_rows(rng, 20), "se", LIMITS.max_rows + 1
    for _ in range(LIMITS.max_kernel_depth + 1):
        deep_kernel = {"type": "sum", "of": [deep_kernel]}
    wide_kernel = {"type": "sum", "of": ["se"] * (LIMITS.max_kernel_terms + 1)}
    grid = dict.fromkeys(("lengthscale", "variance", "noise"), np.linspace(1, 2, 1000))
    points = rng.random((LIMITS.max_covariance_points + 1, 2))
    return {
        "rows as Parquet": build_compressed_request(row_count, 2),
        "rows as CSV": Request(
            PREDICT_PATH, b"x1,x2" + b"\n1,2" * row_count, {"Content-Type": CSV}
        ),
        "rows as JSON": build_json_request(PREDICT_PATH, X=np.ones((row_count, 2), np.int8)),
        "cells": build_compressed_request(LIMITS.max_rows, LIMITS.max_cells // LIMITS.max_rows + 1),
        "features": build_training(X=np.ones((2, LIMITS.max_features + 1)), y=[0, 1]),
        "targets": build_training(X=[0, 1], y=np.ones((2, LIMITS.max_targets + 1))),
        "kernel depth": build_training(**rows, kernel=deep_kernel),
        "kernel terms": build_training(**rows, kernel=wide_kernel),
        "grid": build_training(**rows, search={"grid": grid}),
        "exact solver": build_training(**generate_rows(rng, 50_000), solver="exact"),
        "samples × points": build_json_request(SAMPLE_PATH, X=rows["X"], n_samples=10**8),
        "joint sample": build_json_request(SAMPLE_PATH, X=points),
        "covariance": build_json_request(PREDICT_PATH, X=points, outputs=["covariance"]),
        "covariance in memory": build_json_request(
            PREDICT_PATH, X=points[:7000], outputs=["covariance"]
        ),
        "prior": build_json_request("/v1/prior", X=points),
        "completions": build_json_request("/v1/impute", X=rows["X"], n_samples=10**8),
    }


def declare_oversized_body(url):
    """Send only headers, with a Content-Length over the limit. Return the status and seconds."""
    request, start = Request("/v1/models", headers={"Content-Type": CSV}), time.perf_counter()
    with open_raw_request(url, request, content_length=LIMITS.max_body_bytes + 1) as connection:
        return int(connection.recv(100).split()[1]), time.perf_counter() - start


def main():
    options = parse_options(__doc__, gigabytes=2.0)
    rng = np.random.default_rng(0)
    requests = build_oversized_requests(rng)
    original_limit = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (int(options.gigabytes * 2**30), original_limit[1]))
    with start_server() as server:
        # The server has inherited the limit, so this process can restore its own.
        resource.setrlimit(resource.RLIMIT_DATA, original_limit)
        body = generate_rows(rng, 50) | FIXED_MODEL | {"name": "small"}
        server.http.post("/v1/models", json=body).raise_for_status()
        outcomes = {"body": declare_oversized_body(server.url)}
        for name, request in requests.items():
            response = server.http.post(request.path, content=request.body, headers=request.headers)
            outcomes[name] = response.status_code, response.elapsed.total_seconds()
        server.http.post(PREDICT_PATH, json={"X": [[0, 0]]}).raise_for_status()
        megabytes = round(get_resident_bytes(server.process.pid) / 1e6)
    faults = [
        f"{name}: status {status} after {seconds:.2f} s"
        for name, (status, seconds) in outcomes.items()
        if status not in (413, 422) or seconds >= 1
    ]
    milliseconds = {name: round(1000 * seconds, 1) for name, (_, seconds) in outcomes.items()}
    exit_with_report(faults, milliseconds=milliseconds, megabytes_after=megabytes)


if __name__ == "__main__":
    main()
