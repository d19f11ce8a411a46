"""The contract of all executors, then the behaviour of the process pool and of Dask."""

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import numpy as np
import psutil
import pytest
import yaml

from gpserve.errors import Cancelled, GPServeError, InvalidInput, Unavailable
from gpserve.jobs.executors import dask
from gpserve.jobs.executors.base import BasicTaskControl, InlineExecutor, execute_task
from gpserve.jobs.executors.dask import DaskExecutor
from gpserve.jobs.executors.process_pool import ProcessPool
from tests.engines import ROOT, DaskCluster, find_free_port
from tests.jobs import sample_tasks
from tests.jobs.sample_tasks import WARM_UP, describe_process, wait_for_file
from tests.polling import wait_until


@pytest.fixture(scope="module")
def inline_executor():
    return InlineExecutor()


@pytest.fixture(scope="module")
def process_pool():
    with closing(ProcessPool(WARM_UP)) as executor:
        yield executor


@pytest.fixture(scope="module")
def cluster():
    with DaskCluster(workers=2) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def dask_executor(cluster):
    with closing(DaskExecutor(cluster.address, WARM_UP, 0.5, ProcessPool(None))) as executor:
        yield executor


@pytest.fixture(params=["inline_executor", "process_pool", "dask_executor"])
def executor(request):
    return request.getfixturevalue(request.param)


def start_task(executor, task):
    control, thread_pool = BasicTaskControl(), ThreadPoolExecutor(1)
    future = thread_pool.submit(executor.run_task, task, control)
    thread_pool.shutdown(wait=False)
    return control, future


def run_task(executor, task):
    return executor.run_task(task, BasicTaskControl())


def wait_for_pid(path):
    wait_until(path.with_suffix(".pid").exists)
    return int(path.with_suffix(".pid").read_text())


def has_exited(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_arrays_and_errors_are_returned(executor):
    array = np.random.default_rng(0).random((700, 1000))
    assert np.array_equal(run_task(executor, partial(sample_tasks.transpose_array, array)), array.T)
    empty = np.empty((0, 2))
    assert run_task(executor, partial(sample_tasks.transpose_array, empty)).shape == (2, 0)
    with pytest.raises(InvalidInput, match=r"X\[3\] is wrong"):
        run_task(executor, sample_tasks.raise_invalid_input)


@pytest.mark.parametrize("poll", ["progress", "cancellation"])
def test_cancellation_stops_the_task(executor, tmp_path, poll):
    control, future = start_task(executor, partial(wait_for_file, tmp_path / "flag", poll=poll))
    wait_for_pid(tmp_path / "flag")
    if poll == "progress":
        wait_until(lambda: control.progress == ("waiting", 0.5))
    control.cancel(Cancelled("stop"))
    with pytest.raises(Cancelled):
        future.result()
    wait_until((tmp_path / "flag.stopped").exists)


def test_local_task_runs_in_this_process_or_a_child(executor):
    task = partial(sample_tasks.decode_body, pickle.PickleBuffer(b"body"))
    pid, text = executor.run_local_task(task, BasicTaskControl())
    assert text == "body"
    if isinstance(executor, InlineExecutor):
        assert pid == os.getpid()
    else:
        assert "gpserve.jobs.executors.worker" in psutil.Process(pid).cmdline()


def test_pool_without_warm_up_starts_no_worker_before_its_first_task():
    children = set(psutil.Process().children())
    with closing(ProcessPool(None)):
        assert set(psutil.Process().children()) <= children


def test_polls_from_several_threads_are_serialised_and_all_threads_are_cancelled():
    lock, calls = threading.Lock(), []

    def poll_caller(*progress):
        assert lock.acquire(blocking=False)
        time.sleep(0.01)
        calls.append(progress)
        lock.release()
        return len(calls) < 3

    assert isinstance(execute_task(sample_tasks.report_from_threads, poll_caller).error, Cancelled)
    assert calls == [("reporting", 0.5)] * 3


def test_internal_error_is_logged_without_its_message(process_pool, caplog):
    with pytest.raises(GPServeError, match="internal error"):
        run_task(process_pool, sample_tasks.raise_internal_error)
    assert "in raise_internal_error" in caplog.text
    assert "ValueError" in caplog.text
    assert "users-secret" not in caplog.text


def test_worker_has_low_priority_and_the_requested_thread_count(process_pool):
    pid, niceness, blas_thread_counts = run_task(process_pool, describe_process)
    assert process_pool.is_ready
    assert pid != os.getpid()
    assert niceness == {min(19, os.nice(0) + 10)}
    assert blas_thread_counts == {1}


def test_task_that_never_polls_is_cancelled_by_killing_its_worker(process_pool, tmp_path):
    control, future = start_task(process_pool, partial(wait_for_file, tmp_path / "flag", poll=None))
    pid = wait_for_pid(tmp_path / "flag")
    control.cancel(Cancelled("stop"))
    with pytest.raises(Cancelled):
        future.result()
    assert has_exited(pid)
    assert run_task(process_pool, describe_process)[0] != pid


def test_killed_worker_fails_only_its_own_task(process_pool, tmp_path):
    killed, surviving = (
        start_task(process_pool, partial(wait_for_file, tmp_path / name))[1] for name in "ab"
    )
    surviving_pid = wait_for_pid(tmp_path / "b")
    os.kill(wait_for_pid(tmp_path / "a"), signal.SIGKILL)
    with pytest.raises(Unavailable, match="worker process died"):
        killed.result()
    (tmp_path / "b").touch()
    assert surviving.result() == surviving_pid


def test_idle_worker_that_is_killed_is_replaced(process_pool):
    pid = run_task(process_pool, describe_process)[0]
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not psutil.pid_exists(pid))
    assert run_task(process_pool, describe_process)[0] != pid


