"""Cholesky factors as joblib files. They are a cache: never synced, and verified before loading.

Each file ends with the checksum of the record that it belongs to, then a CRC-32 of all the rest.
"""

import logging
import os
import secrets
import shutil
import zlib
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

import joblib
import numpy as np

from gpserve.model.record import Factor
from gpserve.store.backends.base import ETag
from gpserve.store.backends.filesystem import (
    create_private_directory,
    create_private_file,
    get_file_etag,
)
from gpserve.store.names import decode_model_name, encode_model_name

log = logging.getLogger(__name__)

# How many of a model's latest versions keep their factor on disk.
MAX_CACHED_VERSIONS = 3
# A memory map holds a file descriptor, so thousands of small models would exhaust them.
MIN_MAPPED_BYTES = 8 * 2**20
# Factors leave this much disk space free for records, which cannot be rebuilt.
RESERVED_DISK_BYTES = 64 * 2**20
_BLOCK_BYTES = 2**20
_CRC_BYTES = 4


class MappedFile(NamedTuple):
    """The file of a memory-mapped factor, with the ETag that it had when it was verified."""

    path: str
    etag: ETag | None

    def is_unmodified(self) -> bool:
        """A write to the file invalidates the memory map, but deleting the file does not."""
        return get_file_etag(self.path) in (self.etag, None)


class FactorCache:
    def __init__(self, root: Path) -> None:
        self._root = root

    def load_factor(
        self, name: str, version: int, checksum: bytes
    ) -> tuple[Factor | None, MappedFile | None]:
        """Return the factor of the record with `checksum`, if it is cached and intact."""
        path = self._get_path(name, version)
        mapped_file = MappedFile(str(path), get_file_etag(str(path)))
        try:
            with path.open("rb") as file:
                size_bytes = os.fstat(file.fileno()).st_size
                crc = _compute_crc(file, size_bytes - _CRC_BYTES)
                file.seek(max(0, size_bytes - _CRC_BYTES - len(checksum)))
                if file.read() != checksum + crc:
                    log.warning("The factor of %s@%d is invalid; rebuilding it.", name, version)
                    return None, None
            if size_bytes < MIN_MAPPED_BYTES:
                return joblib.load(path), None
            arrays = joblib.load(path, mmap_mode="r")
        except OSError:
            return None, None
        return {key: np.asarray(array) for key, array in arrays.items()}, mapped_file

    def save_factor(
        self,
        name: str,
        version: int,
        checksum: bytes,
        factor: Factor,
        aliased_versions: Collection[int] = (),
    ) -> None:
        """Write the factor if space allows. Prune old ones, except those of `aliased_versions`."""
        path = self._get_path(name, version)
        temporary_path = path.with_name(f"{version}.{secrets.token_hex(8)}.draft")
        try:
            create_private_directory(path.parent)
            size_bytes = sum(array.nbytes for array in factor.values())
            if shutil.disk_usage(path.parent).free < size_bytes + RESERVED_DISK_BYTES:
                log.warning("The disk is too full to cache the factor of %s@%d.", name, version)
                return
            with create_private_file(temporary_path) as file:
                joblib.dump(factor, file)
                file.write(checksum)
                file.write(_compute_crc(file, file.tell()))
            temporary_path.replace(path)
        except FileNotFoundError:
            pass  # The model was deleted concurrently.
        except OSError as error:
            log.warning("The factor of %s@%d was not cached: %s.", name, version, error.strerror)
        finally:
            temporary_path.unlink(missing_ok=True)
        versions = sorted(int(file.stem) for file in path.parent.glob("[0-9]*.joblib"))
        retained_versions = {*versions[-MAX_CACHED_VERSIONS:], *aliased_versions}
        self.prune_factors(name, retained_versions, max(versions, default=0))

    def prune_factors(
        self, name: str, retained_versions: Collection[int], max_version: int
    ) -> None:
        """Delete the files of all other versions up to `max_version`, temporary ones included."""
        directory = self._root / encode_model_name(name)
        for path in directory.glob("[0-9]*.*"):
            version = int(path.name.partition(".")[0])
            if version <= max_version and version not in retained_versions:
                # Windows cannot delete a memory-mapped file; the next sweep tries again.
                with suppress(FileNotFoundError, PermissionError):
                    path.unlink()
        with suppress(OSError):  # It is not empty.
            directory.rmdir()

    def list_names(self) -> list[str]:
        return [decode_model_name(directory.name) for directory in self._root.glob("*/")]

    def _get_path(self, name: str, version: int) -> Path:
        return self._root / encode_model_name(name) / f"{version}.joblib"


def _compute_crc(file: BinaryIO, size_bytes: int) -> bytes:
    """Return the CRC-32 of the first `size_bytes` bytes, leaving the file positioned after them."""
    file.seek(0)
    crc = 0
    for start in range(0, size_bytes, _BLOCK_BYTES):
        crc = zlib.crc32(file.read(min(_BLOCK_BYTES, size_bytes - start)), crc)
    return crc.to_bytes(_CRC_BYTES, "little")
