import threading

import pytest

from gpserve.errors import Busy, Cancelled, Unavailable
from gpserve.jobs import resources
from gpserve.jobs.executors.base import InlineExecutor
from gpserve.jobs.scheduler import Scheduler
from tests.polling import wait_until


class BlockedOperation:
    """An operation that runs until `finish_operation` is called."""

    def __init__(self, scheduler, memory_bytes=0, lane_index=0):
        self.handle = scheduler.admit_operation(0, lane_index)
        self._finished, submitted = threading.Event(), threading.Event()

        def wait_until_finished(progress):
            while not self._finished.wait(0.005):
                progress("blocked", 0.5)

        self.future = self.handle.start_operation(
            lambda handle: submitted.set() or handle.run_task(wait_until_finished, memory_bytes)
        )
        submitted.wait()

    def finish_operation(self):
        self._finished.set()
        self.future.result()


def test_the_queue_is_bounded_and_a_waiting_operation_can_be_cancelled():
    scheduler = Scheduler(
        InlineExecutor(), slot_count=1, max_waiting=1, memory_bytes=100, cpu_count=4
    )
    first = BlockedOperation(scheduler)
    wait_until(lambda: first.handle.has_started)
    second = BlockedOperation(scheduler)
    assert scheduler.count_operations() == (1, 1)
    with pytest.raises(Busy, match="GPSERVE_MAX_QUEUE"):
        scheduler.admit_operation(0)
    second.handle.cancel(Cancelled("stop"))
    with pytest.raises(Cancelled):
        second.future.result()
    first.finish_operation()
    wait_until(lambda: scheduler.count_operations() == (0, 0))


def test_operations_run_together_only_if_their_memory_fits_and_then_share_the_cpus():
    scheduler = Scheduler(
        InlineExecutor(), slot_count=4, max_waiting=4, memory_bytes=100, cpu_count=4
    )
    large, small = BlockedOperation(scheduler, 60), BlockedOperation(scheduler, 30)
    wait_until(lambda: scheduler.count_operations() == (0, 2))
    assert large.handle.thread_count == 2
    oversized = BlockedOperation(scheduler, 150)
    large.finish_operation()
    assert not oversized.handle.has_started
    small.finish_operation()
    wait_until(lambda: oversized.handle.has_started)
    assert oversized.handle.thread_count == 4
    oversized.finish_operation()


def test_a_full_lane_delays_no_operation_in_another():
    scheduler = Scheduler(InlineExecutor(), 1, 1, memory_bytes=1000, cpu_count=1, lane_count=2)
    running = BlockedOperation(scheduler, 1000, lane_index=1)
    wait_until(lambda: running.handle.has_started)
    waiting = BlockedOperation(scheduler, 1000, lane_index=1)
    with pytest.raises(Busy):
        scheduler.admit_operation(0, 1)
    BlockedOperation(scheduler, 1, lane_index=0).finish_operation()
    assert not waiting.handle.has_started
    running.finish_operation()
    waiting.finish_operation()


def test_queued_tables_count_against_the_memory_limit():
    scheduler = Scheduler(
        InlineExecutor(), slot_count=4, max_waiting=4, memory_bytes=100, cpu_count=1
    )
    handle = scheduler.admit_operation(40)
    with pytest.raises(Busy, match="memory"):
        scheduler.admit_operation(40)
    handle.release()
    assert scheduler.admit_operation(80).input_bytes == 80


def test_closing_cancels_operations_after_the_timeout_and_rejects_new_ones():
    scheduler = Scheduler(
        InlineExecutor(), slot_count=1, max_waiting=1, memory_bytes=0, cpu_count=1
    )
    blocked = BlockedOperation(scheduler)
    scheduler.close(0)
    with pytest.raises(Unavailable, match="stopped before"):
        blocked.future.result()
    with pytest.raises(Unavailable, match="stopping"):
        scheduler.admit_operation(0)


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        ("0::/", {"memory.max": "1000"}),
        ("0::/pod/box", {"pod/box/memory.max": "max", "pod/memory.max": "1000"}),
        ("4:memory:/docker/abc\n0::/", {"memory/memory.limit_in_bytes": "1000"}),
    ],
)
def test_memory_limit_is_read_from_cgroups(tmp_path, membership, limits):
    files = {f"sys/fs/cgroup/{name}": text for name, text in limits.items()}
    for name, text in {"proc/self/cgroup": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert resources.get_memory_limit(tmp_path) == 1000
