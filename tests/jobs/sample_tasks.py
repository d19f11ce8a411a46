"""Tasks for the executors' tests, in a module that workers can import."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
from threadpoolctl import threadpool_info

from gpserve.errors import InvalidInput
from gpserve.gp.progress import check_cancelled

WARM_UP = f"{__name__}:load_blas"


def load_blas():
    np.linalg.cholesky(np.eye(2))


def transpose_array(array, progress):
    return array.T


def decode_body(body, progress):
    return os.getpid(), bytes(body).decode()


def raise_invalid_input(progress):
    raise InvalidInput("X[3] is wrong.")


def raise_internal_error(progress):
    raise ValueError("-".join(["users", "secret"]))


def describe_process(progress):
    """Return the pid, the niceness of each thread and the BLAS thread counts."""
    threads = psutil.Process().threads()
    niceness = {os.getpriority(os.PRIO_PROCESS, thread.id) for thread in threads}
    return os.getpid(), niceness, {library["num_threads"] for library in threadpool_info()}


def report_from_threads(progress):
    """Eight threads report continuously until each is cancelled."""

    def report_forever(_):
        while True:
            progress("reporting", 0.5)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(report_forever, range(8)))


def wait_for_file(path, progress, poll="progress"):
    """Run until `path` exists. Writes `path.pid` at the start and `path.stopped` at the end."""
    path.with_suffix(".tmp").write_text(str(os.getpid()))
    path.with_suffix(".tmp").replace(path.with_suffix(".pid"))
    try:
        while not path.exists():
            if poll == "progress":
                progress("waiting", 0.5)
            elif poll == "cancellation":
                check_cancelled()
            time.sleep(0.005)
    finally:
        path.with_suffix(".stopped").touch()
    return os.getpid()
