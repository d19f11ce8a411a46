"""Default settings on inputs that break a stationary GP with Gaussian noise on the raw scale."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np
import polars as pl

from benchmarks.data import Array, Split, read_frame
from benchmarks.harness import Context
from benchmarks.results import Result, compare_error
from benchmarks.scoring import compute_coverage, compute_rmse

_MODEL = "difficult"
_TEST_ROWS = 500
# The reference model is told what the defaults have to detect, so they may be this much worse.
_MAX_ERROR_RATIO = 1.25


def _simulate_surface(rng: np.random.Generator, row_count: int = 100) -> Split:
    """y = sin(4a) + b² with noise of std 0.05. The test targets are noise-free."""
    X = rng.random((row_count + _TEST_ROWS, 2))
    f = np.sin(4 * X[:, 0]) + X[:, 1] ** 2
    y = f[:row_count] + rng.normal(0, 0.05, row_count)
    return Split("surface", X[:row_count], y, X[row_count:], f[row_count:])


def _fit_and_predict(
    context: Context, X: Array, y: Array, X_test: Array, **options: str
) -> dict[str, Array]:
    context.post_json("/v1/models", name=_MODEL, X=X, y=y, **options)
    return context.predict_matrix(_MODEL, X_test)


def _compute_test_rmse(context: Context, split: Split) -> float:
    return compute_rmse(
        split.y_test, _fit_and_predict(context, split.X, split.y, split.X_test)["mean"]
    )


def _compare_with_clean(context: Context, label: str, dirty: Split, clean: Split) -> Result:
    clean_rmse, rmse = _compute_test_rmse(context, clean), _compute_test_rmse(context, dirty)
    return _compare_with_reference(label, rmse, "clean data", clean_rmse)


def _compare_with_reference(label: str, error: float, name: str, reference: float) -> Result:
    return replace(compare_error(label, error, name, reference, _MAX_ERROR_RATIO), peer_wins=False)


def _measure_outliers(context: Context, rng: np.random.Generator) -> Iterator[Result]:
    clean = _simulate_surface(rng)
    outliers = rng.choice(len(clean.y), 3, replace=False)
    dirty = replace(clean, y=clean.y + 20 * np.isin(np.arange(len(clean.y)), outliers))
    yield _compare_with_clean(context, "3 of 100 targets raised by 20: RMSE", dirty, clean)
    reported = context.get_json(f"/v1/models/{_MODEL}")["targets"][0].get("outliers") or []
    error_count = len(set(reported) ^ set(outliers.tolist()))
    yield Result("3 of 100 targets raised by 20: rows misreported", error_count, at_most=0)


def _measure_sentinels(context: Context, rng: np.random.Generator) -> Iterator[Result]:
    split = _simulate_surface(rng, row_count=200)
    in_features, in_target = (rng.random(split.X.shape) < [0.05, 0]), rng.random(200) < 0.05
    dirty, clean = (
        replace(split, X=np.where(in_features, mark, split.X), y=np.where(in_target, mark, split.y))
        for mark in (-9999.0, np.nan)
    )
    yield _compare_with_clean(context, "5% of cells are −9999: RMSE", dirty, clean)


def _measure_rainfall(context: Context, rng: np.random.Generator) -> Iterator[Result]:
    X = rng.random((50, 2))
    intensity = 30 * np.exp(-np.sum((X - 0.3) ** 2, axis=1) / 0.06)
    rainfall = np.maximum(intensity + rng.normal(-3, 1, len(X)), 0).round(1)
    prediction = _fit_and_predict(context, X, rainfall, rng.random((_TEST_ROWS, 2)))
    is_negative = np.minimum(prediction["mean"], prediction["lower"]) < 0
    label = "Rainfall, mostly zero: negative means or bounds"
    yield Result(label, 100 * is_negative.mean(), "%", at_most=0)


def _measure_lognormal(context: Context, rng: np.random.Generator) -> Iterator[Result]:
    split = _simulate_surface(rng, row_count=80)
    y = np.exp(2 * split.y + rng.normal(0, 0.3, len(split.y)))
    expected = np.exp(2 * split.y_test)
    default_error, log_error = (
        np.median(
            np.abs(
                _fit_and_predict(context, split.X, y, split.X_test, **options)["mean"] / expected
                - 1
            )
        )
        for options in ({}, {"transform": "log"})
    )
    label = "Lognormal target: median relative error"
    yield _compare_with_reference(label, default_error, '`transform: "log"`', log_error)


def _measure_log_feature(context: Context, rng: np.random.Generator) -> Iterator[Result]:
    clean = _simulate_surface(rng, row_count=60)
    X, X_test = (np.c_[10 ** (6 * rows[:, 0]), rows[:, 1]] for rows in (clean.X, clean.X_test))
    dirty = replace(clean, X=X, X_test=X_test)
    yield _compare_with_clean(context, "A feature that spans six decades: RMSE", dirty, clean)


def _measure_corner_design(context: Context, rng: np.random.Generator) -> Iterator[Result]:
    corners = np.array(list(product((-1.0, 1.0), repeat=6)))
    interior = rng.uniform(-1, 1, (_TEST_ROWS, 6))
    slopes = rng.normal(0, 0.5, 6)
    y, y_test = (np.mean(X**2, axis=1) + X @ slopes for X in (corners, interior))
    prediction = _fit_and_predict(context, corners, y, interior)
    coverage = compute_coverage(y_test, prediction["lower"], prediction["upper"])
    label = "A quadratic trained on its 2⁶ corners: 95% coverage inside"
    yield Result(label, 100 * coverage, "%", at_least=90)


def _measure_row_counter(context: Context, rng: np.random.Generator) -> Iterator[Result]:
    split = _simulate_surface(rng)
    frame = pl.DataFrame({"a": split.X[:, 0], "b": split.X[:, 1], "y": split.y}).sort("y")
    test = pl.DataFrame({"a": split.X_test[:, 0], "b": split.X_test[:, 1], "y": split.y_test})
    context.train_on_frame(_MODEL, frame.with_row_index("id", offset=1))
    mean = context.predict_frame(_MODEL, test.with_row_index("id", offset=len(frame) + 1))["mean"]
    label, rmse = "An `id` column, sorted by the target: RMSE", compute_rmse(split.y_test, mean)
    yield _compare_with_reference(label, rmse, "clean data", _compute_test_rmse(context, split))


def _measure_sample_mean(context: Context, _: np.random.Generator) -> Iterator[Result]:
    frame = read_frame(context.data_directory, "meuse").select("x", "y", "zinc")
    context.train_on_frame(_MODEL, frame, transform="log")
    X = np.ascontiguousarray(frame[:50, :-1].to_numpy() + 50.0)
    draws = context.post_json(f"/v1/models/{_MODEL}/sample", X=X, n_samples=4000, seed=0)["samples"]
    ratio = np.mean(np.mean(draws, axis=0) / context.predict_matrix(_MODEL, X)["mean"])
    label = "meuse under `log`: the mean of draws over the predicted mean"
    yield Result(label, float(ratio), "×", at_least=0.99, at_most=1.01)


def _measure_loo_estimate(context: Context, _: np.random.Generator) -> Iterator[Result]:
    frame = read_frame(context.data_directory, "argo2016")
    estimate = context.train_on_frame(_MODEL, frame)["loo"]["rmse"]
    residuals = context.get_json(f"/v1/models/{_MODEL}/residuals?limit={len(frame)}")
    rmse = compute_rmse(np.array(residuals["y"]), np.array(residuals["mean"]))
    detail = f"{estimate:.3f}; {len(residuals['y']):,} rows {rmse:.3f}"
    label = "argo2016: the summary's `loo` RMSE over that of all rows"
    yield Result(label, estimate / rmse, "×", detail, at_least=0.9, at_most=1.1)


_CASES = {
    "outliers": _measure_outliers,
    "sentinels": _measure_sentinels,
    "rainfall": _measure_rainfall,
    "lognormal": _measure_lognormal,
    "log-feature": _measure_log_feature,
    "corners": _measure_corner_design,
    "row-counter": _measure_row_counter,
    "sample-mean": _measure_sample_mean,
    "loo": _measure_loo_estimate,
}


def measure_difficult_inputs(context: Context) -> Iterator[Result]:
    """Difficult inputs

    Default settings on outliers, sentinel values, skewed scales and uninformative designs. The data
    is simulated with one seed, unless a data set is named. An error is a ratio to that of a
    reference model, which gets the clean data or the correct option.
    """
    for name in context.select_cases(_CASES):
        yield from _CASES[name](context, np.random.default_rng(0))
