"""Operations for the tests of the service: each builder returns a spec and its request."""

import asyncio

import numpy as np
import pytest

from gpserve.operations.definitions.prediction import PREDICT
from gpserve.operations.definitions.training import ADD_OBSERVATIONS, IMPORT, TRAIN
from gpserve.operations.definitions.validation import TRAINING_DATA
from gpserve.operations.request import IdempotencyKey, ModelReference, OperationRequest
from gpserve.schemas.catalog import ImportOptions
from gpserve.schemas.queries import PredictOptions, RowOptions
from gpserve.schemas.training import ObservationOptions, TrainOptions
from gpserve.tables import from_json

FIXED = {"kernel": {"type": "se", "lengthscale": 0.4, "variance": 1.0}, "noise": 0.01}
POINTS = [[0.2, 0.3], [0.9, 0.1]]


def generate_data(row_count, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.random((row_count, 2))
    return X, np.sin(4 * X).sum(1) + rng.normal(0, 0.1, row_count)


def _build_request(options, row_count, seed, key, reference=None):
    X, y = generate_data(row_count, seed)
    tables = from_json(X.tolist()), from_json(y.tolist(), "y")
    idempotency_key = IdempotencyKey(key, "the request") if key else None
    return OperationRequest(options, *tables, reference, idempotency_key=idempotency_key)


def build_training(name="m", row_count=30, seed=0, key=None, **options):
    options = TrainOptions(name=name, **({"mean": "zero"} | FIXED | options))
    return TRAIN, _build_request(options, row_count, seed, key)


def build_append(seed, row_count=1, name="m", key=None, refit=False):
    options, reference = ObservationOptions(refit=refit), ModelReference.from_text(name)
    return ADD_OBSERVATIONS, _build_request(options, row_count, seed, key, reference)


def build_prediction(name="m", X=POINTS, **options):
    options, reference = PredictOptions(**options), ModelReference.from_text(name)
    return PREDICT, OperationRequest(options, from_json(X), reference=reference)


def build_import(file, name="copy"):
    return IMPORT, OperationRequest(ImportOptions(name=name), file=file)


def compute_reference_mean(*tables):
    """What a model with the `FIXED` options predicts at `POINTS`, by the dense formula."""
    X, y = (np.concatenate(parts) for parts in zip(*tables, strict=True))

    def evaluate_kernel(A):
        return np.exp(-((A[:, None] - X) ** 2).sum(-1) / (2 * 0.4**2))

    alpha = np.linalg.solve(evaluate_kernel(X) + 0.01 * np.eye(len(X)), y)
    return evaluate_kernel(np.array(POINTS)) @ alpha


async def assert_reference_mean(service, *tables, name="m"):
    result = await service.run_operation(*build_prediction(name))
    assert result["mean"] == pytest.approx(compute_reference_mean(*tables), abs=1e-8)


async def read_sorted_targets(service, name="m"):
    request = OperationRequest(RowOptions(), reference=ModelReference.from_text(name))
    return sorted((await service.run_operation(TRAINING_DATA, request))["y"])


async def wait_for_job(service, job, condition=lambda job: job.ended):
    async with asyncio.timeout(120):
        while not condition(job := await service.get_job(job.id)):
            await asyncio.sleep(0.01)
    return job
