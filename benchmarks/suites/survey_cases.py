"""Every operation on a plain table at one size, with the peer or LAPACK call to compare it with."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy import linalg
from scipy.stats import qmc
from sklearn.impute import IterativeImputer

from benchmarks.data import Array, simulate_split
from benchmarks.http_requests import Columns, name_columns
from benchmarks.measuring import time_median, time_triangular_solve
from benchmarks.peers.fitting import find_fastest_fit
from benchmarks.peers.gaussian_processes import GPBOOST, LIBKRIGING, build_sklearn_regressor
from benchmarks.simulators import simulate_robot_arm
from benchmarks.suites.imputation import mask_cells

FEATURE_COUNT = 6
MODEL, IMPORTED_MODEL, ALIAS = "survey", "survey-imported", "production"
TIMING_BUDGET_SECONDS = 0.05


class Reference(NamedTuple):
    name: str
    seconds: float
    is_peer: bool = False


class Case(NamedTuple):
    operation: str
    """The name of the command-line subcommand."""
    size: str
    reference: Reference = Reference("", 0.0)
    table: Columns | None = None
    options: Mapping[str, Any] = {}
    model: str | None = MODEL
    """None for an operation that needs no model. `IMPORTED_MODEL` is a new copy in each call."""
    includes_workbook: bool = False


def _time_peer(name: str, call: Callable[[], Any]) -> Reference:
    with warnings.catch_warnings(action="ignore"):
        return Reference(name, time_median(call, TIMING_BUDGET_SECONDS), is_peer=True)


def _time_lapack(call: Callable[[], Any]) -> Reference:
    return Reference("LAPACK", time_median(call, TIMING_BUDGET_SECONDS))


def simulate_field_data(simulate: Callable[[Array], Array]) -> Columns:
    """Return ten observations of the simulator at x1 = 0.4, without the column x1."""
    X = np.column_stack(
        [np.full(10, 0.4), np.random.default_rng(1).random((10, FEATURE_COUNT - 1))]
    )
    return {name: cells for name, cells in name_columns(X, simulate(X)).items() if name != "x1"}


def generate_cases(row_count: int, point_count: int) -> Iterator[Case]:
    """The first case trains the shared model. Joint outputs get a tenth of the points."""
    split = simulate_split(simulate_robot_arm, row_count, FEATURE_COUNT, noise=0.05)
    rng = np.random.default_rng(1)
    X = rng.random((point_count, FEATURE_COUNT))
    X_joint = X[: max(2, point_count // 10)]
    table = name_columns(split.X, split.y)
    query = name_columns(X)
    joint_query = name_columns(X_joint)
    model_size = f"{row_count:,} rows"
    query_size, joint_size = (f"{model_size}, {len(rows):,} points" for rows in (X, X_joint))

    fit = find_fastest_fit([LIBKRIGING, GPBOOST], split, timeout=4)
    reference = Reference(
        "peers, timed out" if fit.timed_out else fit.peer.name, fit.fit_seconds, True
    )
    yield Case("train", model_size, reference, table, {"name": MODEL, "target": "y"}, model=None)

    regressor = build_sklearn_regressor(FEATURE_COUNT).set_params(optimizer=None)
    draws = {"n_samples": 10, "seed": 0}
    reference = _time_peer("scikit-learn", lambda: regressor.sample_y(X_joint, 10))
    yield Case("prior", f"{len(X_joint):,} points", reference, joint_query, draws, model=None)

    regressor.fit(split.X, split.y)
    reference = _time_peer("scikit-learn", lambda: regressor.predict(X, return_std=True))
    yield Case("predict", query_size, reference, query, includes_workbook=True)
    yield Case("set-alias", model_size, options={"version": 1})
    yield Case("aliases", model_size)
    yield Case("predict", f"by alias, {query_size}", reference, query, model=f"{MODEL}@{ALIAS}")
    options = {"outputs": ["mean", "variance", "extrapolation"]}
    yield Case("predict", f"extrapolation, {query_size}", reference, query, options)
    yield Case("score", query_size, reference, name_columns(X, simulate_robot_arm(X)))
    solve_seconds = time_triangular_solve(row_count, point_count)
    options = {"outputs": ["gradient", "variance_gradient"]}
    reference = Reference("LAPACK", 2 * solve_seconds)
    yield Case("predict", f"gradients, {query_size}", reference, query, options)
    reference = _time_peer("scikit-learn", lambda: regressor.predict(X_joint, return_cov=True))
    options = {"outputs": ["covariance"]}
    yield Case("predict", f"covariance, {joint_size}", reference, joint_query, options)
    reference = _time_peer("scikit-learn", lambda: regressor.sample_y(X_joint, 10))
    yield Case("sample", joint_size, reference, joint_query, draws)
    reference = Reference("LAPACK", solve_seconds)
    yield Case("sample", f"pathwise, {query_size}", reference, query, draws | {"pathwise": True})

    imputer, masked_table = IterativeImputer(), mask_cells(np.c_[split.X, split.y], fraction=0.1)
    reference = _time_peer("IterativeImputer", lambda: imputer.fit_transform(masked_table))
    yield Case(
        "impute", f"a table of {model_size}", reference, name_columns(masked_table), model=None
    )
    masked_query = mask_cells(X, fraction=0.1)
    reference = _time_peer(
        "IterativeImputer", lambda: imputer.transform(np.c_[masked_query, X[:, 0]])
    )
    yield Case("impute", query_size, reference, name_columns(masked_query))

    K, L = regressor.kernel_(split.X), regressor.L_
    reference = _time_lapack(lambda: linalg.lapack.dtrtri(L, lower=True))
    yield Case("residuals", model_size, reference)
    yield Case("residuals", f"5 folds, {model_size}", reference, options={"folds": 5})
    yield Case("data", model_size)
    yield Case("export", model_size)
    reference = _time_lapack(lambda: linalg.cholesky(K))
    yield Case("import", model_size, reference, options={"name": IMPORTED_MODEL}, model=None)
    options = {"remove": [3], "refit": False}
    label = f"remove one of {model_size}"
    yield Case("observe", label, reference, options=options, model=IMPORTED_MODEL)
    yield Case("delete", model_size, model=IMPORTED_MODEL)
    yield Case("show", model_size)
    file = pl.DataFrame(query).write_csv().encode()
    reference = _time_peer("Polars' CSV reader", lambda: pl.read_csv(file))
    label = f"{point_count:,} rows"
    yield Case("columns", label, reference, query, model=None, includes_workbook=True)

    reference = _time_peer("SciPy's Sobol", lambda: qmc.Sobol(FEATURE_COUNT).random(row_count))
    options = {"bounds": {name: [0, 1] for name in query}, "n": row_count}
    yield Case("design", model_size, reference, options=options, model=None)
    mixture = {"linear_constraints": [{"weights": {"x1": 1, "x2": 1, "x3": 1}, "min": 1, "max": 1}]}
    yield Case("design", f"mixture, {model_size}", reference, None, options | mixture, model=None)
    reference = Reference("LAPACK for 1,000 points", time_triangular_solve(row_count, 1000))
    for goal in ("minimize", "explore"):
        yield Case("suggest", f"{goal}, {model_size}", reference, options={"goal": goal})
    yield Case("suggest", f"mixture, {model_size}", reference, options=mixture)
    options = {"n": 4, "pending": X[:4].tolist()}
    yield Case("suggest", f"4 runs with 4 pending, {model_size}", reference, options=options)
    X_sobol = rng.random((1024 * (FEATURE_COUNT + 2), FEATURE_COUNT))
    reference = _time_peer("scikit-learn's means", lambda: regressor.predict(X_sobol))
    yield Case("sensitivity", model_size, reference, options={"n_samples": 1024})
    normal = {"type": "normal", "mean": 0.5, "std": 0.12}
    options = {"distributions": dict.fromkeys(query, normal), "threshold": 3.0, "n_samples": 2**16}
    reference = reference._replace(seconds=reference.seconds * 2**16 / len(X_sobol))
    yield Case("propagate", model_size, reference, options=options)
    reference = Reference("LAPACK for 1,000 draws", time_triangular_solve(row_count, 10_000))
    field_data = simulate_field_data(simulate_robot_arm)
    yield Case("calibrate", model_size, reference, field_data, {"parameters": ["x1"]})

    new_row = name_columns(split.X_test[:1], split.y_test[:1])
    reference = _time_lapack(
        lambda: linalg.solve_triangular(L, split.y, lower=True, check_finite=False)
    )
    yield Case("observe", f"one row on {row_count:,}", reference, new_row, {"refit": False})
    yield Case("versions", f"after appending to {model_size}")
    yield Case("models", f"with a model of {model_size}", model=None)
