"""Small stores, and fault injection at the level of blob operations."""

import errno
import os
import stat
from contextlib import closing, suppress
from pathlib import Path

import numpy as np

from gpserve.model.record import Record
from gpserve.store.factor_cache import FactorCache
from gpserve.store.model_cache import ModelCache
from gpserve.store.registry import ModelRegistry
from gpserve.store.versions import BaseVersion, StaleVersionError, VersionStore


def build_record(*values):
    return Record({"rows": len(values)}, {"y": np.array(values, float), "fixed": np.eye(2)})


def read_values(versions, version=None):
    while True:
        with suppress(StaleVersionError):
            handle = versions.resolve_version("m", version)
            manifest = versions.read_manifest("m", handle.version)
            return versions.read_record(handle, manifest).arrays["y"].tolist()


def append_value(versions, value, version=None, idempotency_record=None):
    """Append to the model `m`, and return the new version's number."""
    while True:
        with suppress(StaleVersionError):
            handle = versions.resolve_version("m", version)
            manifest = versions.read_manifest("m", handle.version)
            record = build_record(*versions.read_record(handle, manifest).arrays["y"], value)
            base = BaseVersion(handle, manifest, pinned=version is not None)
            return versions.commit_version("m", record, base, idempotency_record)[0].version


def count_stored_bytes(blobs):
    return sum(info.size_bytes for info in blobs.list_blobs("models/m").values())


def open_registry(blobs, factor_directory):
    """Each registry represents one worker or replica."""
    cache = ModelCache(2**30)
    return closing(ModelRegistry(VersionStore(blobs), FactorCache(factor_directory), cache))


def copy_trained_model(blobs):
    """Store a real model as `m`. Its versions 1, 2 and 3 have 40, 43 and 44 rows."""
    for path in (Path(__file__).with_name("format-1") / "models" / "appended").iterdir():
        blobs.write_blob(f"models/m/{path.name}", [path.read_bytes()])


def simulate_full_disk(monkeypatch):
    """Only empty files can be written."""

    def fail_unless_empty(descriptor):
        status = os.fstat(descriptor)
        if stat.S_ISREG(status.st_mode) and status.st_size:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail_unless_empty)


def raise_system_exit():
    raise SystemExit


class InterruptedStore:
    """A blob store that calls `callback` just before its operation number `step`."""

    def __init__(self, blobs, step, callback):
        self._blobs, self._remaining_steps, self._callback = blobs, step, callback
        self.was_interrupted = False

    def __getattr__(self, method_name):
        self._remaining_steps -= 1
        if self._remaining_steps == -1:
            self.was_interrupted = True
            self._callback()
        return getattr(self._blobs, method_name)
