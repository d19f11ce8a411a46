"""Kills a Dask worker during a fit, and checks that the job still succeeds."""

import time

import numpy as np

from benchmarks.harness import start_server
from benchmarks.internals import DaskCluster
from benchmarks.resilience.common import (
    ASYNC_HEADERS,
    exit_with_report,
    generate_rows,
    parse_options,
    wait_for_job,
)


def main():
    options = parse_options(__doc__, rows=2500, seed=0)
    body = generate_rows(np.random.default_rng(options.seed), options.rows, 6) | {"name": "fit"}
    with DaskCluster(workers=2) as cluster, start_server(scheduler=cluster.address) as server:
        http = server.http
        location = http.post("/v1/models", json=body, headers=ASYNC_HEADERS).headers["Location"]
        progress = wait_for_job(http, location, lambda job: job["progress"] > 0)["progress"]
        workers = cluster.get_busy_workers()
        for worker in workers:
            worker.kill()
        start = time.monotonic()
        job = wait_for_job(http, location)
        seconds = time.monotonic() - start
        model = http.get("/v1/models/fit").json()
    faults = [] if workers else [f"the fit of {options.rows} rows ended too soon: increase --rows"]
    if job["status"] != "succeeded" or (model["version"], model["rows"]) != (1, options.rows):
        faults.append(f"the job has status {job['status']}: {job['error']}")
    exit_with_report(faults, progress_at_kill=progress, seconds_to_end=round(seconds, 1))


if __name__ == "__main__":
    main()
