"""Periodically removes data that has expired, or that a crash or another process left behind."""

import itertools
import logging
import threading
import time
from collections import defaultdict
from collections.abc import Mapping

from gpserve.errors import GPServeError
from gpserve.store.backends.base import TEMPORARY_DIRECTORY, BlobStore
from gpserve.store.job_results import RESULTS_DIRECTORY, delete_orphaned_results
from gpserve.store.names import decode_model_name
from gpserve.store.registry import ModelRegistry

log = logging.getLogger(__name__)

# Deleted models are evicted from memory at this interval, and the store is swept less often.
EVICTION_INTERVAL_SECONDS = 15
EVICTIONS_PER_SWEEP = 40
# No write takes this long, so the writer of an older temporary file has died.
TEMPORARY_FILE_SECONDS = 3600


def collect_garbage(
    registry: ModelRegistry,
    blobs: BlobStore,
    retention_seconds: Mapping[str, float],
    stop_event: threading.Event,
) -> None:
    """Run until `stop_event` is set. `retention_seconds` has the blob lifetime per directory."""
    for iteration in itertools.count():
        if stop_event.wait(EVICTION_INTERVAL_SECONDS):
            return
        try:
            registry.evict_deleted_models()
            if iteration % EVICTIONS_PER_SWEEP == 0:
                registry.prune_factors()
                sweep_store(blobs, retention_seconds)
        except (GPServeError, OSError) as error:
            log.warning("Garbage collection failed and will be retried: %s", error)


def sweep_store(blobs: BlobStore, retention_seconds: Mapping[str, float]) -> None:
    """Job results are retained as long as the longest of `retention_seconds`."""
    delete_expired_blobs(blobs, TEMPORARY_DIRECTORY, TEMPORARY_FILE_SECONDS)
    for directory, max_age_seconds in retention_seconds.items():
        delete_expired_blobs(blobs, directory, max_age_seconds)
    for directory_name in blobs.list_directories(RESULTS_DIRECTORY):
        delete_orphaned_results(blobs, decode_model_name(directory_name))
        directory = f"{RESULTS_DIRECTORY}/{directory_name}"
        delete_expired_blobs(blobs, directory, max(retention_seconds.values()))


def delete_expired_blobs(blobs: BlobStore, directory: str, max_age_seconds: float) -> None:
    """Blobs whose names agree up to the first dot expire together, when the newest does."""
    listing = blobs.list_blobs(directory)
    modified_times: dict[str, float] = defaultdict(float)
    for name, info in listing.items():
        stem = name.partition(".")[0]
        modified_times[stem] = max(modified_times[stem], info.modified_time)
    cutoff_time = time.time() - max_age_seconds
    blobs.delete_blobs(
        f"{directory}/{name}"
        for name in listing
        if modified_times[name.partition(".")[0]] < cutoff_time
    )
