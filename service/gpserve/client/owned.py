"""Models owned by a Python object: they can be pickled, and are deleted when it is collected."""

import os
import threading
import weakref
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, NamedTuple

from gpserve.client.client import Client
from gpserve.client.model import Model
from gpserve.errors import NotFound
from gpserve.jobs.resources import get_memory_limit
from gpserve.settings import Settings

# Larger than any count of rows or bytes, yet small enough for int64 arithmetic.
_UNLIMITED = 10**15
# The fraction of the available memory for the cache of loaded models, as on a server.
_CACHE_FRACTION = 0.25


class _SharedService(NamedTuple):
    client: Client
    deletion_queue: SimpleQueue[Model]
    """Finalisers only enqueue, because they may run in the service's thread and would deadlock."""


# Keyed by process id, because a forked child does not inherit the service's thread.
_services: dict[int, _SharedService] = {}
_lock = threading.Lock()


def get_shared_client() -> Client:
    """Return this process's client, after deleting the models whose owners were collected."""
    with _lock:
        if os.getpid() not in _services:
            _services[os.getpid()] = _SharedService(_create_unlimited_client(), SimpleQueue())
        client, deletion_queue = _services[os.getpid()]
        while not deletion_queue.empty():
            with suppress(NotFound):
                deletion_queue.get().delete()
        return client


def _create_unlimited_client() -> Client:
    """Limits protect a server's users from each other, so an estimator in process has none."""
    limits = [name for name in Settings.model_fields if name.startswith("max_")]
    return Client.local(
        None,
        **dict.fromkeys([*limits, "memory_bytes"], _UNLIMITED),
        cache_bytes=int(_CACHE_FRACTION * get_memory_limit()),
    )


class OwnedModel:
    """Its pickled state is the exported model, which is imported on first use in a process."""

    def __init__(self, model: Model) -> None:
        self._file = model.export()
        self._take_ownership(model)

    def __getstate__(self) -> dict[str, Any]:
        return {"_file": self._file, "_process": None}

    @property
    def model(self) -> Model:
        if self._process != os.getpid():
            self._take_ownership(get_shared_client().import_model(self._file))
        return self._model

    def _take_ownership(self, model: Model) -> None:
        self._model, self._process = model, os.getpid()
        weakref.finalize(self, _services[os.getpid()].deletion_queue.put, model)
