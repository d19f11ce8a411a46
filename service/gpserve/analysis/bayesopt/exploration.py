"""Active learning: the runs that most reduce the variance of f, integrated over the space."""

from collections.abc import Sequence

import numpy as np

from gpserve.analysis.bayesopt.acquisition import VARIANCE_FLOOR, AcquisitionFunction
from gpserve.analysis.bayesopt.domain import Domain
from gpserve.analysis.bayesopt.outcomes import fantasise_observations
from gpserve.analysis.budget import count_affordable
from gpserve.analysis.joint_posterior import approximate_covariance, uses_neighbours
from gpserve.analysis.quasi_random import sample_sobol
from gpserve.gp.arrays import TINY, Array
from gpserve.gp.progress import Progress
from gpserve.gp.solvers.posterior import Posterior

_MAX_CANDIDATES = 1024
_SCREENING_OPERATIONS, _MAX_SCREENING_FACTOR = 2e10, 8
# Each target holds a covariance matrix of the candidates.
_MAX_COVARIANCE_CELLS = 2**24


def select_exploratory_runs(
    posteriors: Sequence[Posterior],
    discount: AcquisitionFunction,
    domain: Domain,
    pending: Array,
    run_count: int,
    rng: np.random.Generator,
    progress: Progress,
) -> Array:
    """Rows (run_count, d), chosen greedily among candidates r that are also the quadrature nodes.

    A run at x with noise τ reduces Σᵣ c(r, r) by Σᵣ c(x, r)²/(c(x, x) + τ), whatever its result.
    Each target counts by the fraction of its own variance that is removed. `discount`
    weights both the run x and the nodes r.
    """
    if len(pending):
        Z = domain.scaling.forward(pending)
        posteriors = [
            fantasise_observations(posterior, Z, posterior.noise(Z)) for posterior in posteriors
        ]
    pending = pending[domain.space.contains_rows(pending)]
    batch_size = len(pending) + run_count
    X, variances = _sample_candidates(posteriors, domain, run_count, rng)
    Z, covariances, noises = domain.scaling.forward(X), [], []
    log_weights = discount.evaluate_points(Z)
    weights = np.exp(log_weights - log_weights.max())
    for i, (posterior, variance) in enumerate(zip(posteriors, variances, strict=True)):
        progress("computing covariances", i / len(posteriors) / 2)
        floor = VARIANCE_FLOOR * posterior.prior.kernel.amplitude
        unit = variance.mean() + floor
        covariances.append(approximate_covariance(posterior, Z, variance) / unit)
        noises.append((posterior.predict_noise(Z) + posterior.prior.jitter + floor) / unit)
    chosen: list[int] = []
    clearance = domain.compute_clearance(X, pending, batch_size)
    for i in range(run_count):
        progress("suggesting", (1 + i / run_count) / 2)
        totals = [np.maximum(C.diagonal(), 0) + t for C, t in zip(covariances, noises, strict=True)]
        pairs = zip(covariances, totals, strict=True)
        reduction = weights * np.sum([np.vecdot(C, C * weights) / t for C, t in pairs], axis=0)
        if not clearance.any():
            # A run is repeated only after all others have been chosen equally often.
            clearance = domain.compute_clearance(X, X[:0], batch_size)
        chosen.append(best := int(np.lexsort((-reduction, -clearance))[0]))
        clearance = np.minimum(clearance, domain.space.compute_separation(X, X[[best]], batch_size))
        for C, total in zip(covariances, totals, strict=True):
            C -= np.outer(C[best], C[best] / total[best])
    return X[chosen]


def _sample_candidates(
    posteriors: Sequence[Posterior],
    domain: Domain,
    run_count: int,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """Distinct space-filling rows (m, d), and each target's variance there (t, m)."""
    affordable_count = int((_MAX_COVARIANCE_CELLS / len(posteriors)) ** 0.5)
    count = screened_count = max(run_count, min(_MAX_CANDIDATES, affordable_count))
    if any(map(uses_neighbours, posteriors)):
        # Many runs leave only small empty regions: screen more points, and keep the most uncertain.
        operations = sum(posterior.count_operations(True) for posterior in posteriors)
        max_count = _MAX_SCREENING_FACTOR * count
        screened_count = count_affordable(_SCREENING_OPERATIONS, operations, count, max_count)
    X = domain.sample_rows(sample_sobol(screened_count, len(domain.space.free_columns), rng), rng)
    X = X[np.sort(np.unique(X, axis=0, return_index=True)[1])]
    Z = domain.scaling.forward(X)
    variances = np.stack([posterior.predict_moments(Z)[1] for posterior in posteriors])
    relative_variances = variances / (variances.mean(axis=1, keepdims=True) + TINY)
    kept = np.sort(np.argsort(-relative_variances.sum(axis=0))[:count])
    return X[kept], variances[:, kept]
