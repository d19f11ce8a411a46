"""Fitting one target, once its likelihood and its candidate kernels are chosen."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gpserve.gp.arrays import Array, Indices
from gpserve.gp.distributions import PredictiveDistribution
from gpserve.gp.likelihoods import Likelihood
from gpserve.gp.progress import Progress
from gpserve.gp.solvers import Posterior
from gpserve.gp.training.config import FitConfig, FitResult
from gpserve.gp.training.fit import fit
from gpserve.model.held_out import predict_held_out
from gpserve.model.incomplete_rows import IncompleteRows, fit_with_imputation_noise
from gpserve.model.model import Target
from gpserve.preprocessing.features import Feature
from gpserve.preprocessing.fidelity import Fidelity
from gpserve.preprocessing.targets import Classes


@dataclass(frozen=True, eq=False)
class TargetData:
    """The n rows that have one target."""

    features: tuple[Feature, ...]
    X: Array
    """Imputed and scaled, shape (n, d)."""
    y: Array
    """In the user's units."""
    known_noise: Array | None
    unique_rows: tuple[Indices, Indices]
    """`find_unique_rows(X, seed)`."""
    incomplete: IncompleteRows | None = None
    """Present if imputed values are to count as extra noise."""
    classes: Classes | None = None
    """The labels of 0 and 1, if the target was Boolean or text."""
    time_column: int | None = None
    fidelity: Fidelity | None = None
    previous_outliers: Indices = field(default_factory=lambda: np.arange(0))
    """Those of the model whose hyperparameters are kept, as indices among these rows."""

    def select_rows(self, is_selected: NDArray[np.bool_]) -> Self:
        rows = np.flatnonzero(is_selected)
        # The unique inputs keep their order, which is pseudo-random already.
        _, first_rows, input_index = np.unique(
            self.unique_rows[0][rows], return_index=True, return_inverse=True
        )
        return replace(
            self,
            X=self.X[rows],
            y=self.y[rows],
            known_noise=None if self.known_noise is None else self.known_noise[rows],
            unique_rows=(input_index, first_rows),
            incomplete=None if self.incomplete is None else self.incomplete[rows],
        )


@dataclass(frozen=True, eq=False)
class TargetFit:
    result: FitResult
    likelihood: Likelihood
    outliers: Indices = field(default_factory=lambda: np.arange(0))
    """Indices among the target's rows."""
    summary_fields: Mapping[str, Any] = field(default_factory=dict)
    """Fields of the target's summary that only the selection knows."""
    notes: tuple[str, ...] = ()

    def to_target(self) -> Target:
        posterior = self.result.posterior
        return Target(posterior, self.likelihood, len(posterior.dataset.y))

    def predict_loo(self, rows: Indices) -> PredictiveDistribution:
        return predict_held_out(self.to_target(), rows)


def fit_target(
    data: TargetData,
    likelihood: Likelihood,
    config: FitConfig,
    progress: Progress,
    previous: Posterior | None = None,
    noise_scale: Array | None = None,
) -> TargetFit:
    """`noise_scale` replaces the known noise, and `previous` is a fit to start from."""
    z = likelihood.to_latent(data.y)
    noise_scale = data.known_noise if noise_scale is None else noise_scale
    if data.incomplete is None:
        result = fit(data.X, z, config, progress, noise_scale, data.unique_rows, previous)
    else:
        result = fit_with_imputation_noise(
            data.incomplete, data.X, z, noise_scale, config, progress, previous
        )
    return TargetFit(result, likelihood)
