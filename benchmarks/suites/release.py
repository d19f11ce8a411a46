"""The working tree against the previous release, on the same requests."""

from collections.abc import Iterator

import numpy as np
from scipy import stats

from benchmarks import simulators
from benchmarks.data import load_published_split, load_split, read_matrix, simulate_split
from benchmarks.harness import MATERN52, Context
from benchmarks.http_requests import Request, build_json_request
from benchmarks.load import time_interleaved
from benchmarks.measuring import time_median
from benchmarks.results import Result, compare_cost, compare_error, compare_speed
from benchmarks.scoring import compute_rmse
from benchmarks.suites.imputation import compute_imputation_rmse, mask_cells
from benchmarks.suites.survey_cases import simulate_field_data

_MODEL, _RELEASE_NAME = "compared", "previous release"
_MODEL_PATH = f"/v1/models/{_MODEL}"
# An error within this ratio of the release's counts as no loss of accuracy.
_MAX_ERROR_RATIO = 1.01
Contexts = tuple[Context, Context]
"""The working tree's context, then the release's."""


def _time_and_decode(context: Context, request: Request) -> tuple[float, dict]:
    responses = []
    seconds = time_median(lambda: responses.append(context.send_request(request)), 2)
    return seconds, responses[-1].json()


def _compare_request(
    contexts: Contexts, label: str, request: Request, at_least: float
) -> tuple[Result, list[dict]]:
    """Return the speed-up on `request`, and both servers' decoded responses."""
    (seconds, body), (release_seconds, release_body) = (
        _time_and_decode(context, request) for context in contexts
    )
    result = compare_speed(label, seconds, _RELEASE_NAME, release_seconds, at_least)
    return result, [body, release_body]


def _compare_satellite(contexts: Contexts) -> Iterator[Result]:
    split = load_published_split(contexts[0].data_directory, "satellite")
    for context in contexts:
        context.train_model(_MODEL, split)
    request = build_json_request(f"{_MODEL_PATH}/predict", X=split.X_test)
    # Timed once, because a repeat could be served from cached factors.
    times, errors = [], []
    for context in contexts:
        response = context.send_request(request)
        times.append(response.elapsed.total_seconds())
        errors.append(compute_rmse(split.y_test, np.array(response.json()["mean"])))
    label = f"satellite: predicting {len(split.y_test):,} points"
    yield compare_speed(label, times[0], _RELEASE_NAME, times[1], at_least=15)
    detail = f"{_RELEASE_NAME} {errors[1]:.3f}"
    yield Result("satellite: RMSE", errors[0], detail=detail, at_most=1.42, digits=4)


def _compare_imputation(
    contexts: Contexts, label: str, path: str, table: np.ndarray, fraction: float
) -> Iterator[Result]:
    X = mask_cells(table, fraction)
    speed, bodies = _compare_request(contexts, label, build_json_request(path, X=X), at_least=4)
    yield speed
    rmse, release_rmse = (compute_imputation_rmse(table, X, np.array(body["X"])) for body in bodies)
    yield compare_error(f"{label}: RMSE", rmse, _RELEASE_NAME, release_rmse, _MAX_ERROR_RATIO)


def _compare_table_imputation(contexts: Contexts) -> Iterator[Result]:
    protein = read_matrix(contexts[0].data_directory, "protein")
    table = stats.zscore(np.random.default_rng(0).permutation(protein)[:10_000])
    label = "`/v1/impute` on 10,000 × 10 cells of protein"
    yield from _compare_imputation(contexts, label, "/v1/impute", table, fraction=0.2)


def _compare_model_imputation(contexts: Contexts) -> Iterator[Result]:
    split = simulate_split(simulators.simulate_circuit, 2000, 6, noise=0.05)
    table, path = np.random.default_rng(1).random((10_000, 6)), f"{_MODEL_PATH}/impute"
    for context in contexts:
        context.train_model(_MODEL, split, **MATERN52)
        context.post_json(path, X=mask_cells(table[:200]))  # The first query fits the imputers.
    label = "A model's `impute` on 10,000 rows"
    yield from _compare_imputation(contexts, label, path, table, fraction=0.1)


def _compare_calibration(contexts: Contexts) -> Iterator[Result]:
    split = simulate_split(simulators.simulate_circuit, 200, 6, noise=0.05)
    for context in contexts:
        context.train_model(_MODEL, split)
    field_data = simulate_field_data(simulators.simulate_circuit)
    request = build_json_request(f"{_MODEL_PATH}/calibrate", X=field_data, parameters=["x1"])
    for context in contexts:
        context.send_request(request)  # The first call imports the sampler.
    yield _compare_request(contexts, "`calibrate` at 200 rows", request, at_least=3)[0]


def _compare_single_prediction(contexts: Contexts) -> Iterator[Result]:
    split = load_split(contexts[0].data_directory, "kin8nm", row_count=500)
    for context in contexts:
        context.train_model(_MODEL, split, **MATERN52)
    request = build_json_request(f"{_MODEL_PATH}/predict", X=split.X_test[:1])
    times = time_interleaved(16, *((context.server.http, request) for context in contexts))
    yield compare_cost("One point, 16 connections", times[0], _RELEASE_NAME, times[1], at_most=1.05)


_CASES = {
    "satellite": _compare_satellite,
    "impute": _compare_table_imputation,
    "model-impute": _compare_model_imputation,
    "calibrate": _compare_calibration,
    "one-point": _compare_single_prediction,
}


def compare_with_release(context: Context) -> Iterator[Result]:
    """Against the previous release

    Two servers run side by side, one from the working tree and one from `--release`, and get the
    same requests in turn. `/v1/impute` has a fifth of its cells missing. A model's `impute` has a
    tenth missing, on a simulated model of 2,000 rows whose imputers are already fitted. `calibrate`
    infers one parameter of a simulator from ten field observations.
    """
    with context.start_release() as release:
        for name in context.select_cases(_CASES):
            yield from _CASES[name]((context, release))
