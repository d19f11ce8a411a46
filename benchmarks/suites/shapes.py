"""How the cost depends on the model's structure and on the table's shape."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf
from threadpoolctl import threadpool_limits

from benchmarks.data import load_split, simulate_split
from benchmarks.harness import MATERN52, Context
from benchmarks.http_requests import (
    Columns,
    build_file_request,
    build_json_request,
    build_training_request,
    name_columns,
)
from benchmarks.measuring import time_median
from benchmarks.peers.fitting import find_fastest_fit, fit_peer
from benchmarks.peers.gaussian_processes import GPBOOST, LIBKRIGING, build_vecchia_peer
from benchmarks.results import Result, compare_cost, compare_speed
from benchmarks.simulators import simulate_sinusoids

_ROW_COUNT, _FEATURE_COUNT = 1000, 6
_TIMEOUT_FACTOR = 3


class _Variant(NamedTuple):
    label: str
    table: Columns
    options: Mapping[str, Any] = {}
    added_components: int = 1
    """The number of kernel terms, imputers or targets that it adds to the base case."""


def _generate_variants(base: Columns, rng: np.random.Generator) -> Iterator[_Variant]:
    y, periodic = base["y"], {"type": "periodic", "features": ["x1"]}
    for label, kind, terms in (
        ("Sum of 2 kernels", "sum", ["matern52", "se"]),
        ("Product with `periodic`", "product", ["matern52", periodic]),
        ("Sum of 4 kernels", "sum", ["matern52", "rq", periodic, "linear"]),
    ):
        yield _Variant(label, base, {"kernel": {"type": kind, "of": terms}}, len(terms) - 1)
    yield _Variant("`log` transform", base | {"y": np.exp(y)}, {"transform": "log"})
    for count in (3, 30, 300):
        codes = rng.integers(count, size=len(y))
        columns = {
            "kind": [f"k{code}" for code in codes],
            "y": y + rng.normal(0, 0.3, count)[codes],
        }
        yield _Variant(f"{count} categories", base | columns)
    for count, fraction in ((1, 0.02), (3, 0.1), (_FEATURE_COUNT, 0.3)):
        columns = {
            name: np.where(rng.random(len(y)) < fraction, np.nan, base[name])
            for name in list(base)[:count]
        }
        label = f"{fraction:.0%} missing in {count} of the features"
        yield _Variant(label, base | columns, added_components=count)
    X = np.column_stack(list(base.values())[:_FEATURE_COUNT])
    targets = {
        f"y{k}": y + simulate_sinusoids(np.roll(X, k, axis=1)) * k / 10 for k in range(1, 10)
    }
    yield _Variant("10 targets", base | targets, {"target": ["y", *targets]}, len(targets))


def _time_variant(context: Context, variant: _Variant) -> dict[str, float]:
    options = {"name": "variant", "target": "y", **MATERN52, **variant.options}
    training = build_json_request("/v1/models", X=variant.table, **options)
    training_seconds = context.time_request(training, budget_seconds=0.7)
    features = {name: cells for name, cells in variant.table.items() if not name.startswith("y")}
    query = build_json_request("/v1/models/variant/predict", X=features)
    context.send_request(query)
    return {"train": training_seconds, "predict": context.time_request(query, budget_seconds=0.3)}


def measure_model_variants(context: Context) -> Iterator[Result]:
    """Composite kernels, transforms, categories, missing values and targets

    Training on 1,000 simulated rows of 6 features, and predicting 1,000 points with the same
    categories and missing values. The base case has `matern52`, constant noise and a complete
    numeric table. The target is twice the base case's time for each added kernel term, imputer or
    target, and at least twice. A model's first prediction may fit imputers, and is not timed.
    """
    split = simulate_split(simulate_sinusoids, _ROW_COUNT, _FEATURE_COUNT, noise=0.1)
    base = name_columns(split.X, split.y)
    base_times = _time_variant(context, _Variant("base", base))
    for variant in _generate_variants(base, np.random.default_rng(0)):
        for step, seconds in _time_variant(context, variant).items():
            label, at_most = f"{variant.label}: {step}", 2 * variant.added_components
            yield compare_cost(label, seconds, "base case", base_times[step], at_most)


def measure_table_shapes(context: Context) -> Iterator[Result]:
    """Wide and long tables

    Training on default settings, against the faster of GPBoost and libKriging, or against GPBoost's
    Vecchia approximation on the long tables. A peer times out at three times our time. A Vecchia
    model's predictions are compared with one Cholesky factorisation per point, of its neighbours'
    covariance, on one core.
    """
    for feature_count in (10, 100) if context.includes_case("wide") else ():
        split = simulate_split(simulate_sinusoids, 500, feature_count, noise=0.1)
        seconds = context.time_request(build_training_request("table", split))
        fit = find_fastest_fit([GPBOOST, LIBKRIGING], split, _TIMEOUT_FACTOR * seconds)
        label, name = f"Train: 500 rows, {feature_count} features", fit.peer.name
        name = "both" if fit.timed_out else name
        yield compare_speed(label, seconds, name, fit.fit_seconds, timed_out=fit.timed_out)
    for name in context.select_cases(("naval", "argo2016")):
        split = load_split(context.data_directory, name)
        seconds = context.time_request(build_training_request("table", split))
        fit = fit_peer(build_vecchia_peer(), split, _TIMEOUT_FACTOR * seconds)
        label = f"Train: {split.label}"
        yield compare_speed(label, seconds, fit.peer.name, fit.fit_seconds, timed_out=fit.timed_out)

        if neighbour_count := context.get_json("/v1/models/table")["targets"][0].get("neighbours"):
            K = np.asfortranarray(np.eye(neighbour_count) + 0.1)
            with threadpool_limits(1):
                lapack_seconds = 1000 * time_median(partial(dpotrf, K, clean=False))
            query = build_file_request(
                "/v1/models/table/predict", name_columns(split.X_test[:1000])
            )
            label = f"Predict: {name}, 1,000 points, {neighbour_count} neighbours"
            yield compare_cost(label, context.time_request(query), "LAPACK", lapack_seconds)
