"""Trial fits on a subset of a target's rows, and the criterion that compares them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from gpserve.gp.arrays import Array, Indices
from gpserve.gp.dataset import Dataset, find_unique_rows
from gpserve.gp.likelihoods import Likelihood
from gpserve.gp.solvers import MAX_EXACT_INPUTS, Posterior
from gpserve.gp.solvers.promotion import MAX_TRANSITION_INPUTS
from gpserve.gp.training.config import FitConfig
from gpserve.gp.training.pilot import PilotFit
from gpserve.model.rows import sample_rows
from gpserve.model.selection.structures import build_pilot_config
from gpserve.model.target_fit import TargetData
from gpserve.preprocessing.features import Feature
from gpserve.schemas.training import TrainOptions

# With fewer rows nothing is chosen but the stationary kernel.
MIN_ROWS = 20
# Scales are compared on at most this many unique inputs. With 256, the choice was erratic on the
# benchmark `tables`.
SCALE_INPUTS = 450
# A subset has at most this many rows for each of its inputs.
_MAX_ROWS_PER_INPUT = 4
# A subset can miss the 1% of rows that decide between two transforms, such as exact zeros.
_MAX_VALIDATION_ROWS = 4 * SCALE_INPUTS
# A hundredth of a nat for each input of the subset.
_MAX_STEP_PENALTY = 0.01 * SCALE_INPUTS


def select_subset(input_index: Indices, input_count: int) -> Indices:
    """Rows of the first `input_count` unique inputs, which are a random subset."""
    rows = np.flatnonzero(input_index < input_count)
    return rows[sample_rows(len(rows), _MAX_ROWS_PER_INPUT * input_count)]


def select_validation_rows(input_index: Indices) -> Indices:
    """Rows that no subset contains. Only a large table has any."""
    rows = np.flatnonzero(input_index >= MAX_EXACT_INPUTS)
    return rows[sample_rows(len(rows), _MAX_VALIDATION_ROWS)]


def compute_step_penalty(input_count: int) -> float:
    """The extra nats that each log feature, and each stronger transform, costs on a large table.

    The trial's smooth fit to a few hundred rows resembles the final model less as the table grows.
    A narrow gain then depends on the subset, and on protein it cost up to 5% of RMSE and CRPS.
    """
    input_counts = MAX_EXACT_INPUTS, MAX_TRANSITION_INPUTS
    return float(np.interp(input_count, input_counts, (0.0, _MAX_STEP_PENALTY)))


def compute_loss(posterior: Posterior, likelihood: Likelihood, y: Array, dof: float) -> float:
    """The criterion: the leave-one-out NLL of y in the user's units, plus a nat per parameter.

    Leaving a row out does not refit the `dof` hyperparameters, hence Akaike's penalty for them.
    """
    rows = np.flatnonzero(posterior.find_predictable_rows(np.arange(len(y))))
    distribution = likelihood.predict_distribution(*posterior.predict_held_out(rows), 0.0)
    return float(np.nan_to_num(distribution.compute_nll(y[rows]).sum(), nan=np.inf)) + dof


@dataclass(frozen=True, eq=False)
class Subset:
    features: Sequence[Feature]
    options: TrainOptions
    X: Array
    y: Array
    noise_scale: Array | None
    unique_rows: tuple[Indices, Indices]

    @classmethod
    def from_target(cls, data: TargetData, options: TrainOptions, rows: Indices) -> Self:
        X, noise_scale = data.X[rows], None if data.known_noise is None else data.known_noise[rows]
        unique_rows = find_unique_rows(X, options.seed)
        return cls(data.features, options, X, data.y[rows], noise_scale, unique_rows)

    @cached_property
    def _pilot_config(self) -> FitConfig:
        return build_pilot_config(self.options, self.features, self.X)

    def build_dataset(self, likelihood: Likelihood) -> Dataset:
        z = likelihood.to_latent(self.y)
        return Dataset.from_rows(self.X, z, self.noise_scale, self.unique_rows)

    def run_trial(
        self, likelihood: Likelihood, start: Trial | None = None, optimise: bool = True
    ) -> Trial:
        """The pilot kernel under this likelihood, optimised from `start` or with its values."""
        pilot = PilotFit.from_config(
            self.build_dataset(likelihood),
            self._pilot_config,
            start.pilot if start else None,
            optimise,
        )
        return Trial(self, likelihood, pilot)

    def with_inputs(self, X: Array) -> Self:
        """The same rows, with their features on other scales."""
        return replace(self, X=X)


@dataclass(frozen=True, eq=False)
class Trial:
    subset: Subset
    likelihood: Likelihood
    pilot: PilotFit

    @cached_property
    def loss(self) -> float:
        dof = self.pilot.estimate.effective_dof
        return compute_loss(self.pilot.posterior, self.likelihood, self.subset.y, dof)

    def compute_pooled_loss(self, X: Array, y: Array) -> float:
        """`loss`, averaged with the NLL of further rows X (q, d), and for as many rows as it."""
        posterior, row_count = self.pilot.posterior, len(self.subset.y)
        predicted = self.likelihood.predict_distribution(
            *posterior.predict_moments(X), posterior.predict_noise(X)
        )
        nll = float(np.nan_to_num(predicted.compute_nll(y).sum(), nan=np.inf))
        return (self.loss + nll) * row_count / (row_count + len(y))
