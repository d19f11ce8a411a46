"""Grid search, against a loop over scikit-learn."""

import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel
from sklearn.model_selection import PredefinedSplit, cross_val_predict

from benchmarks.data import Array, Split, load_split, simulate_split, standardise_split
from benchmarks.harness import Context
from benchmarks.http_requests import Request, build_training_request
from benchmarks.results import Result, compare_speed
from benchmarks.scoring import compute_rmse
from benchmarks.simulators import simulate_sinusoids


class _GridCase(NamedTuple):
    label: str
    request: Request
    grid: dict[str, Array]
    score_cell: Callable[..., float]
    """scikit-learn's score for one value of each axis of `grid`."""
    sampled_cell_count: int
    min_speed_up: float


def measure_grid_search(context: Context) -> Iterator[Result]:
    """Grid search

    One round with `se` and a zero mean: 50 × 50 × 50 likelihoods on 50 simulated points, and the
    10-fold RMSE of 10 × 10 cells on standardised concrete. scikit-learn evaluates 2,500 and 8
    random cells, on the same folds, and its time is extrapolated to the whole grid.
    """
    yield from _compare_grid(context, _build_likelihood_case())
    yield from _compare_grid(context, _build_cross_validation_case(context))


def _build_likelihood_case() -> _GridCase:
    split = simulate_split(simulate_sinusoids, 50, 1, noise=0.2)
    grid = {
        "lengthscale": np.geomspace(0.01, 3, 50),
        "variance": np.geomspace(0.01, 10, 50),
        "noise": np.geomspace(1e-3, 1, 50),
    }
    kernel = RBF() * ConstantKernel() + WhiteKernel()
    peer = GaussianProcessRegressor(kernel, alpha=0, optimizer=None).fit(split.X, split.y)

    def score_cell(*cell: float) -> float:
        return peer.log_marginal_likelihood(np.log(cell), clone_kernel=False)

    request = _build_search_request(split, "likelihood", grid, kernel="se")
    label = "50 × 50 × 50 likelihoods"
    return _GridCase(label, request, grid, score_cell, sampled_cell_count=2500, min_speed_up=100)


def _build_cross_validation_case(context: Context) -> _GridCase:
    split = standardise_split(load_split(context.data_directory, "concrete"))
    grid = {"lengthscale": np.geomspace(0.3, 30, 10), "noise": np.geomspace(1e-3, 1, 10)}
    request = _build_search_request(split, "cv_rmse", grid, {"type": "se", "variance": 1.0})
    context.send_request(request)
    folds = PredefinedSplit(context.get_json("/v1/models/grid/residuals?folds=10")["fold"])

    def score_cell(lengthscale: float, noise: float) -> float:
        peer = GaussianProcessRegressor(RBF(lengthscale), alpha=noise, optimizer=None)
        return compute_rmse(split.y, cross_val_predict(peer, split.X, split.y, cv=folds))

    label = "10 folds × 10 × 10 on concrete"
    return _GridCase(label, request, grid, score_cell, sampled_cell_count=8, min_speed_up=20)


def _build_search_request(
    split: Split, score: str, grid: dict[str, Array], kernel: object
) -> Request:
    search = {"score": score, "grid": grid, "rounds": 1}
    return build_training_request("grid", split, kernel=kernel, mean="zero", search=search)


def _compare_grid(context: Context, case: _GridCase) -> Iterator[Result]:
    search = context.send_request(case.request).json()["targets"][0]["search"]
    seconds, scores = context.time_request(case.request), np.ravel(search["rounds"][0]["scores"])
    cells = np.stack(np.meshgrid(*case.grid.values(), indexing="ij"), -1).reshape(len(scores), -1)
    sampled = np.random.default_rng(0).choice(len(cells), case.sampled_cell_count, replace=False)
    start = time.perf_counter()
    expected = np.array([case.score_cell(*cell) for cell in cells[sampled]])
    peer_seconds = (time.perf_counter() - start) * len(cells) / len(sampled)
    yield compare_speed(case.label, seconds, "scikit-learn", peer_seconds, case.min_speed_up)
    error = np.max(np.abs(scores[sampled] - expected) / np.maximum(np.abs(expected), 1))
    yield Result(f"{case.label}: largest relative difference", float(error), at_most=1e-8, digits=2)
