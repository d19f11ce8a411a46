"""Each `JobStore` represents one worker or replica."""

import itertools
import os
import subprocess
import sys
from contextlib import closing

import numpy as np
import orjson
import pytest

from gpserve.errors import Cancelled, Conflict, GPServeError, InvalidInput, NotFound, StorageFull
from gpserve.jobs.executors.base import BasicTaskControl
from gpserve.jobs.job_store import MAX_INLINE_RESULT_BYTES, JobStore
from gpserve.store.backends.filesystem import FileSystemStore
from gpserve.store.garbage_collection import sweep_store
from gpserve.store.packing import pack_record
from gpserve.store.versions import VersionStore
from tests.polling import wait_until
from tests.store.sample_stores import (
    InterruptedStore,
    build_record,
    open_registry,
    simulate_full_disk,
)

FORMAT_1_JOB = {
    "version": None,
    "notes": [],
    "id": "a" * 32,
    "operation": "data",
    "name": "m",
    "status": "queued",
    "stage": "queued",
    "progress": 0.0,
    "created": "2027-01-05T09:30:00Z",
    "updated": "2027-01-05T09:30:02Z",
    "result": None,
    "error": None,
}


def create_two_versions(directory):
    blobs = FileSystemStore(directory)
    for value in range(2):
        VersionStore(blobs).commit_version("m", build_record(value))
    return blobs


@pytest.fixture
def blobs(tmp_path):
    return create_two_versions(tmp_path)


@pytest.fixture
def owner(blobs):
    with closing(JobStore(blobs, 60)) as job_store:
        yield job_store


@pytest.fixture
def observer(tmp_path):
    with closing(JobStore(FileSystemStore(tmp_path), 60)) as job_store:
        yield job_store


@pytest.fixture
def handle():
    return BasicTaskControl()


def is_cancelled(handle):
    try:
        handle.raise_if_cancelled()
    except Cancelled:
        return True
    return False


def build_result(version, size=3):
    return {"y": np.ones(size), "site": [f"secret-{version}"], "version": version, "notes": []}


def run_job(job_store, result):
    job, _ = job_store.create_job("data", "m", BasicTaskControl(), None)
    job_store.complete_job(job.id, result)
    return job.id


def delete_model(blobs, version):
    with open_registry(blobs, blobs.root / "factors") as registry:
        registry.delete_model("m", version)


def is_stored(blobs, text):
    return any(text.encode() in p.read_bytes() for p in blobs.root.rglob("*") if p.is_file())


