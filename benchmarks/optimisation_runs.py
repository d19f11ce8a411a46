"""Runs an optimisation problem with gpserve or with BoTorch, and scores the outcomes."""

import time
from functools import partial
from typing import Any

import moocore
import numpy as np

from benchmarks.data import Array
from benchmarks.optimisation_problems import (
    Problem,
    Trajectory,
)
from benchmarks.peers.bayesian_optimisation import run_botorch
from benchmarks.peers.environments import run_in_subprocess
from benchmarks.peers.gaussian_processes import BOTORCH
from benchmarks.results import Result, compare_speed
from gpserve import Client


def design_initial_runs(client: Client, problem: Problem, seed: int) -> Array:
    return client.design(problem.bounds, n=problem.initial_count, seed=seed).X


def _build_suggest_options(problem: Problem, targets: list[str]) -> dict[str, Any]:
    objectives, constrained = targets[: problem.objective_count], targets[problem.objective_count :]
    options: dict[str, Any] = {
        "bounds": problem.bounds,
        "objectives": dict.fromkeys(objectives, "minimize"),
        "constraints": {name: {"max": 0} for name in constrained},
    }
    if len(objectives) > 1:
        options["reference_point"] = dict(zip(objectives, problem.reference_point, strict=True))
    return options


def run_gpserve(client: Client, problem: Problem, seed: int) -> Trajectory:
    def simulate_columns(X: Array) -> dict[str, Array]:
        return {f"y{j + 1}": y for j, y in enumerate(problem.compute_outcomes(X).T)}

    X = design_initial_runs(client, problem, seed)
    columns = simulate_columns(X)
    model, options = client.train(X, columns), _build_suggest_options(problem, list(columns))
    start = time.perf_counter()
    for _ in range(problem.step_count):
        point = model.suggest(seed=seed, **options).X
        model.observe(point, simulate_columns(point))
        X = np.vstack([X, point])
    step_seconds = (time.perf_counter() - start) / problem.step_count
    model.delete()
    return Trajectory(X, problem.compute_outcomes(X), step_seconds)


def run_peer(problem: Problem, X: Array, seed: int) -> Trajectory:
    return run_in_subprocess(BOTORCH.package, partial(run_botorch, problem, X, seed))


def score_outcomes(problem: Problem, Y: Array) -> float:
    """The hypervolume of several objectives, or the regret of the best feasible run."""
    if problem.objective_count > 1:
        return moocore.hypervolume(Y, ref=problem.reference_point)
    is_feasible = ~np.isnan(Y[:, 0]) & (Y[:, 1:] <= 0).all(axis=1)
    return float(Y[is_feasible, 0].min(initial=problem.reference_point[0]) - problem.minimum)


def compare_step_time(client: Client, problem: Problem) -> Result:
    seconds = run_gpserve(client, problem, seed=0).step_seconds
    X = design_initial_runs(client, problem, seed=0)
    peer_seconds = run_peer(problem, X, seed=0).step_seconds
    return compare_speed(problem.name, seconds, BOTORCH.name, peer_seconds, at_least=10)
