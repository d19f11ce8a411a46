"""Trains and appends to one model concurrently, through two replicas that share a bucket."""

import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from benchmarks.harness import start_server
from benchmarks.internals import start_s3_server
from benchmarks.resilience.common import (
    FIXED_MODEL,
    exit_with_report,
    fetch_stored_targets,
    generate_rows,
    parse_options,
)

MODEL_NAME = "shared"
MODEL_PATH = f"/v1/models/{MODEL_NAME}"


class AcknowledgedWrite(NamedTuple):
    version: int
    is_training: bool
    y: list[float]


def send_write(http, rng, is_training):
    rows = generate_rows(rng, 30 if is_training else 1)
    if is_training:
        response = http.post("/v1/models", json=rows | FIXED_MODEL | {"name": MODEL_NAME})
    else:
        response = http.post(f"{MODEL_PATH}/observations", json=rows)
    return AcknowledgedWrite(response.raise_for_status().json()["version"], is_training, rows["y"])


def run_client(http, rng, write_count):
    return [send_write(http, rng, is_training=rng.random() < 0.2) for _ in range(write_count)]


def check_replicas(writes, replicas, rng):
    """Return the faults, and the largest difference between the replicas' predictions."""
    expected, y = {}, []
    for write in sorted(writes):
        expected[write.version] = y = write.y if write.is_training else y + write.y
    faults = [] if len(expected) == len(writes) else ["a version number was assigned twice"]
    if any(fetch_stored_targets(http, MODEL_NAME) != expected for http in replicas):
        faults.append("a version's rows differ from the acknowledged writes")
    query = {"X": generate_rows(rng, 20)["X"]}
    first, second = (http.post(f"{MODEL_PATH}/predict", json=query).json() for http in replicas)
    difference = np.max(
        [np.abs(np.subtract(first[key], second[key])) for key in ("mean", "variance")]
    )
    if difference > 1e-8 or first["version"] != second["version"]:
        faults.append("the replicas' predictions differ")
    return faults, difference


def main():
    options = parse_options(__doc__, clients=8, writes=25, seed=0)
    rng = np.random.default_rng(options.seed)
    with start_s3_server() as create_store:
        settings = {"store": create_store(), "api_key": "resilience", "cache_dir": "cache"}
        with start_server(**settings) as first, start_server(**settings) as second:
            replicas = [first.http, second.http]
            writes, start = [send_write(first.http, rng, is_training=True)], time.monotonic()
            with ThreadPoolExecutor(options.clients) as pool:
                futures = [
                    pool.submit(run_client, replicas[index % 2], child, options.writes)
                    for index, child in enumerate(rng.spawn(options.clients))
                ]
            seconds = round(time.monotonic() - start, 1)
            writes += [write for future in futures for write in future.result()]
            faults, difference = check_replicas(writes, replicas, rng)
    exit_with_report(faults, writes=len(writes), seconds=seconds, largest_difference=difference)


if __name__ == "__main__":
    main()
