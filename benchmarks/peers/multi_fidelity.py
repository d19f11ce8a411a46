"""SMT's multi-fidelity kriging."""

import time

import numpy as np

from benchmarks.data import Array
from benchmarks.multi_output_problems import FidelityProblem


def predict_with_mfk(
    problem: FidelityProblem, seeds: range, X_test: Array
) -> list[tuple[Array, float]]:
    """Return, for each design, the fine level's mean at `X_test` and the seconds of fitting."""
    from smt.applications.mfk import MFK

    results = []
    for seed in seeds:
        coarse, fine = problem.design_runs(seed)
        model = MFK(theta0=np.ones(problem.feature_count), print_global=False)
        model.set_training_values(coarse, problem.simulate(coarse, False), name=0)
        model.set_training_values(fine, problem.simulate(fine, True))
        start = time.perf_counter()
        model.train()
        seconds = time.perf_counter() - start
        results.append((model.predict_values(X_test).ravel(), seconds))
    return results
