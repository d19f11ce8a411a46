"""Optimisation with crashes, constraints and several objectives."""

from collections.abc import Iterator
from statistics import median

import numpy as np
from scipy.spatial.distance import pdist

from benchmarks.data import Array
from benchmarks.harness import Context
from benchmarks.optimisation_problems import (
    CONSTRAINED_PROBLEMS,
    CRASHING_BRANIN,
    MULTI_OBJECTIVE_PROBLEMS,
    Problem,
)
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

_SEED_COUNT, _PEER_SEED_COUNT = 10, 5
_COMPARED_PROBLEMS = {p.name: p for p in (*CONSTRAINED_PROBLEMS, *MULTI_OBJECTIVE_PROBLEMS)}
# Two crashes this close in the unit square count as a repeat.
_REPEAT_DISTANCE = 0.01
# Branin's other local minima are its two crashing ones, so this regret identifies the third.
_MAX_CRASH_REGRET = 0.05


def _load_peer_score(problem: Problem, X: Array, seed: int) -> float:
    key = f"optimisation {problem.name} {problem.step_count} seed {seed}"
    return load_or_compute(
        key, [BOTORCH.package], [X], lambda: score_outcomes(problem, run_peer(problem, X, seed).Y)
    )


def _measure_crashes(client: Client) -> Iterator[Result]:
    problem, percentages, regrets, repeat_count = CRASHING_BRANIN, [], [], 0
    for seed in range(_SEED_COUNT):
        X, Y, _ = run_gpserve(client, problem, seed)
        has_crashed = np.isnan(Y[:, 0])
        percentages.append(100 * has_crashed[problem.initial_count :].mean())
        repeat_count += int(np.sum(pdist(X[has_crashed]) < _REPEAT_DISTANCE))
        regrets.append(score_outcomes(problem, Y))
    name, detail = problem.name, f"at most {max(percentages):.0f}%"
    yield Result(f"{name}: suggestions that crash", median(percentages), "%", detail, at_most=33.3)
    yield Result(f"{name}: repeated crashes, in all seeds", repeat_count, at_most=0)
    detail = f"at most {max(regrets):.2g}"
    yield Result(f"{name}: regret", median(regrets), "", detail, at_most=_MAX_CRASH_REGRET)


def _compare_with_peer(client: Client, problem: Problem) -> Result:
    seeds = range(_PEER_SEED_COUNT)
    score = median(score_outcomes(problem, run_gpserve(client, problem, seed).Y) for seed in seeds)
    peer_score = median(
        _load_peer_score(problem, design_initial_runs(client, problem, seed), seed)
        for seed in seeds
    )
    label = f"{problem.name}, {problem.initial_count + problem.step_count} runs"
    if problem.objective_count == 1:
        return compare_error(f"{label}: regret over BoTorch's", score, BOTORCH.name, peer_score, 1)
    return Result(
        f"{label}: hypervolume over BoTorch's",
        score / peer_score,
        "×",
        f"{score:.4g}; {BOTORCH.name} {peer_score:.4g}",
        at_least=1,
        peer_wins=score < peer_score,
        digits=4,
    )


def measure_accuracy(context: Context) -> Iterator[Result]:
    """Optimisation with crashes, constraints and several objectives

    `crashes` is the median over ten seeds of 30 suggestions after 10 initial runs, where two of
    Branin's three minima give no result. The other cases are medians over five seeds, from the
    same initial designs as BoTorch: its constrained LogEI for Gramacy and Gardner, and its
    qLogNEHVI for Branin-Currin and DTLZ2 (three objectives, four features). Both get the
    hypervolume's reference point.
    """
    with Client(context.server.url, "") as client:
        if context.includes_case("crashes"):
            yield from _measure_crashes(client)
        for name in context.select_cases(_COMPARED_PROBLEMS):
            yield _compare_with_peer(client, _COMPARED_PROBLEMS[name])


def measure_step_time(context: Context) -> Iterator[Result]:
    """Steps of a constrained or multi-objective optimisation

    The mean time to add an observation, refit and choose the next point, over one optimisation
    through the Python client. BoTorch fits a `SingleTaskGP` to each target, and optimises
    constrained LogEI or qLogNEHVI from 10 starts among 512 samples.
    """
    with Client(context.server.url, "") as client:
        for name in context.select_cases(_COMPARED_PROBLEMS):
            yield compare_step_time(client, _COMPARED_PROBLEMS[name])
