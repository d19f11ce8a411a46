"""Prediction throughput and latency: many small requests, and a few large ones."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from benchmarks.data import Array, Split, load_split, standardise_split
from benchmarks.harness import MATERN52, Context, start_context
from benchmarks.http_requests import (
    Request,
    build_file_request,
    build_json_request,
    build_tensor_request,
    build_training_request,
    name_columns,
)
from benchmarks.load import run_wrk, start_baseline, time_interleaved
from benchmarks.measuring import time_median, time_triangular_solve
from benchmarks.peers.environments import ONE_THREAD
from benchmarks.peers.fitting import find_fastest_fit
from benchmarks.peers.gaussian_processes import SKLEARN, build_sklearn_regressor
from benchmarks.results import FASTER, Result, compare_cost, compare_speed, format_duration
from gpserve import Client, GaussianProcessRegressor

_MODEL = "served"
_PREDICT_PATH = f"/v1/models/{_MODEL}/predict"
_CONNECTIONS = 16


def _build_point_request(split: Split, **options: object) -> Request:
    return build_json_request(_PREDICT_PATH, X=split.X_test[:1], **options)


def _compare_with_baseline(context: Context, split: Split) -> Iterator[Result]:
    with start_baseline() as threaded, start_baseline(**ONE_THREAD) as single_threaded:
        for http in (threaded, single_threaded):
            build_json_request("/fit", X=split.X, y=split.y).send(http)
        for label, X, connections, at_least in (
            ("One point, 16 connections", split.X_test[:1], _CONNECTIONS, 4.5),
            ("1,000 points, one connection", split.X_test[:1000], 1, 2),
        ):
            baseline_request = build_json_request("/predict", X=X)
            seconds, *baseline_times = time_interleaved(
                connections,
                (context.server.http, build_json_request(_PREDICT_PATH, X=X)),
                (threaded, baseline_request),
                (single_threaded, baseline_request),
            )
            rate, baseline_rate = 1 / seconds, 1 / min(baseline_times)
            detail = f"{rate:,.0f} a second; FastAPI and scikit-learn {baseline_rate:,.0f}"
            ratio = rate / baseline_rate
            yield Result(label, ratio, FASTER, detail, at_least, peer_wins=ratio < 1)


def _measure_middleware(context: Context, split: Split) -> Iterator[Result]:
    with (
        start_context(context.options, api_key="benchmark") as enabled,
        start_context(context.options, metrics=False) as disabled,
    ):
        for each in (enabled, disabled):
            each.train_model(_MODEL, split, **MATERN52)
        targets = ((each.server.http, _build_point_request(split)) for each in (enabled, disabled))
        seconds, baseline_seconds = time_interleaved(_CONNECTIONS, *targets)
    label = "One point with key and metrics on"
    yield compare_cost(label, seconds, "with neither", baseline_seconds, at_most=1.05)


def _compare_protocols(context: Context, split: Split) -> Iterator[Result]:
    point, outputs = split.X_test[:1], ("mean", "variance")
    tensor = {"name": "X", "shape": point.shape, "datatype": "FP64", "data": point.ravel()}
    infer_body = {"inputs": [tensor], "outputs": [{"name": name} for name in outputs]}
    protocols = {
        "UM-Bridge": build_json_request("/Evaluate", name=_MODEL, input=point),
        "V2 JSON": build_json_request(f"/v2/models/{_MODEL}/infer", **infer_body),
        "V2 binary": build_tensor_request(_MODEL, point, outputs),
    }
    requests = _build_point_request(split, outputs=outputs), *protocols.values()
    targets = ((context.server.http, request) for request in requests)
    native_seconds, *times = time_interleaved(_CONNECTIONS, *targets)
    for protocol, seconds in zip(protocols, times, strict=True):
        yield compare_cost(f"One {protocol} call", seconds, "the native route", native_seconds, 1.2)


def _measure_latency_under_training(context: Context, split: Split) -> Iterator[Result]:
    training_split = load_split(context.data_directory, "kin8nm", row_count=2000)
    request, finished = build_training_request("busy", training_split), threading.Event()

    def train_repeatedly() -> None:
        while not finished.is_set():
            context.send_request(request)

    with ThreadPoolExecutor() as pool:
        training = pool.submit(train_repeatedly)
        try:
            load = run_wrk(
                context.server.http, _build_point_request(split), connections=1, seconds=6
            )
        finally:
            finished.set()
    training.result()
    label = "One point's p99 while a model trains"
    detail = f"one connection; median {format_duration(load.median_seconds)}"
    yield Result(label, 1000 * load.p99_seconds, "ms", detail, at_most=5)


def measure_requests(context: Context) -> Iterator[Result]:
    """Requests

    A model of 500 rows of kin8nm, one server process, and `wrk` on the same machine. The servers
    under comparison alternate in rounds of one second, and the median round counts. The `baseline`
    is a synchronous FastAPI route with pydantic models that calls scikit-learn's
    `predict(return_std=True)`, with one BLAS thread or all, whichever is faster. `middleware` is
    the cost of the API key and metrics. `protocols` requests the mean and the variance of one point
    over 16 connections. In `training`, another client trains on 2,000 rows continuously.
    """
    split = load_split(context.data_directory, "kin8nm", row_count=500)
    context.train_model(_MODEL, split, **MATERN52)
    cases = {
        "baseline": _compare_with_baseline,
        "middleware": _measure_middleware,
        "protocols": _compare_protocols,
        "training": _measure_latency_under_training,
    }
    for name in context.select_cases(cases):
        yield from cases[name](context, split)


def _compute_variance_error(context: Context, X: Array) -> float:
    """Return the largest relative difference of a batch's variances from diag(covariance)."""
    variance = context.predict_matrix(_MODEL, X, outputs=["latent_variance"])["latent_variance"]
    expected = np.diag(
        context.predict_matrix(_MODEL, X[:500], outputs=["covariance"])["covariance"]
    )
    return float(np.max(np.abs(variance[: len(expected)] / expected - 1)))


