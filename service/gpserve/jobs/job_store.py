"""Jobs, kept in the blob store so that any worker or replica can report on or cancel them.

    jobs/<id>.state    Rewritten by the job's owner while it runs, as a heartbeat.
    jobs/<id>.end      The final state. Created once, by the owner or a process that finds it dead.
    jobs/<id>.result   The packed result, if it has arrays or is too large for the final state.
    cancels/<id>       Asks the owner to cancel the job.

A result that derives from a model may contain its training data, so it is stored apart, under the
keys of `store.job_results`, and is deleted with the model's version.
"""

import hashlib
import itertools
import re
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Protocol

import numpy as np
import orjson
from pydantic import ValidationError

from gpserve.errors import Cancelled, Conflict, GPServeError, NotFound, StorageFull, Unavailable
from gpserve.jobs.job_format import StoredError, StoredJob, StoredSchema, StoredState
from gpserve.jobs.owner import JobOwner
from gpserve.schemas.jobs import Job
from gpserve.schemas.serialisation import dump_json
from gpserve.store.backends.base import BlobStore
from gpserve.store.job_results import format_result_key
from gpserve.store.packing import DecodeError, pack_record, unpack_record
from gpserve.store.version_index import read_version_index

JOBS_DIRECTORY = "jobs"
CANCELLATIONS_DIRECTORY = "cancels"
HEARTBEAT_SECONDS = 0.2
# A result up to this size is included in the job's status.
MAX_INLINE_RESULT_BYTES = 2**20
# The owner renews its lease this many times within the lease's duration.
_RENEWALS_PER_LEASE = 4
_JOB_ID = re.compile(r"[0-9a-f]{32}")


class JobHandle(Protocol):
    """The operation that a job reports on."""

    @property
    def has_started(self) -> bool: ...

    @property
    def progress(self) -> tuple[str, float]:
        """The stage, and the fraction completed."""

    def cancel(self, error: GPServeError, /) -> None: ...


@dataclass
class _LocalJob:
    """A job that this process owns."""

    published: StoredJob
    handle: JobHandle
    unpublished_end: StoredJob | None = None
    """The final state, while the store cannot be written."""

    def get_current_state(self) -> StoredJob:
        if self.unpublished_end or not self.handle.has_started:
            return self.unpublished_end or self.published
        stage, progress = self.handle.progress
        changes = {"status": "running", "stage": stage, "progress": progress}
        return self.published.model_copy(update=changes)

    def cancel(self) -> None:
        self.handle.cancel(Cancelled("The job was cancelled."))


