"""A log-linear model of the variance of prediction errors."""

from dataclasses import dataclass

import numpy as np

from gpserve.gp.arrays import Array

_RIDGE_PENALTY = 30.0
_ITERATION_COUNT = 30
# Bounds the influence of one row: its squared error over its modelled variance.
_MAX_ERROR_RATIO = 50.0


@dataclass(frozen=True)
class VarianceModel:
    """σ² = exp(features · coefficients), clipped to its range on the training rows."""

    coefficients: Array
    min_log_variance: float
    max_log_variance: float

    def predict_variance(self, features: Array) -> Array:
        log_variances = features @ self.coefficients
        return np.exp(np.clip(log_variances, self.min_log_variance, self.max_log_variance))


def fit_variance_model(features: Array, squared_errors: Array, prior_mean: Array) -> VarianceModel:
    """A gamma regression by Fisher scoring, with a ridge penalty centred on `prior_mean`.

    The first column of features (n, k) is the intercept, which is not penalised.
    """
    squared_errors = squared_errors + 1e-3 * np.median(squared_errors) + 1e-12
    coefficients = prior_mean.copy()
    penalty = np.diag(np.r_[1e-9, np.full(len(prior_mean) - 1, _RIDGE_PENALTY)])
    coefficients[0] = np.log(np.mean(squared_errors / np.exp(features @ coefficients)))
    inverse_information = np.linalg.inv(features.T @ features + penalty)
    for _ in range(_ITERATION_COUNT):
        ratios = np.minimum(squared_errors / np.exp(features @ coefficients), _MAX_ERROR_RATIO)
        gradient = (ratios - 1) @ features - penalty @ (coefficients - prior_mean)
        step = inverse_information @ gradient
        coefficients += step / max(2.0, np.abs(features @ step).max())
    log_variances = features @ coefficients
    return VarianceModel(coefficients, log_variances.min(), log_variances.max())
