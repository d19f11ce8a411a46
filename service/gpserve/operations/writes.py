"""Validating, executing and saving the operations that change the store. All of it blocks."""

import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial

from gpserve.errors import Conflict, GPServeError, StorageFull
from gpserve.formatting import format_names
from gpserve.jobs.executors.base import POLL_SECONDS
from gpserve.jobs.scheduler import TaskHandle
from gpserve.model.model import Model
from gpserve.model.record import Factor
from gpserve.model.serialisation import to_record
from gpserve.operations import listing
from gpserve.operations.execution import WorkerTask
from gpserve.operations.limits import Limits
from gpserve.operations.request import IdempotencyKey, ModelReference, OperationRequest
from gpserve.operations.spec import Resources, Result, WriteSpec
from gpserve.schemas.base import Schema
from gpserve.store.append_lease import acquire_append_lease
from gpserve.store.backends.base import BlobStore
from gpserve.store.idempotency import IdempotencyRecord, record_outcome, register_key
from gpserve.store.manifest import Manifest
from gpserve.store.registry import KeyedLocks, ModelRegistry
from gpserve.store.versions import BaseVersion, StaleVersionError, VersionHandle

type SavedVersion = tuple[VersionHandle, Manifest]


@dataclass(frozen=True)
class WriteTask[Options: Schema]:
    """A write that has passed validation."""

    spec: WriteSpec[Options]
    request: OperationRequest[Options]
    resources: Resources
    model_name: str
    idempotency: IdempotencyRecord | None
    addressed_rows: bytes


