import asyncio
import threading
import time

import pytest

from gpserve.errors import Busy, NotFound, Unavailable
from gpserve.jobs import create_executor
from gpserve.model import training
from gpserve.operations.request import ModelReference
from gpserve.operations.service import Service
from gpserve.settings import Settings
from tests.engines import DaskCluster
from tests.operations.sample_requests import (
    build_append,
    build_import,
    build_prediction,
    build_training,
    compute_reference_mean,
    generate_data,
    wait_for_job,
)

pytestmark = pytest.mark.anyio


@pytest.fixture
def resume_event(monkeypatch):
    """Each training blocks, and can be cancelled, until this event is set."""
    event, original_train = threading.Event(), training.train

    def train_after_event(X, y, options, progress):
        while not event.is_set():
            progress("blocked", 0.25)
            time.sleep(0.005)
        return original_train(X, y, options, progress)

    monkeypatch.setattr(training, "train", train_after_event)
    yield event
    event.set()


@pytest.fixture(params=["processes", "dask"])
def scheduler(request):
    if request.param == "processes":
        yield None
    else:
        with DaskCluster(workers=1) as cluster:
            yield cluster.address


async def test_each_kind_of_operation_runs_in_a_worker(tmp_path, scheduler):
    settings = Settings(store=tmp_path, scheduler=scheduler)
    async with Service(settings, create_executor(settings)) as service:
        await service.wait_until_ready()
        assert service.is_ready

        async def run_as_job(operation):
            return await service.get_job_result(
                (await wait_for_job(service, await service.submit_job(*operation))).id
            )

        assert (await run_as_job(build_training()))["version"] == 1
        assert (await run_as_job(build_append(1, refit=True)))["version"] == 2
        assert (
            await run_as_job(build_import((await service.export_model(ModelReference("m")))[1]))
        )["name"] == "copy"
        result = await run_as_job(build_prediction("copy"))
        assert result["mean"] == pytest.approx(
            compute_reference_mean(generate_data(30), generate_data(1, 1)), abs=1e-8
        )
    assert not service.is_ready


async def test_another_worker_reports_on_a_job_and_cancels_it(start_service, resume_event):
    worker_a, worker_b = await start_service(), await start_service()
    job = await wait_for_job(
        worker_b, await worker_a.submit_job(*build_training()), lambda job: job.stage == "blocked"
    )
    assert (job.status, job.progress, job.name) == ("running", 0.25, "m")
    assert (await wait_for_job(worker_b, await worker_b.cancel_job(job.id))).status == "cancelled"
    resume_event.set()
    assert await worker_a.list_names() == []


async def test_a_job_is_rejected_immediately_or_fails_with_the_error_of_its_request(service):
    with pytest.raises(NotFound):
        await service.submit_job(*build_append(1))
    await service.run_operation(*build_training())
    job = await wait_for_job(service, await service.submit_job(*build_prediction(X=[[1, 2, 3]])))
    assert (job.status, job.error.status) == ("failed", 422)
    assert "3 values" in job.error.detail


async def test_one_idempotency_key_creates_one_job(start_service, resume_event):
    worker_a, worker_b = await start_service(), await start_service()
    job = await worker_a.submit_job(*build_training(key="a"))
    assert (await worker_b.submit_job(*build_training(key="a"))).id == job.id
    resume_event.set()
    assert (await wait_for_job(worker_b, job)).result["version"] == 1
    assert (await worker_b.run_operation(*build_training(key="a")))["version"] == 1


async def test_a_full_queue_rejects_training_but_not_queries(start_service, resume_event):
    service = await start_service(job_workers=1, max_queue=1)
    resume_event.set()
    await service.run_operation(*build_training())
    resume_event.clear()
    jobs = [await service.submit_job(*build_training()) for _ in range(2)]
    for send in (service.submit_job, service.run_operation):
        with pytest.raises(Busy):
            await send(*build_training())
    assert (
        len((await service.run_operation(*build_prediction(X=[[0.5, 0.5]] * 5000)))["mean"]) == 5000
    )
    resume_event.set()
    assert {(await wait_for_job(service, job)).version for job in jobs} == {2, 3}


async def test_work_stops_when_its_caller_is_cancelled(service, resume_event):
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(service.run_operation(*build_training()), 0.05)
    async with asyncio.timeout(60):
        while service.get_gauges()["jobs_running"] + service.get_gauges()["jobs_queued"]:
            await asyncio.sleep(0.01)
    assert await service.list_names() == []


@pytest.mark.parametrize(("seconds", "status"), [(60, "succeeded"), (0, "failed")])
async def test_stopping_lets_jobs_finish_or_marks_them_failed(
    tmp_path, start_service, resume_event, seconds, status
):
    async with Service(Settings(store=tmp_path / "store", drain_seconds=seconds)) as service:
        job = await service.submit_job(*build_training())
        service.begin_drain()
        with pytest.raises(Unavailable, match="stopping"):
            await service.submit_job(*build_training())
        if seconds:
            threading.Timer(0.1, resume_event.set).start()
    assert (await (await start_service()).get_job(job.id)).status == status
