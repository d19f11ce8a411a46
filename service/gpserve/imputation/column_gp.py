"""The GP regression of one column. No other module of the package depends on the solvers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpserve.gp.arrays import Array
from gpserve.gp.dataset import Dataset, find_unique_rows
from gpserve.gp.parameters import ParameterSpec
from gpserve.gp.progress import Progress
from gpserve.gp.solvers import Posterior, select_solver
from gpserve.gp.training.fit import fit
from gpserve.preprocessing.features import Feature
from gpserve.schemas.training import FitOptions
from gpserve.specification.fit_config import build_fit_config


@dataclass(frozen=True)
class ColumnGPConfig:
    """How to fit a `ColumnGP`, and how much to spend on it."""

    options: FitOptions
    min_noise_variance: float
    max_optimisation_rows: int
    """The hyperparameters are fitted to this many distinct rows, from the start of X."""
    max_exact_rows: int
    """With more rows: the Vecchia solver, or only this many rows if the kernel rules that out."""
    neighbour_count: int
    """Of the Vecchia solver."""


@dataclass(frozen=True)
class ColumnGP:
    """y = f(x) + ε, where ε has the variance `noise_variance` × the row's noise scale."""

    _posterior: Posterior

    @property
    def noise_variance(self) -> float:
        return self._posterior.prior.noise_variance

    @property
    def nbytes(self) -> int:
        return self._posterior.nbytes

    def predict_moments(self, X: Array) -> tuple[Array, Array]:
        """The mean (q,) and the variance (q,) of f at the rows X (q, d), without noise."""
        return self._posterior.predict_moments(X)

    def predict_loo(self, max_rows: int) -> tuple[Array, Array]:
        """The leave-one-out mean and variance, noise included, of the first training rows."""
        return self._posterior.predict_held_out(
            np.arange(min(len(self._posterior.dataset.y), max_rows))
        )


def fit_column_gp(
    X: Array,
    y: Array,
    noise_scale: Array,
    features: Sequence[Feature],
    config: ColumnGPConfig,
    progress: Progress,
) -> ColumnGP:
    """Fit to complete rows X (n, d) in random order, with y (n,) and noise_scale (n,)."""
    noise = ParameterSpec("noise", lower=config.min_noise_variance)
    fit_config = replace(build_fit_config(config.options, features, X), noise=noise)
    # Duplicate rows would drive the fitted noise variance to zero.
    subset = np.sort(find_unique_rows(np.c_[X, y])[1])[: config.max_optimisation_rows]
    prior = fit(X[subset], y[subset], fit_config, progress, noise_scale[subset]).posterior.prior
    if len(X) > config.max_exact_rows and prior.kernel.is_local:
        dataset = Dataset.from_rows(X, y, noise_scale)
        state = {"neighbours": config.neighbour_count}
        return ColumnGP(select_solver("vecchia", len(X)).from_state(prior, dataset, state, {}))
    rows = slice(config.max_exact_rows)
    dataset = Dataset.from_rows(X[rows], y[rows], noise_scale[rows])
    return ColumnGP(select_solver("exact", len(X))().build_posterior(prior, dataset))
