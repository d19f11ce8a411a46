"""Stored models of each kind, with the results that they gave when they were written.

Every later release must read them and answer alike. `python -m tests.store.stored_models` writes
the models that the directory of the current format lacks, and leaves the others alone.
"""

import asyncio
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import orjson

from gpserve.model.record import FORMAT
from gpserve.operations.definitions.prediction import PREDICT
from gpserve.operations.definitions.training import ADD_OBSERVATIONS, TRAIN
from gpserve.operations.request import ModelReference, OperationRequest
from gpserve.operations.service import Service
from gpserve.schemas.queries import PredictOptions
from gpserve.schemas.training import ObservationOptions, TrainOptions
from gpserve.settings import Settings
from gpserve.tables import from_json

TEST_DIRECTORY = Path(__file__).parent


def build_kinds(row_count, seed):
    """Name → a table and its training options. The target is `y` unless the options say so."""
    rng = np.random.default_rng(seed)
    a, b, c = rng.random((3, row_count)).round(3)
    noise, index = 0.05 * rng.standard_normal(row_count), np.arange(row_count)
    f = np.sin(4 * a) + b**2
    features = {"a": a, "b": b}
    months = [f"{2015 + i // 12}-{1 + i % 12:02}-01" for i in index + 20 * seed]
    curve = {f"y{k}": np.sin(4 * a + k / 5) + b * k / 10 + noise / 50 for k in range(12)}
    level = index % 3 == 0
    return {
        "scales": ({"a": 10 ** (6 * a), "b": b, "y": np.exp(2 * (f + noise))}, {}),
        "outliers": (features | {"y": f + noise + 20 * (index == 7)}, {}),
        "additive-flag": (
            features | {"c": c, "flag": index % 2, "y": f + c + index % 2 + noise},
            {},
        ),
        "proportion": (
            features | {"y": 1 / (1 + np.exp(1 - 2 * f - noise))},
            {"transform": "logit"},
        ),
        "seasonal": ({"month": months, "y": 9 + index / 9 + np.sin(index * np.pi / 6) + noise}, {}),
        "seasonal-vecchia": (
            {"month": months, "y": np.sin(index * np.pi / 6) + noise},
            {"solver": "vecchia", "neighbours": 30},
        ),
        "globe": ({"lon": 360 * a, "lat": 160 * b - 80, "y": np.cos(2 * np.pi * a) + noise}, {}),
        "date-line": ({"lon": (358 + 4 * a) % 360 - 180, "lat": b, "y": f + noise}, {}),
        "bernoulli": (features | {"y": np.where(f + 5 * noise > 0.8, "pass", "fail")}, {}),
        "poisson": (features | {"y": rng.poisson(np.exp(f))}, {"likelihood": "poisson"}),
        "negative-binomial": (
            features | {"y": rng.negative_binomial(2, 2 / (2 + np.exp(2 * f)))},
            {"likelihood": "negative_binomial"},
        ),
        "fidelity": (
            features | {"level": 1 + level, "y": np.where(level, 2 * f + a, f)},
            {"fidelity": "level"},
        ),
        "components": (features | curve, {"target": list(curve), "target_model": "pca"}),
        "sentinels": ({"a": np.where(index == 3, -9999, a), "b": b, "y": f + noise}, {}),
        "failed-runs": (features | {"y": np.where(a > 0.9, None, f)}, {"metadata": {"k": "v"}}),
        "appended": (features | {"y": f + noise}, {"kernel": "matern32"}),
        "shared-cells": (
            {"a": a + (a > 0.5), "b": b, "y": f + noise},
            {"kernel": "matern12", "solver": "vecchia"},
        ),
    }


def to_columns(table):
    return {name: np.asarray(column).tolist() for name, column in table.items()}


async def predict_stored(service, name, X):
    request = OperationRequest(PredictOptions(), from_json(X), reference=ModelReference(name))
    return await service.run_operation(PREDICT, request)


async def write_model(service, name, directory):
    table, options = build_kinds(900 if name == "shared-cells" else 60, 0)[name]
    options = TrainOptions(**{"name": name, "target": "y"} | options)
    await service.run_operation(TRAIN, OperationRequest(options, from_json(to_columns(table))))
    X = to_columns(build_kinds(3, 1)[name][0])
    for remove in ([], [4]) if name == "appended" else ():
        options = ObservationOptions(refit=False, remove=remove)
        rows = from_json(to_columns(build_kinds(2, 2 + len(remove))[name][0]))
        request = OperationRequest(options, rows, reference=ModelReference(name))
        await service.run_operation(ADD_OBSERVATIONS, request)
    expected = {"X": X, "answer": await predict_stored(service, name, X)}
    data = orjson.dumps(expected, option=orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE)
    (directory / f"{name}.json").write_bytes(data)


async def write_missing_models():
    directory = TEST_DIRECTORY / f"format-{FORMAT}"
    with TemporaryDirectory() as factors:
        async with Service(Settings(store=directory, cache_dir=factors)) as service:
            for name in sorted(build_kinds(3, 0).keys() - await service.list_names()):
                await write_model(service, name, directory)


if __name__ == "__main__":
    asyncio.run(write_missing_models())
