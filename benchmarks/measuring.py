"""Measurements of wall time and resident memory."""

import statistics
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import psutil
from scipy.linalg import blas

_MAX_REPEATS = 50
_MEMORY_POLL_SECONDS = 0.005
_SOLVE_BLOCK_POINTS = 5000


def time_call(call: Callable[[], Any]) -> float:
    """Return the wall time of one call, in seconds."""
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def time_median(call: Callable[[], Any], budget_seconds: float = 1.0) -> float:
    """Return the median time of the calls that start within `budget_seconds`; at least one."""
    times = [time_call(call)]
    while sum(times) < budget_seconds and len(times) < _MAX_REPEATS:
        times.append(time_call(call))
    return statistics.median_low(times)


def time_triangular_solve(row_count: int, point_count: int) -> float:
    """Time BLAS `dtrsm` on L⁻¹K*, K* (row_count, point_count), extrapolated from one block."""
    rng, block_size = np.random.default_rng(0), min(point_count, _SOLVE_BLOCK_POINTS)
    L = np.asfortranarray(np.eye(row_count) + rng.random((row_count, row_count)) / row_count)
    block = np.asfortranarray(rng.random((row_count, block_size)))
    block_seconds = time_median(
        lambda: blas.dtrsm(1.0, L, block, lower=True, overwrite_b=True),
        budget_seconds=block_size / _SOLVE_BLOCK_POINTS,
    )
    return block_seconds * point_count / block_size


def get_resident_bytes(pid: int) -> int:
    """Return the summed resident set size of process `pid` and all its descendants."""
    root, total = psutil.Process(pid), 0
    for process in (root, *root.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += process.memory_info().rss
    return total


def measure_peak_memory(pid: int, call: Callable[[], Any]) -> tuple[int, int]:
    """Return the resident bytes of the process tree `pid` before `call`, and their peak."""
    samples, finished = [get_resident_bytes(pid)], threading.Event()

    def poll_memory() -> None:
        while not finished.wait(_MEMORY_POLL_SECONDS):
            samples.append(get_resident_bytes(pid))

    poller = threading.Thread(target=poll_memory)
    poller.start()
    try:
        call()
    finally:
        finished.set()
        poller.join()
    return samples[0], max(samples)
