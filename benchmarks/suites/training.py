"""Training speed, against other GP libraries."""

import math
from collections.abc import Iterator
from functools import partial
from statistics import geometric_mean
from typing import Any

from benchmarks.data import Split, load_published_split, load_split, simulate_split
from benchmarks.harness import MATERN52, Context
from benchmarks.http_requests import build_file_request, build_training_request, name_columns
from benchmarks.measuring import time_call
from benchmarks.peers.cache import load_or_compute
from benchmarks.peers.fitting import PeerFit, find_fastest_fit, fit_peer
from benchmarks.peers.gaussian_processes import (
    CONSTANT_NOISE_PEERS,
    HETGPY,
    SKLEARN,
    build_vecchia_peer,
)
from benchmarks.results import FASTER, Result, compare_nll, compare_speed
from benchmarks.simulators import simulate_piston

_MODEL = "trained"
MATERN52_SETS = {"energy": 2000, "concrete": 2000, "airfoil": 2000, "kin8nm": 2000}
"""Data set → the maximum number of training rows."""
DEFAULT_ONLY_SETS = {"piston": 200, "naval": 500, "argo2016": 1000}
_NLL_TOLERANCE = 0.05
# A peer times out at this multiple of the target, which is enough to show that it is met.
_TIMEOUT_MARGIN = 1.04
_TRAINING_TARGET, _END_TO_END_TARGET = 50, 25


def load_training_split(context: Context, name: str) -> Split:
    row_count = (MATERN52_SETS | DEFAULT_ONLY_SETS)[name]
    if name == "piston":
        return simulate_split(simulate_piston, row_count, 7, noise=0.05)
    return load_split(context.data_directory, name, row_count=row_count)


def _select_peer(split: Split) -> dict[str, Any]:
    """Return the fastest peer within `_NLL_TOLERANCE` of the best NLL, and scikit-learn's NLL."""
    fits = {peer: fit_peer(peer, split) for peer in CONSTANT_NOISE_PEERS}
    nll = {peer: fit.compute_scores(split).nll for peer, fit in fits.items() if not fit.timed_out}
    best_nll = min(value for value in nll.values() if not math.isnan(value))
    accurate_peers = [peer for peer in nll if nll[peer] <= best_nll + _NLL_TOLERANCE]
    fastest = find_fastest_fit(accurate_peers, split).peer
    return {"peer": fastest.name, "sklearn_nll": nll.get(SKLEARN, math.nan)}


def _time_selected_peer(split: Split) -> tuple[PeerFit, float]:
    """Time the fastest accurate peer. Also return scikit-learn's held-out NLL."""
    packages = [peer.package for peer in CONSTANT_NOISE_PEERS]
    selection = load_or_compute(
        f"training {split.name}", packages, [split.X, split.y], lambda: _select_peer(split)
    )
    peers = [peer for peer in CONSTANT_NOISE_PEERS if peer.name == selection["peer"]]
    return find_fastest_fit(peers, split), selection["sklearn_nll"]


def _compare_training(
    context: Context, label: str, split: Split, fit: PeerFit, at_least: float, **options: str
) -> Result:
    seconds = context.time_request(build_training_request(_MODEL, split, **options), 2)
    label = f"{label}: {split.label}"
    return compare_speed(label, seconds, fit.peer.name, fit.fit_seconds, at_least, fit.timed_out)


def measure_exact_training(context: Context) -> Iterator[Result]:
    """Exact training

    The time from sending the rows as JSON to the 201 for a stored model. The peer is the fastest of
    scikit-learn, GPBoost, libKriging and BoTorch whose held-out NLL is within 0.05 of the best.
    That choice is stored with the peers' scores, and the chosen peer is timed in every run. Each
    peer fits one kernel with constant noise, as we do in the `matern52` results. On default
    settings we also select the model.
    """
    matern_ratios, default_ratios = [], []
    with context.start_release() as release:
        for name in context.select_cases(MATERN52_SETS | DEFAULT_ONLY_SETS):
            split = load_training_split(context, name)
            fit, sklearn_nll = _time_selected_peer(split)
            if name in MATERN52_SETS:
                result = _compare_training(context, "`matern52`", split, fit, 18, **MATERN52)
                matern_ratios.append(result.value)
                yield result
                release.train_model(_MODEL, split, **MATERN52)
                nll, release_nll = (
                    each.score_model(_MODEL, split).nll for each in (context, release)
                )
                label = f"`matern52`: {name}, NLL above"
                yield compare_nll(f"{label} scikit-learn's", nll, SKLEARN.name, sklearn_nll, 0.03)
                yield compare_nll(
                    f"{label} the previous release's", nll, "release", release_nll, 0.01
                )
            result = _compare_training(context, "Default settings", split, fit, at_least=4)
            default_ratios.append(result.value)
            yield result
    if not context.options.cases:
        mean_ratio = geometric_mean(matern_ratios)
        yield Result("`matern52`: geometric mean", mean_ratio, FASTER, at_least=40)
        yield Result("Default settings: geometric mean", geometric_mean(default_ratios), FASTER)


def measure_heteroskedastic_training(context: Context) -> Iterator[Result]:
    """Training with heteroskedastic noise

    `noise: "heteroskedastic"` and `matern52`, against hetGPy's `mleHetGP` with `Matern5_2`. The
    peer times out at 52 times our time.
    """
    options = MATERN52 | {"noise": "heteroskedastic"}
    for name in context.select_cases(("mcycle", "lidar", "yacht", "energy", "concrete")):
        split = load_split(context.data_directory, name)
        seconds = context.time_request(build_training_request(_MODEL, split, **options))
        fit = find_fastest_fit([HETGPY], split, _TIMEOUT_MARGIN * _TRAINING_TARGET * seconds)
        yield compare_speed(
            split.label, seconds, HETGPY.name, fit.fit_seconds, _TRAINING_TARGET, fit.timed_out
        )


def measure_vecchia_training(context: Context) -> Iterator[Result]:
    """Training and predicting on large tables

    Default settings, from Parquet, against GPBoost with `gp_approx="vecchia"` and `matern_ard`, of
    smoothness 2.5 on kin40k and 0.5 on the others. GPBoost's fit times out at 52 times our training
    time, or at 26 times our time to train and predict the test set, whichever the results need.
    After a timeout GPBoost has not begun to predict, so the ratio is a lower bound. Our time to
    predict is that of the first request after training, for means and variances, as is GPBoost's.
    """
    for name in context.select_cases(("satellite", "argo2016", "kin40k")):
        load = load_published_split if name == "satellite" else load_split
        split = load(context.data_directory, name)
        training_seconds = context.time_request(build_training_request(_MODEL, split))
        comparisons = []
        if name != "argo2016":
            comparisons.append((split.label, training_seconds, _TRAINING_TARGET, "fit_seconds"))
        if name != "kin40k":
            query = build_file_request(f"/v1/models/{_MODEL}/predict", name_columns(split.X_test))
            seconds = training_seconds + time_call(partial(context.send_request, query))
            label = f"{name}: training and predicting"
            comparisons.append((label, seconds, _END_TO_END_TARGET, "total_seconds"))
        peer = build_vecchia_peer(smoothness=2.5 if name == "kin40k" else 0.5)
        timeout = _TIMEOUT_MARGIN * max(seconds * target for _, seconds, target, _ in comparisons)
        fit = fit_peer(peer, split, timeout)
        for label, seconds, target, field in comparisons:
            yield compare_speed(
                label, seconds, peer.name, getattr(fit, field), target, fit.timed_out
            )