def test_pool_whose_worker_cannot_start_raises_and_is_not_ready():
    with closing(ProcessPool("tests.jobs.sample_tasks:absent")) as executor:
        with pytest.raises(Unavailable, match="could be started"):
            run_task(executor, describe_process)
        assert not executor.is_ready


def test_busy_worker_exits_with_a_parent_that_has_no_main_guard(tmp_path):
    script = f"""
from functools import partial
from pathlib import Path
from gpserve.jobs.executors.base import BasicTaskControl
from gpserve.jobs.executors.process_pool import ProcessPool
from tests.jobs.sample_tasks import WARM_UP, wait_for_file
task = partial(wait_for_file, Path({str(tmp_path / "flag")!r}), poll=None)
ProcessPool(WARM_UP).run_task(task, BasicTaskControl())
"""
    with subprocess.Popen([sys.executable, "-c", script], cwd=ROOT) as parent:
        try:
            pid = wait_for_pid(tmp_path / "flag")
        finally:
            parent.kill()
    assert wait_until(lambda: has_exited(pid))


def test_dask_executor_is_ready_and_usable_while_a_worker_is_busy(dask_executor, cluster, tmp_path):
    _, future = start_task(dask_executor, partial(wait_for_file, tmp_path / "flag"))
    try:
        busy_pid = wait_for_pid(tmp_path / "flag")
        with closing(DaskExecutor(cluster.address, WARM_UP, 60, InlineExecutor())) as executor:
            assert executor.is_ready
            assert run_task(executor, describe_process)[0] != busy_pid
    finally:
        (tmp_path / "flag").touch()
    assert future.result() == busy_pid


def test_dask_reruns_a_killed_task_while_it_has_a_worker(dask_executor, cluster, tmp_path):
    wait_until(lambda: not cluster.get_busy_workers())
    _, future = start_task(dask_executor, partial(wait_for_file, tmp_path / "flag"))
    pid = wait_for_pid(tmp_path / "flag")
    (worker,) = cluster.get_busy_workers()
    worker.kill()
    worker.wait()
    (tmp_path / "flag").touch()
    assert worker.pid == pid != future.result()

    wait_until(lambda: not cluster.get_busy_workers())
    _, future = start_task(dask_executor, partial(wait_for_file, tmp_path / "last"))
    os.kill(wait_for_pid(tmp_path / "last"), signal.SIGKILL)
    with pytest.raises(Unavailable, match="has had no worker"):
        future.result()


def test_dask_executor_is_ready_without_a_scheduler_and_connects_to_each_new_one(
    monkeypatch, tmp_path
):
    port = find_free_port()
    address = f"tcp://127.0.0.1:{port}"
    with closing(DaskExecutor(address, WARM_UP, 60, InlineExecutor())) as executor:
        assert executor.is_ready
        with monkeypatch.context() as patch:
            patch.setattr(dask, "CONNECT_TIMEOUT_SECONDS", 0.2)
            with pytest.raises(Unavailable, match="cannot be reached"):
                run_task(executor, describe_process)
        for path in (tmp_path / "first", tmp_path / "second"):
            with DaskCluster(workers=1, port=port):
                control, future = start_task(executor, partial(wait_for_file, path))
                wait_until(lambda c=control, f=future: c.has_started or f.done())
                assert control.progress == ("waiting", 0.5)
            with pytest.raises(Unavailable, match="Dask cluster"):
                future.result()
        assert executor.is_ready


@pytest.mark.parametrize("variable", ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"])
def test_cluster_files_give_dask_workers_one_blas_thread_per_cpu(variable):
    compose = yaml.safe_load((ROOT / "docker" / "compose.cluster.yaml").read_text())
    trainer = compose["services"]["trainer"]
    assert trainer["environment"][variable] == trainer["cpus"]
    objects = yaml.safe_load_all((ROOT / "docker" / "kubernetes.yaml").read_text())
    deployment = next(item for item in objects if item["metadata"]["name"] == "gpserve-trainer")
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    cpu_limit = {"resourceFieldRef": {"resource": "limits.cpu"}}
    assert {"name": variable, "valueFrom": cpu_limit} in container["env"]
