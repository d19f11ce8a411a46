"""A pool of worker processes that grows when tasks overlap.

`concurrent.futures.ProcessPoolExecutor` cannot cancel a running task, and one dead worker breaks
its whole pool.
"""

import logging
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress

from gpserve.errors import GPServeError, Unavailable
from gpserve.jobs.executors.base import POLL_SECONDS, Task, TaskControl, TaskOutcome
from gpserve.jobs.executors.channel import Channel

log = logging.getLogger(__name__)

# If a cancelled task has not stopped within this time, its worker is killed.
CANCEL_TIMEOUT_SECONDS = 0.5
_RESTART_DELAY_SECONDS = 5
_WORKER_MODULE = "gpserve.jobs.executors.worker"


class _WorkerProcess:
    """The server's side of the protocol in `worker`."""

    def __init__(self, warm_up: str | None) -> None:
        server_socket, worker_socket = socket.socketpair()
        with worker_socket:
            descriptor = worker_socket.fileno()
            arguments = [str(descriptor), warm_up] if warm_up else [str(descriptor)]
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", _WORKER_MODULE, *arguments],
                stdin=subprocess.PIPE,
                pass_fds=[descriptor],
                env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
            )
        self.channel = Channel(server_socket)
        self.is_ready = False

    def run_task(self, task: Task[object], control: TaskControl) -> TaskOutcome:
        thread_count = control.thread_count
        self.channel.send_message((task, thread_count))
        while True:
            if self.channel.wait_for_message(POLL_SECONDS):
                message = self.channel.receive_message()
                if isinstance(message, TaskOutcome):
                    return message
                control.report_progress(*message)
            try:
                control.raise_if_cancelled()
            except GPServeError as error:
                self._cancel_task()
                return TaskOutcome(error=error)
            if thread_count != (thread_count := control.thread_count):
                self.channel.send_message(thread_count)

    def kill_process(self) -> None:
        self.process.kill()
        self.process.wait()

    def _cancel_task(self) -> None:
        deadline = time.monotonic() + CANCEL_TIMEOUT_SECONDS
        with suppress(EOFError, OSError):
            self.channel.send_message(0)
            while self.channel.wait_for_message(max(0, deadline - time.monotonic())):
                if isinstance(self.channel.receive_message(), TaskOutcome):
                    return
        self.kill_process()


class ProcessPool:
    is_local = True

    def __init__(self, warm_up: str | None) -> None:
        """`warm_up` is the `module:function` that each worker calls before its first task.

        With it, the pool always keeps one worker; without it, the first task starts one.
        """
        self._warm_up = warm_up
        self._min_workers = 1 if warm_up else 0
        self._condition = threading.Condition()
        # Replaced rather than mutated, so that `is_ready` needs no lock.
        self._workers: list[_WorkerProcess] = []
        self._idle_workers: list[_WorkerProcess] = []
        self._task_count = 0
        self._failed_start_count = 0
        self._closed = threading.Event()
        with self._condition:
            self._start_worker_if_needed()

    @property
    def is_ready(self) -> bool:
        return any(worker.is_ready for worker in self._workers)

    def run_task[T](self, task: Task[T], control: TaskControl) -> T:
        with self._condition:
            self._task_count += 1
        try:
            worker = self._acquire_worker(control)
            result: T = self._run_on_worker(worker, task, control).get_result()
            return result
        finally:
            with self._condition:
                self._task_count -= 1

    run_local_task = run_task

    def close(self) -> None:
        with self._condition:
            self._closed.set()
            workers = list(self._workers)
        for worker in workers:
            worker.kill_process()

    def _acquire_worker(self, control: TaskControl) -> _WorkerProcess:
        """Wait for the first worker that becomes idle, whether it is new or has ended a task."""
        with self._condition:
            initial_failure_count = self._failed_start_count
            while not self._idle_workers:
                control.raise_if_cancelled()
                has_start_failed = self._failed_start_count > initial_failure_count
                if self._closed.is_set() or (has_start_failed and not self.is_ready):
                    raise Unavailable("No worker process could be started; see the server's log.")
                if not has_start_failed:
                    self._start_worker_if_needed()
                self._condition.wait(POLL_SECONDS)
            return self._idle_workers.pop()

    def _run_on_worker(
        self, worker: _WorkerProcess, task: Task[object], control: TaskControl
    ) -> TaskOutcome:
        try:
            return worker.run_task(task, control)
        except EOFError, OSError:
            worker.kill_process()
            raise Unavailable(
                "The worker process died, possibly out of memory, and nothing was stored. "
                "Send the request again; if this recurs, give the service more memory."
            ) from None
        except BaseException:
            worker.kill_process()  # Its socket may contain a partial message.
            raise
        finally:
            self._release_worker(worker)

    def _release_worker(self, worker: _WorkerProcess) -> None:
        with self._condition:
            if worker in self._workers and worker.process.returncode is None:
                self._idle_workers.append(worker)
                self._condition.notify()
            else:
                worker.channel.close()

    def _start_worker_if_needed(self) -> None:
        """The caller must hold `_condition`."""
        required_count = max(self._min_workers, self._task_count)
        if not self._closed.is_set() and len(self._workers) < required_count:
            worker = _WorkerProcess(self._warm_up)
            self._workers = [*self._workers, worker]
            threading.Thread(target=self._supervise_worker, args=[worker], daemon=True).start()

    def _supervise_worker(self, worker: _WorkerProcess) -> None:
        """Wait for the worker to become ready and then to exit, and replace it if needed."""
        with suppress(EOFError, OSError):
            worker.channel.wait_for_message(None)
            worker.is_ready = worker.channel.receive_message() == "ready"
            self._release_worker(worker)
        exit_status = worker.process.wait()
        assert worker.process.stdin
        worker.process.stdin.close()
        with self._condition:
            self._workers = [other for other in self._workers if other is not worker]
            self._failed_start_count += not worker.is_ready
            if worker in self._idle_workers or not worker.is_ready:
                self._idle_workers = [other for other in self._idle_workers if other is not worker]
                worker.channel.close()
        if not self._closed.is_set():
            log.warning("Worker process %d exited with status %d.", worker.process.pid, exit_status)
        self._closed.wait(0 if worker.is_ready else _RESTART_DELAY_SECONDS)
        with self._condition:
            self._start_worker_if_needed()
