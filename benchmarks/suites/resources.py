"""The cost of starting the server, and of fitting, storing and appending to a model."""

import statistics
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from benchmarks.data import Split, simulate_split
from benchmarks.harness import MATERN52, Context, start_context
from benchmarks.http_requests import build_json_request, build_training_request
from benchmarks.internals import wait_until
from benchmarks.measuring import measure_peak_memory, time_call
from benchmarks.results import Result, compare_cost, compare_speed
from benchmarks.simulators import simulate_sinusoids

_APPEND_COUNT = 21


def _simulate_rows(row_count: int, feature_count: int = 8) -> Split:
    return simulate_split(simulate_sinusoids, row_count, feature_count, noise=0.1)


def measure_footprint(context: Context) -> Iterator[Result]:
    """Start-up time, memory and disk

    The memory of a fit is measured on a new server, as the rise in the resident size of all its
    processes, sampled about every 5 ms. The unit is one n×n array of doubles. The size of a loaded
    model is the rise in the metric `gpserve_cache_bytes`.
    """
    startup_times, row_count = [], 3000
    for feature_count, variant, options in (
        (4, "`matern52`", MATERN52),
        (40, "`matern52`", MATERN52),
        (4, "default settings", {"solver": "exact"}),
    ):
        start = time.perf_counter()
        with start_context(context.options) as fresh:
            startup_times.append(time.perf_counter() - start)
            fresh.train_model("small", _simulate_rows(50, feature_count), **options)
            split = _simulate_rows(row_count, feature_count)
            train = partial(fresh.send_request, build_training_request("fit", split, **options))
            idle_bytes, peak_bytes = measure_peak_memory(fresh.server.process.pid, train)
        label = f"Peak memory of a fit: {row_count:,} × {feature_count}, {variant}"
        fit_bytes = peak_bytes - idle_bytes
        detail = f"{fit_bytes / 1e6:.0f} MB above the idle server's {idle_bytes / 1e6:.0f} MB"
        yield Result(label, fit_bytes / (8 * row_count**2), "n×n arrays", detail, at_most=4)
    detail = "from the command to `/readyz`, compiled code cached; median of three"
    yield Result("Start to ready", statistics.median(startup_times), "s", detail, at_most=3)
    for row_count, solver in ((500, "exact"), (2000, "exact"), (100_000, "vecchia")):
        yield _measure_model_size(context, row_count, solver)


def _get_cache_bytes(context: Context) -> float:
    families = text_string_to_metric_families(context.server.http.get("/metrics").text)
    return next(each.samples[0].value for each in families if each.name == "gpserve_cache_bytes")


def _format_directory_size(directory: Path) -> str:
    return f"{sum(path.stat().st_size for path in directory.iterdir()) / 1e6:.2g} MB"


def _measure_model_size(context: Context, row_count: int, solver: str) -> Result:
    name, split = f"stored-{row_count}", _simulate_rows(row_count)
    initial_bytes, store = _get_cache_bytes(context), Path(context.server.store)
    context.train_model(name, split, solver=solver, **MATERN52)
    context.predict_matrix(name, split.X_test[:1])
    detail = f"on disk: a record of {_format_directory_size(store / 'models' / name)}"
    if solver == "exact":
        wait_until(lambda: any(store.glob(f"factors/{name}/*.joblib")))
        detail += f" and a factor of {_format_directory_size(store / 'factors' / name)}"
    label = f"A loaded model: {row_count:,} × 8, `{solver}`"
    return Result(label, (_get_cache_bytes(context) - initial_bytes) / 1e6, "MB", detail)


def _time_appends(context: Context, row_count: int) -> tuple[float, float]:
    """Return the time to train on `row_count` rows, and the median time to append one row."""
    split, append_times = _simulate_rows(row_count), []
    training_seconds = context.time_request(build_training_request("growing", split, **MATERN52))
    for index in range(_APPEND_COUNT):
        X, y = split.X_test[index : index + 1], split.y_test[index : index + 1]
        request = build_json_request("/v1/models/growing/observations", X=X, y=y, refit=False)
        append_times.append(time_call(partial(context.send_request, request)))
    return training_seconds, statistics.median(append_times)


def measure_appends(context: Context, row_count: int = 2000) -> Iterator[Result]:
    """Appending

    The median time to append one row through `observations` with `refit: false`, including the
    durable write. The model has `matern52` and simulated rows. The case `large` has 100,000 rows.
    """
    training_seconds, seconds = _time_appends(context, row_count)
    yield compare_speed(f"One row on {row_count:,}", seconds, "retraining", training_seconds, 10)
    if context.includes_case("large"):
        _, large_seconds = _time_appends(context, 100_000)
        yield compare_cost("One row on 100,000", large_seconds, f"on {row_count:,}", seconds, 2)
