"""Each script of `benchmarks.resilience`, as a suite."""

import json
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

from benchmarks import REPOSITORY
from benchmarks.harness import Context
from benchmarks.resilience.soak import MAX_P99_MS
from benchmarks.results import Result


def _run_script(name: str, *arguments: str) -> dict[str, Any]:
    command = [sys.executable, "-m", f"benchmarks.resilience.{name}", *arguments]
    # The exit code is 1 if the script found a fault, which is a result and not an error.
    return json.loads(subprocess.run(command, cwd=REPOSITORY, stdout=subprocess.PIPE).stdout)


def _count_faults(label: str, report: dict[str, Any], detail: str) -> Result:
    faults = report["faults"]
    return Result(label, len(faults), detail="; ".join([detail, *faults[:3]]), at_most=0)


def measure_crash_recovery(context: Context) -> Iterator[Result]:
    """Crashes

    `kill -9` at random moments while clients train, append and delete. After each restart every
    acknowledged version must be complete, no partial version may be visible, and no job may be left
    running. `--kills` sets the number of kills.
    """
    report = _run_script("kills", f"--kills={context.options.kill_count}")
    detail = f"{report['kills']} kills, {report['acknowledged_writes']:,} acknowledged writes"
    yield _count_faults("Faults after `kill -9`", report, detail)


def measure_cluster_faults(_: Context) -> Iterator[Result]:
    """Replicas and Dask

    Eight clients train and append to one model through two replicas on one bucket (moto's S3
    server). No row may be lost, no version number may be assigned twice, and both replicas must
    predict the same values. Then a Dask worker is killed during a fit, which must still succeed.
    """
    report = _run_script("replicas")
    yield _count_faults("Faults of two replicas", report, f"{report['writes']} acknowledged writes")
    report = _run_script("dask_loss")
    detail = f"the job ended {report['seconds_to_end']} s later"
    yield _count_faults("Faults after a Dask worker is killed", report, detail)


def measure_sustained_load(context: Context) -> Iterator[Result]:
    """Sustained mixed load

    Clients train, run jobs, append and query concurrently. One client abandons predictions of
    300,000 points, and another requests large responses and never reads them. A fault is a 5xx
    other than back-pressure, a rise in memory of over 10% from the second fifth of the run to the
    last, or a slow health check or one-point prediction. `--soak-seconds` sets the duration.
    """
    seconds = context.options.soak_seconds
    report = _run_script("soak", f"--seconds={seconds}")
    statuses = report["statuses"]
    memory = ", ".join(f"{megabytes:.0f}" for megabytes in report["megabytes"])
    detail = (
        f"{seconds:g} s, {sum(statuses.values()):,} requests, {statuses.get('abandoned', 0)} "
        f"abandoned, {statuses.get('unread', 0)} unread; MB in each fifth: {memory}"
    )
    yield _count_faults("Faults", report, detail)
    for probe, label in (("health", "`/healthz`"), ("prediction", "a one-point prediction")):
        latency = report["latency_ms"][probe]
        detail = f"median {latency['p50']} ms"
        yield Result(f"p99 of {label}", latency["p99"], "ms", detail, at_most=MAX_P99_MS)


def measure_limit_rejections(_: Context) -> Iterator[Result]:
    """Limits

    Each limit is exceeded at its default value, with the server's memory limited to 2 GB.
    """
    report = _run_script("limits")
    times = report["milliseconds"]
    slowest = max(times, key=times.get)
    yield _count_faults("Requests not rejected in time", report, f"{len(times)} limits")
    yield Result("The slowest rejection", times[slowest], "ms", slowest, at_most=1000)
