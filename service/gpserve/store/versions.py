"""Numbered, immutable records. There are no locks: create-if-absent decides every race."""

import secrets
from collections.abc import Iterable
from difflib import get_close_matches
from typing import NamedTuple

from gpserve.errors import Conflict, Damaged, NotFound, StorageFull, did_you_mean
from gpserve.model.record import Record
from gpserve.store.aliases import AliasStore
from gpserve.store.backends.base import BlobStore, ETag
from gpserve.store.idempotency import IdempotencyRecord
from gpserve.store.lookup_cache import LookupCache
from gpserve.store.manifest import MAX_INLINE_BYTES, Manifest, split_arrays
from gpserve.store.names import decode_model_name, is_valid_model_name
from gpserve.store.packing import DecodeError, pack_record, unpack_record
from gpserve.store.version_index import (
    MODELS_DIRECTORY,
    VersionIndex,
    format_blob_key,
    format_blob_name,
    get_model_directory,
    read_version_index,
)

# A version number, an alias, or None for the latest version.
type VersionSelector = int | str | None

# An error message quotes at most this many characters of a name that the caller sent.
_MAX_QUOTED_LENGTH = 120


class VersionHandle(NamedTuple):
    """A version, with the ETag that its record had when it was resolved."""

    name: str
    version: int
    key: str
    etag: ETag | None


class BaseVersion(NamedTuple):
    """The version that an append extends."""

    handle: VersionHandle
    manifest: Manifest
    pinned: bool
    """Whether the caller selected it. Otherwise it must still be the latest at the commit."""


class StaleVersionError(Exception):
    """The version was deleted or is no longer the latest. The caller should resolve it again."""


class _Resolution(NamedTuple):
    handle: VersionHandle
    next_key: str | None
    """For the latest version: the key of the record that would supersede it."""


