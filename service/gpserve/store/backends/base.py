"""The blob interface that every storage backend implements."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

# The content of one blob in pieces, so that large arrays are written without concatenating them.
Buffers = Sequence[bytes | memoryview]
# An opaque value that changes whenever the blob does.
ETag = tuple[object, ...]

# Holds partial writes and probes. The garbage collector deletes those that a crash left there.
TEMPORARY_DIRECTORY = "drafts"


class BlobInfo(NamedTuple):
    size_bytes: int
    modified_time: float


class BlobStore(Protocol):
    """Bytes under keys such as `models/demo/1`. A write is atomic, and durable once it returns."""

    is_local: bool
    """Whether `get_etag` is fast enough to call on the event loop."""

    def read_blob(self, key: str) -> bytes | None:
        """Return the content, or None if `key` does not exist."""

    def get_etag(self, key: str) -> ETag | None:
        """Return the ETag, or None if `key` does not exist."""

    def create_blob(self, key: str, buffers: Buffers = ()) -> bool:
        """Write the blob unless `key` exists, and return whether it was written.

        Of concurrent callers with different content, exactly one gets True. A backend that
        retries may also return True if the existing blob has the same content.
        """

    def copy_blob(self, source_key: str, key: str) -> bool:
        """`create_blob` with the content of `source_key`, which succeeds on a full disk too.

        Returns False if `source_key` does not exist.
        """

    def write_blob(self, key: str, buffers: Buffers = ()) -> None:
        """Create or overwrite the blob."""

    def delete_blobs(self, keys: Iterable[str]) -> None:
        """Delete the blobs in the order given, skipping keys that do not exist."""

    def list_blobs(self, directory: str, after: str = "") -> dict[str, BlobInfo]:
        """Return the blobs in `directory` whose names sort after `after`, keyed by name."""

    def list_directories(self, directory: str) -> list[str]:
        """Return the names of the subdirectories of `directory`."""
