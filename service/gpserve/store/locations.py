"""Opens the blob store and the factor directory that the settings name."""

import hashlib
import os
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from gpserve.errors import InvalidInput, Unavailable
from gpserve.settings import Settings
from gpserve.store.backends.base import BlobStore
from gpserve.store.backends.filesystem import FileSystemStore


def open_blob_store(settings: Settings) -> BlobStore:
    """Raises if the store is unusable, so that the service does not start on it."""
    if not settings.is_remote:
        return FileSystemStore(Path(settings.store))
    if not settings.store.startswith("s3://"):
        raise InvalidInput(
            f'GPSERVE_STORE is "{settings.store}". It must be a directory or s3://bucket/prefix.'
        )
    if not find_spec("obstore"):
        raise Unavailable("An S3 store requires obstore: pip install 'gpserve[s3]'.")
    from gpserve.store.backends.s3 import S3BlobStore

    blobs = S3BlobStore(settings.store)
    blobs.verify_bucket()
    return blobs


def prepare_factor_directory(settings: Settings) -> Path:
    """Return the directory of the factor cache. One outside the store is created and checked."""
    if not settings.is_remote and not settings.cache_dir:
        return Path(settings.store).expanduser().absolute() / "factors"
    parent = settings.cache_dir or Path(tempfile.gettempdir())
    store_digest = hashlib.sha256(settings.store.encode()).hexdigest()[:16]
    # Windows has no user ids or mode bits. Its temporary directory is private to each user.
    user_id = 0 if sys.platform == "win32" else os.getuid()
    directory = parent.absolute() / f"gpserve-{user_id}-{store_digest}"
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = directory.lstat()
    except OSError as error:
        raise Unavailable(
            f"The factor directory {directory} cannot be created: {error.strerror}. "
            "Set GPSERVE_CACHE_DIR to a writable directory."
        ) from error
    # Loading a joblib file executes code, so no other user may be able to write one there.
    if sys.platform != "win32" and (status.st_uid != user_id or status.st_mode & 0o022):
        raise Unavailable(
            f"Other users can write to {directory}. Remove it, or set GPSERVE_CACHE_DIR."
        )
    return directory
