"""The service's interface for an event loop. Whatever blocks runs in a thread or a worker."""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import NamedTuple, Self, cast

from gpserve.errors import Cancelled, GPServeError, Unavailable
from gpserve.jobs import create_executor
from gpserve.jobs.executors.base import (
    POLL_SECONDS,
    BasicTaskControl,
    Executor,
    InlineExecutor,
    Task,
    classify_error,
)
from gpserve.jobs.job_store import (
    CANCELLATIONS_DIRECTORY,
    HEARTBEAT_SECONDS,
    JOBS_DIRECTORY,
    JobStore,
)
from gpserve.jobs.resources import BlasController
from gpserve.jobs.scheduler import Scheduler, TaskHandle
from gpserve.model.warm_up import warm_up
from gpserve.operations import listing
from gpserve.operations.capacity import Capacity
from gpserve.operations.definitions.prediction import PREDICT
from gpserve.operations.inline_predictions import InlinePredictor
from gpserve.operations.limits import Limits
from gpserve.operations.queries import LANE_COUNT, QueryTask, add_version, estimate_query
from gpserve.operations.request import IdempotencyKey, ModelReference, OperationRequest
from gpserve.operations.spec import AnySpec, QuerySpec, Result
from gpserve.operations.writes import Writer, build_summary
from gpserve.schemas.base import Schema
from gpserve.schemas.catalog import ListOptions, ModelList, VersionList, VersionOptions
from gpserve.schemas.jobs import Job
from gpserve.schemas.queries import PredictOptions
from gpserve.settings import Settings
from gpserve.store.factor_cache import FactorCache
from gpserve.store.garbage_collection import collect_garbage
from gpserve.store.idempotency import IDEMPOTENCY_DIRECTORY
from gpserve.store.locations import open_blob_store, prepare_factor_directory
from gpserve.store.model_cache import LoadedModel, ModelCache
from gpserve.store.packing import pack_record
from gpserve.store.registry import ModelRegistry
from gpserve.store.versions import VersionStore

_IO_THREAD_COUNT = 32
_MAX_QUEUED_QUERIES = 256
# How long `cancel_job` waits for the job to end before it returns the job's current state.
_CANCEL_TIMEOUT_SECONDS = 10 * HEARTBEAT_SECONDS

# Returns when the caller of an operation has disconnected.
type DisconnectWaiter = Callable[[], Awaitable[object]]


class CallerDisconnected(Cancelled):
    """Nobody receives this error. Its status, which is nginx's, appears in logs and metrics."""

    status = 499


class _ValidatedOperation(NamedTuple):
    execute: Callable[[TaskHandle], Result]
    model_name: str | None
    idempotency_id: str | None = None
    lane: int = 0


