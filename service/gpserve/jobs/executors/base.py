"""The executor interface, and the execution of a task on behalf of another process."""

import logging
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from gpserve.errors import Cancelled, GPServeError, TooLarge
from gpserve.gp.progress import Progress, set_cancellation_check

log = logging.getLogger(__name__)

# It must be picklable, unless it runs inline. It is cancelled by its `Progress` callback raising.
type Task[T] = Callable[[Progress], T]
# The interval at which progress and cancellation are passed between processes.
POLL_SECONDS = 0.05


class TaskControl(Protocol):
    """The caller's side of a running task."""

    @property
    def thread_count(self) -> int:
        """The number of BLAS threads that the task should currently use."""

    def raise_if_cancelled(self) -> None: ...

    def report_progress(self, stage: str, fraction: float) -> None: ...


class BasicTaskControl:
    """The progress and the cancellation of a task. Outside a scheduler it has one thread."""

    def __init__(self) -> None:
        self.has_started = False
        self.progress = ("queued", 0.0)
        self._cancellation: GPServeError | None = None

    @property
    def thread_count(self) -> int:
        return 1

    def cancel(self, error: GPServeError) -> None:
        self._cancellation = self._cancellation or error

    def raise_if_cancelled(self) -> None:
        if self._cancellation:
            raise self._cancellation

    def report_progress(self, stage: str, fraction: float) -> None:
        self.has_started = True
        self.progress = stage, min(max(float(fraction), self.progress[1]), 1.0)


class Executor(Protocol):
    is_local: bool
    """Whether `run_task` uses this machine's CPUs and memory."""

    @property
    def is_ready(self) -> bool:
        """Whether the service may report itself as ready."""

    def run_task[T](self, task: Task[T], control: TaskControl) -> T:
        """Block until the task ends, and return its result. This method is thread-safe."""

    def run_local_task[T](self, task: Task[T], control: TaskControl) -> T:
        """`run_task`, but always on this machine: for work such as parsing a request's body."""

    def close(self) -> None: ...


class InlineExecutor:
    """Runs each task in the calling thread."""

    is_local = True
    is_ready = True

    def run_task[T](self, task: Task[T], control: TaskControl) -> T:
        def report_progress(stage: str, fraction: float) -> None:
            control.raise_if_cancelled()
            control.report_progress(stage, fraction)

        with set_cancellation_check(control.raise_if_cancelled):
            return task(report_progress)

    run_local_task = run_task

    def close(self) -> None:
        pass


class TaskOutcome(NamedTuple):
    """The result or the error of a task in another process, in a form that is always picklable."""

    value: Any = None
    error: GPServeError | None = None
    stack_trace: str = ""

    def get_result(self) -> Any:
        """Return the value, or raise the error."""
        if self.error:
            raise self.log_error()
        return self.value

    def log_error(self) -> GPServeError:
        """Log the stack trace, if the error is an internal one, and return the error."""
        assert self.error
        if self.stack_trace:
            log.error("An operation failed.\n%s", self.stack_trace)
        return self.error


def execute_task(task: Task[Any], poll_caller: Callable[[str, float], bool]) -> TaskOutcome:
    """Run `task`, calling `poll_caller(stage, fraction)` at most once per `POLL_SECONDS`.

    If `poll_caller` returns False, the task is cancelled. The task may report from several
    threads, but the calls of `poll_caller` are serialised.
    """
    next_poll_time = time.monotonic() + POLL_SECONDS
    latest_progress, is_cancelled, lock = ("starting", 0.0), False, threading.Lock()

    def raise_if_cancelled() -> None:
        nonlocal next_poll_time, is_cancelled
        with lock:
            if not is_cancelled and time.monotonic() >= next_poll_time:
                is_cancelled = not poll_caller(*latest_progress)
                next_poll_time = time.monotonic() + POLL_SECONDS
        if is_cancelled:
            raise Cancelled("The operation was cancelled.")

    def report_progress(stage: str, fraction: float) -> None:
        nonlocal latest_progress
        latest_progress = stage, float(fraction)
        raise_if_cancelled()

    try:
        with set_cancellation_check(raise_if_cancelled):
            return TaskOutcome(task(report_progress))
    except Exception as error:
        return _convert_exception(error)


def classify_error(error: Exception) -> GPServeError:
    """Return the error to show the user for this exception. An internal error is logged."""
    return _convert_exception(error).log_error()


def _convert_exception(error: Exception) -> TaskOutcome:
    """The stack trace omits the exception's message, which may quote the user's data."""
    if isinstance(error, GPServeError):
        return TaskOutcome(error=error)
    if isinstance(error, MemoryError):
        hint = "Send fewer rows or points at a time, or give the service more memory."
        return TaskOutcome(error=TooLarge(f"The operation ran out of memory. {hint}"))
    return TaskOutcome(
        error=GPServeError(
            "The operation failed with an internal error; the server's log has the stack trace."
        ),
        stack_trace="".join([*traceback.format_tb(error.__traceback__), type(error).__name__]),
    )
