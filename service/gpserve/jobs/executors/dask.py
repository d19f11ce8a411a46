"""Runs tasks on a Dask cluster, whose workers need gpserve installed but no access to the store."""

import logging
import pickle
import pkgutil
import secrets
import threading
import time
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any

from distributed import Client, KilledWorker, fire_and_forget, get_worker

from gpserve.errors import GPServeError, Unavailable
from gpserve.jobs.executors.base import (
    POLL_SECONDS,
    Executor,
    Task,
    TaskControl,
    TaskOutcome,
    execute_task,
)

log = logging.getLogger(__name__)

CONNECT_TIMEOUT_SECONDS = 5
_RECONNECT_DELAY_SECONDS = 0.5
_WORKER_CHECK_INTERVAL_SECONDS = 1


class DaskExecutor:
    is_local = False
    # Predictions need no cluster, so the cluster's state does not affect a replica's readiness.
    is_ready = True

    def __init__(
        self, address: str, warm_up: str, worker_timeout_seconds: float, local_executor: Executor
    ) -> None:
        """A task fails once the cluster has had no worker for `worker_timeout_seconds`.

        `local_executor` serves `run_local_task`, and is closed with this executor.
        """
        self._address = address
        self._warm_up = warm_up
        self._worker_timeout_seconds = worker_timeout_seconds
        self._local_executor = local_executor
        self._progress_topic = f"gpserve-{secrets.token_hex(8)}"
        self._controls: dict[str, TaskControl] = {}
        self._client: Any = None
        self._closed = threading.Event()
        self._connection_thread = threading.Thread(target=self._maintain_connection, daemon=True)
        self._connection_thread.start()

    def run_task[T](self, task: Task[T], control: TaskControl) -> T:
        key = f"gpserve-{secrets.token_hex(16)}"
        client = self._wait_for_client(control)
        self._controls[key] = control
        try:
            # The data is not scattered, so that the scheduler can rerun the task if a worker dies.
            future = client.submit(
                _run_on_worker, _OpaqueTask(task), self._progress_topic, key, key=key
            )
            outcome = self._wait_for_outcome(future, client, control)
        except (KilledWorker, CancelledError, OSError, ImportError) as error:
            raise Unavailable(
                f"The Dask cluster lost the task ({type(error).__name__}), and nothing was stored. "
                "Send the request again; if this recurs, see the cluster's logs."
            ) from None
        finally:
            del self._controls[key]
        result: T = outcome.get_result()
        return result

    def run_local_task[T](self, task: Task[T], control: TaskControl) -> T:
        return self._local_executor.run_task(task, control)

    def close(self) -> None:
        self._closed.set()
        self._local_executor.close()
        if self._client:  # Otherwise the thread may be waiting for a connection attempt to fail.
            self._connection_thread.join(CONNECT_TIMEOUT_SECONDS)

    def _wait_for_client(self, control: TaskControl) -> Any:
        deadline = time.monotonic() + CONNECT_TIMEOUT_SECONDS
        while not (client := self._client) or client.status != "running":
            control.raise_if_cancelled()
            if self._closed.wait(POLL_SECONDS) or time.monotonic() > deadline:
                raise Unavailable(
                    f"The Dask scheduler at {self._address} (GPSERVE_SCHEDULER) cannot be reached. "
                    "Send the request again once it is running."
                )
        return client

    def _wait_for_outcome(self, future: Any, client: Any, control: TaskControl) -> TaskOutcome:
        """Enforce the worker timeout: Dask itself waits for a worker indefinitely."""
        done_event = threading.Event()
        future.add_done_callback(lambda _: done_event.set())
        check_interval = min(_WORKER_CHECK_INTERVAL_SECONDS, self._worker_timeout_seconds)
        last_worker_time = last_check_time = time.monotonic()
        try:
            while not done_event.wait(POLL_SECONDS):
                control.raise_if_cancelled()
                if time.monotonic() - last_check_time < check_interval:
                    continue
                last_check_time = time.monotonic()
                if client.status == "running" and client.nthreads():
                    last_worker_time = last_check_time
                elif last_check_time - last_worker_time > self._worker_timeout_seconds:
                    raise Unavailable(
                        f"The Dask cluster has had no worker for {self._worker_timeout_seconds:g} "
                        "seconds (GPSERVE_LEASE_SECONDS). Start one, and send the request again."
                    )
        except GPServeError:
            if client.status == "running":
                future.cancel()
            raise
        outcome: TaskOutcome = future.result()
        return outcome

    def _maintain_connection(self) -> None:
        """Connect, and reconnect whenever the connection is lost, until the executor is closed."""
        while not self._closed.is_set():
            try:
                self._hold_connection()
            except Exception as error:
                log.warning("Cannot reach the Dask scheduler at %s: %s", self._address, error)
            self._closed.wait(_RECONNECT_DELAY_SECONDS)

    def _hold_connection(self) -> None:
        client: Any = Client(  # type: ignore[no-untyped-call]
            self._address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False
        )
        try:
            stream = client.scheduler_comm
            client.subscribe_topic(self._progress_topic, self._handle_progress_event)
            self._warm_up_workers(client)
            self._client = client
            # A client that reconnects by itself has lost its subscription, so it is replaced.
            while client.status == "running" and client.scheduler_comm is stream:
                if self._closed.wait(_RECONNECT_DELAY_SECONDS):
                    return
        finally:
            self._client = None
            with suppress(OSError):
                client.close()

    def _warm_up_workers(self, client: Any) -> None:
        """Nothing waits for these tasks. One whose worker has gone may run on any other."""
        for address in client.nthreads():
            future = client.submit(
                _call_warm_up,
                self._warm_up,
                workers=[address],
                allow_other_workers=True,
                pure=False,
            )
            fire_and_forget(future)  # type: ignore[no-untyped-call]

    def _handle_progress_event(self, event: tuple[float, dict[str, Any]]) -> None:
        _, message = event
        if control := self._controls.get(message["key"]):
            control.report_progress(message["stage"], message["fraction"])


class _OpaqueTask:
    """A pickled task, which Dask neither traverses nor quotes in its logs."""

    def __init__(self, task: Task[Any]) -> None:
        self.pickled = pickle.dumps(task, protocol=5)


def _call_warm_up(warm_up: str) -> None:
    pkgutil.resolve_name(warm_up)()


def _run_on_worker(task: _OpaqueTask, progress_topic: str, key: str) -> TaskOutcome:
    worker = get_worker()

    def poll_client(stage: str, fraction: float) -> bool:
        worker.log_event(progress_topic, {"key": key, "stage": stage, "fraction": fraction})
        # Dask cannot stop a running task, but marks it as cancelled, also if its client has died.
        return worker.state.tasks[key].state != "cancelled"

    return execute_task(pickle.loads(task.pickled), poll_client)
