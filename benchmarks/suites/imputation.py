"""Imputation of missing cells, against scikit-learn's imputers."""

import time
import warnings
from collections.abc import Iterator
from contextlib import suppress
from statistics import fmean
from typing import Any

import numpy as np
import polars.selectors as cs
from scipy import stats
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.impute import IterativeImputer, KNNImputer

from benchmarks.data import Array, load_split, read_frame, read_matrix
from benchmarks.harness import Context
from benchmarks.http_requests import build_json_request
from benchmarks.results import Result, compare_cost, compare_error, compare_speed
from benchmarks.scoring import compute_rmse, score_gaussian

_TABLES = ("concrete", "energy", "power", "wine_red", "penguins")
_TIMEOUT_FACTOR = 15


def mask_cells(table: Array, fraction: float = 0.2) -> Array:
    """Return a copy of `table` in which each cell is NaN with probability `fraction`."""
    is_masked = np.random.default_rng(0).random(table.shape) < fraction
    return np.ascontiguousarray(np.where(is_masked, np.nan, table))


def compute_imputation_rmse(table: Array, masked: Array, imputed: Array) -> float:
    is_missing = np.isnan(masked)
    return compute_rmse(table[is_missing], imputed[is_missing])


def _impute_iteratively(X: Array, estimator: Any = None) -> Array:
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return np.asarray(IterativeImputer(estimator, random_state=0).fit_transform(X))


def _score_imputation(context: Context, name: str, table: Array) -> tuple[Result, Result]:
    table = stats.zscore(table)
    X = mask_cells(table)
    is_missing, response = np.isnan(X), context.post_json("/v1/impute", X=X)
    mean, variance = (np.array(response[key])[is_missing] for key in ("X", "variance"))
    scores = score_gaussian(table[is_missing], mean, variance)
    peer_errors = {
        "IterativeImputer": compute_imputation_rmse(table, X, _impute_iteratively(X)),
        "KNNImputer": compute_imputation_rmse(table, X, KNNImputer().fit_transform(X)),
    }
    best_peer = min(peer_errors, key=peer_errors.__getitem__)
    return (
        compare_error(f"{name}: RMSE", scores.rmse, best_peer, peer_errors[best_peer], at_most=1),
        Result(f"{name}: 95% coverage", 100 * scores.coverage, "%", at_least=90, at_most=98),
    )


def measure_accuracy(context: Context) -> Iterator[Result]:
    """Imputation

    `/v1/impute` on the standardised numeric columns, with a fifth of the cells missing at random.
    RMSE is a ratio to the better of scikit-learn's `IterativeImputer` and `KNNImputer`. `linear` is
    a simulated table of 200 × 11 cells with three linear factors. In the case `top-feature`, a
    model is trained on a complete table, and its most relevant feature is missing from every test
    row.
    """
    ratios = []
    for name in context.select_cases(_TABLES):
        frame = read_frame(context.data_directory, name).select(cs.numeric()).drop_nulls()
        rmse, coverage = _score_imputation(context, name, frame.to_numpy())
        ratios.append(rmse.value)
        yield from (rmse, coverage)
    if len(ratios) == len(_TABLES):
        yield Result("Mean of the five RMSEs", fmean(ratios), "×", at_most=0.85)
    if context.includes_case("linear"):
        rng = np.random.default_rng(0)
        signal = rng.standard_normal((200, 3)) @ rng.standard_normal((3, 11))
        yield from _score_imputation(context, "linear", signal + rng.standard_normal(signal.shape))
    if context.includes_case("top-feature"):
        for name in ("concrete", "energy", "airfoil", "yacht"):
            split = load_split(context.data_directory, name)
            relevance = context.train_model("incomplete", split)["relevance"]
            X = split.X_test.copy()
            X[:, np.argmax(list(relevance.values()))] = np.nan
            scores = context.post_json("/v1/models/incomplete/score", X=X, y=split.y_test)
            coverage = 100 * scores["targets"][0]["coverage"]
            yield Result(f"{name}, top feature missing: 95% coverage", coverage, "%", at_least=90)


def measure_speed(context: Context) -> Iterator[Result]:
    """Imputation speed

    `/v1/impute` on 1,000 × 10 cells of protein with a fifth missing. The peer is `IterativeImputer`
    with scikit-learn's GP on its defaults, and times out at 15 times our time. The next two results
    are relative to the first: ten times the rows, and 90 more columns with no missing cells.
    """
    rng = np.random.default_rng(0)
    table = rng.permutation(read_matrix(context.data_directory, "protein"))
    X = mask_cells(stats.zscore(table[:1000]))
    seconds = context.time_request(build_json_request("/v1/impute", X=X), budget_seconds=3)

    class RegressorWithTimeout(GaussianProcessRegressor):
        def log_marginal_likelihood(self, *args: Any, **kwargs: Any) -> Any:
            if time.perf_counter() > start + _TIMEOUT_FACTOR * seconds:
                raise TimeoutError
            return super().log_marginal_likelihood(*args, **kwargs)

    start, timed_out = time.perf_counter(), True
    with suppress(TimeoutError):
        _impute_iteratively(X, RegressorWithTimeout())
        timed_out = False
    peer_seconds = time.perf_counter() - start
    yield compare_speed("1,000 × 10", seconds, "scikit-learn", peer_seconds, 10, timed_out)

    for label, larger in (
        ("10,000 × 10", mask_cells(stats.zscore(table[:10_000]))),
        ("1,000 × 100", np.c_[X, rng.standard_normal((1000, 90))]),
    ):
        request = build_json_request("/v1/impute", X=larger)
        yield compare_cost(label, context.time_request(request), "1,000 × 10", seconds)
