"""The regression of one feature on the observed cells of a row, in the user's units."""

from dataclasses import dataclass

import numpy as np

from gpserve.gp.arrays import TINY, Array
from gpserve.gp.progress import Progress
from gpserve.imputation.baseline_imputers import (
    BaselineImputers,
    StackingFeatures,
    fit_baseline_imputers,
)
from gpserve.imputation.column_gp import ColumnGPConfig
from gpserve.imputation.log_scale import ColumnTransforms
from gpserve.imputation.outliers import Mask
from gpserve.imputation.stacking import StackedRegression, fit_stacked_regression, select_baselines
from gpserve.imputation.standardisation import ColumnScale, Standardiser
from gpserve.schemas.training import FitOptions

MAX_REFERENCE_ROWS = 2_000
_MAX_CATEGORY_REGRESSIONS = 4
# A category with a smaller fraction of the rows is predicted by the local label frequencies.
_MIN_CATEGORY_FRACTION = 0.03
# As a fraction of the baselines' error. Columns with few distinct values would drive it to zero.
_MIN_NOISE_FRACTION = 1e-4
# A regression of an indicator may fall below 0, but rules out no category.
_MIN_PROBABILITY = 1e-3
_NEIGHBOUR_COUNT = 50
# Every column may need a GP, so a wider table spends fewer rows on each one's hyperparameters.
_OPTIMISATION_CELLS = 5_000
_OPTIMISATION_ROW_RANGE = (500, 1_000)
# With more features, the optimisation rows are too few to tell kernels apart.
_MAX_KERNEL_SELECTION_FEATURES = 16


@dataclass(frozen=True)
class ColumnRegressor:
    transforms: ColumnTransforms
    scale: ColumnScale
    """Of the target in the user's units."""
    baselines: BaselineImputers
    """These and the regressions work on transformed rows."""
    regressions: tuple[StackedRegression, ...]

    @property
    def nbytes(self) -> int:
        stages = (regression.gp_stage for regression in self.regressions)
        gp_bytes = sum(stage.gp.nbytes for stage in stages if stage)
        local_gaussian = self.baselines.local_gaussian
        local_bytes = 2 * local_gaussian.means.nbytes if local_gaussian else 0
        return gp_bytes + local_bytes + 2 * self.baselines.gaussian.covariance.nbytes

    def predict_values(self, X: Array) -> tuple[Array, Array]:
        """The value (q,) and the variance (q,) of the target in each row of X."""
        scale = self.scale
        if len(scale.codes):
            (probabilities,) = self.predict_probabilities(X)
            return probabilities.argmax(axis=1).astype(np.float64), 1 - probabilities.max(axis=1)
        mean, variance = self._predict_moments(0, self._predict_baselines(X))
        if self.regressions[0].row_count == 1:
            # One observation has no sample variance, so its magnitude sets the variance.
            return mean, np.full(len(X), scale.mean[0] ** 2 or 1.0)
        # A value leaves the observed range only by as much as mean ± std does.
        std, (low, high) = np.sqrt(variance), scale.observed_range
        value = mean.clip(np.minimum(low, mean + std), np.maximum(high, mean - std))
        variance += (value - mean) ** 2
        width = np.maximum(high, mean) - np.minimum(low, mean)
        return value.clip(*scale.bounds), np.minimum(variance, width**2 if high > low else np.inf)

    def predict_probabilities(self, X: Array) -> tuple[Array]:
        """Shape (q, categories): the most frequent by regression, the rest by local frequency."""
        features, count = self._predict_baselines(X), len(self.regressions)
        codes = self.scale.codes[:count].astype(int)
        means = [self._predict_moments(index, features)[0] for index in range(count)]
        fitted = np.column_stack(means).clip(_MIN_PROBABILITY, 1)
        probabilities = features.local.label_frequencies + 1e-6
        probabilities[:, codes] = 0.0
        remainder = (1 - fitted.sum(axis=1, keepdims=True)).clip(_MIN_PROBABILITY)
        probabilities *= remainder / probabilities.sum(axis=1, keepdims=True).clip(TINY)
        probabilities[:, codes] = fitted
        return (probabilities / probabilities.sum(axis=1, keepdims=True),)

    def _predict_baselines(self, X: Array) -> StackingFeatures:
        return self.baselines.predict_features(self.transforms.transform_rows(X))

    def _predict_moments(self, index: int, features: StackingFeatures) -> tuple[Array, Array]:
        """The mean and the variance by `regressions[index]`, in the user's units."""
        mean, variance = self.regressions[index].predict_moments(self.baselines, features)
        scale = self.baselines.standardiser.scales[self.baselines.target]
        mean, variance = scale.mean[index] + scale.std * mean, scale.std**2 * variance
        log_scale = self.transforms.scales[self.baselines.target]
        return log_scale.compute_moments(mean, variance) if log_scale else (mean, variance)


def is_automatic(options: FitOptions) -> bool:
    """Whether the options leave the model open: its kernel, scales and outlier handling."""
    return options.kernel == "auto" and options.search is None


def fit_column_regressor(
    X: Array,
    mask: Mask | None,
    standardiser: Standardiser,
    target: int,
    transforms: ColumnTransforms,
    options: FitOptions,
    max_exact_rows: int,
    progress: Progress,
) -> ColumnRegressor:
    """Fit to rows X (n, d) with `target` observed, in random order.

    The first rows are the baselines' reference rows. The regressions are trained with the cells of
    `mask` (n, d) treated as missing.
    """
    user_scale = standardiser.scales[target]
    standardiser, X = (
        transforms.transform_standardiser(standardiser, X),
        transforms.transform_rows(X),
    )
    baselines = fit_baseline_imputers(standardiser, target, X[:MAX_REFERENCE_ROWS])
    if mask is not None:
        X = np.where(mask, np.nan, X)
    baselines = select_baselines(baselines, X)
    features, Z = baselines.predict_features(X, leave_one_out=True), standardiser.encode_rows(X)
    scale, is_gp_required = standardiser.scales[target], not is_automatic(options)
    # Indicators carry too little information about smoothness to select a kernel.
    if not is_gp_required and (len(scale.codes) or X.shape[1] > _MAX_KERNEL_SELECTION_FEATURES):
        options = options.model_copy(update={"kernel": "matern32"})
    row_limit = int(np.clip(_OPTIMISATION_CELLS // X.shape[1], *_OPTIMISATION_ROW_RANGE))
    config = ColumnGPConfig(
        options,
        min_noise_variance=_MIN_NOISE_FRACTION * scale.std**2,
        max_optimisation_rows=min(200 + len(X) // 10, row_limit),
        max_exact_rows=max_exact_rows,
        neighbour_count=_NEIGHBOUR_COUNT,
    )
    is_frequent = scale.mean[1:_MAX_CATEGORY_REGRESSIONS] >= _MIN_CATEGORY_FRACTION
    columns = np.flatnonzero(standardiser.feature_indices == target)[: 1 + is_frequent.sum()]
    regressions = tuple(
        fit_stacked_regression(
            baselines, features, column, Z[:, column], config, is_gp_required, progress
        )
        for column in columns.tolist()
    )
    return ColumnRegressor(transforms, user_scale, baselines, regressions)
