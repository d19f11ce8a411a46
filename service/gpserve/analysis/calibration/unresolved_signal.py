"""The part of a surrogate's learned noise that may be signal which its runs did not resolve.

A few runs without replicates cannot distinguish noise from short-range signal. Such signal is
correlated over about the spacing of the runs, so more field data do not average it out.
"""

import numpy as np
from scipy.spatial.distance import cdist

from gpserve.gp.arrays import Array
from gpserve.gp.solvers.neighbours import build_kd_tree, find_neighbours
from gpserve.gp.solvers.posterior import Posterior
from gpserve.model.model import Model
from gpserve.specification.fit_config import build_fit_config

# With this many runs for each learned hyperparameter, a fit separates noise from signal.
_SUFFICIENT_RUNS_PER_PARAMETER = 50
# How many runs give the median spacing.
_SPACING_SAMPLE_SIZE = 500


def compute_unresolved_covariance(model: Model, posterior: Posterior, X: Array) -> Array | None:
    """The covariance (q, q) at the scaled rows X. None if the noise is given or well determined."""
    config = build_fit_config(model.options, model.encoding.features, model.imputed_inputs[:2])
    data = posterior.dataset.aggregated
    if config.noise.fixed or data.sum_squares.any() or len(data) < 2:
        return None
    specs = (*config.candidates[0].parameters, config.noise)
    learned_count = sum(1 if spec.shared else len(spec.unit) for spec in specs if not spec.fixed)
    signal_fraction = 1 - len(data) / (_SUFFICIENT_RUNS_PER_PARAMETER * learned_count)
    if signal_fraction <= 0:
        return None
    runs, points = map(posterior.prior.kernel.embed_inputs, (data.X, X))
    sample = runs[:_SPACING_SAMPLE_SIZE]
    nearest = find_neighbours(build_kd_tree(runs), sample, 2)[:, 1]
    squared_spacing = np.median(np.sum((sample - runs[nearest]) ** 2, axis=1)) + 1e-100
    std = np.sqrt(signal_fraction * posterior.predict_noise(X))
    correlation = np.exp(-cdist(points, points, "sqeuclidean") / (2 * squared_spacing))
    return np.asarray(np.outer(std, std) * correlation, np.float64)
