"""Optimisation, sensitivity analysis and calibration of simulators with known answers."""

from collections.abc import Iterator
from statistics import median

import numpy as np
from scipy import special
from scipy.stats import qmc

from benchmarks import simulators
from benchmarks.harness import Context
from benchmarks.optimisation_problems import UNCONSTRAINED_PROBLEMS, Problem
from benchmarks.optimisation_runs import (
    compare_step_time,
    design_initial_runs,
    run_gpserve,
    run_peer,
    score_outcomes,
)
from benchmarks.peers.cache import load_or_compute
from benchmarks.peers.gaussian_processes import BOTORCH
from benchmarks.results import Result, compare_error
from gpserve import Client

_SEED_COUNT = 10
_CALIBRATION_REPEATS = 100


def measure_step_time(context: Context) -> Iterator[Result]:
    """Steps of an optimisation

    The mean time to add an observation, refit and choose the next point, over one optimisation
    through the Python client. BoTorch uses `SingleTaskGP` and LogEI, from 10 starts among 512
    samples.
    """
    with Client(context.server.url, "") as client:
        for problem in UNCONSTRAINED_PROBLEMS:
            yield compare_step_time(client, problem)


def _compare_regret(client: Client, problem: Problem) -> Result:
    def compute_peer_regret() -> float:
        runs = (run_peer(problem, X, seed) for seed, X in enumerate(designs))
        return median(score_outcomes(problem, run.Y) for run in runs)

    seeds = range(_SEED_COUNT)
    designs = [design_initial_runs(client, problem, seed) for seed in seeds]
    regret = median(score_outcomes(problem, run_gpserve(client, problem, seed).Y) for seed in seeds)
    key = f"regret {problem.name} {problem.step_count}"
    peer_regret = load_or_compute(key, [BOTORCH.package], designs, compute_peer_regret)
    run_count = problem.initial_count + problem.step_count
    label = f"{problem.name}, {run_count} runs: regret over BoTorch's"
    return compare_error(label, regret, BOTORCH.name, peer_regret, at_most=1)


def _measure_regret(client: Client) -> Iterator[Result]:
    return (_compare_regret(client, problem) for problem in UNCONSTRAINED_PROBLEMS)


def _measure_sobol_error(client: Client) -> Iterator[Result]:
    bounds, run_count, errors = simulators.ISHIGAMI_BOUNDS, 300, []
    for seed in range(_SEED_COUNT):
        X = client.design(bounds, n=run_count, seed=seed).X
        model = client.train(X, simulators.simulate_ishigami(X))
        indices = model.sensitivity(bounds=bounds, seed=seed)
        errors.append(np.abs([indices.first_order, indices.total] - simulators.ISHIGAMI_INDICES))
        model.delete()
    label = f"Ishigami, {run_count} runs: Sobol error"
    yield Result(label, float(np.max(errors)), at_most=0.02, digits=2)


def _measure_calibration_coverage(client: Client) -> Iterator[Result]:
    bounds, parameters = simulators.OSCILLATOR_BOUNDS, ["decay", "frequency"]
    covered_counts, converged_count = dict.fromkeys(parameters, 0), 0
    for seed in range(_CALIBRATION_REPEATS):
        rng, X = np.random.default_rng(seed), client.design(bounds, n=60, seed=seed).X
        model = client.train(X, simulators.simulate_oscillator(*X.T), features=list(bounds))
        true_values = {name: rng.uniform(*bounds[name]) for name in parameters}
        times = rng.uniform(*bounds["time"], 15)
        y = simulators.simulate_oscillator(times, **true_values) + rng.normal(0, 0.03, len(times))
        posterior = model.calibrate(
            {"time": times}, y, parameters=parameters, bounds=bounds, seed=seed
        )
        for name, interval in posterior.parameters.items():
            if name in true_values:
                covered_counts[name] += interval.lower <= true_values[name] <= interval.upper
        converged_count += posterior.converged
        model.delete()
    detail = f"{converged_count} of {_CALIBRATION_REPEATS} repeats converged"
    for name, count in covered_counts.items():
        label = f"Calibration: 95% coverage of the true {name}"
        yield Result(label, 100 * count / _CALIBRATION_REPEATS, "%", detail, at_least=90)


def _measure_failure_probability(client: Client) -> Iterator[Result]:
    bounds = {f"x{j + 1}": [0, 1] for j in range(6)}
    normal = {"type": "normal", "mean": 0.5, "std": 0.12}
    # As many random points would leave the truth with an error of 1.6%, near the interval's width.
    inputs = 0.5 + 0.12 * special.ndtri(qmc.Sobol(6, rng=0).random_base2(22) + 2.0**-31)
    probability, errors, covered_count = 1e-3, [], 0
    threshold = float(np.quantile(simulators.simulate_circuit(inputs), 1 - probability))
    for seed in range(_SEED_COUNT):
        X = client.design(bounds, n=120, seed=seed).X
        model = client.train(X, simulators.simulate_circuit(X))
        estimate = model.propagate(
            distributions=dict.fromkeys(bounds, normal), threshold=threshold, seed=seed
        ).exceedance
        errors.append(100 * abs(estimate.value / probability - 1))
        covered_count += estimate.lower <= probability <= estimate.upper
        model.delete()
    label = "Failure probability of 1e-3, 120 runs"
    yield Result(f"{label}: error", median(errors), "%", at_most=10)
    yield Result(f"{label}: 95% coverage", 100 * covered_count / _SEED_COUNT, "%", at_least=90)


def measure_accuracy(context: Context) -> Iterator[Result]:
    """Optimisation, sensitivity and calibration

    `regret` is the median over ten seeds, from the same initial designs as BoTorch's LogEI. `sobol`
    is the largest error of any index over ten designs. In `calibration`, each repeat has its own
    design of a damped oscillator, its own true parameters, and 15 field observations whose noise
    is not given. `failure` propagates six normal inputs through a circuit, for ten designs; the
    truth comes from 4 million runs.
    """
    cases = {
        "regret": _measure_regret,
        "sobol": _measure_sobol_error,
        "failure": _measure_failure_probability,
        "calibration": _measure_calibration_coverage,
    }
    with Client(context.server.url, "") as client:
        for name in context.select_cases(cases):
            yield from cases[name](client)
