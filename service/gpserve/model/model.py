"""A trained model: one GP for each target, and the encoding of the user's table."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from gpserve.gp.arrays import Array, Indices
from gpserve.gp.likelihoods import Likelihood
from gpserve.gp.solvers import Posterior
from gpserve.imputation.imputer import Imputer
from gpserve.model.feature_scaling import FeatureScaling
from gpserve.model.input_support import InputSupport
from gpserve.model.rows import select_labelled
from gpserve.model.two_level_features import find_two_level_columns
from gpserve.preprocessing.encoding import Encoding, Rows
from gpserve.schemas.summary import Description
from gpserve.schemas.training import FitOptions, TrainOptions
from gpserve.specification.fit_config import is_automatic
from gpserve.specification.kernels import count_categories

if TYPE_CHECKING:
    from gpserve.model.components.components import PrincipalComponents

# For estimates of time, which decide where a query runs but never change its answer.
_SECONDS_PER_OPERATION = 1e-10
_OVERHEAD_OPERATIONS = 2000
_GRADIENT_COST_FACTOR = 4


@dataclass(frozen=True, eq=False)
class Target:
    posterior: Posterior
    """Of the latent function on the scaled features, given the rows that have this target."""
    likelihood: Likelihood
    aggregated_row_count: int
    """How many of those rows were aggregated by unique input. Each later row is its own input."""


@dataclass(frozen=True, eq=False)
class Model:
    encoding: Encoding
    options: TrainOptions
    """As requested. Noise that is known per row is in `rows`, and here an empty list."""
    rows: Rows
    imputed_inputs: Array
    """`rows.X` with its missing values imputed, in the user's units."""
    scaling: FeatureScaling
    """From the user's units to the inputs of every target's posterior."""
    fitted_row_count: int
    """How many rows there were when the hyperparameters and the imputer were last fitted."""
    imputer: Imputer
    targets: tuple[Target, ...] | PrincipalComponents
    description: Description

    @property
    def components(self) -> PrincipalComponents | None:
        """The joint model of the targets, unless they are independent."""
        return None if isinstance(self.targets, tuple) else self.targets

    @property
    def fitted_model(self) -> Model:
        """The model whose targets are the GPs that were fitted: this one, or that of the scores."""
        return self if self.components is None else self.components.score_model

    @cached_property
    def labelled_inputs(self) -> Array:
        """`imputed_inputs` without the failed runs, which have no target."""
        return self.imputed_inputs[select_labelled(self.rows)]

    @cached_property
    def input_bounds(self) -> tuple[Array, Array]:
        """The minimum and the maximum training value of each feature, shapes (d,)."""
        return self.labelled_inputs.min(axis=0), self.labelled_inputs.max(axis=0)

    @cached_property
    def input_support(self) -> InputSupport:
        coordinates = self.scaling.coordinates
        return InputSupport.from_inputs(
            self.scaling.forward(self.labelled_inputs),
            count_categories(self.encoding.features),
            coordinates.columns if coordinates and coordinates.is_spherical else None,
        )

    @cached_property
    def two_level_columns(self) -> Indices:
        """The numeric features whose missing values are rounded to one of their two levels."""
        features = self.encoding.features
        columns = find_two_level_columns(self.labelled_inputs, features)
        return columns if is_automatic(self.options) else columns[:0]

    @cached_property
    def smoothness(self) -> int:
        """How many times, up to 2, every target's mean can be differentiated."""
        return min(target.posterior.prior.kernel.smoothness for target in self.fitted_model.targets)

    @cached_property
    def nbytes(self) -> int:
        if self.components:
            return self.components.nbytes
        posteriors = sum(target.posterior.nbytes for target in self.targets)
        return 2 * self.rows.X.nbytes + self.rows.y.nbytes + posteriors

    @cached_property
    def unique_input_count(self) -> int:
        """The largest over the targets."""
        return max(len(target.posterior.dataset.aggregated) for target in self.fitted_model.targets)

    @cached_property
    def conditioning_size(self) -> int:
        """The most inputs that any prediction is conditioned on."""
        return max(target.posterior.conditioning_size for target in self.fitted_model.targets)

    @cached_property
    def _operations_per_point(self) -> list[float]:
        """For the mean alone, and with variances. Most likelihoods need both for their mean."""
        if self.components:
            combination = len(self.components) * _OVERHEAD_OPERATIONS
            return [self.fitted_model._operations_per_point[True] + combination] * 2
        return [
            sum(
                _OVERHEAD_OPERATIONS
                + target.posterior.count_operations(variance or not target.likelihood.is_identity)
                for target in self.targets
            )
            for variance in (False, True)
        ]

    def count_operations(self, point_count: int, outputs: Collection[str]) -> float:
        """About how many floating-point operations a prediction at complete points takes."""
        per_point = self._operations_per_point[len(outputs) > 1 or "mean" not in outputs]
        has_gradients = "gradient" in outputs or "variance_gradient" in outputs
        return point_count * per_point * (_GRADIENT_COST_FACTOR if has_gradients else 1)

    def estimate_seconds(self, point_count: int, outputs: Collection[str]) -> float:
        return self.count_operations(point_count, outputs) * _SECONDS_PER_OPERATION


def create_imputer(encoding: Encoding, options: TrainOptions, rows: Rows) -> Imputer:
    X = rows.X[select_labelled(rows)]
    return Imputer(X, encoding.features, options.imputer or FitOptions(seed=options.seed))


def select_observed(y: Array) -> slice | NDArray[np.bool_]:
    """An index of the rows that have this target, which makes no copy if all do."""
    missing = np.isnan(y)
    return ~missing if missing.any() else slice(None)
