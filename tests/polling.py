"""Waiting for what another thread or process does."""

import time

TIMEOUT_SECONDS = 120


def wait_until(condition):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, f"The condition was false for {TIMEOUT_SECONDS} s."
        time.sleep(0.01)
    return value
