"""Joint covariances and paths at many points, with exact variances and cheap correlations."""

import numpy as np

from gpserve.gp.arrays import TINY, Array
from gpserve.gp.solvers.posterior import Paths, Posterior

# A joint prediction costs the square of the neighbour count, and a few determine the correlations.
_JOINT_NEIGHBOURS = 12
# About a fiftieth of the cost of 400 neighbours, with a standard deviation of the same order.
_SCREENING_NEIGHBOURS = 60
# The points that measure the error of fewer neighbours, to about 6%.
_PILOT_POINTS = 128
# With the mean, the paths make a power of 2, which SciPy's Sobol indices require of a sample size.
PATH_COUNT = 255
# The cost of all paths at one point, and its factor if each point has its own neighbours.
_PATH_OPERATIONS, _NEIGHBOUR_COST_FACTOR = 1e6, 12


def _compute_std_ratio(variance: Array, approximate_variance: Array) -> Array:
    return np.sqrt(variance / np.maximum(approximate_variance, 1e-6 * variance + TINY))


def approximate_covariance(posterior: Posterior, X: Array, variance: Array) -> Array:
    """The covariance (q, q) of f at the scaled rows X, whose variances (q,) are known."""
    covariance = posterior.limit_neighbours(_JOINT_NEIGHBOURS).predict_covariance(X)
    ratio = _compute_std_ratio(variance, covariance.diagonal())
    return covariance * ratio * ratio[:, None]


def sample_error_paths(posterior: Posterior, seed: int, count: int) -> Paths:
    """`count` functions drawn from the posterior, minus its mean."""
    approximation = posterior.limit_neighbours(_JOINT_NEIGHBOURS)
    paths = approximation.sample_paths(seed, count)
    if approximation is posterior:
        return lambda X: paths(X) - posterior.predict_mean(X)

    def evaluate_errors(X: Array) -> Array:
        mean, variance = approximation.predict_moments(X)
        return (paths(X) - mean) * _compute_std_ratio(posterior.predict_moments(X)[1], variance)

    return evaluate_errors


def reduce_neighbours(posterior: Posterior, X: Array, sample_count: int) -> Posterior:
    """With the fewest neighbours that suffice for statistics of the mean at `sample_count` points.

    On the first of the scaled rows X, the root mean square change of the mean is at most the
    standard error of an average of that many random points.
    """
    X, count, exact = X[:_PILOT_POINTS], 2 * _JOINT_NEIGHBOURS, None
    while (candidate := posterior.limit_neighbours(count)) is not posterior:
        exact = posterior.predict_mean(X) if exact is None else exact
        if np.mean((candidate.predict_mean(X) - exact) ** 2) <= exact.var() / sample_count:
            return candidate
        count *= 2
    return posterior


def approximate_moments(posterior: Posterior, X: Array) -> tuple[Array, Array]:
    """A cheap mean (q,) and variance (q,), for choices that cannot bias a result."""
    return posterior.limit_neighbours(_SCREENING_NEIGHBOURS).predict_moments(X)


def uses_neighbours(posterior: Posterior) -> bool:
    """Whether a point is conditioned on only some of the inputs."""
    return posterior.conditioning_size < len(posterior.dataset.aggregated)


def count_path_operations(posterior: Posterior) -> float:
    """For the mean and `PATH_COUNT` paths at one point."""
    factor = _NEIGHBOUR_COST_FACTOR if uses_neighbours(posterior) else 1
    return _PATH_OPERATIONS * factor + posterior.count_operations(False)


def compute_interval(draws: Array, confidence_level: float) -> Array:
    """The central interval over the first axis of `draws`, shape (2, …)."""
    return np.quantile(draws, [(1 - confidence_level) / 2, (1 + confidence_level) / 2], axis=0)
