"""Progress reports and cancellation of long computations."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# Called with the stage and the fraction completed. It may raise, which is how work is cancelled.
Progress = Callable[[str, float], None]


def ignore_progress(stage: str, fraction: float) -> None:
    """The default callback, which discards the report."""


def scale_progress(progress: Progress, start: float, end: float) -> Progress:
    """The callback for a part of the work that spans `start` to `end` of the whole."""
    return lambda stage, fraction: progress(stage, start + (end - start) * fraction)


# Raises if the work in this context has been cancelled.
_cancellation_check = ContextVar[Callable[[], None] | None]("cancellation_check", default=None)


@contextmanager
def set_cancellation_check(check: Callable[[], None]) -> Iterator[None]:
    """Within this scope, every chunk of numerical work first calls `check`, which may raise."""
    with _cancellation_check.set(check):
        yield


def check_cancelled() -> None:
    if check := _cancellation_check.get():
        check()
