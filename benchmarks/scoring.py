"""Scoring rules, computed by the same code for gpserve and for its peers."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri, xlogy

from benchmarks.data import Array

CRPS_LEVELS = np.round(np.arange(0.025, 1, 0.05), 3)
"""The midpoints of 20 equal bins. The first and last bound the central 95% interval."""
_MIN_PROBABILITY = 1e-6


@dataclass(frozen=True)
class Scores:
    """Means over test rows, in the target's units. `coverage` is that of the 95% interval."""

    rmse: float
    nll: float
    crps: float
    coverage: float


def compute_rmse(y: Array, predicted: Array) -> float:
    return float(np.sqrt(np.mean((y - predicted) ** 2)))


def score_gaussian(y: Array, mean: Array, variance: Array) -> Scores:
    """Score N(mean, variance) at y. The NLL is NaN if a variance is not positive."""
    with np.errstate(all="ignore"):
        std = np.sqrt(variance)
        z = (y - mean) / std
        density = np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
        return Scores(
            rmse=compute_rmse(y, mean),
            nll=float(np.mean(z**2 + np.log(2 * np.pi * variance)) / 2),
            crps=float(np.mean(std * (z * (2 * ndtr(z) - 1) + 2 * density - np.pi**-0.5))),
            coverage=float(np.mean(np.abs(z) <= ndtri(0.975))),
        )


def compute_quantile_crps(y: Array, quantiles: Array) -> float:
    """CRPS ≈ 2 × the mean pinball loss of `quantiles` (20, q) at `CRPS_LEVELS`."""
    errors = y - quantiles
    return float(2 * np.mean(errors * (CRPS_LEVELS[:, None] - (errors < 0))))


def compute_coverage(y: Array, lower: Array, upper: Array) -> float:
    return float(np.mean((lower <= y) & (y <= upper)))


def compute_log_loss(y: Array, probability: Array) -> float:
    """−mean log p(y) for y in {0, 1}, with `probability` clipped into the open unit interval."""
    probability = np.clip(probability, _MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
    return float(-np.mean(np.log(np.where(y, probability, 1 - probability))))


def compute_poisson_deviance(y: Array, rate: Array) -> float:
    """2 mean(y log(y / rate) − y + rate), with `rate` clipped to be positive."""
    rate = np.maximum(rate, _MIN_PROBABILITY)
    return float(2 * np.mean(xlogy(y, y / rate) - y + rate))


def compute_randomised_pit(y: Array, quantiles: Array, rng: np.random.Generator) -> Array:
    """Draw u ~ U(F(y−), F(y)), with F read from `quantiles` (k, q) at k equal bins' midpoints."""
    half_bin = 0.5 / len(quantiles)
    lower = np.mean(quantiles < y, axis=0) - half_bin
    upper = np.mean(quantiles <= y, axis=0) + half_bin
    return rng.uniform(np.maximum(lower, 0), np.minimum(upper, 1))
