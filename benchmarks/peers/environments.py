"""Runs a function in a subprocess, in whichever Python environment has the peer's package."""

import os
import pickle
import signal
import subprocess
import sys
import warnings
from collections.abc import Callable
from importlib.metadata import distributions
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

from benchmarks import REPOSITORY

ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OPENBLAS", "OMP", "MKL")}
# Holds the peers that have no wheels for this Python version.
_LEGACY_ENVIRONMENT = Path(os.environ.get("BENCHMARK_PEERS_VENV", REPOSITORY / ".venv-peers"))


def _find_version(package: str, search_path: list[str]) -> str | None:
    return next((entry.version for entry in distributions(name=package, path=search_path)), None)


def get_version(package: str) -> str | None:
    """Return the version of `package` in either environment, or None if it is not installed."""
    legacy_path = map(str, _LEGACY_ENVIRONMENT.glob("lib/*/site-packages"))
    return _find_version(package, [*sys.path, *legacy_path])


def run_in_subprocess(package: str, call: Callable[[], Any], single_threaded: bool = False) -> Any:
    """Return the result of the picklable `call`, or None if SIGALRM terminated its process."""
    is_local = _find_version(package, sys.path)
    python = sys.executable if is_local else _LEGACY_ENVIRONMENT / "bin/python"
    with NamedTemporaryFile() as result_file:
        exit_code = subprocess.run(
            [python, "-m", __name__, result_file.name],
            input=pickle.dumps(call),
            cwd=REPOSITORY,
            env=os.environ | (ONE_THREAD if single_threaded else {}),
        ).returncode
        if exit_code == -signal.SIGALRM:
            return None
        if exit_code:
            raise RuntimeError(f"The subprocess for {package} exited with code {exit_code}.")
        return pickle.load(result_file)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    Path(sys.argv[1]).write_bytes(pickle.dumps(pickle.load(sys.stdin.buffer)()))
