"""Prometheus metrics. Labels hold route templates and statuses, never a name that a user chose.

Under several workers each keeps its numbers in files in PROMETHEUS_MULTIPROC_DIR, which the
server sets, and whichever worker is scraped adds them up.
"""

import asyncio
import os
from pathlib import Path

import numpy as np
import psutil
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector, mark_process_dead

from gpserve.operations.service import Service
from gpserve.operations.spec import Result

EXPOSITION_MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_DURATION_BUCKETS = (0.00025, 0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 120)
_GAUGE_DESCRIPTIONS = {
    "jobs_queued": "Long operations that are waiting to run.",
    "jobs_running": "Long operations that are running.",
    "cache_models": "Versions that are loaded.",
    "cache_bytes": "The memory of the versions that are loaded.",
    "resident_memory_bytes": "The memory of the processes that serve requests.",
}


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        self._requests = Counter(
            "gpserve_requests",
            "Requests served.",
            ["method", "route", "status"],
            registry=registry,
        )
        self._durations = Histogram(
            "gpserve_request_duration_seconds",
            "From a request's headers to the end of its response.",
            ["method", "route"],
            registry=registry,
            buckets=_DURATION_BUCKETS,
        )
        self._checked_points = Counter(
            "gpserve_checked_points",
            "Points whose prediction asked whether they are far from the training inputs.",
            registry=registry,
        )
        self._extrapolation_points = Counter(
            "gpserve_extrapolation_points",
            "The checked points that were far from the training inputs.",
            registry=registry,
        )
        self._gauges = {
            name: Gauge(f"gpserve_{name}", text, registry=registry, multiprocess_mode="livesum")
            for name, text in _GAUGE_DESCRIPTIONS.items()
        }
        # `labels()` costs more than the counting does.
        self._series: dict[tuple[str, str, int], tuple[Counter, Histogram]] = {}

    def count_request(self, method: str, route: str, status: int, seconds: float) -> None:
        key = (method, route, status)
        if key not in self._series:
            self._series[key] = self._requests.labels(*key), self._durations.labels(method, route)
        requests, durations = self._series[key]
        requests.inc()
        durations.observe(seconds)

    def count_extrapolations(self, result: Result) -> None:
        if isinstance(flags := result.get("extrapolation"), np.ndarray):
            self._checked_points.inc(len(flags))
            self._extrapolation_points.inc(int(flags.sum()))

    async def refresh_gauges(self, service: Service) -> None:
        """Runs for ever: a scrape reaches one worker, which reads what the others last wrote."""
        while True:
            self.update_gauges(service)
            await asyncio.sleep(1)

    def update_gauges(self, service: Service) -> None:
        resident_bytes = psutil.Process().memory_info().rss
        values = {**service.get_gauges(), "resident_memory_bytes": resident_bytes}
        for name, gauge in self._gauges.items():
            gauge.set(values[name])

    def render_exposition(self) -> bytes:
        directory = os.environ.get("PROMETHEUS_MULTIPROC_DIR")
        if not directory:
            return generate_latest(self._registry)
        for file in Path(directory).glob("gauge_livesum_*.db"):
            if not psutil.pid_exists(pid := int(file.stem.rpartition("_")[2])):
                mark_process_dead(pid, directory)  # type: ignore[no-untyped-call]
        return generate_latest(MultiProcessCollector(None, directory))  # type: ignore[no-untyped-call]
