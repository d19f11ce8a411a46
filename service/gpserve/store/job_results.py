"""Keys of job results that derive from a model, and so must be deleted with it.

results/<name>/<job id>.<version>.<suffix>
"""

from gpserve.store.backends.base import BlobStore
from gpserve.store.names import encode_model_name, is_valid_model_name
from gpserve.store.version_index import read_version_index

RESULTS_DIRECTORY = "results"


def format_result_key(name: str, version: int, job_id: str, suffix: str) -> str:
    return f"{_get_result_directory(name)}/{job_id}.{version}.{suffix}"


def delete_orphaned_results(blobs: BlobStore, name: str) -> None:
    """Delete the results of the model's versions that no longer exist."""
    directory = _get_result_directory(name)
    # Listed before the index is read, so that the result of a newer version is not an orphan.
    if is_valid_model_name(name) and (blob_names := blobs.list_blobs(directory)):
        live_versions = set(map(str, read_version_index(blobs, name).live_versions))
        blobs.delete_blobs(
            f"{directory}/{blob_name}"
            for blob_name in blob_names
            if blob_name.partition(".")[2].partition(".")[0] not in live_versions
        )


def _get_result_directory(name: str) -> str:
    return f"{RESULTS_DIRECTORY}/{encode_model_name(name)}"
