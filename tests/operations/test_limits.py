from functools import partial

import numpy as np
import pytest

from gpserve.errors import TooLarge
from gpserve.operations import capacity
from gpserve.operations.definitions.prediction import PREDICT
from gpserve.operations.definitions.sampling import PRIOR, SAMPLE
from gpserve.operations.definitions.tables import IMPUTE_TABLE
from gpserve.operations.definitions.training import TRAIN
from gpserve.operations.definitions.validation import SCORE
from gpserve.operations.request import ModelReference, OperationRequest
from gpserve.schemas.imputation import ImputeOptions
from gpserve.schemas.queries import PredictOptions, PriorOptions, SampleOptions, ScoreOptions
from gpserve.schemas.training import TrainOptions
from gpserve.settings import Settings
from gpserve.tables import from_array, from_json
from tests.operations.sample_requests import (
    FIXED,
    POINTS,
    build_append,
    build_import,
    build_prediction,
    build_training,
)

pytestmark = pytest.mark.anyio

NESTED = {"type": "sum", "of": ["se", {"type": "product", "of": ["se", "rq"]}]}
GRID = {"grid": {"lengthscale": [1, 2], "variance": [1, 2], "noise": [1, 2]}}
TWO_TARGETS = TRAIN, build_training()[1]._replace(y=from_json([[i, -i] for i in range(30)], "y"))


def build_sampling(**options):
    return (
        SAMPLE,
        OperationRequest(
            SampleOptions(**options), from_json(POINTS), reference=ModelReference("m")
        ),
    )


@pytest.mark.parametrize(
    ("setting", "size", "operation"),
    [
        ("max_rows", 30, build_training()),
        ("max_rows", 31, build_append(1)),
        ("max_rows", 2, build_prediction()),
        ("max_features", 2, build_training()),
        ("max_targets", 2, TWO_TARGETS),
        ("max_cells", 60, build_training()),
        ("max_kernel_depth", 2, build_training(kernel=NESTED)),
        ("max_kernel_terms", 3, build_training(imputer={"kernel": NESTED})),
        (
            "max_kernel_terms",
            3,
            (PRIOR, OperationRequest(PriorOptions(kernel=NESTED), from_json(POINTS))),
        ),
        ("max_grid_cells", 8, build_training(kernel="se", noise="auto", search=GRID)),
        ("max_covariance_points", 2, build_prediction(outputs=["covariance"])),
        ("max_covariance_points", 2, build_sampling()),
        ("max_answer_cells", 10, build_prediction()),
        ("max_answer_cells", 14, build_sampling(n_samples=7, pathwise=True)),
        (
            "max_answer_cells",
            12,
            (IMPUTE_TABLE, OperationRequest(ImputeOptions(n_samples=1), from_json(POINTS))),
        ),
    ],
)
async def test_a_limit_admits_its_size_and_rejects_one_more(
    start_service, setting, size, operation
):
    await (await start_service()).run_operation(*build_training())
    strict = await start_service(**{setting: size - 1})
    for send in (strict.run_operation, strict.submit_job):
        with pytest.raises(TooLarge, match=f"{size}.*limit of {size - 1}.*{setting.upper()}"):
            await send(*operation)
    assert "notes" in await (await start_service(**{setting: size})).run_operation(*operation)


async def test_exact_solver_is_rejected_by_distinct_input_count_with_the_required_memory(
    start_service,
):
    service, x = await start_service(memory_bytes="2GB"), np.arange(40_000.0)[:, None]
    options = TrainOptions(solver="exact", duplicates="keep", **FIXED)
    with pytest.raises(TooLarge, match=r'40,000 distinct.* \d\d\.\d GB of memory.*"vecchia"'):
        await service.run_operation(
            *(TRAIN, OperationRequest(options, from_array(x), from_array(np.sin(x))))
        )
    replicated = (TRAIN, OperationRequest(options, from_array(x % 80), from_array(np.sin(x))))
    model = await service.run_operation(*replicated)
    assert model["rows"] == 40_000
    _, file = await service.export_model(ModelReference(model["name"]))
    assert (await service.run_operation(*build_import(file)))["rows"] == 40_000


async def test_limits_apply_to_an_import(start_service):
    service = await start_service()
    await service.run_operation(*build_training(row_count=1000))
    _, file = await service.export_model(ModelReference("m"))
    for settings in ({"max_rows": 999}, {"memory_bytes": "20MB"}):
        with pytest.raises(TooLarge):
            await (await start_service(**settings)).run_operation(*build_import(file))


async def test_a_result_within_the_limits_must_still_fit_in_memory(start_service):
    service = await start_service(memory_bytes="1GB")
    await service.run_operation(*build_training())
    for operation in (
        build_sampling(n_samples=20_000_000),
        build_sampling(n_samples=100_000, pathwise=True),
    ):
        with pytest.raises(TooLarge, match="GB of memory"):
            await service.run_operation(*operation)


@pytest.mark.parametrize(("memory", "slots"), [("1GiB", 2), ("2GiB", 4), ("64GiB", 8)])
def test_idle_workers_fit_in_the_memory_however_many_cpus_there_are(monkeypatch, memory, slots):
    monkeypatch.setattr(capacity, "count_cpus", lambda: 64)
    allocation = capacity.Capacity.from_settings(Settings(memory_bytes=memory))
    assert allocation.slot_count == slots
    assert (
        allocation.work_bytes
        + allocation.cache_bytes
        + allocation.transfer_bytes
        + (slots - 1) * 2**27
        <= allocation.max_operation_bytes
    )


async def test_estimated_work_is_limited_for_every_kind_of_operation(start_service):
    service = await start_service(max_work_seconds=1)
    await service.run_operation(*build_training(row_count=500))
    points = from_array(np.random.default_rng(0).random((200_000, 2)))
    search = {"grid": {"lengthscale": list(range(1, 1000))}}
    on_model = partial(OperationRequest, reference=ModelReference("m"))
    for operation in [
        build_training(row_count=500, kernel="se", noise="auto", search=search),
        build_training(row_count=500, imputer={"search": search}),
        build_training(row_count=4000, solver="exact"),
        (PREDICT, on_model(PredictOptions(), points)),
        (SAMPLE, on_model(SampleOptions(pathwise=True), points)),
        (SCORE, on_model(ScoreOptions(), points)),
        (IMPUTE_TABLE, OperationRequest(ImputeOptions(search=search), points)),
    ]:
        with pytest.raises(TooLarge, match=r"CPU-seconds, over the limit of 1\..*MAX_WORK_SECONDS"):
            await service.run_operation(*operation)


async def test_replicates_do_not_count_as_work_of_a_grid_search(start_service):
    service, x = await start_service(max_work_seconds=1), np.arange(3000.0)[:, None] % 30
    options = TrainOptions(kernel="se", search={}, duplicates="keep")
    request = OperationRequest(options, from_array(x), from_array(np.sin(x)))
    assert (await service.run_operation(TRAIN, request))["rows"] == 3000
