"""A least-recently-used cache of loaded models, bounded in bytes."""

import threading
from collections import OrderedDict
from typing import NamedTuple

from gpserve.model.model import Model
from gpserve.store.factor_cache import MappedFile
from gpserve.store.manifest import Manifest
from gpserve.store.versions import VersionHandle

# An allowance for a model's Python objects, in addition to its arrays.
OVERHEAD_BYTES = 32 * 2**10


class LoadedModel(NamedTuple):
    handle: VersionHandle
    manifest: Manifest
    model: Model
    mapped_file: MappedFile | None = None

    @property
    def name(self) -> str:
        return self.handle.name

    @property
    def version(self) -> int:
        return self.handle.version


class _CacheEntry(NamedTuple):
    loaded: LoadedModel
    size_bytes: int


class ModelCache:
    def __init__(self, capacity_bytes: int) -> None:
        self._capacity_bytes = capacity_bytes
        self._entries: OrderedDict[VersionHandle, _CacheEntry] = OrderedDict()
        self._lock = threading.RLock()
        self.nbytes = 0

    def __len__(self) -> int:
        return len(self._entries)

    def get_model(self, handle: VersionHandle) -> LoadedModel | None:
        with self._lock:
            if (entry := self._entries.get(handle)) is None:
                return None
            self._entries.move_to_end(handle)
        mapped_file = entry.loaded.mapped_file
        return None if mapped_file and not mapped_file.is_unmodified() else entry.loaded

    def put_model(self, loaded: LoadedModel) -> None:
        """A model above the capacity is cached alone, since each request would load it anyway."""
        size_bytes = loaded.model.nbytes + loaded.model.imputer.nbytes + OVERHEAD_BYTES
        with self._lock:
            previous = self._entries.get(loaded.handle)
            self.nbytes += size_bytes - (previous.size_bytes if previous else 0)
            self._entries[loaded.handle] = _CacheEntry(loaded, size_bytes)
            while self.nbytes > self._capacity_bytes and len(self._entries) > 1:
                _, evicted = self._entries.popitem(last=False)
                self.nbytes -= evicted.size_bytes

    def update_size(self, loaded: LoadedModel) -> None:
        """A model grows when a query with missing values makes it fit an imputer."""
        with self._lock:
            if entry := self._entries.get(loaded.handle):
                self.put_model(entry.loaded)

    def evict_model(self, handle: VersionHandle) -> None:
        with self._lock:
            if entry := self._entries.pop(handle, None):
                self.nbytes -= entry.size_bytes

    def list_handles(self) -> list[VersionHandle]:
        with self._lock:
            return list(self._entries)
