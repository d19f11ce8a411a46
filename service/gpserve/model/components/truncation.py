"""The error of truncating a basis, split into a correlated function and independent noise."""

from dataclasses import dataclass

import numpy as np

from gpserve.gp.arrays import TINY, Array
from gpserve.gp.dataset import Dataset
from gpserve.gp.kernels import Autoregressive
from gpserve.gp.kernels.scaling import scale_kernel
from gpserve.gp.means import MeanFunction
from gpserve.gp.prior import GPPrior
from gpserve.gp.solvers import Posterior
from gpserve.gp.solvers.exact import ExactPosterior
from gpserve.gp.solvers.neighbours import build_kd_tree, find_neighbours
from gpserve.model.components.basis import Basis

# Each direction costs one function in every draw.
MAX_TRUNCATION_RANK = 16
# An observation with this variance leaves a unit-variance prior unchanged in float64.
_UNINFORMATIVE_VARIANCE = 1e30


@dataclass(frozen=True, eq=False)
class Truncation:
    """residual = g @ loadings + N(0, diag(noise)), for s independent unit-variance functions g."""

    loadings: Array
    """Shape (s, t)."""
    noise: Array
    """Shape (t,)."""


def _measure_correlated_fraction(residuals: Array, basis: Basis) -> float:
    """The correlation of each target's residual with that of the target nearest in the basis.

    It is 0 for independent noise, and near 1 for the remainder of a smooth curve.
    """
    if residuals.shape[1] < 2:
        return 0.0
    points = np.ascontiguousarray(basis.directions.T * np.sqrt(basis.variances))
    nearest = find_neighbours(build_kd_tree(points), points, 2)
    neighbour = np.where(nearest[:, 0] == np.arange(len(points)), nearest[:, 1], nearest[:, 0])
    scaled = residuals / basis.scale
    norms = np.linalg.norm(scaled, axis=0)
    correlation = np.vdot(scaled, scaled[:, neighbour]) / (norms @ norms[neighbour] + TINY)
    return float(np.clip(correlation, 0, 1))


def estimate_truncation(residuals: Array, basis: Basis, known_noise: Array | None) -> Truncation:
    """From held-out `residuals` (n, t), and the rows' noise variances if the user gave them."""
    variance = np.mean(residuals**2, axis=0)
    # Noise in the training rows also displaces the basis, which is an error of the function.
    max_noise = variance * max(1 - (len(basis.variances) + 1) / len(residuals), 0.0)
    if known_noise is None:
        noise = (1 - _measure_correlated_fraction(residuals, basis)) * max_noise
        latent = variance - noise
    else:
        # The components carry the remaining fraction of each target's noise.
        fraction = np.maximum(1 - np.sum(basis.directions**2, axis=0), 0.0)
        noise = fraction * np.median(known_noise)
        latent = variance - np.minimum(fraction * known_noise.mean(), max_noise)
    _, singular_values, vectors = np.linalg.svd(residuals / basis.scale, full_matrices=False)
    loadings = (singular_values[:, None] * vectors)[:MAX_TRUNCATION_RANK]
    return Truncation(loadings * np.sqrt(latent / (np.sum(loadings**2, axis=0) + TINY)), noise)


def build_truncation_process(last: Posterior) -> Posterior:
    """A noiseless zero-mean GP with unit variance and the correlation of the `last` component."""
    kernel, X = last.prior.kernel, last.dataset.aggregated.X[:1]
    if isinstance(kernel, Autoregressive):
        kernel = kernel.parts[0]  # Its variance is the same at every level.
    mean = MeanFunction.from_data("zero", X, np.zeros(1), np.zeros(X.shape[1], np.int64))
    prior = GPPrior(scale_kernel(kernel, 1 / kernel.amplitude), mean, 0.0, _UNINFORMATIVE_VARIANCE)
    return ExactPosterior.from_prior(prior, Dataset.from_rows(X, np.zeros(1)))
