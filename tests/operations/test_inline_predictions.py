import asyncio
import threading

import numpy as np
import pytest

from gpserve.errors import InvalidInput
from gpserve.model import queries
from gpserve.model.queries.points import QueryPoints
from gpserve.operations.definitions.training import TRAIN
from gpserve.operations.request import OperationRequest
from gpserve.schemas.training import TrainOptions
from gpserve.tables import from_json
from tests.operations.sample_requests import (
    POINTS,
    build_append,
    build_prediction,
    build_training,
    compute_reference_mean,
    generate_data,
)

pytestmark = pytest.mark.anyio

PER_POINT_OPTIONS = {
    "outputs": ["mean", "variance", "lower", "median", "gradient"],
    "quantiles": [0.1, 0.5, 0.8],
    "threshold": 1.0,
}


@pytest.fixture
def batch_sizes(monkeypatch):
    """The number of requests in each batch that ran inline."""
    predict_batch, sizes = queries.predict_batch, []

    def record_batch(model, members, options):
        assert threading.current_thread() is threading.main_thread()
        sizes.append(len(members))
        return predict_batch(model, members, options)

    monkeypatch.setattr(queries, "predict_batch", record_batch)
    return sizes


@pytest.fixture
async def warm_service(service):
    await service.run_operation(*build_training())
    await service.run_operation(*build_prediction())
    return service


async def predict_concurrently(service, tables, **options):
    calls = (service.run_operation(*build_prediction(X=X, **options)) for X in tables)
    return await asyncio.gather(*calls, return_exceptions=True)


@pytest.mark.parametrize(
    ("X", "is_inline"), [([[0.5, 0.5]], True), ([[0.5, None]], False), ([[0.5, 0.5]] * 5000, False)]
)
async def test_only_cheap_predictions_run_inline(service, batch_sizes, X, is_inline):
    await service.run_operation(*build_training())
    await service.run_operation(*build_prediction(X=X))
    assert not batch_sizes
    result = await service.run_operation(*build_prediction(X=X))
    assert batch_sizes == [1] * is_inline
    assert np.isfinite(result["mean"]).all()


@pytest.mark.parametrize(
    ("target_count", "options"),
    [
        (1, {"noise": 0.0}),
        (1, {"mean": "linear", "transform": "log"}),
        (2, {"solver": "vecchia", "neighbours": 10}),
        (1, {"likelihood": "poisson"}),
    ],
)
async def test_a_batch_gives_each_request_its_own_result(
    service, batch_sizes, target_count, options
):
    X, y = generate_data(60)
    targets = np.column_stack([np.round(np.exp(y + 2)), y][:target_count])
    tables = from_json(X.tolist()), from_json(targets.tolist(), "y")
    options = TrainOptions(name="m", kernel="matern52", **options)
    await service.run_operation(TRAIN, OperationRequest(options, *tables))
    points = np.random.default_rng(1).uniform(-0.1, 1.1, (8, 1, 2)).tolist()
    outputs = PER_POINT_OPTIONS if options.likelihood != "poisson" else {"outputs": ["variance"]}
    expected = [await service.run_operation(*build_prediction(X=X, **outputs)) for X in points]
    results = await predict_concurrently(service, points, **outputs)
    assert batch_sizes[-1] == len(points)
    assert {bool(result["notes"]) for result in expected} == {False, True}
    for result, single in zip(results, expected, strict=True):
        assert result.keys() == single.keys()
        assert result.pop("notes") == single["notes"]
        for name, values in result.items():
            np.testing.assert_allclose(values, single[name], rtol=1e-9, strict=True)


async def test_only_like_requests_share_a_batch(warm_service, batch_sizes):
    options = [{}, {"level": 0.5}, {}, {"noise": [1.0, 2.0]}, {"noise": [1.0, 2.0]}]
    calls = (warm_service.run_operation(*build_prediction(**each)) for each in options)
    default, narrow, _, noisy, _ = await asyncio.gather(*calls)
    assert batch_sizes == [2, 1, 1, 1]
    assert default["mean"] == pytest.approx(compute_reference_mean(generate_data(30)))
    assert (narrow["upper"] < default["upper"]).all()
    assert noisy["variance"] - noisy["latent_variance"] == pytest.approx([1, 2])


async def test_the_size_of_a_batch_is_bounded(warm_service, batch_sizes):
    await predict_concurrently(warm_service, [POINTS] * 70)
    assert batch_sizes == [32, 32, 6]


async def test_an_error_reaches_only_the_request_that_caused_it(warm_service, monkeypatch):
    from_values = QueryPoints.from_values

    def reject_negative_values(model, values, notes):
        if values.min() < 0:
            raise InvalidInput("A value is negative.")
        return from_values(model, values, notes)

    monkeypatch.setattr(QueryPoints, "from_values", reject_negative_values)
    tables = POINTS, [[0.2, 0.3], [-1, 0]], [[0.2, "a"], [0, 0]], POINTS
    first, negative, text, last = await predict_concurrently(warm_service, tables)
    assert "negative" in str(negative)
    assert "X[0][1]" in str(text)
    expected = compute_reference_mean(generate_data(30))
    assert np.array([first["mean"], last["mean"]]) == pytest.approx(np.array([expected] * 2))


async def test_a_cancelled_request_leaves_its_batch(warm_service, batch_sizes):
    tasks = [asyncio.create_task(warm_service.run_operation(*build_prediction())) for _ in range(3)]
    await asyncio.sleep(0)
    tasks[0].cancel()
    assert [result["version"] for result in await asyncio.gather(*tasks[1:])] == [1, 1]
    assert batch_sizes == [2]


async def test_a_new_version_is_used_immediately_under_load(warm_service, start_service):
    async def predict_repeatedly():
        while True:
            await warm_service.run_operation(*build_prediction())

    writer, load = await start_service(), asyncio.create_task(predict_repeatedly())
    for seed in range(1, 4):
        version = (await writer.run_operation(*build_append(seed)))["version"]
        assert (await warm_service.run_operation(*build_prediction()))["version"] == version
    load.cancel()
