"""Simulators whose output is a curve, and simulators with a coarse version."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks.data import Array
from benchmarks.harness import Context
from benchmarks.http_requests import Request, build_json_request
from benchmarks.multi_output_problems import FIDELITY_PROBLEMS, FidelityProblem, simulate_curves
from benchmarks.peers.cache import load_or_compute
from benchmarks.peers.environments import run_in_subprocess
from benchmarks.peers.multi_fidelity import predict_with_mfk
from benchmarks.results import Result, compare_error, compare_speed
from benchmarks.scoring import compute_rmse

_MODEL, _PEER_PACKAGE, _PEER_NAME = "multi-output", "smt", "SMT's MFK"
_SEED_COUNT, _CURVE_RUNS = 10, 40
_CURVE_TEST_POINTS, _DRAW_COUNT, _FIDELITY_TEST_POINTS = 100, 200, 1000
# The seed of the test points, which no design uses.
_TEST_SEED = 99


def _build_curve_request(seed: int) -> Request:
    X = np.random.default_rng(seed).random((_CURVE_RUNS, 3))
    return build_json_request("/v1/models", name=_MODEL, X=X, y=simulate_curves(X))


def _measure_mean_coverage(context: Context, seed: int) -> float:
    X = np.random.default_rng([_TEST_SEED, seed]).random((_CURVE_TEST_POINTS, 3))
    context.send_request(_build_curve_request(seed))
    result = context.post_json(f"/v1/models/{_MODEL}/sample", X=X, n_samples=_DRAW_COUNT, seed=seed)
    lower, upper = np.quantile(np.mean(result["samples"], axis=2), [0.025, 0.975], axis=0)
    expected = simulate_curves(X).mean(axis=1)
    return float(np.mean((lower <= expected) & (expected <= upper)))


def measure_curves(context: Context) -> Iterator[Result]:
    """A curve as the output

    A damped oscillation with three parameters is known at 200 times from 40 random runs. `coverage`
    is that of the 95% interval of the curve's mean, from 200 draws at each of 100 new inputs, as a
    median over ten designs. `speed` trains on default settings, side by side with `--release`.
    """
    if context.includes_case("coverage"):
        coverages = [100 * _measure_mean_coverage(context, seed) for seed in range(_SEED_COUNT)]
        detail = f"from {min(coverages):.0f}% to {max(coverages):.0f}%"
        yield Result("Coverage of the curve's mean", np.median(coverages), "%", detail, at_least=90)
    if context.includes_case("speed"):
        with context.start_release() as release:
            times = [each.time_request(_build_curve_request(0), 10) for each in (context, release)]
        yield compare_speed("Training", times[0], "previous release", times[1], at_least=10)


def _build_fidelity_request(problem: FidelityProblem, seed: int) -> Request:
    coarse, fine = problem.design_runs(seed)
    levels = np.repeat([0.0, 1.0], [len(coarse), len(fine)])
    X = np.column_stack([np.vstack([coarse, fine]), levels])
    y = np.concatenate([problem.simulate(coarse, False), problem.simulate(fine, True)])
    return build_json_request("/v1/models", name=_MODEL, X=X, y=y, fidelity=f"x{X.shape[1]}")


def _run_peer(problem: FidelityProblem, seed_count: int, X: Array) -> list[tuple[Array, float]]:
    call = partial(predict_with_mfk, problem, range(seed_count), X)
    return run_in_subprocess(_PEER_PACKAGE, call, single_threaded=True)


def _compare_with_peer(context: Context, problem: FidelityProblem) -> Iterator[Result]:
    X = np.random.default_rng(_TEST_SEED).random((_FIDELITY_TEST_POINTS, problem.feature_count))
    expected, errors, coverages = problem.simulate(X, True), [], []
    for seed in range(_SEED_COUNT):
        context.send_request(_build_fidelity_request(problem, seed))
        result = context.predict_matrix(_MODEL, X, outputs=["mean", "lower", "upper"])
        errors.append(compute_rmse(expected, result["mean"]))
        coverages.append(np.mean((result["lower"] <= expected) & (expected <= result["upper"])))

    def compute_peer_error() -> float:
        means = (mean for mean, _ in _run_peer(problem, _SEED_COUNT, X))
        return float(np.median([compute_rmse(expected, mean) for mean in means]))

    designs = [problem.design_runs(seed)[0] for seed in range(_SEED_COUNT)]
    key, inputs = f"fidelity {problem.name}", [*designs, expected]
    peer_error = load_or_compute(key, [_PEER_PACKAGE], inputs, compute_peer_error)
    label = f"{problem.name}, {problem.coarse_count} coarse and {problem.fine_count} fine runs"
    yield compare_error(f"{label}: RMSE", np.median(errors), _PEER_NAME, peer_error, at_most=1)
    yield Result(f"{label}: coverage", 100 * np.median(coverages), "%", at_least=85)
    seconds = context.time_request(_build_fidelity_request(problem, 0))
    ((_, peer_seconds),) = _run_peer(problem, 1, X)
    yield compare_speed(f"{label}: training", seconds, _PEER_NAME, peer_seconds, at_least=10)


def measure_fidelity(context: Context) -> Iterator[Result]:
    """Coarse and fine simulators

    RMSE and the coverage of 95% intervals are for the fine simulator at 1,000 random inputs, as
    medians over ten nested Latin hypercube designs. Training is timed on the first design.
    """
    for problem in FIDELITY_PROBLEMS:
        if context.includes_case(problem.name.lower()):
            yield from _compare_with_peer(context, problem)