class JobStore:
    def __init__(self, blobs: BlobStore, lease_seconds: float) -> None:
        self._blobs = blobs
        self._lease_seconds = lease_seconds
        self._owner = JobOwner.from_current_process()
        self._local_jobs: dict[str, _LocalJob] = {}
        self._closed = threading.Event()
        threading.Thread(target=self._send_heartbeats, daemon=True).start()

    def create_job(
        self, operation: str, name: str | None, handle: JobHandle, idempotency_id: str | None
    ) -> tuple[Job, bool]:
        """Return a new job and True, or the unfailed job of `idempotency_id` and False."""
        now = datetime.now(UTC)
        for job_id in _generate_job_ids(idempotency_id):
            job = StoredJob(id=job_id, operation=operation, name=name, created=now, updated=now)
            if self._blobs.create_blob(_format_job_key(job_id, "state"), self._encode_state(job)):
                self._local_jobs[job_id] = _LocalJob(job, handle)
                return job.to_response(), True
            if (existing := self.get_job(job_id)).status not in ("failed", "cancelled"):
                break
        return existing, False

    def complete_job(self, job_id: str, result: dict[str, Any]) -> None:
        arrays = {
            key: value
            for key, value in result.items()
            if isinstance(value, np.ndarray) and value.dtype.kind in "fi"
        }
        # A packed array is always float64, so the document holds its dtype under the same key.
        buffers = pack_record(result | {key: a.dtype.str for key, a in arrays.items()}, arrays)
        is_small = sum(map(len, buffers)) <= MAX_INLINE_RESULT_BYTES
        job = _update_job(
            self._local_jobs[job_id].get_current_state(),
            status="succeeded",
            stage="done",
            progress=1.0,
            result=orjson.loads(dump_json(result)) if is_small else None,
            version=result["version"],
            notes=result["notes"],
        )
        # The summary of a write needs no packed blob, so a full disk cannot fail a stored version.
        if arrays or not is_small:
            self._blobs.write_blob(_format_result_key(job, "result"), buffers)
        self._end_job(job)

    def fail_job(self, job_id: str, error: GPServeError) -> None:
        self._end_job(_mark_failed(self._local_jobs[job_id].get_current_state(), error))

    def get_job(self, job_id: str) -> Job:
        job = self._read_job(job_id)
        if self._is_model_deleted(job):
            changes = {"result": None, "notes": [_describe_deleted_result(job)]}
            return job.model_copy(update=changes).to_response()
        return job.model_copy(update={"result": self._read_inline_result(job)}).to_response()

    def cancel_job(self, job_id: str) -> None:
        """Request cancellation. A job that is already storing its version still succeeds."""
        if local_job := self._local_jobs.get(job_id):
            local_job.cancel()
        elif not self._read_job(job_id).has_ended:
            self._blobs.write_blob(f"{CANCELLATIONS_DIRECTORY}/{job_id}")

    def get_result(self, job_id: str) -> dict[str, Any]:
        """Return the result of a job that succeeded, or raise the error of one that failed."""
        job = self._read_job(job_id)
        if job.error:
            error = GPServeError(job.error.detail)
            error.status, error.title = job.error.status, job.error.title
            raise error
        if not job.has_ended:
            raise Conflict(f"Job {job_id} is {job.status}. Request its result once it succeeds.")
        if self._is_model_deleted(job):
            raise NotFound(_describe_deleted_result(job))
        # In format 1 any job's result may be under `jobs/`.
        keys = dict.fromkeys([_format_result_key(job, "result"), _format_job_key(job_id, "result")])
        data = next(filter(None, map(self._blobs.read_blob, keys)), None)
        if data is None and (inline_result := self._read_inline_result(job)) is not None:
            return inline_result
        try:
            record = unpack_record(data)
        except DecodeError as error:
            raise NotFound(f"The result of job {job_id} {error}. Send the request again.") from None
        document = record.document
        return document | {k: a.astype(document[k], copy=False) for k, a in record.arrays.items()}

    def close(self) -> None:
        self._closed.set()

    def _read_job(self, job_id: str) -> StoredJob:
        """Return the job's state. A job whose owner has died is marked as failed first."""
        if local_job := self._local_jobs.get(job_id):
            return local_job.get_current_state()
        if not _JOB_ID.fullmatch(job_id):
            raise _build_not_found_error(job_id)
        if ended_job := self._read_document(job_id, "end", StoredJob):
            return ended_job
        if not (state := self._read_document(job_id, "state", StoredState)):
            raise _build_not_found_error(job_id)
        is_expired = _get_age_seconds(state.job) >= self._lease_seconds
        if not is_expired and not state.owner.is_known_dead(self._owner):
            return state.job
        error = Unavailable(
            "The process that ran this job died. Send the request again; with the same "
            "Idempotency-Key, a write that it had just completed is not repeated."
        )
        failed_job = _mark_failed(state.job, error)
        with suppress(StorageFull):
            # An owner that has only stalled must not go on to store a job reported as failed.
            self._blobs.write_blob(f"{CANCELLATIONS_DIRECTORY}/{job_id}")
            self._publish_end(failed_job)
        return self._read_document(job_id, "end", StoredJob) or failed_job

    def _read_document[S: StoredSchema](
        self, job_id: str, suffix: str, schema: type[S]
    ) -> S | None:
        """Return None if the blob is absent or damaged."""
        data = self._blobs.read_blob(_format_job_key(job_id, suffix))
        with suppress(ValidationError):
            return schema.model_validate_json(data or b"")
        return None

    def _read_inline_result(self, job: StoredJob) -> dict[str, Any] | None:
        if job.result is None and job.model_version:
            with suppress(DecodeError):
                data = self._blobs.read_blob(_format_result_key(job, "inline"))
                return unpack_record(data).document
        return job.result

    def _is_model_deleted(self, job: StoredJob) -> bool:
        """Return whether the job's result derives from a version that no longer exists."""
        if job.model_version is None:
            return False
        index = read_version_index(self._blobs, *job.model_version)
        return job.version not in index.live_versions

    def _end_job(self, job: StoredJob) -> None:
        try:
            self._publish_end(job)
        except GPServeError:
            # The store is full or unreachable. Each heartbeat tries again.
            self._local_jobs[job.id].unpublished_end = job
        else:
            del self._local_jobs[job.id]

    def _publish_end(self, job: StoredJob) -> None:
        if job.model_version:
            inline_key = _format_result_key(job, "inline")
            if job.result is not None:
                self._blobs.write_blob(inline_key, pack_record(job.result, {}))
            # A deletion that ran before these blobs were written has not removed them.
            if self._is_model_deleted(job):
                self._blobs.delete_blobs([inline_key, _format_result_key(job, "result")])
            job = job.model_copy(update={"result": None})
        self._blobs.create_blob(_format_job_key(job.id, "end"), [job.to_bytes()])

    def _encode_state(self, job: StoredJob) -> list[bytes]:
        return [StoredState(job=job, owner=self._owner).to_bytes()]

    def _send_heartbeats(self) -> None:
        while not self._closed.wait(HEARTBEAT_SECONDS):
            if not self._local_jobs:
                continue
            cancelled_ids: set[str] = set()
            # The jobs report store failures themselves, and the next heartbeat tries again.
            with suppress(GPServeError):
                cancelled_ids.update(self._blobs.list_blobs(CANCELLATIONS_DIRECTORY))
            for job_id, local_job in list(self._local_jobs.items()):
                if job_id in cancelled_ids:
                    local_job.cancel()
                with suppress(GPServeError):
                    self._publish_state(local_job)

    def _publish_state(self, local_job: _LocalJob) -> None:
        job = local_job.get_current_state()
        if job.has_ended:
            self._end_job(job)
        elif (
            job != local_job.published
            or _get_age_seconds(job) > self._lease_seconds / _RENEWALS_PER_LEASE
        ):
            local_job.published = job = _update_job(job)
            self._blobs.write_blob(_format_job_key(job.id, "state"), self._encode_state(job))


