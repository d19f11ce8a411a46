"""Each kind of model that a table can call for, at one size: its training and its own queries."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, special

from benchmarks.data import Array
from benchmarks.http_requests import Columns, name_columns
from benchmarks.measuring import time_median, time_triangular_solve
from benchmarks.simulators import simulate_robot_arm
from benchmarks.suites.survey_cases import FEATURE_COUNT, TIMING_BUDGET_SECONDS, Case, Reference

_MODEL = "survey-variant"
# One optimisation of the hyperparameters takes about this many factorisations.
_TRAINING_FACTORISATIONS = 30
_CURVE_LENGTH, _WIDE_FEATURE_COUNT = 50, 60


class _ModelKind(NamedTuple):
    name: str
    table: Columns
    query: Columns | None
    training_options: Mapping[str, Any] = {}
    operations: Mapping[str, tuple[str, Mapping[str, Any]]] = {}
    """Label → the operation and its options. It sends no table."""


def _add_noise(y: Array, rng: np.random.Generator) -> Array:
    return y + 0.05 * y.std() * rng.standard_normal(y.shape)


def _build_series(row_count: int, point_count: int, rng: np.random.Generator) -> _ModelKind:
    """Daily values with a weekly and a yearly season about a random walk."""
    days = np.arange(row_count + point_count // 10)
    dates = (np.datetime64("2015-01-01") + days).astype(str).tolist()
    y = 20 + np.abs(days % 7 - 2) + 3 * np.sin(2 * np.pi * days / 365.25)
    y = _add_noise(y + np.cumsum(rng.normal(0, 0.1, len(days))), rng)
    table, query = {"date": dates[:row_count], "y": y[:row_count]}, {"date": dates[row_count:]}
    return _ModelKind(
        "a forecast", table, query, {}, {"backtest": ("residuals", {"split": "time"})}
    )


def _build_map(X: Array, X_query: Array, y: Array) -> _ModelKind:
    def convert_to_degrees(U: Array) -> Columns:
        return {"lon": 120 * U[:, 0] - 60, "lat": 80 * U[:, 1] - 20}

    operations = {"spatial blocks": ("residuals", {"split": "space"})}
    table = {**convert_to_degrees(X), "y": y}
    return _ModelKind("a map", table, convert_to_degrees(X_query), {}, operations)


def _generate_model_kinds(row_count: int, point_count: int) -> Iterator[_ModelKind]:
    rng = np.random.default_rng(2)
    X, X_query = (rng.random((count, FEATURE_COUNT)) for count in (row_count, point_count))
    reach, features, query = simulate_robot_arm(X), name_columns(X), name_columns(X_query)
    y = _add_noise(reach, rng)

    yield _ModelKind("outliers", features | {"y": y + 8 * (np.arange(row_count) % 40 == 7)}, None)
    yield _ModelKind("counts", features | {"y": rng.poisson(np.exp(reach - 1))}, query)
    is_positive = rng.random(row_count) < special.expit(3 * (reach - np.median(reach)))
    yield _ModelKind("two classes", features | {"y": is_positive.astype(int)}, query)
    yield _build_series(row_count, point_count, rng)
    yield _build_map(X, X_query, _add_noise(simulate_robot_arm(X[:, [0, 1, 1, 0]]), rng))

    sites = rng.integers(5, size=row_count)
    table = features | {"site": [f"site {site}" for site in sites], "y": y + 0.2 * sites}
    operations = {"by group": ("residuals", {"split": "group", "by": "site"})}
    yield _ModelKind("a category", table, None, {}, operations)

    is_fine = np.arange(row_count) % 4 == 0
    table = features | {
        "level": 1.0 * is_fine,
        "y": np.where(is_fine, reach, 0.8 * reach + X[:, 0]),
    }
    yield _ModelKind("two fidelities", table, query, {"fidelity": "level"})

    times = np.linspace(0, 1, _CURVE_LENGTH)
    curves = np.array([simulate_robot_arm(X * np.repeat([1, t], 3)) for t in times])
    curve = {f"y{i}": values for i, values in enumerate(_add_noise(curves, rng))}
    curve_query = name_columns(X_query[: max(2, point_count // 10)])
    options = {"target": list(curve)}
    yield _ModelKind(f"a curve of {_CURVE_LENGTH} values", features | curve, curve_query, options)

    targets = {"y": y, "mass": _add_noise(X[:, :3].sum(axis=1) ** 2, rng)}
    operations = {
        "constrained": ("suggest", {"target": "y", "constraints": {"mass": {"min": 2}}}),
        "two objectives": ("suggest", {"objectives": {"y": "maximize", "mass": "minimize"}}),
    }
    yield _ModelKind("two targets", features | targets, None, {"target": list(targets)}, operations)
    table = features | {"y": np.where(X[:, 0] + X[:, 4] > 1.4, np.nan, y)}
    yield _ModelKind("failed runs", table, None, {}, {"avoiding failures": ("suggest", {})})

    mixing = rng.random((FEATURE_COUNT, _WIDE_FEATURE_COUNT))
    wide, incomplete_row = _add_noise(X @ mixing, rng), X_query[:1] @ mixing
    incomplete_row[0, 10:] = np.nan
    name = f"{_WIDE_FEATURE_COUNT} features, of which the query has 10"
    yield _ModelKind(name, name_columns(wide, y), name_columns(incomplete_row))


def generate_model_cases(row_count: int, point_count: int) -> Iterator[Case]:
    """Each kind's first case trains the model that its other cases use."""
    K = np.eye(row_count) + 0.1
    cholesky_seconds = time_median(lambda: linalg.cholesky(K), TIMING_BUDGET_SECONDS)
    training_reference = Reference(
        f"{_TRAINING_FACTORISATIONS} factorisations", _TRAINING_FACTORISATIONS * cholesky_seconds
    )
    point_seconds = time_triangular_solve(row_count, 1000) / 1000
    references = {
        "residuals": Reference("2 factorisations", 2 * cholesky_seconds),
        "suggest": Reference("LAPACK for 1,000 points", 1000 * point_seconds),
    }
    for kind in _generate_model_kinds(row_count, point_count):
        size = f"{kind.name}, {row_count:,} rows"
        options = {"name": _MODEL, "target": "y", **kind.training_options}
        yield Case("train", size, training_reference, kind.table, options, model=None)
        if kind.query:
            count = len(next(iter(kind.query.values())))
            reference = Reference("LAPACK", count * point_seconds)
            label = f"{size}, {count:,} point{'s' * (count > 1)}"
            yield Case("predict", label, reference, kind.query, model=_MODEL)
        for label, (operation, options) in kind.operations.items():
            reference = references[operation]
            yield Case(operation, f"{label}, {size}", reference, options=options, model=_MODEL)
