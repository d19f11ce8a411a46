"""Execution of long operations. This module imports quickly, so that workers can start early."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

from gpserve.errors import Unavailable
from gpserve.jobs.executors.base import Executor, InlineExecutor
from gpserve.jobs.executors.process_pool import ProcessPool
from gpserve.jobs.resources import limit_malloc_arenas

if TYPE_CHECKING:
    from gpserve.settings import Settings

WARM_UP = "gpserve.model.warm_up:warm_up"


def create_executor(settings: Settings, *, threads: bool = False) -> Executor:
    """Return immediately; the executor warms up in the background.

    With `threads`, no worker process is used unless the settings name a Dask scheduler.
    """
    if not threads:
        limit_malloc_arenas()
    if settings.scheduler:
        if not find_spec("distributed"):
            raise Unavailable("GPSERVE_SCHEDULER requires Dask: pip install 'gpserve[dask]'.")
        from gpserve.jobs.executors.dask import DaskExecutor

        local_executor = InlineExecutor() if threads else ProcessPool(warm_up=None)
        return DaskExecutor(settings.scheduler, WARM_UP, settings.lease_seconds, local_executor)
    return InlineExecutor() if threads else ProcessPool(WARM_UP)