class VersionStore:
    def __init__(self, blobs: BlobStore) -> None:
        self.blobs = blobs
        self.aliases = AliasStore(blobs)
        self._resolutions = LookupCache[tuple[str, int | None], _Resolution]()
        self._verified_chunks = LookupCache[str, ETag]()

    def list_names(self) -> list[str]:
        """Return every model name that was ever used, sorted."""
        names = map(decode_model_name, self.blobs.list_directories(MODELS_DIRECTORY))
        return sorted(filter(is_valid_model_name, names))

    def read_index(self, name: str, start: int = 0) -> VersionIndex:
        """Index the versions numbered `start` or higher."""
        return read_version_index(self.blobs, name, start)

    def read_recent_index(self, name: str) -> VersionIndex:
        """Return an index that includes the latest version, but may omit earlier ones."""
        cached = self._resolutions.get((name, None))
        index = self.read_index(name, cached.handle.version if cached else 0)
        return self.read_index(name) if cached and not index.live_versions else index

    def get_cached_handle(self, name: str, version: VersionSelector) -> VersionHandle | None:
        """Return the last result of `resolve_version`, if ETags show that it is still valid."""
        if isinstance(version, str):
            aliases = self.aliases.get_cached_aliases(name)
            if not aliases or version not in aliases:
                return None
            version = aliases[version]
        cached = self._resolutions.get((name, version))
        if cached is None or (cached.next_key and self.blobs.get_etag(cached.next_key)):
            return None
        return cached.handle if self.is_unchanged(cached.handle) else None

    def is_unchanged(self, handle: VersionHandle) -> bool:
        return self.blobs.get_etag(handle.key) == handle.etag

    def resolve_version(self, name: str, version: VersionSelector) -> VersionHandle:
        if isinstance(version, str):
            return self._resolve_aliased_version(name, version)
        if handle := self.get_cached_handle(name, version):
            return handle
        index = self.read_recent_index(name) if version is None else self.read_index(name, version)
        if not index.live_versions or version not in (None, index.live_versions[0]):
            raise self.build_not_found_error(name, version)
        handle = self._create_handle(name, version or index.live_versions[-1])
        if version is None:
            self._cache_latest_version(handle, index.max_version)
        else:
            self._resolutions[name, version] = _Resolution(handle, None)
        return handle

    def resolve_alias(self, name: str, alias: str) -> int:
        if (version := self.aliases.read_aliases(name).get(alias)) is None:
            raise self.build_not_found_error(name, alias)
        return version

    def build_not_found_error(self, name: str, version: VersionSelector = None) -> NotFound:
        index = self.read_index(name)
        if index.live_versions and isinstance(version, str):
            alias = version[:_MAX_QUOTED_LENGTH]
            hint = did_you_mean(alias, self.aliases.read_aliases(name))
            return NotFound(
                f'Model "{name}" has no alias "{alias}".{hint} '
                f"GET /v1/models/{name}/aliases lists its aliases."
            )
        if index.live_versions and version is not None:
            latest = index.live_versions[-1]
            return NotFound(f'Model "{name}" has no version {version}. Its newest is {latest}.')
        if any(blob_name.endswith(".record") for blob_name in index.obsolete_blobs):
            return NotFound(
                f'Model "{name}" was deleted. To restore it from a backup, remove its directory '
                f"{get_model_directory(name)} from the store before you copy the backup there."
            )
        name = name[:_MAX_QUOTED_LENGTH]
        hint = did_you_mean(name, self._find_similar_names(name))
        return NotFound(f'There is no model "{name}".{hint} GET /v1/models lists them.')

    def read_manifest(self, name: str, version: int) -> Manifest:
        data = self.blobs.read_blob(format_blob_key(name, version, "record"))
        try:
            return Manifest.from_bytes(data)
        except DecodeError as error:
            raise self._classify_read_error(name, version, f"its record {error}") from None

    def read_record(self, handle: VersionHandle, manifest: Manifest) -> Record:
        return manifest.assemble_record(lambda chunk: self._read_chunk(handle, chunk))

    def find_idempotent_write(
        self, idempotency_record: IdempotencyRecord
    ) -> tuple[VersionHandle, Manifest] | None:
        """Return the version that an earlier request with the same idempotency key committed."""
        name, committed_version = idempotency_record.name, idempotency_record.version
        start = committed_version or idempotency_record.previous_version + 1
        for version in self.read_index(name, start).live_versions:
            try:
                manifest = self.read_manifest(name, version)
            except StaleVersionError, Damaged:
                continue
            if manifest.idempotency_id == idempotency_record.id:
                return self._create_handle(name, version), manifest
        if committed_version:
            raise Conflict(
                f'This Idempotency-Key created version {committed_version} of "{name}", which no '
                "longer exists. Send a new key to write again."
            )
        return None

    def commit_version(
        self,
        name: str,
        record: Record,
        base: BaseVersion | None = None,
        idempotency_record: IdempotencyRecord | None = None,
    ) -> tuple[VersionHandle, Manifest, bool]:
        """Store `record` as the next version, and return it with True.

        If `idempotency_record` already has a version, return that with False.
        """
        idempotency_id = idempotency_record.id if idempotency_record else None
        while True:
            index = self.read_recent_index(name)
            if idempotency_record and (existing := self.find_idempotent_write(idempotency_record)):
                return *existing, False
            if base:
                if not base.pinned and index.live_versions[-1:] != [base.handle.version]:
                    raise StaleVersionError
                self._verify_chunks(base)
            version = index.max_version + 1
            if committed := self._try_commit(name, version, record, base, idempotency_id):
                return *committed, True

    def delete_versions(self, name: str, version: int | None) -> bool:
        """Delete one version, or all with their aliases. Returns False if there was none.

        Raises `Conflict` if `version` has an alias.
        """
        index = self.read_index(name)
        existed = bool(index.live_versions)
        if version is None:
            # An append that commits meanwhile contains deleted rows, so it is deleted too.
            while index.live_versions or index.obsolete_blobs or index.alias_revision:
                self.blobs.write_blob(format_blob_key(name, index.max_version, "cleared"))
                self._delete_blobs(name, self.read_index(name).obsolete_blobs)
                index = self._fence_appends(name)
        elif version in index.live_versions:
            self._delete_record(name, version)
            index = self._fence_appends(name)
        else:
            return False
        self._delete_unused_chunks(name, index)
        return existed

    def _resolve_aliased_version(self, name: str, alias: str) -> VersionHandle:
        while True:
            version = self.resolve_alias(name, alias)
            try:
                return self.resolve_version(name, version)
            except NotFound:
                # The alias may have been moved, and its former version deleted, since it was read.
                if self.resolve_alias(name, alias) == version:
                    raise

    def _find_similar_names(self, name: str) -> Iterable[str]:
        by_folded = {other.casefold(): other for other in self.list_names() if other != name}
        matches = get_close_matches(name.casefold(), by_folded, n=10, cutoff=0.5)
        names = (by_folded[match] for match in matches)
        return (other for other in names if self.read_recent_index(other).live_versions)

    def _read_chunk(self, handle: VersionHandle, chunk: str) -> Record:
        try:
            return unpack_record(
                self.blobs.read_blob(f"{get_model_directory(handle.name)}/{chunk}")
            )
        except DecodeError as error:
            reason = f"its file {chunk} {error}"
            raise self._classify_read_error(handle.name, handle.version, reason) from None

    def _verify_chunks(self, base: BaseVersion) -> None:
        """Raise `Damaged` unless the chunks are intact: an append refers to them without a read."""
        directory = get_model_directory(base.handle.name)
        for chunk in base.manifest.chunks:
            key = f"{directory}/{chunk}"
            etag = self.blobs.get_etag(key)
            if etag is None or etag != self._verified_chunks.get(key):
                self._read_chunk(base.handle, chunk)
                if etag:
                    self._verified_chunks[key] = etag

    def _try_commit(
        self,
        name: str,
        version: int,
        record: Record,
        base: BaseVersion | None,
        idempotency_id: str | None,
    ) -> tuple[VersionHandle, Manifest] | None:
        """Write a chunk and then the manifest. Returns None if another writer took `version`."""
        chunk = format_blob_name(version, f"{secrets.token_hex(6)}.rows")
        key = format_blob_key(name, version, "record")
        if base or sum(array.nbytes for array in record.arrays.values()) > MAX_INLINE_BYTES:
            parts, new_rows = split_arrays(record.arrays, base.manifest if base else None, chunk)
            self.blobs.write_blob(f"{get_model_directory(name)}/{chunk}", pack_record({}, new_rows))
        else:
            parts = {}
        data = Manifest.encode_record(record, parts, idempotency_id)
        try:
            # This check must follow the write of the chunk: see `_fence_appends`.
            if base and not self.is_unchanged(base.handle):
                raise StaleVersionError
            is_created = self.blobs.create_blob(key, [data])
        except StaleVersionError, StorageFull:
            if self.blobs.get_etag(key) is None:
                self._delete_blobs(name, [chunk])
            raise
        if is_created:
            handle, index = self._create_handle(name, version), self.read_index(name, version)
            if version in index.live_versions:  # Otherwise the ETag may be the empty record's.
                self._cache_latest_version(handle, version)
            if version > index.cleared_through:
                known_arrays = record.arrays if base else {}
                return handle, Manifest.from_bytes(data)._replace(known_arrays=known_arrays)
            # Deleting a model removes its records, so a stalled writer can create a used number.
            self.blobs.delete_blobs([key])
        self._delete_blobs(name, [chunk])
        return None

    def _delete_record(self, name: str, version: int) -> None:
        """Follows the protocol in `aliases`, so that the version cannot get an alias meanwhile."""
        self.aliases.check_unaliased(name, version)  # A refusal then writes nothing.
        tombstone_key = format_blob_key(name, version, f"{secrets.token_hex(6)}.deleted")
        self.blobs.write_blob(tombstone_key)
        try:
            self.aliases.fence_deletion(name, version)
        except Exception:
            self.blobs.delete_blobs([tombstone_key])
            raise
        self.blobs.write_blob(format_blob_key(name, version, "record"))

    def _fence_appends(self, name: str) -> VersionIndex:
        """Return the index, once no append to a version that was just deleted can commit.

        An append writes its chunk and then checks its base version; a deletion removes the base
        version and then looks for such a chunk. So at least one sees the other. If the deletion
        does, it takes the number that the append is about to commit, and that number is skipped.
        """
        index = self.read_index(name)
        if max(index.chunks.values(), default=0) <= index.max_version:
            return index
        self.blobs.write_blob(format_blob_key(name, index.max_version + 1, "deleted"))
        self.blobs.create_blob(format_blob_key(name, index.max_version + 1, "record"))
        return self.read_index(name)

    def _delete_unused_chunks(self, name: str, index: VersionIndex) -> None:
        unused = {chunk: n for chunk, n in index.chunks.items() if n <= index.max_version}
        for version in index.live_versions:
            try:
                used_chunks = self.read_manifest(name, version).chunks
            except StaleVersionError, Damaged:
                # It may have a successor by now, or be restored: keep all that it could refer to.
                used_chunks = {chunk for chunk, n in unused.items() if n <= version}
            for chunk in used_chunks:
                unused.pop(chunk, None)
        self._delete_blobs(name, unused)

    def _classify_read_error(self, name: str, version: int, reason: str) -> Exception:
        """A blob that cannot be decoded belongs to a version that is either deleted or damaged."""
        if version not in self.read_index(name, version).live_versions:
            self._resolutions.pop((name, None), None)
            self._resolutions.pop((name, version), None)
            return StaleVersionError()
        return Damaged(
            f'Version {version} of "{name}" is damaged: {reason}. Restore it from a backup, '
            "delete it so that the previous version is served, or train again."
        )

    def _create_handle(self, name: str, version: int) -> VersionHandle:
        key = format_blob_key(name, version, "record")
        return VersionHandle(name, version, key, self.blobs.get_etag(key))

    def _cache_latest_version(self, handle: VersionHandle, max_version: int) -> None:
        next_key = format_blob_key(handle.name, max_version + 1, "record")
        self._resolutions[handle.name, None] = _Resolution(handle, next_key)

    def _delete_blobs(self, name: str, blob_names: Iterable[str]) -> None:
        directory = get_model_directory(name)
        self.blobs.delete_blobs(f"{directory}/{blob_name}" for blob_name in blob_names)
