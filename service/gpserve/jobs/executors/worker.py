"""A worker process: `python -m gpserve.jobs.executors.worker SOCKET_DESCRIPTOR [WARM_UP]`.

It receives `(task, thread_count)`, and replies with `(stage, fraction)` pairs and then a
`TaskOutcome`. While the task runs it may receive a new BLAS thread count; 0 cancels the task.
"""

import gc
import os
import pkgutil
import signal
import socket
import sys
import threading
from contextlib import suppress
from pathlib import Path

from gpserve.jobs.executors.base import execute_task
from gpserve.jobs.executors.channel import Channel
from gpserve.jobs.resources import BlasController

NICENESS = 10


def run_worker(socket_descriptor: int, warm_up: str | None) -> None:
    # A signal to the process group is meant for the server, which lets running tasks finish.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    with suppress(OSError):
        # Linux's out-of-memory killer should choose this process rather than the server.
        Path("/proc/self/oom_score_adj").write_text("1000")
    if warm_up:
        gc.disable()
        pkgutil.resolve_name(warm_up)()
        gc.freeze()
        gc.enable()
    # After the warm-up, which readiness waits for and which a busy machine would otherwise starve.
    _lower_priority()
    with suppress(EOFError, ConnectionError):
        _serve_tasks(Channel(socket.socket(fileno=socket_descriptor)), BlasController())


def _serve_tasks(channel: Channel, blas: BlasController) -> None:
    def poll_server(stage: str, fraction: float) -> bool:
        channel.send_message((stage, fraction))
        while channel.wait_for_message(0):
            if not (thread_count := channel.receive_message()):
                return False
            blas.limit_threads(thread_count)
        return True

    channel.send_message("ready")
    while True:
        message = channel.receive_message()
        # A thread count received here was meant for a task that has already ended.
        if not isinstance(message, int):
            blas.limit_threads(message[1])
            channel.send_message(execute_task(message[0], poll_server))
        del message  # Frees the task's data while the worker is idle.


def _lower_priority() -> None:
    """On Linux each thread has its own priority, and BLAS has already started its threads."""
    niceness = os.nice(NICENESS)
    for thread_directory in Path("/proc/self/task").glob("*"):
        with suppress(ProcessLookupError):
            os.setpriority(os.PRIO_PROCESS, int(thread_directory.name), niceness)


def _exit_with_parent() -> None:
    """Standard input is a pipe from the server, which closes however the server exits."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


if __name__ == "__main__":
    run_worker(int(sys.argv[1]), sys.argv[2] if len(sys.argv) > 2 else None)
