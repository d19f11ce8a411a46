"""The neighbour count and the variance correction, chosen by leave-one-out log loss."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from gpserve.gp import lapack
from gpserve.gp.arrays import Array
from gpserve.gp.distributions import compute_normal_nll
from gpserve.gp.solvers.cells import CellGrid
from gpserve.gp.solvers.posterior import blend_local_scale
from gpserve.gp.solvers.promotion import MAX_PROMOTED_INPUTS, MAX_TRANSITION_INPUTS
from gpserve.gp.solvers.vecchia_posterior import VecchiaPosterior, compute_local_scale
from gpserve.gp.threads import map_chunks

# Each count is taken if the one before it still gained over the one before that.
_NEIGHBOUR_COUNTS = (30, 60, 150, 400)
# A point at the edge of a shared cell has fewer neighbours on one side, which more make up for.
# Chosen on the satellite benchmark, together with the size of the cells.
_CELL_NEIGHBOUR_COUNT = 800
_VALIDATION_INPUTS = 600
# In nats per input.
_MIN_GAIN = 0.002
# Each rise gains under half of the last one, so below this the next gains about 1% of the RMSE.
_MIN_TRANSITION_GAIN = 0.03
# Never below 1: new points often lie further from the data than an input that is left out.
_CORRECTIONS = 2 ** np.linspace(0, 2, 41)
_LOCALITIES = np.array([0, 0.4, 0.6, 0.8, 0.9])
# In nats over all validation inputs, for a correction above 1 and for a locality above 0.
_PENALTY = 2.0
# In more dimensions every table is mostly sparse, and few queries fall into those regions.
MAX_SPATIAL_FEATURES = 3


def _compute_loo_errors(
    posterior: VecchiaPosterior, counts: tuple[int, ...]
) -> tuple[Array, Array, Array]:
    """Errors and variances (inputs, len(counts)), and the innovations of the neighbours.

    Neighbours are ordered by distance, so one factorisation serves every count.
    """
    data, kernel = posterior.dataset.aggregated[-_VALIDATION_INPUTS:], posterior.prior.kernel
    last = np.array(counts) - 1

    def compute_chunk(rows: slice) -> tuple[Array, Array, Array]:
        X = data.X[rows]
        neighbours = posterior.find_neighbours(X, counts[-1] + 1)[:, 1:]
        conditioning = posterior.factorise_neighbours(neighbours)
        queries = conditioning.arrange_queries(X)
        k = kernel.evaluate_matrix(queries, conditioning.points)
        whitened = lapack.solve_triangular(conditioning.factor, k)[:, 0]
        innovations = np.vecmat(conditioning.alpha, np.tril(conditioning.factor))
        error = (data.y[rows] - posterior.prior.mean(X))[:, None]
        error = error - np.cumsum(whitened * innovations, axis=1)[:, last]
        latent = kernel.evaluate_diagonal(queries) - np.cumsum(whitened**2, axis=1)[:, last]
        return error, np.maximum(latent, 0.0), innovations

    parts = map_chunks(compute_chunk, len(data), posterior.with_neighbours(counts[-1]).chunk_size)
    error, latent, innovations = map(np.concatenate, zip(*parts, strict=True))
    return error, latent, innovations


def _has_sparse_regions(posterior: VecchiaPosterior) -> bool:
    """Whether 5% of the midpoints between two inputs are far from all inputs.

    A point is far if its nearest input has ten other inputs that are closer.
    """
    X, tree = posterior.dataset.aggregated.X[:2000], posterior.tree
    if X.shape[1] > MAX_SPATIAL_FEATURES:
        return False
    distance, nearest = tree.query(posterior.prior.kernel.embed_inputs((X[1:] + X[:-1]) / 2))
    radius = np.max(tree.query(tree.data[nearest], 11)[0], axis=1)
    return bool(np.mean(distance > radius) >= 0.05)


def _measure_gain(posterior: VecchiaPosterior, error: Array, latent: Array) -> float:
    """Of the last count in `_compute_loo_errors` over the first, in nats per input."""
    noise_scale = posterior.dataset.aggregated.noise_scale[-_VALIDATION_INPUTS:, None]
    loss = compute_normal_nll(error, latent + posterior.prior.compute_noise(noise_scale))
    return float(np.mean(loss[:, 0] - loss[:, -1]))


def _maximise_neighbour_count(posterior: VecchiaPosterior, gain: float) -> VecchiaPosterior:
    """So many neighbours are costly, so in few dimensions nearby points share them."""
    n, feature_count = posterior.dataset.aggregated.X.shape
    is_spatial = feature_count <= MAX_SPATIAL_FEATURES
    return replace(
        posterior.with_neighbours(_NEIGHBOUR_COUNTS[-1]),
        cells=CellGrid(min(_CELL_NEIGHBOUR_COUNT, n - 1)) if is_spatial else None,
        is_saturated=gain >= (_MIN_GAIN if n <= MAX_PROMOTED_INPUTS else _MIN_TRANSITION_GAIN),
    )


def add_transition_neighbours(posterior: VecchiaPosterior) -> VecchiaPosterior:
    """Past the limit of promotion: up to 1,000 neighbours, if 400 still gain much over 150.

    The count falls as 1/n, which costs less accuracy than the added rows gain, until it is 400.
    """
    n, count = len(posterior.dataset.aggregated), _NEIGHBOUR_COUNTS[-1]
    if not (posterior.is_saturated and MAX_PROMOTED_INPUTS < n < MAX_TRANSITION_INPUTS):
        return posterior
    error, latent, _ = _compute_loo_errors(posterior, _NEIGHBOUR_COUNTS[-2:])
    if _measure_gain(posterior, error, latent) < _MIN_TRANSITION_GAIN:
        return posterior
    return posterior.with_neighbours(count * MAX_TRANSITION_INPUTS // n)


def tune_posterior(posterior: VecchiaPosterior, neighbour_count: int | None) -> VecchiaPosterior:
    prior, n = posterior.prior, len(posterior.dataset.aggregated)
    if (neighbour_count or _NEIGHBOUR_COUNTS[-1]) >= n - 1:
        return posterior.with_neighbours(n)
    data = posterior.dataset.aggregated[-_VALIDATION_INPUTS:]
    noise = prior.compute_noise(data.noise_scale)[:, None]
    # The last count is not tried: it would take most of the time, only to set the correction.
    for counts in [(neighbour_count,)] if neighbour_count else pairwise(_NEIGHBOUR_COUNTS[:-1]):
        error, latent, innovations = _compute_loo_errors(posterior, counts)
        if (gain := _measure_gain(posterior, error, latent)) < _MIN_GAIN:
            chosen = posterior.with_neighbours(counts[-1])
            break
    else:
        chosen = _maximise_neighbour_count(posterior, gain)
    # Close inputs screen off the rest, so leave-one-out cannot show what a sparse region needs.
    if neighbour_count is None and chosen.cells is None and _has_sparse_regions(posterior):
        cells = CellGrid(min(_CELL_NEIGHBOUR_COUNT, n - 1), skips_surrounded=True)
        chosen = replace(chosen, cells=cells)
    error, latent = error[:, -1:], latent[:, -1:]
    prior_variance = prior.kernel.evaluate_diagonal(np.ascontiguousarray(data.X)[:, :, None])
    local_scales = compute_local_scale(innovations, _LOCALITIES)
    latent = latent * blend_local_scale(local_scales, latent, prior_variance)
    loss = compute_normal_nll(error, _CORRECTIONS[:, None, None] * latent + noise).sum(axis=1)
    loss += _PENALTY * np.add.outer(1.0 * (_CORRECTIONS > 1), _LOCALITIES > 0)
    i, j = np.unravel_index(np.argmin(loss), loss.shape)
    return replace(
        chosen, variance_correction=float(_CORRECTIONS[i]), locality=float(_LOCALITIES[j])
    )
