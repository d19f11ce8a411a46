"""Forecasts from every origin of a series, with one Cholesky factor."""

import numpy as np

from gpserve.gp.arrays import Array, Indices
from gpserve.gp.dataset import Dataset
from gpserve.gp.prior import GPPrior
from gpserve.gp.solvers import cholesky


def forecast_from_origins(
    prior: GPPrior, X: Array, y: Array, noise_scale: Array | None, rows: Indices, origins: Indices
) -> tuple[Array, Array]:
    """The mean and the variance (q,) of y[rows[i]] given y[:origins[i]], for rows in time order.

    With K = L Lᵀ and y − m = L e, the innovations e before an origin are known and the others are
    standard normal. So row j has the error Σ Lⱼₖ·eₖ and the variance Σ L²ⱼₖ, over origin ≤ k ≤ j.
    """
    indices = np.arange(len(y))
    data = Dataset.from_rows(X, y, noise_scale, (indices, indices)).aggregated
    prior, factor = cholesky.factorise_with_jitter(prior, data.points, data.noise_scale)
    innovations = cholesky.estimate_mean(prior, data, factor)[1]
    weights = factor[0, rows] * ((origins[:, None] <= indices) & (indices <= rows[:, None]))
    return y[rows] - weights @ innovations, np.vecdot(weights, weights)
