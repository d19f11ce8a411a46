"""Admission control: how many operations may wait, and when the next has CPU and memory."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field

from gpserve.errors import Busy, GPServeError, Unavailable
from gpserve.gp.progress import set_cancellation_check
from gpserve.jobs.executors.base import BasicTaskControl, Executor, InlineExecutor, Task

# How long cancelled operations have to record their outcome when the scheduler closes.
_CLOSE_TIMEOUT_SECONDS = 2
# A task that needs less than this fraction of the memory never waits for memory.
_NEGLIGIBLE_MEMORY_FRACTION = 1 / 64


@dataclass
class _Lane:
    """The operations of one size class. They compete for slots only with each other."""

    admitted: set[TaskHandle] = field(default_factory=set)
    waiting: deque[TaskHandle] = field(default_factory=deque)
    running: set[TaskHandle] = field(default_factory=set)


class TaskHandle(BasicTaskControl):
    """One admitted operation: its progress, and the means to cancel it."""

    def __init__(self, scheduler: Scheduler, lane: _Lane, input_bytes: int) -> None:
        super().__init__()
        self._scheduler = scheduler
        self.lane = lane
        self.input_bytes = input_bytes

    @property
    def thread_count(self) -> int:
        return self._scheduler.threads_per_task

    @property
    def runs_in_process(self) -> bool:
        """Whether its tasks run without being pickled."""
        return isinstance(self._scheduler.executor, InlineExecutor)

    def cancel(self, error: GPServeError) -> None:
        super().cancel(error)
        self._scheduler.notify_waiters()

    def run_task[T](self, task: Task[T], memory_bytes: int) -> T:
        """Waits for a slot and for `memory_bytes`, then runs the task on the executor."""
        with self._scheduler.acquire_slot(self, memory_bytes):
            self.report_progress("starting", 0.0)
            return self._scheduler.executor.run_task(task, self)

    def start_operation[T](self, operation: Callable[[TaskHandle], T]) -> Future[T]:
        """Runs the operation in its own thread, and releases the handle when it ends."""

        def run_cancellably() -> T:
            with set_cancellation_check(self.raise_if_cancelled):
                return operation(self)

        future = self._scheduler.thread_pool.submit(run_cancellably)
        future.add_done_callback(lambda _: self.release())
        return future

    def release(self) -> None:
        self._scheduler.release_handle(self)
        # A raised error's traceback holds the operation's arrays, and refers back to this handle.
        self._cancellation = None


class Scheduler:
    """Each lane has `slot_count` slots and its own queue. All lanes share the memory."""

    def __init__(
        self,
        executor: Executor,
        slot_count: int,
        max_waiting: int,
        memory_bytes: int,
        cpu_count: int,
        lane_count: int = 1,
    ) -> None:
        self.executor = executor
        self._slot_count = slot_count
        self._lane_capacity = slot_count + max_waiting
        self._memory_bytes = memory_bytes
        self._cpu_count = cpu_count
        self._lanes = [_Lane() for _ in range(lane_count)]
        self.thread_pool = ThreadPoolExecutor(lane_count * self._lane_capacity, "gpserve-operation")
        self._condition = threading.Condition()
        self._reserved_bytes = 0
        self._is_closed = False

    @property
    def threads_per_task(self) -> int:
        running_count = sum(len(lane.running) for lane in self._lanes)
        return max(1, self._cpu_count // max(1, running_count))

    def count_operations(self) -> tuple[int, int]:
        """How many operations are waiting, and how many are running."""
        with self._condition:
            handles = self._list_handles()
            running_count = sum(handle.has_started for handle in handles)
            return len(handles) - running_count, running_count

    def admit_operation(self, input_bytes: int, lane_index: int = 0) -> TaskHandle:
        """A handle, which the caller must start or release. Raises `Busy` if the queue is full."""
        lane = self._lanes[lane_index]
        with self._condition:
            if self._is_closed:
                raise Unavailable("The service is stopping. Send the request again.")
            if len(lane.admitted) >= self._lane_capacity:
                raise Busy(
                    f"{len(lane.admitted)} operations are running or waiting, which fills the "
                    "queue (GPSERVE_MAX_QUEUE). Send the request again in a moment."
                )
            queued_bytes = sum(handle.input_bytes for handle in lane.admitted)
            max_queued_bytes = self._memory_bytes // (2 * len(self._lanes))
            if lane.admitted and queued_bytes + input_bytes > max_queued_bytes:
                raise Busy(
                    "The tables of the queued operations fill the memory that is reserved for "
                    "them (GPSERVE_MEMORY_BYTES). Send the request again in a moment."
                )
            handle = TaskHandle(self, lane, input_bytes)
            lane.admitted.add(handle)
            return handle

    def release_handle(self, handle: TaskHandle) -> None:
        with self._condition:
            handle.lane.admitted.discard(handle)
            self._condition.notify_all()

    def notify_waiters(self) -> None:
        with self._condition:
            self._condition.notify_all()

    @contextmanager
    def acquire_slot(self, handle: TaskHandle, memory_bytes: int) -> Iterator[None]:
        """First come, first served within a lane, so that small tasks cannot starve a large one."""
        is_negligible = memory_bytes < self._memory_bytes * _NEGLIGIBLE_MEMORY_FRACTION
        if not self.executor.is_local or (is_negligible and len(self._lanes) > 1):
            memory_bytes = 0
        lane = handle.lane
        with self._condition:
            lane.waiting.append(handle)
            try:
                handle.raise_if_cancelled()
                while lane.waiting[0] is not handle or not self._has_capacity(lane, memory_bytes):
                    self._condition.wait()
                    handle.raise_if_cancelled()
            finally:
                lane.waiting.remove(handle)
                self._condition.notify_all()
            lane.running.add(handle)
            self._reserved_bytes += memory_bytes
        try:
            yield
        finally:
            with self._condition:
                lane.running.remove(handle)
                self._reserved_bytes -= memory_bytes
                self._condition.notify_all()

    def cancel_all_operations(self) -> None:
        """Admits no more operations, and fails the admitted ones with `Unavailable`."""
        with self._condition:
            self._is_closed = True
            for handle in self._list_handles():
                handle.cancel(
                    Unavailable("The service stopped before this was done. Send it again.")
                )

    def close(self, timeout: float) -> None:
        """Admits no more operations, waits `timeout` seconds for the rest, then cancels them."""
        with self._condition:
            self._is_closed = True
            self._condition.wait_for(lambda: not self._list_handles(), max(0, timeout))
            self.cancel_all_operations()
            self._condition.wait_for(lambda: not self._list_handles(), _CLOSE_TIMEOUT_SECONDS)
        self.thread_pool.shutdown(wait=False)

    def _list_handles(self) -> list[TaskHandle]:
        return [handle for lane in self._lanes for handle in lane.admitted]

    def _has_capacity(self, lane: _Lane, memory_bytes: int) -> bool:
        # Alone, a task may exceed this process's memory: what the machine cannot hold was rejected.
        return len(lane.running) < self._slot_count and (
            not (memory_bytes and self._reserved_bytes)
            or self._reserved_bytes + memory_bytes <= self._memory_bytes
        )
