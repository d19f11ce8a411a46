"""The stored form of a version: its document, and its arrays in chunks that versions share."""

import hashlib
import secrets
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpserve.model.record import Record
from gpserve.store.packing import CHECKSUM_BYTES, pack_record, unpack_record, view_as_bytes

Arrays = dict[str, NDArray[Any]]

# A newly trained model whose arrays are no larger is stored as one file, which halves the syncs.
MAX_INLINE_BYTES = 256 * 2**10


class ArrayPart(NamedTuple):
    """Consecutive rows of an array, stored in one chunk."""

    chunk: str
    row_count: int
    digest: str


class Manifest(NamedTuple):
    document: dict[str, Any]
    parts: Mapping[str, Sequence[ArrayPart]]
    created: str
    idempotency_id: str | None
    """The digest of the idempotency key that this version was written with."""
    checksum: bytes
    inline_arrays: Arrays
    """The arrays that are stored in the manifest's own file."""
    known_arrays: Mapping[str, NDArray[Any]] = MappingProxyType({})
    """The arrays that `parts` hold, after an append by this process. They are not stored."""

    @staticmethod
    def encode_record(
        record: Record, parts: Mapping[str, Sequence[ArrayPart]], idempotency_id: str | None
    ) -> bytes:
        """The keys, and the order of each part's fields, are part of stored format 1."""
        header = {
            "document": record.document,
            "parts": {
                name: [(part.chunk, part.row_count, part.digest) for part in array_parts]
                for name, array_parts in parts.items()
            },
            "created": datetime.now(UTC).isoformat(timespec="milliseconds"),
            "claim": idempotency_id,
            # Makes the bytes of concurrent writers differ, as `create_blob` requires.
            "token": secrets.token_hex(8),
        }
        inline_arrays = {name: array for name, array in record.arrays.items() if name not in parts}
        return b"".join(pack_record(header, inline_arrays))

    @classmethod
    def from_bytes(cls, data: bytes | None) -> Manifest:
        unpacked = unpack_record(data)
        assert data is not None
        header = unpacked.document
        return cls(
            document=header["document"],
            parts={
                name: [ArrayPart(chunk, row_count, digest) for chunk, row_count, digest in parts]
                for name, parts in header["parts"].items()
            },
            created=header["created"],
            idempotency_id=header["claim"],
            checksum=data[-CHECKSUM_BYTES:],
            inline_arrays=unpacked.arrays,
        )

    @property
    def chunks(self) -> set[str]:
        return {part.chunk for parts in self.parts.values() for part in parts}

    def assemble_record(self, read_chunk: Callable[[str], Record]) -> Record:
        chunk_arrays = {chunk: read_chunk(chunk).arrays for chunk in self.chunks}
        arrays = {
            name: np.concatenate([chunk_arrays[part.chunk][name] for part in parts])
            for name, parts in self.parts.items()
        }
        return Record(self.document, self.inline_arrays | arrays)


def split_arrays(
    arrays: Arrays, base: Manifest | None, chunk: str
) -> tuple[dict[str, list[ArrayPart]], Arrays]:
    """Return the parts of each array, reusing those of `base`, and the rows to store in `chunk`."""
    parts, new_rows = {}, {}
    for name, array in arrays.items():
        parts[name], start = _find_reusable_parts(array, base, name) if base else ([], 0)
        if start < len(array) or not parts[name]:
            new_rows[name] = rows = array[start:]
            parts[name].append(ArrayPart(chunk, len(rows), _hash_rows(rows)))
    return parts, new_rows


def _has_prefix(array: NDArray[Any], prefix: NDArray[Any]) -> bool:
    """Compares bits, so that NaN equals itself. It is ten times as fast as hashing."""
    return np.array_equal(array[: len(prefix)].view(np.uint64), prefix.view(np.uint64))


def _find_reusable_parts(
    array: NDArray[Any], base: Manifest, name: str
) -> tuple[list[ArrayPart], int]:
    """Return the stored parts that form a prefix of `array`, and their total row count."""
    reused_parts, end = [], 0
    is_extension = name in base.known_arrays and _has_prefix(array, base.known_arrays[name])
    for part in base.parts.get(name, ()):
        if not is_extension and _hash_rows(array[end : end + part.row_count]) != part.digest:
            break
        reused_parts.append(part)
        end += part.row_count
    # The new rows are merged with trailing parts that are no longer than they are. After n appends
    # a manifest therefore has O(log n) parts, and each row has been written O(log n) times.
    while reused_parts and reused_parts[-1].row_count <= len(array) - end:
        end -= reused_parts.pop().row_count
    return reused_parts, end


def _hash_rows(rows: NDArray[Any]) -> str:
    digest = hashlib.sha256(view_as_bytes(rows))
    digest.update(str(rows.shape).encode())
    return digest.hexdigest()[:16]
