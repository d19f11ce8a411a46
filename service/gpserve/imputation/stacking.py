"""The stacked regression of one standardised column.

A GP on the completed rows learns the residual of the global Gaussian, and is stacked with the local
Gaussians by their leave-one-out errors. No input depends on the value that it predicts, so the
variances are calibrated. A component whose gain could be due to chance is omitted, which makes
linear tables both more accurate and faster to impute.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from gpserve.gp.arrays import Array
from gpserve.gp.progress import Progress
from gpserve.imputation.baseline_imputers import BaselineImputers, StackingFeatures
from gpserve.imputation.column_gp import ColumnGP, ColumnGPConfig, fit_column_gp
from gpserve.imputation.lack_of_fit import detect_structure
from gpserve.imputation.variance_model import VarianceModel, fit_variance_model

_MAX_VALIDATION_ROWS = 1_300
_MAX_PILOT_ROWS = 500
# With fewer rows the lack-of-fit test has little power, and a GP costs little.
_MIN_TEST_ROWS = 100
# The gains in log likelihood, in nats, that a component must exceed. As in Akaike's criterion, the
# GP pays for each lengthscale, because they are fitted to the validation rows.
_MIN_LOCAL_GAIN = 4.0
_MIN_GP_GAIN_PER_FEATURE = 1.0
# Keeps the logarithm of a standardised variance finite.
_MIN_VARIANCE = 1e-100


class Stack(NamedTuple):
    """A weighted sum of corrections to the global mean, with a model of its squared error."""

    weights: Array
    variance_model: VarianceModel


class GPStage(NamedTuple):
    gp: ColumnGP
    """In the column's units, like the parameters of a kernel that the user specifies."""
    weights: Array
    """Of the local corrections, then of the GP's mean."""
    calibration: VarianceModel
    """The ratio of the prediction's variance to the GP's."""


@dataclass(frozen=True)
class StackedRegression:
    """The model of one standardised column: a number, or the indicator of one category."""

    column: int
    baseline: Stack
    """Of the local Gaussians. It also gives the GP's inputs and each row's noise scale."""
    gp_stage: GPStage | None
    row_count: int

    def predict_moments(
        self, baselines: BaselineImputers, features: StackingFeatures
    ) -> tuple[Array, Array]:
        """The standardised mean (q,) and variance (q,)."""
        mean = features.means[:, self.column]
        corrections = features.compute_corrections(self.column)
        variance_features = features.build_variance_features(self.column)
        variance = self.baseline.variance_model.predict_variance(variance_features)
        n, p = self.row_count, features.means.shape[1]
        # The variances were measured on the rows that the Gaussian and the weights were fitted to.
        variance_inflation = (1 + min(p / n, 1.0)) ** 2
        if self.gp_stage is None:
            # As in linear regression, the variance grows with the row's leverage.
            leverage = (n + baselines.gaussian.compute_mahalanobis(features.means)) / (n + p)
            return (
                mean + corrections @ self.baseline.weights,
                variance_inflation * leverage * variance,
            )
        gp, weights, calibration = self.gp_stage
        std = baselines.standardiser.scales[baselines.target].std
        residual, gp_variance = gp.predict_moments(
            baselines.complete_rows(features, self.baseline.weights)
        )
        variance = np.maximum((gp_variance + gp.noise_variance * variance) / std**2, _MIN_VARIANCE)
        variance *= calibration.predict_variance(np.c_[variance_features, np.log(variance)])
        return mean + np.c_[corrections, residual / std] @ weights, variance_inflation * variance


def select_baselines(baselines: BaselineImputers, X: Array) -> BaselineImputers:
    """Drop the local Gaussian if it predicts a numeric target no better on the first rows of X."""
    standardiser, X = baselines.standardiser, X[:_MAX_PILOT_ROWS]
    if standardiser.features[baselines.target].categories:
        return baselines
    column = int(np.searchsorted(standardiser.feature_indices, baselines.target))
    global_only, values = (
        replace(baselines, local_gaussian=None),
        standardiser.encode_rows(X)[:, column],
    )

    def compute_log_likelihood(candidate: BaselineImputers) -> float:
        features = candidate.predict_features(X, leave_one_out=True)
        residuals = values - features.means[:, column]
        stack = _fit_baseline_stack(features, column, residuals)
        errors = residuals - features.compute_corrections(column) @ stack.weights
        variances = stack.variance_model.predict_variance(features.build_variance_features(column))
        return -0.5 * float(np.sum(errors**2 / variances + np.log(variances)))

    gain = compute_log_likelihood(baselines) - compute_log_likelihood(global_only)
    return baselines if gain > _MIN_LOCAL_GAIN else global_only


