"""The versions of a model, as derived from the names of the blobs in its directory.

    <n>.record           The manifest of version n. Creating it commits the version.
    <n>.<token>.rows     A chunk, written just before an attempt to commit version n.
    <n>.<token>.deleted  A deletion of version n has begun. It is complete once the record is
                         empty. The empty record reserves the number, and this tombstone
                         distinguishes it from a truncated record.
    <n>.deleted          The same tombstone, for a number that a deletion skips.
    <n>.cleared          All versions up to n are deleted.
    <n>.<k>.aliases      Revision k of the aliases, valid while n is the highest cleared number.

Tombstones are empty files, so that deleting works on a full disk.
"""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from gpserve.store.backends.base import BlobInfo, BlobStore
from gpserve.store.names import encode_model_name, is_valid_model_name

MODELS_DIRECTORY = "models"
NUMBER_DIGITS = 10
_BLOB_NAME = re.compile(
    rf"(\d{{{NUMBER_DIGITS}}})\.(?:(\w+)\.)?(record|rows|deleted|cleared|aliases)"
)


def get_model_directory(name: str) -> str:
    return f"{MODELS_DIRECTORY}/{encode_model_name(name)}"


def format_blob_name(number: int, suffix: str) -> str:
    return f"{number:0{NUMBER_DIGITS}}.{suffix}"


def format_blob_key(name: str, number: int, suffix: str) -> str:
    return f"{get_model_directory(name)}/{format_blob_name(number, suffix)}"


class _ParsedName(NamedTuple):
    blob_name: str
    number: int
    token: str | None


@dataclass(frozen=True)
class VersionIndex:
    max_version: int
    """The highest number ever assigned."""
    cleared_through: int
    """All versions up to this number were deleted together."""
    live_versions: list[int]
    """In ascending order."""
    pending_deletions: set[int]
    """The live versions whose deletion is in progress or was interrupted."""
    chunks: dict[str, int]
    """The name of each chunk, and the version that it was written for."""
    alias_revision: int
    """The current revision of the aliases; 0 if the listing has none."""
    obsolete_blobs: list[str]
    """The records, tombstones and aliases that `cleared_through` voids, in ascending order."""

    @classmethod
    def from_listing(cls, listing: Mapping[str, BlobInfo], start: int) -> VersionIndex:
        """`listing` must contain every blob whose number is at least `start`."""
        by_kind: dict[str, list[_ParsedName]] = defaultdict(list)
        for match in filter(None, map(_BLOB_NAME.fullmatch, listing)):
            by_kind[match[3]].append(_ParsedName(match[0], int(match[1]), match[2]))
        records, tombstones = by_kind["record"], by_kind["deleted"]
        cleared_through = max((blob.number for blob in by_kind["cleared"]), default=0)
        max_version = max([cleared_through, *(blob.number for blob in records)])
        empty_records = {blob.number for blob in records if not listing[blob.blob_name].size_bytes}
        deleted_versions = empty_records & {blob.number for blob in tombstones}
        # Numbers are consecutive, so a record that is lost or missed by the listing still counts.
        numbers = range(max(start, cleared_through + 1), max_version + 1)
        obsolete_blobs = [
            *(blob for blob in records + tombstones if blob.number <= cleared_through),
            *(b for b in by_kind["cleared"] + by_kind["aliases"] if b.number < cleared_through),
        ]
        revisions = [blob.token for blob in by_kind["aliases"] if blob.number == cleared_through]
        return cls(
            max_version=max_version,
            cleared_through=cleared_through,
            live_versions=[number for number in numbers if number not in deleted_versions],
            pending_deletions={blob.number for blob in tombstones if blob.token} - deleted_versions,
            chunks={blob.blob_name: blob.number for blob in by_kind["rows"]},
            alias_revision=max((int(r) for r in revisions if r and r.isdecimal()), default=0),
            obsolete_blobs=sorted(blob.blob_name for blob in obsolete_blobs),
        )


def read_version_index(blobs: BlobStore, name: str, start: int = 0) -> VersionIndex:
    """Index the blobs numbered `start` or higher. An invalid `name` has an empty index."""
    listing = {}
    if is_valid_model_name(name):
        listing = blobs.list_blobs(get_model_directory(name), format_blob_name(start, ""))
    return VersionIndex.from_listing(listing, start)
