"""The model registry: stored versions and their aliases, cached factors and loaded models."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple
from weakref import WeakValueDictionary

from gpserve.errors import Damaged, GPServeError, InvalidInput
from gpserve.model.model import Model
from gpserve.model.record import Factor, Record
from gpserve.model.serialisation import from_record, to_factor
from gpserve.store.factor_cache import FactorCache
from gpserve.store.idempotency import IdempotencyRecord
from gpserve.store.job_results import delete_orphaned_results
from gpserve.store.manifest import Manifest
from gpserve.store.model_cache import LoadedModel, ModelCache
from gpserve.store.versions import (
    BaseVersion,
    StaleVersionError,
    VersionHandle,
    VersionSelector,
    VersionStore,
)

# The factor of an append is written only if no further append replaces it within this time.
FACTOR_DEBOUNCE_SECONDS = 0.5


class KeyedLocks:
    """One lock for each key that is in use."""

    def __init__(self) -> None:
        self._locks: WeakValueDictionary[object, threading.Lock] = WeakValueDictionary()
        self._mutex = threading.Lock()

    def __getitem__(self, key: object) -> threading.Lock:
        with self._mutex:
            return self._locks.setdefault(key, threading.Lock())


class _PendingFactor(NamedTuple):
    handle: VersionHandle
    checksum: bytes
    factor: Factor


class ModelRegistry:
    def __init__(self, versions: VersionStore, factors: FactorCache, cache: ModelCache) -> None:
        self.versions = versions
        self.cache = cache
        self._factors = factors
        self._load_locks = KeyedLocks()
        # Only the latest factor of each model, so that a stream of appends cannot accumulate them.
        self._pending_factors: dict[str, _PendingFactor] = {}
        self._latest_handles: dict[str, VersionHandle] = {}
        self._closed = threading.Event()
        self._factor_writer = ThreadPoolExecutor(1, "gpserve-factors")
        self._background_pool = ThreadPoolExecutor(2, "gpserve-background")

    def get_cached_model(self, name: str, version: VersionSelector) -> LoadedModel | None:
        """Return the model if it is loaded and `version` still selects it. Reads only ETags."""
        handle = self.versions.get_cached_handle(name, version)
        return self.cache.get_model(handle) if handle else None

    def load_model(self, name: str, version: VersionSelector) -> LoadedModel:
        return self._read_version(
            name, version, lambda handle: self._load_version(handle, is_latest=version is None)
        )

    def get_manifest(self, name: str, version: VersionSelector) -> tuple[VersionHandle, Manifest]:
        return self._read_version(
            name, version, lambda handle: (handle, self._load_manifest(handle))
        )

    def read_record(self, name: str, version: VersionSelector) -> tuple[VersionHandle, Record]:
        return self._read_version(
            name,
            version,
            lambda handle: (handle, self.versions.read_record(handle, self._load_manifest(handle))),
        )

    def save_model(
        self,
        name: str,
        record: Record,
        fitted: Model | Factor,
        base: BaseVersion | None = None,
        idempotency_record: IdempotencyRecord | None = None,
    ) -> tuple[VersionHandle, Manifest]:
        """Return once `record` is durable. The model is loaded and its factor written later."""
        handle, manifest, is_new = self.versions.commit_version(
            name, record, base, idempotency_record
        )
        if not is_new:
            return handle, manifest
        if isinstance(fitted, Model):
            self._cache_model(LoadedModel(handle, manifest, fitted), is_latest=True)
            self._schedule_factor_write(
                handle, manifest, to_factor(fitted), FACTOR_DEBOUNCE_SECONDS
            )
            return handle, manifest
        # Held until the model is loaded, so that the next request waits instead of loading it too.
        lock = self._load_locks[handle]
        if lock.acquire(blocking=False):
            future = self._background_pool.submit(
                lambda: self._cache_model(
                    LoadedModel(handle, manifest, from_record(record, fitted)), is_latest=True
                )
            )
            future.add_done_callback(lambda _: lock.release())
        self._schedule_factor_write(handle, manifest, fitted)
        return handle, manifest

    def delete_model(self, name: str, version: VersionSelector) -> None:
        """Delete one version, or with None all versions and aliases, and the data derived from it.

        Raises `Conflict` for a single version that has an alias.
        """
        if isinstance(version, str):
            version = self.versions.resolve_alias(name, version)
        if not self.versions.delete_versions(name, version):
            raise self.versions.build_not_found_error(name, version)
        self.evict_deleted_models(name)
        self._prune_model_factors(name)
        delete_orphaned_results(self.versions.blobs, name)

    def set_alias(self, name: str, alias: str, version: int) -> None:
        """Create or move an alias, atomically for all workers and replicas."""
        if not self.versions.aliases.set_alias(name, alias, version):
            raise self.versions.build_not_found_error(name, version)

    def list_aliases(self, name: str) -> dict[str, int]:
        """Return the version of each alias, sorted by alias."""
        aliases = self.versions.aliases.read_aliases(name)
        if not aliases and not self.versions.read_recent_index(name).live_versions:
            raise self.versions.build_not_found_error(name)
        return dict(aliases)

    def delete_alias(self, name: str, alias: str) -> None:
        if not self.versions.aliases.delete_alias(name, alias):
            raise self.versions.build_not_found_error(name, alias)

    def evict_deleted_models(self, name: str | None = None) -> None:
        """Evict the versions that are no longer stored, of the model `name` or of all models."""
        for handle in self.cache.list_handles():
            if name in (None, handle.name) and not self.versions.is_unchanged(handle):
                self.cache.evict_model(handle)
                self._latest_handles.pop(handle.name, None)

    def prune_factors(self) -> None:
        """Delete the factors of versions that another replica has deleted."""
        for name in self._factors.list_names():
            self._prune_model_factors(name)

    def run_in_background(self, function: Callable[[], None]) -> None:
        """Run a write that no response waits for. Its exceptions are discarded."""
        self._background_pool.submit(function)

    def close(self) -> None:
        self._closed.set()
        self._background_pool.shutdown()
        self._factor_writer.shutdown()

    def _read_version[T](
        self, name: str, version: VersionSelector, read: Callable[[VersionHandle], T]
    ) -> T:
        """Call `read`, resolving `version` again if its version is deleted concurrently."""
        while True:
            with suppress(StaleVersionError):
                return read(self.versions.resolve_version(name, version))

    def _load_manifest(self, handle: VersionHandle) -> Manifest:
        if loaded := self.cache.get_model(handle):
            return loaded.manifest
        return self.versions.read_manifest(handle.name, handle.version)

    def _load_version(self, handle: VersionHandle, is_latest: bool) -> LoadedModel:
        with self._load_locks[handle]:
            if loaded := self.cache.get_model(handle):
                return loaded
            manifest = self._load_manifest(handle)
            record = self.versions.read_record(handle, manifest)
            factor, mapped_file = self._factors.load_factor(
                handle.name, handle.version, manifest.checksum
            )
            try:
                model = from_record(record, factor)
            except InvalidInput as error:
                raise Damaged(
                    f'Version {handle.version} of "{handle.name}" cannot be loaded. {error}'
                ) from None
            if factor is None and is_latest:
                self._schedule_factor_write(handle, manifest, to_factor(model))
            return self._cache_model(LoadedModel(handle, manifest, model, mapped_file), is_latest)

    def _cache_model(self, loaded: LoadedModel, is_latest: bool) -> LoadedModel:
        """A new latest version evicts the previous one, unless an alias keeps that in use."""
        if is_latest:
            previous = self._latest_handles.get(loaded.name, loaded.handle)
            if previous.version <= loaded.version:
                self._latest_handles[loaded.name] = loaded.handle
                aliases = self.versions.aliases.get_last_read_aliases(loaded.name)
                if previous.version not in aliases.values():
                    self.cache.evict_model(previous)
        self.cache.put_model(loaded)
        return loaded

    def _schedule_factor_write(
        self, handle: VersionHandle, manifest: Manifest, factor: Factor, delay_seconds: float = 0
    ) -> None:
        self._pending_factors[handle.name] = _PendingFactor(handle, manifest.checksum, factor)
        self._factor_writer.submit(self._write_factor, handle, time.monotonic() + delay_seconds)

    def _write_factor(self, handle: VersionHandle, start_time: float) -> None:
        self._closed.wait(start_time - time.monotonic())
        name = handle.name
        pending = self._pending_factors.get(name)
        if pending is None or pending.handle is not handle:
            return
        handle, checksum, factor = self._pending_factors.pop(name)
        aliased_versions: set[int] = set()
        with suppress(GPServeError):
            aliased_versions.update(self.versions.aliases.read_aliases(name).values())
        self._factors.save_factor(name, handle.version, checksum, factor, aliased_versions)
        if not self.versions.is_unchanged(handle):
            self._prune_model_factors(name)

    def _prune_model_factors(self, name: str) -> None:
        index = self.versions.read_index(name)
        self._factors.prune_factors(name, set(index.live_versions), index.max_version)