def fit_stacked_regression(
    baselines: BaselineImputers,
    features: StackingFeatures,
    column: int,
    values: Array,
    config: ColumnGPConfig,
    is_gp_required: bool,
    progress: Progress,
) -> StackedRegression:
    """Fit to the standardised `values` (n,) of `column` and the rows' leave-one-out `features`."""
    standardiser, residuals = baselines.standardiser, values - features.means[:, column]
    std = standardiser.scales[baselines.target].std
    baseline = _fit_baseline_stack(features, column, residuals)
    variance_features = features.build_variance_features(column)
    noise_scales = baseline.variance_model.predict_variance(variance_features)
    without_gp = StackedRegression(column, baseline, None, len(values))
    if not is_gp_required and _is_linear(baselines, features, residuals / np.sqrt(noise_scales)):
        return without_gp
    inputs = baselines.complete_rows(features, baseline.weights)
    gp = fit_column_gp(
        inputs, residuals * std, noise_scales, standardiser.features, config, progress
    )

    mean, variance = gp.predict_loo(_MAX_VALIDATION_ROWS)
    rows = slice(len(mean))
    residuals, local_corrections = residuals[rows], features.compute_corrections(column)[rows]
    corrections = np.c_[local_corrections, mean / std]
    weights = _fit_stacking_weights(corrections, residuals, features.variances[rows, column])
    squared_errors = (residuals - corrections @ weights) ** 2
    baseline_errors = (residuals - local_corrections @ baseline.weights) ** 2
    error_sums = (np.stack([baseline_errors, squared_errors]) + _MIN_VARIANCE) @ (
        1 / noise_scales[rows]
    )
    gain = 0.5 * len(residuals) * np.log(error_sums[0] / error_sums[1])
    if not is_gp_required and gain <= _MIN_GP_GAIN_PER_FEATURE * inputs.shape[1]:
        return without_gp
    variance = np.maximum(variance / std**2, _MIN_VARIANCE)
    variance_features = np.c_[variance_features[rows], np.log(variance)]
    prior_mean = np.zeros(variance_features.shape[1])
    calibration = fit_variance_model(variance_features, squared_errors / variance, prior_mean)
    return StackedRegression(column, baseline, GPStage(gp, weights, calibration), len(values))


def _is_linear(baselines: BaselineImputers, features: StackingFeatures, residuals: Array) -> bool:
    """Whether the global Gaussian's normalised `residuals` (n,) leave a GP nothing to learn."""
    if baselines.local_gaussian or len(residuals) < _MIN_TEST_ROWS:
        return False
    # The test sees only the categories that have an indicator, whereas a GP sees all.
    pairs = zip(baselines.standardiser.features, baselines.standardiser.scales, strict=True)
    if any(len(feature.categories) > len(scale.codes) + 1 for feature, scale in pairs):
        return False
    return not detect_structure(features.means, residuals)


def _fit_baseline_stack(features: StackingFeatures, column: int, residuals: Array) -> Stack:
    corrections = features.compute_corrections(column)
    variance_features = features.build_variance_features(column)
    weights = _fit_stacking_weights(corrections, residuals, features.variances[:, column])
    # The prior mean makes a row's variance proportional to that under the global Gaussian.
    prior_mean = np.eye(variance_features.shape[1])[1]
    squared_errors = (residuals - corrections @ weights) ** 2
    return Stack(weights, fit_variance_model(variance_features, squared_errors, prior_mean))


def _fit_stacking_weights(corrections: Array, residuals: Array, variances: Array) -> Array:
    """Weighted least squares of residuals (n,) on corrections (n, k), with w ≥ 0 and Σw ≤ 1."""
    if not corrections.shape[1]:
        return np.zeros(0)
    row_weights = variances**-0.5
    weights = nnls(corrections * row_weights[:, None], residuals * row_weights, maxiter=1000)[0]
    return np.asarray(weights / max(weights.sum(), 1.0))
