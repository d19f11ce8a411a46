"""Aliases: names such as `production` for a version of a model.

All aliases of a model form one immutable table, and a change creates the table's next revision.
Creating a blob that must not exist is thus a compare-and-swap, and a cached table is current for
as long as its successor is absent.

An aliased version must not be deleted, even by a concurrent request:

    set_alias                             deletion of a version
    1. read revision k                    1. write the version's tombstone
    2. fail if there is a tombstone       2. read revision k; fail if it names the version
    3. create revision k + 1, or repeat   3. create revision k + 1 as a copy, or repeat from 2

A `set_alias` that missed the tombstone competes with the deletion for the same revision, and the
one that loses sees the other's write when it repeats.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

from gpserve.errors import Conflict, Damaged, InvalidInput, TooLarge
from gpserve.schemas.pin import ALIAS_PATTERN
from gpserve.store.backends.base import BlobStore, ETag
from gpserve.store.lookup_cache import LookupCache
from gpserve.store.packing import DecodeError, pack_record, unpack_record
from gpserve.store.version_index import NUMBER_DIGITS, format_blob_key, read_version_index

# Every change rewrites the model's whole table.
MAX_ALIASES = 100
_ALIAS = re.compile(ALIAS_PATTERN)


class _AliasTable(NamedTuple):
    name: str
    generation: int
    """The model's `cleared_through`: deleting the model starts a new, empty series of tables."""
    revision: int
    """0 if no table is stored."""
    versions: Mapping[str, int] | None
    """None if the stored table is damaged."""

    def format_key(self, offset: int = 0) -> str:
        suffix = f"{self.revision + offset:0{NUMBER_DIGITS}}.aliases"
        return format_blob_key(self.name, self.generation, suffix)

    def require_versions(self) -> Mapping[str, int]:
        if self.versions is None:
            raise Damaged(
                f'The aliases of model "{self.name}" are damaged. Restore the model from a backup, '
                "or set each alias again."
            )
        return self.versions


class _CachedTable(NamedTuple):
    versions: Mapping[str, int]
    key: str
    etag: ETag
    next_key: str


class AliasStore:
    def __init__(self, blobs: BlobStore) -> None:
        self._blobs = blobs
        self._tables = LookupCache[str, _CachedTable]()

    def get_last_read_aliases(self, name: str) -> Mapping[str, int]:
        """Return the table that was last read, without any I/O. It may be out of date."""
        cached = self._tables.get(name)
        return cached.versions if cached else {}

    def get_cached_aliases(self, name: str) -> Mapping[str, int] | None:
        """Return the table that was last read, if two ETag lookups show that it is current."""
        cached = self._tables.get(name)
        # In this order, because deleting a model removes its revisions from the oldest on.
        if cached is None or self._blobs.get_etag(cached.next_key):
            return None
        return cached.versions if self._blobs.get_etag(cached.key) == cached.etag else None

    def read_aliases(self, name: str) -> Mapping[str, int]:
        """Return the version of each alias, sorted by alias."""
        versions = self.get_cached_aliases(name)
        return self._read_table(name).require_versions() if versions is None else versions

    def set_alias(self, name: str, alias: str, version: int) -> bool:
        """Create or move the alias. Returns False if the version does not exist."""
        validate_alias(alias)
        while True:
            table = self._read_table(name)
            versions = table.versions or {}
            index = read_version_index(self._blobs, name)
            if version not in index.live_versions:
                return False
            # While the version has an alias, every deletion of it is bound to fail.
            if version in index.pending_deletions and version not in versions.values():
                raise Conflict(
                    f'Version {version} of "{name}" is being deleted, or its deletion was '
                    "interrupted. Give the alias to another version."
                )
            if alias not in versions and len(versions) >= MAX_ALIASES:
                raise TooLarge(
                    f'Model "{name}" has {len(versions)} aliases, which is the limit. '
                    f'Delete one before adding "{alias}".'
                )
            if not table.revision:
                # A deletion skips its step 3 if there is no table, so one must exist at step 1.
                self._commit_table(table, {})
            elif versions.get(alias) == version or self._commit_table(
                table, {**versions, alias: version}
            ):
                return True

    def delete_alias(self, name: str, alias: str) -> bool:
        """Returns False if the alias does not exist."""
        while True:
            table = self._read_table(name)
            versions = dict(table.require_versions())
            if versions.pop(alias, None) is None:
                return False
            if self._commit_table(table, versions):
                return True

    def check_unaliased(self, name: str, version: int) -> None:
        """Raise `Conflict` if the version has an alias."""
        _check_unaliased(name, version, self.read_aliases(name))

    def fence_deletion(self, name: str, version: int) -> None:
        """Steps 2 and 3 of a deletion. Once this returns, the version can never get an alias."""
        while (table := self._read_table(name)).revision:
            _check_unaliased(name, version, table.require_versions())
            is_created = self._blobs.copy_blob(table.format_key(), table.format_key(1))
            if is_created and self._confirm_commit(table):
                return

    def _read_table(self, name: str) -> _AliasTable:
        while True:
            index = read_version_index(self._blobs, name)
            table = _AliasTable(name, index.cleared_through, index.alias_revision, {})
            if not table.revision:
                return table
            key = table.format_key()
            etag, data = self._blobs.get_etag(key), self._blobs.read_blob(key)
            if etag is None or data is None:
                continue  # The model was deleted after the listing.
            try:
                versions = unpack_record(data).document["aliases"]
            except DecodeError:
                return table._replace(versions=None)
            self._tables[name] = _CachedTable(versions, key, etag, table.format_key(1))
            return table._replace(versions=versions)

    def _commit_table(self, table: _AliasTable, versions: Mapping[str, int]) -> bool:
        """Create the successor of `table`. Returns False if `table` is no longer current."""
        buffers = pack_record({"aliases": dict(sorted(versions.items()))}, {})
        return self._blobs.create_blob(table.format_key(1), buffers) and self._confirm_commit(table)

    def _confirm_commit(self, table: _AliasTable) -> bool:
        """Remove the new successor of `table`, and return False, if the model has been deleted."""
        if read_version_index(self._blobs, table.name).cleared_through == table.generation:
            return True
        self._blobs.delete_blobs([table.format_key(1)])
        return False


def is_valid_alias(alias: str) -> bool:
    return _ALIAS.fullmatch(alias) is not None


def validate_alias(alias: str) -> None:
    if not is_valid_alias(alias):
        raise InvalidInput(
            f'The alias "{alias[:120]}" is not valid. It must begin with a letter, and have at '
            'most 100 letters, digits, "_", "." and "-", as in "production".'
        )


def _check_unaliased(name: str, version: int, versions: Mapping[str, int]) -> None:
    if aliases := [f'"{alias}"' for alias, target in versions.items() if target == version]:
        raise Conflict(
            f'Version {version} of "{name}" cannot be deleted while it has an alias: '
            f"{', '.join(aliases)}. Move or delete the alias first, or delete the whole model."
        )
