"""The context that a suite receives: a running server, the data directory and the options."""

import io
import os
import subprocess
import tarfile
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest import mock

import httpx
import numpy as np
import polars as pl

from benchmarks import REPOSITORY
from benchmarks.data import Array, Split
from benchmarks.http_requests import (
    CSV,
    Request,
    build_csv_training_request,
    build_file_request,
    build_json_request,
    build_training_request,
)
from benchmarks.internals import Server
from benchmarks.measuring import time_median
from benchmarks.scoring import Scores, score_gaussian

MATERN52 = {"kernel": "matern52", "noise": "constant"}
"""The training options for the model that every GP peer fits."""
PREVIOUS_RELEASE = "18fdab6"
_RELEASE_DIRECTORY = Path(__file__).with_name(".releases")


@dataclass(frozen=True)
class Options:
    data_directory: Path
    cases: tuple[str, ...] = ()
    """The names of the cases to run. Empty means all."""
    release: str = PREVIOUS_RELEASE
    """The commit, or the path of a checkout, to compare with."""
    kill_count: int = 200
    soak_seconds: float = 600.0


@dataclass(frozen=True)
class Context:
    server: Server
    options: Options

    @property
    def data_directory(self) -> Path:
        return self.options.data_directory

    def includes_case(self, name: str) -> bool:
        return not self.options.cases or name in self.options.cases

    def select_cases(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if self.includes_case(name)]

    def send_request(self, request: Request) -> httpx.Response:
        return request.send(self.server.http)

    def post_json(self, path: str, **body: Any) -> dict[str, Any]:
        return self.send_request(build_json_request(path, **body)).json()

    def get_json(self, path: str) -> dict[str, Any]:
        return self.send_request(Request(path, method="GET")).json()

    def time_request(self, request: Request, budget_seconds: float = 1.0) -> float:
        return time_median(lambda: self.send_request(request), budget_seconds)

    def train_model(self, name: str, split: Split, **options: Any) -> dict[str, Any]:
        """Train on `split`, and return the summary of the model's only target."""
        request = build_training_request(name, split, **options)
        return self.send_request(request).json()["targets"][0]

    def train_on_frame(self, name: str, frame: pl.DataFrame, **options: Any) -> dict[str, Any]:
        """Upload `frame` as CSV, and return the summary of its last column, the target."""
        request = build_csv_training_request(name, frame, **options)
        return self.send_request(request).json()["targets"][0]

    def predict_matrix(self, name: str, X: Array, **options: Any) -> dict[str, Array]:
        return _extract_arrays(self.post_json(f"/v1/models/{name}/predict", X=X, **options))

    def predict_frame(self, name: str, frame: pl.DataFrame, **options: Any) -> dict[str, Array]:
        """Predict the rows of `frame`. Its last column is the target, and is not sent."""
        path, features = f"/v1/models/{name}/predict", frame[:, :-1]
        request = build_file_request(path, features, CSV, accept="application/json", **options)
        return _extract_arrays(self.send_request(request).json())

    def score_model(self, name: str, split: Split) -> Scores:
        """Score the test rows' predicted means and variances as Gaussian, like the peers'."""
        prediction = self.predict_matrix(name, split.X_test, outputs=["mean", "variance"])
        return score_gaussian(split.y_test, prediction["mean"], prediction["variance"])

    def start_release(self) -> AbstractContextManager[Context]:
        """Start a second server, which runs the source of `options.release`."""
        return start_context(self.options, _check_out_source(self.options.release))


def _extract_arrays(prediction: dict[str, Any]) -> dict[str, Array]:
    return {
        key: np.array(value)
        for key, value in prediction.items()
        if isinstance(value, list) and key != "notes"
    }


def _check_out_source(release: str) -> Path:
    """Return the `service` directory of `release`, which is a checkout's path or a commit."""
    if (source := Path(release, "service")).is_dir():
        return source.resolve()
    # The export is kept between runs, because it also holds the compiled numba code.
    source = _RELEASE_DIRECTORY / release / "service"
    if not source.is_dir():
        archive = subprocess.check_output(["git", "archive", release, "service"], cwd=REPOSITORY)
        with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
            tar.extractall(source.parent)
    return source


@contextmanager
def start_server(source_directory: Path | None = None, **settings: Any) -> Iterator[Server]:
    """Run a server on a temporary store. `source_directory` overrides the installed package."""
    environment = {"PYTHONPATH": str(source_directory)} if source_directory else {}
    with TemporaryDirectory(prefix="gpserve-bench-") as directory:
        with mock.patch.dict(os.environ, environment):
            server = Server(Path(directory), **settings)
        server.wait_until_ready()
        try:
            yield server
        finally:
            server.stop()


@contextmanager
def start_context(
    options: Options, source_directory: Path | None = None, **settings: Any
) -> Iterator[Context]:
    with start_server(source_directory, **settings) as server:
        yield Context(server, options)
