"""Gross errors in a series, judged against its own trend and seasons."""

from dataclasses import replace

import numpy as np

from gpserve.gp.arrays import Array, Indices
from gpserve.gp.likelihoods import Likelihood
from gpserve.gp.solvers import MAX_EXACT_INPUTS
from gpserve.gp.training.config import FitConfig
from gpserve.gp.training.fit import fit
from gpserve.model.selection.outliers import Residuals, find_outliers
from gpserve.model.target_fit import TargetData
from gpserve.model.time_series.series import TimeSeries
from gpserve.model.time_series.structure import Structure


def _build_residuals(data: TargetData, structure: Structure, fitted_rows: Indices) -> Residuals:
    posterior = structure.build_posterior()
    return Residuals.from_fit(data.X, data.y, structure.likelihood, posterior, fitted_rows)


def find_series_outliers(series: TimeSeries, structure: Structure) -> Indices:
    """Among the target's rows. In a long series, only those that `structure` was fitted to."""
    subset = structure.series
    screened = series if len(series.rows) <= MAX_EXACT_INPUTS else subset

    def build_residuals(fitted: Structure) -> Residuals:
        fitted_rows = np.searchsorted(screened.rows, fitted.series.rows)
        return _build_residuals(screened.data, fitted, fitted_rows)

    def refit_excluding_rows(excluded: Indices) -> Residuals:
        kept = subset.remove_rows(screened.rows[excluded])
        return build_residuals(replace(structure, series=kept).fit_hyperparameters())

    return screened.rows[find_outliers(build_residuals(structure), refit_excluding_rows)]


def compute_noise_scale(data: TargetData, structure: Structure, outliers: Indices) -> Array | None:
    """Of all rows of `data`, for a structure that was fitted without the outliers."""
    if not len(outliers):
        return None
    residuals = _build_residuals(data, structure, structure.series.rows)
    return residuals.inflate_noise(data.known_noise, outliers)


def find_outliers_with_config(
    data: TargetData, likelihood: Likelihood, config: FitConfig, previous: Indices
) -> tuple[Indices, Array | None]:
    """The outliers under the fixed kernel of `config`, and all rows' noise scales if any.

    The search starts without the `previous` outliers, which would distort their neighbours'
    residuals under a kernel that was learned without them.
    """
    z, config = likelihood.to_latent(data.y), replace(config, heteroskedastic=False)

    def refit_excluding_rows(excluded: Indices) -> Residuals:
        kept = np.delete(np.arange(len(z)), excluded)
        noise = None if data.known_noise is None else data.known_noise[kept]
        posterior = fit(data.X[kept], z[kept], config, noise_scale=noise).posterior
        return Residuals(data.X, z, posterior, kept)

    outliers = find_outliers(refit_excluding_rows(previous), refit_excluding_rows)
    if not len(outliers):
        return outliers, None
    return outliers, refit_excluding_rows(outliers).inflate_noise(data.known_noise, outliers)
