"""Independent chunks of work, run on a thread pool."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from functools import cache

import joblib
from threadpoolctl import ThreadpoolController

from gpserve.gp.progress import check_cancelled

_lock = threading.Lock()
_holder_count = 0
_limit = ExitStack()


@cache
def count_cpus() -> int:
    """The cores that affinity and any container quota allow."""
    return int(joblib.cpu_count())


@cache
def _get_threadpool_controller() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread. The limit is process-wide, so the last caller to exit resets it."""
    global _holder_count
    with _lock:
        if not _holder_count:
            _limit.enter_context(_get_threadpool_controller().limit(limits=1, user_api="blas"))
        _holder_count += 1
    try:
        yield
    finally:
        with _lock:
            _holder_count -= 1
            if not _holder_count:
                _limit.close()


def map_chunks[Result](function: Callable[[slice], Result], total: int, size: int) -> list[Result]:
    """function(chunk), in order, for equal chunks of at most `size` that cover range(total).

    Cancellation is checked before each chunk.
    """
    check_cancelled()
    if total <= size:
        return [function(slice(0, total))]
    count, context = -(-total // max(size, 1)), copy_context()

    def run_chunk(index: int) -> Result:
        check_cancelled()
        return function(slice(total * index // count, total * (index + 1) // count))

    with limit_blas_threads(), ThreadPoolExecutor(count_cpus()) as pool:
        return list(pool.map(lambda index: context.copy().run(run_chunk, index), range(count)))
