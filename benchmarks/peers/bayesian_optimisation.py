"""BoTorch's optimisation loop."""

import time
from typing import Any

import numpy as np

from benchmarks.data import Array
from benchmarks.optimisation_problems import Problem, Trajectory
from benchmarks.peers.gaussian_processes import fit_single_task_gp


def _build_constrained_acquisition(model: Any, Y: Array) -> Any:
    """Constrained LogEI, or the probability of feasibility until a run is feasible."""
    from botorch.acquisition import analytic

    constraints = dict.fromkeys(range(1, Y.shape[1]), (0.0, None))
    is_feasible = (Y[:, 1:] <= 0).all(axis=1)
    if not is_feasible.any():
        return analytic.LogProbabilityOfFeasibility(model, constraints)
    best_value = -Y[is_feasible, 0].min()
    return analytic.LogConstrainedExpectedImprovement(model, best_value, 0, constraints)


def _build_hypervolume_acquisition(model: Any, problem: Problem, X: Array) -> Any:
    import torch
    from botorch.acquisition.multi_objective.logei import qLogNoisyExpectedHypervolumeImprovement

    reference_point = [-value for value in problem.reference_point]
    return qLogNoisyExpectedHypervolumeImprovement(
        model, reference_point, torch.tensor(X), prune_baseline=True
    )


def _suggest_point(problem: Problem, X: Array, Y: Array) -> Array:
    """BoTorch maximises, so all outcomes are negated. It takes 10 starts among 512 samples."""
    import torch
    from botorch.acquisition import LogExpectedImprovement
    from botorch.models import ModelListGP
    from botorch.optim import optimize_acqf

    models = [fit_single_task_gp(X, -y) for y in Y.T]
    if len(models) == 1:
        acquisition = LogExpectedImprovement(models[0], best_f=torch.tensor(-Y.min()))
    elif problem.objective_count == 1:
        acquisition = _build_constrained_acquisition(ModelListGP(*models), Y)
    else:
        acquisition = _build_hypervolume_acquisition(ModelListGP(*models), problem, X)
    unit_cube = torch.tensor([[0.0], [1.0]], dtype=torch.float64).repeat(1, problem.feature_count)
    point, _ = optimize_acqf(acquisition, unit_cube, q=1, num_restarts=10, raw_samples=512)
    return point.numpy()


def run_botorch(problem: Problem, X: Array, seed: int) -> Trajectory:
    """Optimise from the initial design `X`."""
    import torch

    Y = problem.compute_outcomes(X)
    _suggest_point(problem, X, Y)  # Lazy imports happen here, before the timer starts.
    torch.manual_seed(seed)
    start = time.perf_counter()
    for _ in range(problem.step_count):
        X = np.vstack([X, _suggest_point(problem, X, Y)])
        Y = problem.compute_outcomes(X)
    return Trajectory(X, Y, (time.perf_counter() - start) / problem.step_count)
