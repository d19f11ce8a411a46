"""Blobs in an S3 bucket. The endpoint and credentials come from the `AWS_*` variables."""

import logging
import os
import secrets
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import partial
from typing import Any

from obstore.exceptions import AlreadyExistsError, BaseError, GenericError, PermissionDeniedError
from obstore.store import S3Store

from gpserve.errors import Unavailable
from gpserve.store.backends.base import TEMPORARY_DIRECTORY, BlobInfo, Buffers, ETag

log = logging.getLogger(__name__)

# obstore's default is three minutes, which is longer than any caller waits.
RETRY_WINDOW_SECONDS = 25
_MAX_RETRIES = 4
_INITIAL_BACKOFF_SECONDS = 0.1
# `read_timeout` detects a stalled request, and must be well below the retry window for the request
# to be retried. `timeout` bounds a whole transfer, so it must allow for the largest blob.
_DEFAULT_CLIENT_OPTIONS = {"read_timeout": "10s", "timeout": "10min"}
# Each 5 MiB part of an upload must be sent within `read_timeout`: with four at once, at 2 MiB/s.
_UPLOAD_CONCURRENCY = 4
# Given any client option, obstore ignores the `AWS_<OPTION>` variables of all of them.
_CLIENT_OPTION_NAMES = (
    "allow_http",
    "allow_invalid_certificates",
    "connect_timeout",
    "http1_only",
    "http2_only",
    "pool_idle_timeout",
    "pool_max_idle_per_host",
    "proxy_ca_certificate",
    "proxy_excludes",
    "proxy_url",
    "read_timeout",
    "timeout",
    "user_agent",
)


class S3BlobStore:
    is_local = False

    def __init__(self, url: str) -> None:
        self._url = url
        self._is_verified = False
        with self._translate_errors():
            self._client = S3Store.from_url(
                url,
                client_options=_get_client_options(),
                retry_config={
                    "max_retries": _MAX_RETRIES,
                    "retry_timeout": timedelta(seconds=RETRY_WINDOW_SECONDS),
                },
            )

    def verify_bucket(self) -> None:
        """Raise `Unavailable` unless the bucket can be read and honours conditional writes."""
        self.list_blobs(TEMPORARY_DIRECTORY)
        # A replica with read-only credentials may start. Its first write repeats the check.
        with self._translate_errors(), suppress(PermissionDeniedError):
            self._verify_conditional_writes()

    def read_blob(self, key: str) -> bytes | None:
        with self._translate_errors():
            return self._download_object(key)

    def get_etag(self, key: str) -> ETag | None:
        with self._translate_errors(), suppress(FileNotFoundError):
            metadata = self._client.head(key)
            return metadata["e_tag"], metadata["size"], metadata["last_modified"]
        return None

    def create_blob(self, key: str, buffers: Buffers = ()) -> bool:
        with self._translate_errors():
            self._verify_conditional_writes()
            return _call_with_retries(partial(self._create_object, key, b"".join(buffers)))

    def copy_blob(self, source_key: str, key: str) -> bool:
        data = self.read_blob(source_key)
        return data is not None and self.create_blob(key, [data])

    def write_blob(self, key: str, buffers: Buffers = ()) -> None:
        data = b"".join(buffers)
        with self._translate_errors():
            _call_with_retries(
                partial(self._client.put, key, data, max_concurrency=_UPLOAD_CONCURRENCY)
            )

    def delete_blobs(self, keys: Iterable[str]) -> None:
        with self._translate_errors():
            for key in keys:
                _call_with_retries(partial(self._client.delete, key))

    def list_blobs(self, directory: str, after: str = "") -> dict[str, BlobInfo]:
        # SeaweedFS lists nothing after an offset that ends in a slash.
        offset = f"{directory}/{after}" if after else None
        with self._translate_errors():
            objects = self._client.list(directory, offset=offset).collect()
        return {
            metadata["path"].rpartition("/")[2]: BlobInfo(
                metadata["size"], metadata["last_modified"].timestamp()
            )
            for metadata in objects
        }

    def list_directories(self, directory: str) -> list[str]:
        with self._translate_errors():
            prefixes = self._client.list_with_delimiter(directory)["common_prefixes"]
        return [prefix.rpartition("/")[2] for prefix in prefixes]

    def _download_object(self, key: str) -> bytes | None:
        with suppress(FileNotFoundError):
            return bytes(self._client.get(key).bytes())
        return None

    def _create_object(self, key: str, data: bytes) -> bool:
        """Send one conditional PUT. Raises if the outcome is still undecided."""
        try:
            self._client.put(key, data, mode="create")
        except AlreadyExistsError, GenericError:
            # The response may be lost although this request, or an earlier attempt, was applied.
            # If the key is absent, a request may still be in progress: False would be premature.
            if (stored_data := self._download_object(key)) is None:
                raise
            return stored_data == data
        return True

    def _verify_conditional_writes(self) -> None:
        """Create one key twice. A bucket that accepts both would let writers overwrite versions."""
        if self._is_verified:
            return
        key = f"{TEMPORARY_DIRECTORY}/{secrets.token_hex(16)}"
        outcomes = [
            _call_with_retries(partial(self._create_object, key, data)) for data in (b"1", b"2")
        ]
        with suppress(BaseError):  # The garbage collector deletes it otherwise.
            self._client.delete(key)
        if outcomes != [True, False]:
            raise Unavailable(
                f"The bucket of {self._url} ignores `If-None-Match: *` on PUT, so concurrent "
                "writers would overwrite each other's versions. Use an S3 server that supports "
                "conditional writes, and check that no proxy removes the header."
            )
        self._is_verified = True

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (BaseError, OSError, NotImplementedError) as error:
            log.warning("An S3 request failed: %s", str(error).partition("\n")[0])
            raise Unavailable(
                f"The store {self._url} is unavailable; the server's log has the reason. "
                "If this persists, check the bucket and the AWS_* variables."
            ) from error


def _get_client_options() -> Any:
    values = {name: os.environ.get(f"AWS_{name.upper()}") for name in _CLIENT_OPTION_NAMES}
    return _DEFAULT_CLIENT_OPTIONS | {name: value for name, value in values.items() if value}


def _call_with_retries[T](send_request: Callable[[], T]) -> T:
    """Retry a write after a timeout or a reset: obstore retries only PUTs without a condition."""
    deadline = time.monotonic() + RETRY_WINDOW_SECONDS
    for attempt in range(_MAX_RETRIES):
        try:
            return send_request()
        except AlreadyExistsError, GenericError:
            if time.monotonic() > deadline:
                raise
        time.sleep(_INITIAL_BACKOFF_SECONDS * 2**attempt)
    return send_request()