def measure_batches(context: Context) -> Iterator[Result]:
    """Large batches

    Means, variances and intervals from an exact model of kin8nm, from the first byte sent to the
    last byte received. The baseline is BLAS's double-precision `trsm` on all cores, timed on 5,000
    points and extrapolated. The accuracy of a batch's variances is checked on 500 of its points,
    against the diagonal of their covariance matrix.
    """
    X = np.random.default_rng(0).uniform(-1.5, 1.5, (100_000, 8))
    parquet_request = build_file_request(_PREDICT_PATH, name_columns(X[:20_000]))
    for row_count, point_count, encoding, request, at_most in (
        (3000, 20_000, "Parquet", parquet_request, 1.3),
        (2000, 100_000, "V2 binary", build_tensor_request(_MODEL, X), 0.65),
    ):
        split = load_split(context.data_directory, "kin8nm", row_count=row_count)
        context.train_model(_MODEL, split, solver="exact", **MATERN52)
        context.predict_matrix(_MODEL, X[:100])
        label = f"{point_count:,} points as {encoding}, {row_count:,} rows"
        solve_seconds = time_triangular_solve(row_count, point_count)
        seconds = context.time_request(request, budget_seconds=4)
        yield compare_cost(label, seconds, "the triangular solve", solve_seconds, at_most)
    error = _compute_variance_error(context, X)
    yield Result("Variances at 2,000 rows: largest relative error", error, at_most=1e-3, digits=2)


def measure_client(context: Context) -> Iterator[Result]:
    """The Python client and regressor

    On concrete. The client's prediction, from an array to arrays, is compared with a V2 binary
    request that is encoded in advance and never decoded. The regressor runs the service in process,
    and is timed after start-up. scikit-learn's regressor fits a Matérn 5/2 kernel with white noise.
    """
    split = load_split(context.data_directory, "concrete")
    lower, upper = split.X.min(axis=0), split.X.max(axis=0)
    X = np.random.default_rng(0).uniform(lower, upper, (100_000, len(lower)))
    with Client(context.server.url, "") as client:
        model = client.train(split.X, split.y, name=_MODEL, **MATERN52)
        raw_seconds = context.time_request(build_tensor_request(_MODEL, X), budget_seconds=4)
        seconds = time_median(partial(model.predict, X), budget_seconds=4)
    label = "100,000 points through the client"
    yield compare_cost(label, seconds, "the raw request", raw_seconds, at_most=1.15)

    peer_seconds, split = find_fastest_fit([SKLEARN], split).fit_seconds, standardise_split(split)
    peer_kernel = build_sklearn_regressor(split.X.shape[1]).kernel
    for variant, kernel in (("the same kernel", peer_kernel), ("no kernel given", None)):
        regressor = GaussianProcessRegressor(kernel).fit(split.X[:50], split.y[:50])
        seconds = time_median(partial(regressor.fit, split.X, split.y))
        label = f"The regressor's fit, {variant}"
        yield compare_speed(label, seconds, SKLEARN.name, peer_seconds, at_least=10)