@pytest.mark.parametrize(("name", "version"), [("m", 2), (None, None)])
@pytest.mark.parametrize("size", [3, MAX_INLINE_RESULT_BYTES // 8])
def test_observer_sees_progress_and_result(owner, observer, handle, size, name, version):
    job, _ = owner.create_job("predict", name, handle, None)
    assert observer.get_job(job.id).status == "queued"
    handle.report_progress("solving", 0.5)
    wait_until(lambda: observer.get_job(job.id).stage == "solving")
    assert (observer.get_job(job.id).status, observer.get_job(job.id).progress) == ("running", 0.5)
    with pytest.raises(Conflict, match="is running"):
        observer.get_result(job.id)
    owner.complete_job(job.id, {"mean": np.ones(size), "version": version, "notes": ["note"]})
    job = observer.get_job(job.id)
    assert (job.status, job.progress, job.version, job.notes) == ("succeeded", 1, version, ["note"])
    assert (job.result and job.result["mean"]) == ([1, 1, 1] if size == 3 else None)
    assert np.array_equal(observer.get_result(job.id)["mean"], np.ones(size))


def test_failed_job_raises_its_error(owner, observer, handle):
    job, _ = owner.create_job("train", "m", handle, None)
    owner.fail_job(job.id, InvalidInput("X[3] is wrong."))
    assert observer.get_job(job.id).status == "failed"
    with pytest.raises(GPServeError, match="is wrong") as raised:
        observer.get_result(job.id)
    assert raised.value.status == 422


def test_observer_cancels_a_job(owner, observer, handle):
    job, _ = owner.create_job("train", "m", handle, None)
    observer.cancel_job(job.id)
    assert wait_until(lambda: is_cancelled(handle))


def test_job_of_a_dead_process_fails_before_its_lease_expires(observer, tmp_path):
    script = f"""
from pathlib import Path
from gpserve.jobs.executors.base import BasicTaskControl
from gpserve.jobs.job_store import JobStore
from gpserve.store.backends.filesystem import FileSystemStore
job_store = JobStore(FileSystemStore(Path({str(tmp_path)!r})), 60)
print(job_store.create_job("train", "m", BasicTaskControl(), None)[0].id)
"""
    job_id = subprocess.check_output([sys.executable, "-c", script], text=True).strip()
    job = observer.get_job(job_id)
    assert job.status == "failed"
    assert "died" in job.error.detail


def test_job_with_an_expired_lease_fails_permanently(owner, blobs, handle):
    job, _ = owner.create_job("train", "m", handle, None)
    with closing(JobStore(blobs, 1e-9)) as observer:
        assert observer.get_job(job.id).status == "failed"
    wait_until(lambda: is_cancelled(handle))
    owner.fail_job(job.id, Cancelled("stop"))
    assert owner.get_job(job.id).status == "failed"


def test_final_state_is_stored_once_the_disk_has_space(owner, observer, handle, monkeypatch):
    failed, succeeded = (owner.create_job("train", "m", handle, None)[0].id for _ in range(2))
    summary = {"rows": 1, "version": 2, "notes": []}
    with monkeypatch.context() as patch:
        simulate_full_disk(patch)
        owner.fail_job(failed, StorageFull("full"))
        owner.complete_job(succeeded, summary)
        assert owner.get_job(failed).error.status == 507
        assert owner.get_job(succeeded).result == owner.get_result(succeeded) == summary
    assert wait_until(lambda: observer.get_job(failed).error).status == 507
    assert wait_until(lambda: observer.get_job(succeeded).result) == summary


def test_idempotency_id_maps_to_one_job_until_it_fails(owner, observer, handle):
    job, _ = owner.create_job("train", "m", handle, "key")
    assert observer.create_job("train", "m", handle, "key") == (job, False)
    owner.fail_job(job.id, InvalidInput("wrong"))
    second_job, is_new = observer.create_job("train", "m", handle, "key")
    assert is_new
    assert second_job.id != job.id


@pytest.mark.parametrize("job_id", ["0" * 32, "../models/m", ""])
def test_unknown_job_is_not_found(owner, job_id):
    for method in (owner.get_job, owner.cancel_job, owner.get_result):
        with pytest.raises(NotFound):
            method(job_id)


@pytest.mark.parametrize("size", [3, MAX_INLINE_RESULT_BYTES // 8])
def test_results_are_deleted_with_their_version(owner, observer, blobs, size, monkeypatch):
    first, second = (run_job(owner, build_result(version, size)) for version in (1, 2))
    simulate_full_disk(monkeypatch)
    delete_model(blobs, 1)
    assert (is_stored(blobs, "secret-1"), is_stored(blobs, "secret-2")) == (False, True)
    assert observer.get_result(second)["site"] == ["secret-2"]
    delete_model(blobs, None)
    assert not is_stored(blobs, "secret")
    for job_id in (first, second):
        job = observer.get_job(job_id)
        assert (job.status, job.result) == ("succeeded", None)
        assert "was deleted with version" in job.notes[0]
        with pytest.raises(NotFound, match="was deleted with version"):
            observer.get_result(job_id)


def test_result_is_deleted_if_the_model_is_deleted_at_any_step_of_the_job(tmp_path):
    for step in itertools.count():
        blobs = create_two_versions(tmp_path / str(step))
        interrupted = InterruptedStore(blobs, step, lambda blobs=blobs: delete_model(blobs, None))
        job_store = JobStore(interrupted, 60)
        job_store.close()  # Stops the heartbeat, so that the steps are deterministic.
        run_job(job_store, build_result(2))
        assert is_stored(blobs, "secret") != interrupted.was_interrupted, step
        if not interrupted.was_interrupted:
            break


def test_sweep_deletes_expired_results_and_those_left_by_a_crashed_deletion(owner, blobs):
    for version in (1, 2):
        run_job(owner, build_result(version))
    VersionStore(blobs).delete_versions("m", 1)
    sweep_store(blobs, {"jobs": 60})
    assert (is_stored(blobs, "secret-1"), is_stored(blobs, "secret-2")) == (False, True)
    for path in blobs.root.rglob("*"):
        os.utime(path, (0, 0))
    sweep_store(blobs, {"jobs": 60})
    assert not is_stored(blobs, "secret")
    assert blobs.list_blobs("jobs") == {}


def test_job_is_stored_with_format_1_keys(owner, blobs, handle):
    job, _ = owner.create_job("train", "m", handle, None)
    state = orjson.loads(blobs.read_blob(f"jobs/{job.id}.state"))
    assert {key: list(value) for key, value in state.items()} == {
        "job": list(FORMAT_1_JOB),
        "owner": ["machine", "pid", "started"],
    }
    owner.fail_job(job.id, InvalidInput("wrong"))
    end = orjson.loads(blobs.read_blob(f"jobs/{job.id}.end"))
    assert end["error"] == {"status": 422, "title": "Invalid input", "detail": "wrong"}


def test_format_1_result_is_served_until_its_model_is_deleted(observer, blobs):
    job_id, result = FORMAT_1_JOB["id"], {"y": [1.5], "version": 2, "notes": []}
    end = FORMAT_1_JOB | {"status": "succeeded", "version": 2, "result": result}
    blobs.write_blob(f"jobs/{job_id}.end", [orjson.dumps(end)])
    assert observer.get_job(job_id).result == observer.get_result(job_id) == result
    packed = pack_record(result | {"y": "<f8"}, {"y": np.array([1.5])})
    blobs.write_blob(f"jobs/{job_id}.result", packed)
    assert observer.get_result(job_id)["y"].tolist() == [1.5]
    delete_model(blobs, None)
    assert observer.get_job(job_id).result is None
    with pytest.raises(NotFound):
        observer.get_result(job_id)
