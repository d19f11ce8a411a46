"""The global and local Gaussian imputers, whose predictions are the inputs of a column's GP."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpserve.gp.arrays import Array
from gpserve.imputation.gaussian_em import Gaussian, fit_shrunk_gaussian
from gpserve.imputation.local_gaussian import LocalGaussian, LocalPrediction, fit_local_gaussian
from gpserve.imputation.standardisation import Standardiser

# Added to the ratio of local to global variance, to bound its logarithm from below.
_VARIANCE_RATIO_OFFSET = 0.05


class StackingFeatures(NamedTuple):
    """The baseline predictions for q rows whose target cell is masked."""

    X: Array
    """The rows with the target cell masked, shape (q, d)."""
    means: Array
    """Of every standardised cell under the global Gaussian, shape (q, p)."""
    variances: Array
    local: LocalPrediction
    """With k = 3 weightings, or k = 0 without a local Gaussian."""

    def compute_corrections(self, column: int) -> Array:
        """The local means minus the global mean of a standardised column, shape (q, k)."""
        return self.local.means[:, :, column] - self.means[:, [column]]

    def build_variance_features(self, column: int) -> Array:
        """The regressors of the log variance: 1, the baselines' log variances, the missing mask."""
        global_variance = self.variances[:, [column]]
        ratios = self.local.variances[:, :, column] / global_variance + _VARIANCE_RATIO_OFFSET
        intercept = np.ones_like(global_variance)
        return np.hstack([intercept, np.log(global_variance), np.log(ratios), np.isnan(self.X)])


@dataclass(frozen=True)
class BaselineImputers:
    standardiser: Standardiser
    target: int
    """The index of the feature to impute."""
    gaussian: Gaussian
    local_gaussian: LocalGaussian | None
    """None where it does not improve on the global Gaussian."""

    def predict_features(self, X: Array, leave_one_out: bool = False) -> StackingFeatures:
        """With `leave_one_out`, X starts with the reference rows, and each excludes itself."""
        X = X.copy()
        X[:, self.target] = np.nan
        Z, rows = self.standardiser.encode_rows(X), np.arange(len(X))
        if self.local_gaussian is None:
            empty = np.zeros((len(Z), 0, Z.shape[1]))
            local = LocalPrediction(empty, empty, np.zeros((len(Z), 0)))
        else:
            excluded = np.where(leave_one_out & (rows < len(self.local_gaussian.means)), rows, -1)
            label_count = len(self.standardiser.features[self.target].categories)
            local = self.local_gaussian.predict_rows(Z, excluded, label_count)
        return StackingFeatures(X, *self.gaussian.predict_missing(Z), local)

    def complete_rows(self, features: StackingFeatures, local_weights: Array) -> Array:
        """The rows (q, d) imputed by the global mean plus the weighted local corrections.

        The target gets the global mean alone. A local mean would leak a training row's value,
        through the shift that leaving the row out causes.
        """
        corrections = local_weights @ (features.local.means - features.means[:, None])
        is_input = self.standardiser.feature_indices != self.target
        return self.standardiser.fill_missing(features.X, features.means + corrections * is_input)


def fit_baseline_imputers(standardiser: Standardiser, target: int, X: Array) -> BaselineImputers:
    """Fit to rows X in which `target` is observed. EM converges slowly if it is mostly missing."""
    labels = X[:, target] if standardiser.features[target].categories else np.zeros(len(X))
    gaussian = fit_shrunk_gaussian(Z := standardiser.encode_rows(X))
    local_gaussian = fit_local_gaussian(gaussian, Z, labels.astype(np.int64))
    return BaselineImputers(standardiser, target, gaussian, local_gaussian)
