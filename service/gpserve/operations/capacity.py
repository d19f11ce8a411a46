"""How CPUs and memory are divided between the processes of one service, and within each."""

from typing import NamedTuple, Self

from gpserve.gp.threads import count_cpus
from gpserve.jobs import resources
from gpserve.settings import Settings

# The memory of an idle server process with its first worker, and of each further idle worker.
_IDLE_SERVER_BYTES = 400 * 2**20
_IDLE_WORKER_BYTES = 128 * 2**20
_DASK_SLOT_COUNT = 32
# Large request and response bodies together take at most this, however much memory there is.
_MAX_TRANSFER_BYTES = 4 * 2**30


class Capacity(NamedTuple):
    """The resources of this process, except for `max_operation_bytes`."""

    cpu_count: int
    slot_count: int
    """How many long operations run at once."""
    work_bytes: int
    """For the operations that are running."""
    cache_bytes: int
    """For loaded models."""
    transfer_bytes: int
    """For large request and response bodies."""
    max_operation_bytes: int
    """For one operation that runs alone."""

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        cpu_count = max(1, count_cpus() // settings.workers)
        total_bytes = settings.memory_bytes or resources.get_memory_limit()
        free_bytes = max(total_bytes - _IDLE_SERVER_BYTES * settings.workers, total_bytes // 4)
        process_bytes = free_bytes // settings.workers
        quarter = process_bytes // 4
        cache_bytes = quarter if settings.cache_bytes is None else settings.cache_bytes
        transfer_bytes = min(quarter, _MAX_TRANSFER_BYTES)
        if settings.scheduler:
            slot_count, worker_bytes = settings.job_workers or _DASK_SLOT_COUNT, 0
        else:
            # Further workers stay alive once started, and may take a quarter of the memory.
            affordable_count = 1 + quarter // _IDLE_WORKER_BYTES
            slot_count = settings.job_workers or max(2, min(cpu_count, 8, affordable_count))
            worker_bytes = (slot_count - 1) * _IDLE_WORKER_BYTES
        work_bytes = max(process_bytes - cache_bytes - transfer_bytes - worker_bytes, quarter)
        return cls(cpu_count, slot_count, work_bytes, cache_bytes, transfer_bytes, free_bytes)
