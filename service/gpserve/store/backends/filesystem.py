"""Blobs as files in a local directory, accessible only to the user that runs the service."""

import errno
import os
import secrets
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from gpserve.errors import StorageFull, Unavailable
from gpserve.store.backends.base import TEMPORARY_DIRECTORY, BlobInfo, Buffers, ETag

_FULL_DISK_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class FileSystemStore:
    """Writes a temporary file and then links or renames it, so no reader sees a partial blob."""

    is_local = True

    def __init__(self, root: Path) -> None:
        self.root = root.expanduser().absolute()
        self._path_prefix = f"{self.root}{os.sep}"
        with self._translate_errors():
            create_private_directory(self.root)

    def read_blob(self, key: str) -> bytes | None:
        with self._translate_errors(), suppress(FileNotFoundError):
            return (self.root / key).read_bytes()
        return None

    def get_etag(self, key: str) -> ETag | None:
        return get_file_etag(self._path_prefix + key)

    def create_blob(self, key: str, buffers: Buffers = ()) -> bool:
        with self._stage_file(key, buffers) as (temporary_path, path):
            return _create_hard_link(temporary_path, path)

    def copy_blob(self, source_key: str, key: str) -> bool:
        if (data := self.read_blob(source_key)) is None:
            return False
        # A hard link needs no space, but a file can have only so many: it is the second choice.
        with suppress(StorageFull):
            return self.create_blob(key, [data])
        path = self.root / key
        with self._translate_errors():
            is_created = _create_hard_link(self.root / source_key, path)
            _sync_directory(path.parent)
        return is_created

    def write_blob(self, key: str, buffers: Buffers = ()) -> None:
        with self._stage_file(key, buffers) as (temporary_path, path):
            temporary_path.replace(path)

    def delete_blobs(self, keys: Iterable[str]) -> None:
        with self._translate_errors():
            for key in keys:
                (self.root / key).unlink(missing_ok=True)

    def list_blobs(self, directory: str, after: str = "") -> dict[str, BlobInfo]:
        blobs = {}
        for entry in self._scan_directory(directory):
            if entry.name > after:
                with suppress(FileNotFoundError):
                    status = entry.stat()
                    blobs[entry.name] = BlobInfo(status.st_size, status.st_mtime)
        return blobs

    def list_directories(self, directory: str) -> list[str]:
        return [entry.name for entry in self._scan_directory(directory) if entry.is_dir()]

    def _scan_directory(self, directory: str) -> list[os.DirEntry[str]]:
        with self._translate_errors(), suppress(FileNotFoundError):
            return list(os.scandir(self._path_prefix + directory))
        return []

    @contextmanager
    def _stage_file(self, key: str, buffers: Buffers) -> Iterator[tuple[Path, Path]]:
        """Yield a synced temporary file and the path of `key`; then sync that path's directory."""
        temporary_path = self.root / TEMPORARY_DIRECTORY / secrets.token_hex(16)
        path = self.root / key
        with self._translate_errors():
            create_private_directory(temporary_path.parent)
            create_private_directory(path.parent)
            try:
                with create_private_file(temporary_path) as file:
                    file.writelines(buffers)
                    file.flush()
                    sync_file(file.fileno())
                yield temporary_path, path
            finally:
                temporary_path.unlink(missing_ok=True)
            _sync_directory(path.parent)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno in _FULL_DISK_ERRNOS:
                raise StorageFull(
                    "The store's disk is full, so the write was not saved. Existing data is "
                    "intact. Delete models or old versions, or give the store more space."
                ) from error
            raise Unavailable(
                f"The store directory {self.root} cannot be used: {error.strerror}. "
                "It must be writable, on a file system that supports hard links."
            ) from error


def get_file_etag(path: str) -> ETag | None:
    # Every prediction calls this, often for an absent file: so it avoids Path and exceptions.
    if not os.access(path, os.F_OK):
        return None
    try:
        status = os.stat(path)  # noqa: PTH116
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def create_private_directory(directory: Path) -> None:
    """Durably create `directory` and its missing parents with mode 0700."""
    if not directory.is_dir():
        create_private_directory(directory.parent)
        directory.mkdir(mode=0o700, exist_ok=True)
        _sync_directory(directory.parent)


def create_private_file(path: Path) -> BinaryIO:
    """Create a file with mode 0600, open for reading and writing."""
    return open(path, "xb+", opener=lambda name, flags: os.open(name, flags, 0o600))


def sync_file(descriptor: int) -> None:
    """Flush a file to permanent storage, so that it survives a power loss."""
    if sys.platform == "darwin":
        import fcntl

        # On macOS `fsync` leaves the data in the drive's cache.
        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
        except OSError as error:
            # Some file systems, such as network mounts, support only `fsync`.
            if error.errno not in (errno.ENOTSUP, errno.ENOTTY, errno.EINVAL):
                raise
    os.fsync(descriptor)


def _sync_directory(directory: Path) -> None:
    if sys.platform != "win32":  # Windows cannot open a directory as a file.
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            sync_file(descriptor)
        finally:
            os.close(descriptor)


def _create_hard_link(source_path: Path, path: Path) -> bool:
    """Return False if `path` exists."""
    try:
        path.hardlink_to(source_path)
    except FileExistsError:
        return False
    return True