class Writer:
    def __init__(self, blobs: BlobStore, registry: ModelRegistry, limits: Limits) -> None:
        self._blobs = blobs
        self._registry = registry
        self._limits = limits
        self._append_locks = KeyedLocks()

    def validate_write[Options: Schema](
        self, spec: WriteSpec[Options], request: OperationRequest[Options]
    ) -> WriteTask[Options]:
        """Checks the limits, chooses the model's name and registers the idempotency key."""
        resources = spec.estimate_cost(request, self._limits)
        name = request.reference.name if request.reference else vars(request.options)["name"]
        name = name or f"model-{secrets.token_hex(6)}"
        idempotency = self._register_key(request.idempotency_key, name)
        # A retry names the rows of an earlier version, and is answered without executing.
        is_retry = idempotency and self._registry.versions.find_idempotent_write(idempotency)
        addressed_rows = b"" if is_retry else spec.read_addressed_rows(request)
        # A queued append must not keep the version alive: it loads the model when its turn comes.
        request = request._replace(loaded_model=None)
        name = idempotency.name if idempotency else name
        return WriteTask(spec, request, resources, name, idempotency, addressed_rows)

    def execute_write[Options: Schema](
        self, task: WriteTask[Options], handle: TaskHandle
    ) -> Result:
        """Builds and saves a version, unless the idempotency key has one, and describes it."""
        reference, idempotency = task.request.reference, task.idempotency
        saved = self._registry.versions.find_idempotent_write(idempotency) if idempotency else None
        if saved is None and reference:
            saved = self._update_model(task, reference, handle)
        elif saved is None:
            saved = self._build_and_save(task, task.request, task.resources, None, handle)
        version, manifest = saved
        if idempotency:
            record = partial(self._record_outcome, idempotency, version.version)
            self._registry.run_in_background(record)
        notes = self._describe_replaced_version(version, manifest, reference)
        if reference and isinstance(alias := reference.version, str):
            notes.append(
                f'The alias "{alias}" has not moved. Set it to version {version.version} to give '
                "its callers this change."
            )
        return build_summary(version, manifest, *notes)

    def delete_model(self, reference: ModelReference, key: IdempotencyKey | None) -> None:
        self._delete_once(partial(self._registry.delete_model, *reference), reference.name, key)

    def set_alias(self, name: str, alias: str, version: int) -> None:
        # Fails for a damaged version, before the alias's callers are moved to it.
        self._registry.load_model(name, version)
        self._registry.set_alias(name, alias, version)

    def delete_alias(self, name: str, alias: str, key: IdempotencyKey | None) -> None:
        self._delete_once(partial(self._registry.delete_alias, name, alias), name, key)

    def _delete_once(
        self, delete: Callable[[], None], name: str, key: IdempotencyKey | None
    ) -> None:
        """Calls `delete`, unless a request with the same idempotency key has."""
        try:
            idempotency = self._register_key(key, name)
        except StorageFull:
            idempotency = None  # Deleting is the remedy for a full disk, so it must need no space.
        if idempotency is None or idempotency.version is None:
            delete()
            self._record_outcome(idempotency, 0)

    def _build_and_save[Options: Schema](
        self,
        task: WriteTask[Options],
        request: OperationRequest[Options],
        resources: Resources,
        base: BaseVersion | None,
        handle: TaskHandle,
    ) -> SavedVersion:
        spec = task.spec
        fitted: Model | Factor
        if spec.try_in_process and (model := spec.try_in_process(request)):
            record, fitted = to_record(model), model
        else:
            build = partial(
                WorkerTask(spec.handler, request).build_model, resources.promotion_bytes
            )
            record, fitted = handle.run_task(build, resources.memory_bytes)
        handle.raise_if_cancelled()
        handle.report_progress("storing", 0.99)
        return self._registry.save_model(task.model_name, record, fitted, base, task.idempotency)

    def _update_model[Options: Schema](
        self, task: WriteTask[Options], reference: ModelReference, handle: TaskHandle
    ) -> SavedVersion:
        """If another process saves a version first, the update is applied again, to that one."""
        name, lease_seconds = reference.name, 0.0
        with self._lock_model(name, handle):
            while True:
                lease = acquire_append_lease(
                    self._blobs, name, lease_seconds, handle.raise_if_cancelled
                )
                with lease, suppress(StaleVersionError):
                    start_time = time.monotonic()
                    handle.raise_if_cancelled()
                    loaded = self._registry.load_model(*reference)
                    request = task.request._replace(loaded_model=loaded.model)
                    if task.spec.read_addressed_rows(request) != task.addressed_rows:
                        raise Conflict(
                            f'Another request has renumbered the rows of "{name}", so nothing was '
                            "removed. Read its `data` again, and send the new indices."
                        )
                    resources = task.spec.estimate_cost(request, self._limits)
                    is_pinned = reference.version is not None
                    base = BaseVersion(loaded.handle, loaded.manifest, is_pinned)
                    return self._build_and_save(task, request, resources, base, handle)
                lease_seconds = 1 + 3 * (time.monotonic() - start_time)

    @contextmanager
    def _lock_model(self, name: str, handle: TaskHandle) -> Iterator[None]:
        lock = self._append_locks[name]
        while not lock.acquire(timeout=POLL_SECONDS):
            handle.raise_if_cancelled()
        try:
            yield
        finally:
            lock.release()

    def _describe_replaced_version(
        self, saved: VersionHandle, manifest: Manifest, base: ModelReference | None
    ) -> list[str]:
        """A note if callers of the unpinned name lose rows or columns by the new version."""
        if saved.version == 1 or (base and base.version is None):
            return []
        store = self._registry.versions
        try:
            if base and isinstance(base.version, str):
                base = base._replace(version=store.resolve_alias(base.name, base.version))
            versions = store.read_index(saved.name).live_versions
            earlier = [(saved.name, version) for version in versions if version < saved.version]
            previous = next(listing.read_entries(store, earlier[-1:]), None)
        except GPServeError:  # The version is saved, and must be reported as saved.
            return []
        if previous is None or previous.error:
            return []
        description = manifest.document["description"]
        features = description["features"]
        targets = [target["name"] for target in description["targets"]]
        if base and base.version != previous.version:
            change = (
                f"It extends version {base.version}, so it has {description['rows']:,} rows and "
                f"lacks what changed up to version {previous.version}, which has {previous.rows:,}."
            )
        elif (features, targets) != (previous.features, previous.targets):
            change = (
                f"It predicts {format_names(targets)} from {format_names(features)}, but version "
                f"{previous.version} predicts {format_names(previous.targets or ())} from "
                f"{format_names(previous.features or ())}."
            )
        else:
            return []
        return [
            f'Callers of "{saved.name}" now get version {saved.version}. {change} Pin '
            f'"{saved.name}@{previous.version}" to keep using that one, or delete version '
            f"{saved.version}."
        ]

    def _register_key(self, key: IdempotencyKey | None, name: str) -> IdempotencyRecord | None:
        if key is None:
            return None
        max_version = self._registry.versions.read_recent_index(name).max_version
        return register_key(self._blobs, *key, name, max_version)

    def _record_outcome(self, idempotency: IdempotencyRecord | None, version: int) -> None:
        if idempotency and idempotency.version is None:
            with suppress(GPServeError):  # The write is done, and must be reported as done.
                record_outcome(self._blobs, idempotency, version)


def build_summary(version: VersionHandle, manifest: Manifest, *extra_notes: str) -> Result:
    description = manifest.document["description"]
    notes = [*description["notes"], *extra_notes]
    identity = {"name": version.name, "version": version.version}
    return {**identity, **description, "metadata": listing.get_metadata(manifest), "notes": notes}
