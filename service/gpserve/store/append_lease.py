"""Fairness between processes that append to one model. Correctness does not depend on it.

The process that appended last has the model loaded, so it would win every race for the next
version. A process that has lost a race takes a lease, and the others wait until that lease is
released or expires.
"""

import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from gpserve.store.backends.base import BlobStore
from gpserve.store.names import encode_model_name

LEASES_DIRECTORY = "turns"
_POLL_SECONDS = 0.005


@contextmanager
def acquire_append_lease(
    blobs: BlobStore, name: str, lease_seconds: float, raise_if_cancelled: Callable[[], None]
) -> Iterator[None]:
    """Wait for earlier leases, then hold one for at most `lease_seconds`; with 0, only wait."""
    directory = f"{LEASES_DIRECTORY}/{encode_model_name(name)}"
    # A lease is an empty blob named `<expiry time in milliseconds>-<token>`.
    expiry_times = {
        f"{directory}/{lease}": int(lease.partition("-")[0]) / 1000
        for lease in blobs.list_blobs(directory)
    }
    own_expiry_time = max([time.time(), *expiry_times.values()]) + lease_seconds
    own_key = f"{directory}/{int(own_expiry_time * 1000)}-{secrets.token_hex(4)}"
    try:
        if lease_seconds:
            blobs.write_blob(own_key)
        for key, expiry_time in expiry_times.items():
            while time.time() < expiry_time and blobs.get_etag(key):
                raise_if_cancelled()
                time.sleep(_POLL_SECONDS)
            blobs.delete_blobs([key])
        yield
    finally:
        if lease_seconds:
            blobs.delete_blobs([own_key])