class Service:
    def __init__(self, settings: Settings, executor: Executor | None = None) -> None:
        """Takes ownership of `executor`. Without one, long operations run in threads."""
        self.settings = settings
        self._executor = executor or create_executor(settings, threads=True)
        try:
            self._blobs = open_blob_store(settings)
            factors = FactorCache(prepare_factor_directory(settings))
        except BaseException:
            self._executor.close()
            raise
        self.capacity = capacity = Capacity.from_settings(settings)
        self.limits = Limits(settings, capacity.max_operation_bytes)
        cache = ModelCache(capacity.cache_bytes)
        self._registry = ModelRegistry(VersionStore(self._blobs), factors, cache)
        self._writer = Writer(self._blobs, self._registry, self.limits)
        self._job_store = JobStore(self._blobs, settings.lease_seconds)
        # Two schedulers, so that queries never wait for training.
        resources = capacity.work_bytes, capacity.cpu_count
        self._job_scheduler = Scheduler(
            self._executor, capacity.slot_count, settings.max_queue, *resources
        )
        self._query_scheduler = Scheduler(
            InlineExecutor(),
            max(2, capacity.cpu_count),
            _MAX_QUEUED_QUERIES,
            *resources,
            lane_count=LANE_COUNT,
        )
        self._io_threads = ThreadPoolExecutor(_IO_THREAD_COUNT, "gpserve-io")
        self._local_worker_lock = asyncio.Lock()
        self._is_warm = isinstance(self._executor, InlineExecutor)
        self._inline_predictor = InlinePredictor(self.limits)
        self._resolved_models: dict[ModelReference, LoadedModel] = {}
        self.query_observers: list[Callable[[Result], None]] = []
        """Each is called with the result of every query that does not run inline."""
        self._drain_deadline: float | None = None
        self._closed = threading.Event()

    async def __aenter__(self) -> Self:
        self._warm_up_future = self._io_threads.submit(self._warm_up)
        directories = JOBS_DIRECTORY, CANCELLATIONS_DIRECTORY, IDEMPOTENCY_DIRECTORY
        lifetimes = dict.fromkeys(directories, self.settings.retention_seconds)
        arguments = self._registry, self._blobs, lifetimes, self._closed
        threading.Thread(target=collect_garbage, args=arguments, daemon=True).start()
        return self

    async def __aexit__(self, *_: object) -> None:
        self.begin_drain()
        await asyncio.to_thread(self._close_resources)

    async def run_operation[Options: Schema](
        self,
        spec: AnySpec[Options],
        request: OperationRequest[Options],
        wait_for_disconnect: DisconnectWaiter | None = None,
        loaded: LoadedModel | None = None,
    ) -> Result:
        """Validates, admits and executes an operation. `loaded` saves looking up the model again.

        The work stops if `wait_for_disconnect` returns, or if the calling task is cancelled.
        """
        if loaded is None and request.reference:
            loaded = await self.load_model(request.reference)
        prediction = None
        if loaded and spec.handler is PREDICT.handler:
            prediction = loaded.model, request.table, cast(PredictOptions, request.options)
            if future := self._inline_predictor.submit_prediction(*prediction):
                return add_version(await future, loaded.version)

        if loaded:
            request = request._replace(loaded_model=loaded.model)
        operation = await self._validate_operation(spec, request, loaded)
        if spec.long_running:
            handle = self._job_scheduler.admit_operation(request.nbytes)
        else:
            handle = self._query_scheduler.admit_operation(request.nbytes, operation.lane)
        result = await _wait_for_result(
            handle.start_operation(operation.execute), handle.cancel, wait_for_disconnect
        )

        if loaded and not spec.writes:
            self._registry.cache.update_size(loaded)
        if prediction:
            self._inline_predictor.record_prediction(*prediction)
        return result

    async def submit_job[Options: Schema](
        self, spec: AnySpec[Options], request: OperationRequest[Options]
    ) -> Job:
        """Validates and admits an operation, which then executes in the background."""
        if self.is_draining:
            raise Unavailable("The service is stopping. Send the request again.")
        loaded = await self.load_model(request.reference) if request.reference else None
        request = request._replace(loaded_model=loaded.model if loaded else None)
        operation = await self._validate_operation(spec, request, loaded)
        return await self.run_in_thread(self._start_job, spec.name, operation, request.nbytes)

    async def get_job(self, job_id: str) -> Job:
        return await self.run_in_thread(self._job_store.get_job, job_id)

    async def get_job_result(self, job_id: str) -> Result:
        return await self.run_in_thread(self._job_store.get_result, job_id)

    async def cancel_job(self, job_id: str) -> Job:
        await self.run_in_thread(self._job_store.cancel_job, job_id)
        deadline = time.monotonic() + _CANCEL_TIMEOUT_SECONDS
        while not (job := await self.get_job(job_id)).ended and time.monotonic() < deadline:
            await asyncio.sleep(POLL_SECONDS / 5)
        return job

    async def load_model(self, reference: ModelReference) -> LoadedModel:
        if loaded := self._resolved_models.get(reference):
            return loaded
        if self._blobs.is_local and (loaded := self._registry.get_cached_model(*reference)):
            # Callbacks run in order, so the requests that are handled before this one runs had
            # all arrived before the store was checked. They can share the check.
            if not self._resolved_models:
                asyncio.get_running_loop().call_soon(self._resolved_models.clear)
            self._resolved_models[reference] = loaded
            return loaded
        return await self.run_in_thread(self._registry.load_model, *reference)

    async def get_summary(self, reference: ModelReference) -> Result:
        return build_summary(*await self.run_in_thread(self._registry.get_manifest, *reference))

    async def list_models(self, options: ListOptions) -> ModelList:
        return await self.run_in_thread(listing.list_models, self._registry.versions, options)

    async def list_names(self) -> list[str]:
        latest_versions = listing.iterate_latest_versions(self._registry.versions)
        return await self.run_in_thread(lambda: [name for name, _ in latest_versions])

    async def list_versions(self, name: str, options: VersionOptions) -> VersionList:
        store = self._registry.versions
        return await self.run_in_thread(listing.list_versions, store, name, options)

    async def list_version_numbers(self, name: str) -> list[int]:
        return await self.run_in_thread(listing.list_version_numbers, self._registry.versions, name)

    async def delete_model(
        self, reference: ModelReference, idempotency_key: IdempotencyKey | None = None
    ) -> None:
        await self.run_in_thread(self._writer.delete_model, reference, idempotency_key)

    async def set_alias(self, name: str, alias: str, version: int) -> None:
        await self.run_in_thread(self._writer.set_alias, name, alias, version)

    async def list_aliases(self, name: str) -> dict[str, int]:
        return await self.run_in_thread(self._registry.list_aliases, name)

    async def delete_alias(
        self, name: str, alias: str, idempotency_key: IdempotencyKey | None = None
    ) -> None:
        await self.run_in_thread(self._writer.delete_alias, name, alias, idempotency_key)

    async def export_model(self, reference: ModelReference) -> tuple[int, bytes]:
        """The version number, and the record as one file."""
        handle, record = await self.run_in_thread(self._registry.read_record, *reference)
        file = await self.run_in_thread(
            lambda: b"".join(pack_record(record.document, record.arrays))
        )
        return handle.version, file

    async def run_in_thread[*Arguments, T](
        self, function: Callable[[*Arguments], T], *arguments: *Arguments
    ) -> T:
        return await asyncio.wrap_future(self._io_threads.submit(function, *arguments))

    async def run_in_worker[T](self, task: Task[T], wait_for_disconnect: DisconnectWaiter) -> T:
        """Runs a task that would hold the GIL for long in a local worker process, one at a time."""
        async with self._local_worker_lock:
            control = BasicTaskControl()
            return await _wait_for_result(
                self._io_threads.submit(self._executor.run_local_task, task, control),
                control.cancel,
                wait_for_disconnect,
            )

    @property
    def is_ready(self) -> bool:
        return self._is_warm and self._executor.is_ready and not self.is_draining

    @property
    def is_draining(self) -> bool:
        return self._drain_deadline is not None

    async def wait_until_ready(self) -> None:
        await asyncio.wrap_future(self._warm_up_future)
        while not self.is_ready and not self.is_draining:
            await asyncio.sleep(POLL_SECONDS / 5)

    def begin_drain(self) -> None:
        """Rejects new jobs, and stops whatever still runs after `drain_seconds`."""
        if not self.is_draining:
            seconds = self.settings.drain_seconds
            self._drain_deadline = time.monotonic() + seconds
            for scheduler in (self._job_scheduler, self._query_scheduler):
                asyncio.get_running_loop().call_later(seconds, scheduler.cancel_all_operations)

    def get_gauges(self) -> dict[str, int]:
        queued_count, running_count = self._job_scheduler.count_operations()
        return {
            "jobs_queued": queued_count,
            "jobs_running": running_count,
            "cache_bytes": self._registry.cache.nbytes,
            "cache_models": len(self._registry.cache),
        }

    async def _validate_operation[Options: Schema](
        self, spec: AnySpec[Options], request: OperationRequest[Options], loaded: LoadedModel | None
    ) -> _ValidatedOperation:
        self.limits.check_request(request)
        if isinstance(spec, QuerySpec):
            resources = estimate_query(spec, request, self.limits)
            query = QueryTask(spec, request, loaded.version if loaded else None, resources)
            name = loaded.name if loaded else None
            return _ValidatedOperation(partial(self._execute_query, query), name, lane=query.lane)
        write = await self.run_in_thread(self._writer.validate_write, spec, request)
        execute = partial(self._writer.execute_write, write)
        idempotency_id = write.idempotency.id if write.idempotency else None
        return _ValidatedOperation(execute, write.model_name, idempotency_id)

    def _execute_query[Options: Schema](
        self, query: QueryTask[Options], handle: TaskHandle
    ) -> Result:
        result = query.execute_query(handle)
        for observe_result in self.query_observers:
            observe_result(result)
        return result

    def _start_job(self, spec_name: str, operation: _ValidatedOperation, input_bytes: int) -> Job:
        handle, is_new = self._job_scheduler.admit_operation(input_bytes), False
        try:
            job, is_new = self._job_store.create_job(
                spec_name, operation.model_name, handle, operation.idempotency_id
            )
        finally:
            if not is_new:
                handle.release()
        if is_new:
            handle.start_operation(partial(self._execute_job, job.id, operation))
        return job

    def _execute_job(self, job_id: str, operation: _ValidatedOperation, handle: TaskHandle) -> None:
        try:
            self._job_store.complete_job(job_id, dict(operation.execute(handle)))
        except Exception as error:
            self._job_store.fail_job(job_id, classify_error(error))

    def _warm_up(self) -> None:
        if not self._is_warm:
            BlasController().limit_threads(self.capacity.cpu_count)
            warm_up()
            self._is_warm = True

    def _close_resources(self) -> None:
        assert self._drain_deadline is not None
        for scheduler in (self._job_scheduler, self._query_scheduler):
            scheduler.close(self._drain_deadline - time.monotonic())
        self._executor.close()
        self._closed.set()
        self._io_threads.shutdown()
        self._registry.close()
        self._job_store.close()


async def _wait_for_result[T](
    future: Future[T],
    cancel: Callable[[GPServeError], None],
    wait_for_disconnect: DisconnectWaiter | None,
) -> T:
    """Calls `cancel` if the caller disconnects, or if the calling task is cancelled."""

    def cancel_work(_: object = None) -> None:
        cancel(CallerDisconnected("The caller has disconnected."))

    watcher = asyncio.ensure_future(wait_for_disconnect()) if wait_for_disconnect else None
    if watcher:
        watcher.add_done_callback(cancel_work)
    try:
        return await asyncio.wrap_future(future)
    except asyncio.CancelledError:
        cancel_work()
        raise
    finally:
        if watcher:
            watcher.remove_done_callback(cancel_work)
            watcher.cancel()
        del future  # It refers to its exception, whose traceback refers to this frame.