def _generate_job_ids(idempotency_id: str | None) -> Iterator[str]:
    """Yield one id per attempt. The same `idempotency_id` always yields the same sequence."""
    seed = idempotency_id or secrets.token_hex(16)
    for attempt in itertools.count():
        yield hashlib.sha256(f"{seed} {attempt}".encode()).hexdigest()[:32]


def _format_job_key(job_id: str, suffix: str) -> str:
    return f"{JOBS_DIRECTORY}/{job_id}.{suffix}"


def _format_result_key(job: StoredJob, suffix: str) -> str:
    if job.model_version is None:
        return _format_job_key(job.id, suffix)
    return format_result_key(*job.model_version, job.id, suffix)


def _update_job(job: StoredJob, **changes: Any) -> StoredJob:
    return job.model_copy(update={**changes, "updated": datetime.now(UTC)})


def _mark_failed(job: StoredJob, error: GPServeError) -> StoredJob:
    return _update_job(
        job,
        status="cancelled" if isinstance(error, Cancelled) else "failed",
        error=StoredError(status=error.status, title=error.title, detail=str(error)),
    )


def _get_age_seconds(job: StoredJob) -> float:
    return time.time() - job.updated.timestamp()


def _describe_deleted_result(job: StoredJob) -> str:
    return f'The result of job {job.id} was deleted with version {job.version} of "{job.name}".'


def _build_not_found_error(job_id: str) -> NotFound:
    return NotFound(
        f'There is no job "{job_id[:40]}". Finished jobs expire after GPSERVE_RETENTION_SECONDS.'
    )
