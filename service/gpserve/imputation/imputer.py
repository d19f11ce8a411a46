"""Imputes the missing values of encoded rows, with one regressor for each incomplete column."""

import threading
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from gpserve.errors import InvalidInput
from gpserve.gp.arrays import Array, Indices
from gpserve.gp.progress import Progress, check_cancelled, ignore_progress
from gpserve.gp.threads import map_chunks
from gpserve.imputation.column_regressor import (
    MAX_REFERENCE_ROWS,
    ColumnRegressor,
    fit_column_regressor,
    is_automatic,
)
from gpserve.imputation.gaussian_em import fit_gaussian
from gpserve.imputation.log_scale import (
    ColumnTransforms,
    LogScale,
    fit_log_scale,
    select_transforms,
)
from gpserve.imputation.outliers import (
    Mask,
    create_infinite_fences,
    find_outliers,
    fit_outlier_fences,
    mask_outliers,
)
from gpserve.imputation.sampling import fit_censored_normal, sample_categories, sample_lognormal
from gpserve.imputation.standardisation import MAX_INPUT_COLUMNS, Standardiser, fit_standardiser
from gpserve.preprocessing.features import Feature
from gpserve.schemas.kernels import Combination, KernelChoice, Term
from gpserve.schemas.training import FitOptions

_MAX_TRAINING_ROWS = 20_000
_MAX_TRAINING_CELLS = 250_000
_MIN_OBSERVED_PER_COLUMN = 500
_MAX_EXACT_ROWS = 1_500
# The total size of the Cholesky factors of all columns.
_MAX_FACTOR_ELEMENTS = 25_000_000
# A column that is missing in fewer of the training rows is too rare to learn its absence from.
_MIN_MISSING_FRACTION = 0.03
_BATCH_SIZE = 5_000
# Past this ratio of variance to squared mean, few lognormal draws would carry all of the mean.
_MAX_LOGNORMAL_RELATIVE_VARIANCE = 9.0


class Imputer:
    """Cheap to construct: each component is fitted on first use, deterministically."""

    def __init__(self, X: Array, features: Sequence[Feature], options: FitOptions) -> None:
        self._X, self._features, self._options = X, tuple(features), options
        self._cache: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, threading.Lock] = {}

    @property
    def nbytes(self) -> int:
        """The approximate memory of the regressors and the arrays that have been computed."""
        entries = [*self._cache.values()]
        return sum(
            entry.nbytes for entry in entries if isinstance(entry, ColumnRegressor | np.ndarray)
        )

    def impute_rows(self, X: Array, progress: Progress = ignore_progress) -> tuple[Array, Array]:
        """X (n, d) with its missing values imputed, and their variances. Rows are independent.

        A category is imputed by its mode, and its variance is the probability of error.
        """
        values, variances = X.copy(), np.zeros(X.shape)
        columns = np.flatnonzero(np.isnan(X).any(axis=0)).tolist()
        if not columns:
            return values, variances
        fractions, progress_lock = np.zeros(len(columns)), threading.Lock()

        def report_progress(index: int, stage: str, fraction: float) -> None:
            check_cancelled()
            with progress_lock:
                fractions[index] = max(fractions[index], fraction)
                progress(stage, float(fractions.mean()))

        def impute_columns(chunk: slice) -> None:
            for index, j in enumerate(columns[chunk], chunk.start):
                rows = np.flatnonzero(np.isnan(X[:, j]))
                values[rows, j], variances[rows, j] = self._predict_column(
                    j, X, rows, ColumnRegressor.predict_values, partial(report_progress, index)
                )
                fractions[index] = 1.0

        # Columns are fitted in parallel. Once they are, a small query is faster without threads.
        is_fitted = all(self._is_fitted(j) for j in columns)
        map_chunks(impute_columns, len(columns), len(columns) if is_fitted else 1)
        return values, variances

    def find_outliers(self, X: Array) -> Mask:
        """The cells of X (n, d) that imputation ignores as gross outliers."""
        return find_outliers(X, self._outlier_bounds)

    def sample_completions(
        self, X: Array, normals: Array, imputed: tuple[Array, Array] | None = None
    ) -> Array:
        """Completions (s, n, d) of X, as a function of standard normals that broadcast to that.

        Categories are drawn in sequence, each conditional on the earlier ones. Numbers are then
        drawn jointly, with their own means and variances and the global Gaussian's correlation.
        `imputed` is the result of `impute_rows(X)`, if the caller has it.
        """
        shape = (len(normals) if normals.ndim == 3 else 1, *X.shape)
        completions = np.broadcast_to(X, shape).copy()
        incomplete = np.flatnonzero(np.isnan(X).any(axis=1))
        if not len(incomplete):
            return completions
        normals = np.broadcast_to(normals, shape)[:, incomplete].reshape(-1, shape[2])
        states, state_indices = self._sample_category_states(X[incomplete], normals)
        if imputed is None:
            means, variances = self.impute_rows(states)
        else:
            source_rows = np.empty(len(states), np.intp)
            source_rows[state_indices] = np.tile(incomplete, shape[0])
            means, variances = (moment[source_rows] for moment in imputed)
            changed = (np.isnan(states) != np.isnan(X[source_rows])).any(axis=1)
            means[changed], variances[changed] = self.impute_rows(states[changed])
        low, high = self._standardiser.bounds
        location, scale = fit_censored_normal(means, np.sqrt(variances), low, high)
        normals = self._correlate_normals(states, state_indices, normals)
        values = location[state_indices] + scale[state_indices] * normals
        for j in np.flatnonzero(np.isnan(states).any(axis=0)).tolist():
            if self._is_log_scaled(j):
                excess, variance = means[state_indices, j] - low[j], variances[state_indices, j]
                draws = (variance > 0) & (variance < _MAX_LOGNORMAL_RELATIVE_VARIANCE * excess**2)
                excess = sample_lognormal(excess[draws], variance[draws], normals[draws, j])
                values[draws, j] = low[j] + excess
        values = np.where(np.isnan(states)[state_indices], values.clip(low, high), values)
        completions[:, incomplete] = values.reshape(shape[0], -1, shape[2])
        return completions

    def _sample_category_states(self, X: Array, normals: Array) -> tuple[Array, Indices]:
        """The distinct rows of X (n, d) with categories drawn, and each draw's index into them.

        Draws (s·n of them) with equal categories share a state, which is predicted only once.
        """
        states, state_indices = X, np.arange(len(normals)) % len(X)
        for j, feature in enumerate(self._features):
            if feature.categories and (is_missing := np.isnan(states[:, j])).any():
                (probabilities,) = self._predict_column(
                    j, states, np.flatnonzero(is_missing), ColumnRegressor.predict_probabilities
                )
                codes, draws = states[state_indices, j], is_missing[state_indices]
                rows = (np.cumsum(is_missing) - 1)[state_indices[draws]]
                codes[draws] = sample_categories(probabilities, rows, normals[draws, j])
                pairs = np.c_[state_indices, codes]
                pairs, state_indices = np.unique(pairs, axis=0, return_inverse=True)
                states = states[pairs[:, 0].astype(int)]
                states[:, j] = pairs[:, 1]
        return states, state_indices

    def _correlate_normals(self, states: Array, state_indices: Indices, normals: Array) -> Array:
        """The normals (s·n, d), with the conditional correlation of each row's missing cells."""
        has_several_missing = np.isnan(states).sum(axis=1) > 1
        if not has_several_missing.any():
            return normals
        standardiser, correlated = self._standardiser, normals.copy()
        Z = standardiser.encode_rows(states, unseen_value=0.0)
        Z[~has_several_missing] = 0.0
        gaussian = self._get_or_compute(
            "gaussian", lambda: fit_gaussian(standardiser.encode_rows(self._training_data))
        )
        for rows, columns, covariance in gaussian.iterate_missing_blocks(Z):
            factors = np.linalg.cholesky(covariance)
            factors /= np.linalg.norm(factors, axis=2, keepdims=True)
            block_indices = np.full(len(states), -1)
            block_indices[rows] = np.arange(len(rows))
            draws = np.flatnonzero(block_indices[state_indices] >= 0)
            for batch in np.array_split(draws, 1 + len(draws) * factors[0].size // 2**22):
                check_cancelled()
                indices = block_indices[state_indices[batch]]
                cells = batch[:, None], standardiser.feature_indices[columns[indices]]
                correlated[cells] = np.matvec(factors[indices], normals[cells])
        return correlated

    def _predict_column(
        self,
        j: int,
        X: Array,
        rows: Indices,
        predict: Callable[[ColumnRegressor, Array], tuple[Array, ...]],
        progress: Progress = ignore_progress,
    ) -> list[Array]:
        """`predict` of column j for X[rows], each row by the regressor for its missing pattern."""
        inputs = self._select_inputs(j)
        X = mask_outliers(X[np.ix_(rows, inputs)], self._outlier_bounds[:, inputs])
        has_common_pattern = self._has_common_pattern(j, X)
        batches, results = [], []
        for augmented in (False, True):
            selected = np.flatnonzero(has_common_pattern != augmented)
            for start in range(0, len(selected), _BATCH_SIZE):
                progress(f"imputing {self._features[j].name}", 0.0)
                batches.append(batch := selected[start : start + _BATCH_SIZE])
                results.append(predict(self._get_regressor(j, augmented, progress), X[batch]))
        order = np.argsort(np.concatenate(batches))
        return [np.concatenate(arrays)[order] for arrays in zip(*results, strict=True)]

    def _has_common_pattern(self, j: int, X: Array) -> Mask:
        """Whether each row's missing columns, and their count, are common in j's training rows."""

        def summarise_patterns() -> tuple[Mask, float]:
            is_missing = np.isnan(self._select_training_data(j))
            is_common = is_missing.mean(axis=0) >= _MIN_MISSING_FRACTION
            return is_common | (self._select_inputs(j) == j), is_missing.sum(axis=1).max() + 1

        is_common, max_count = self._get_or_compute(("patterns", j), summarise_patterns)
        is_missing = np.isnan(X)
        has_rare_column = is_missing[:, ~is_common].any(axis=1)
        return np.asarray(~has_rare_column & (is_missing.sum(axis=1) <= max_count))

    def _get_regressor(self, j: int, augmented: bool, progress: Progress) -> ColumnRegressor:
        """Column j's regressor. The `augmented` one is trained with cells masked at random."""

        def fit_regressor() -> ColumnRegressor:
            inputs, X = self._select_inputs(j), self._select_training_data(j)
            if len(inputs) < len(self._features):
                _reject_feature_lists(self._options.kernel)
            standardiser = self._standardiser.select_features(inputs)
            target = int(np.searchsorted(inputs, j))
            transforms, mask = self._select_transforms(j), None
            if augmented:
                rng = np.random.default_rng(self._options.seed)
                mask = rng.random(X.shape) < rng.beta(1, 2, (len(X), 1))
                # Assigned by name, so that the result is invariant to the order of the columns.
                rank = np.argsort(np.argsort([feature.name for feature in standardiser.features]))
                mask = mask[:, rank] & (inputs != j)
            max_factor_rows = int((_MAX_FACTOR_ELEMENTS / len(self._features)) ** 0.5)
            max_exact_rows = min(_MAX_EXACT_ROWS, max_factor_rows)
            return fit_column_regressor(
                X, mask, standardiser, target, transforms, self._options, max_exact_rows, progress
            )

        return self._get_or_compute(("regressor", j, augmented), fit_regressor)

    def _is_fitted(self, j: int) -> bool:
        return any(("regressor", j, augmented) in self._cache for augmented in (False, True))

    def _select_transforms(self, j: int) -> ColumnTransforms:
        """The scales of column j's inputs in its regressors."""

        def compare_scales() -> ColumnTransforms:
            inputs = self._select_inputs(j)
            candidates = [self._get_log_scale(k) for k in inputs.tolist()]
            standardiser = self._standardiser.select_features(inputs)
            target = int(np.searchsorted(inputs, j))
            return select_transforms(
                self._select_training_data(j), standardiser, target, candidates
            )

        return self._get_or_compute(("transforms", j), compare_scales)

    def _is_log_scaled(self, j: int) -> bool:
        if self._get_log_scale(j) is None:
            return False
        target = int(np.searchsorted(self._select_inputs(j), j))
        return self._select_transforms(j).scales[target] is not None

    def _select_training_data(self, j: int) -> Array:
        """The training rows in which column j is observed, restricted to j's inputs."""
        X = self._training_data
        return X[np.ix_(~np.isnan(X[:, j]), self._select_inputs(j))]

    def _select_inputs(self, j: int) -> Indices:
        """Column j and its predictors: all columns or, in a wide table, the most associated."""
        if len(self._standardiser.feature_indices) <= MAX_INPUT_COLUMNS:
            return np.arange(len(self._features))
        association = self._get_or_compute(
            "association",
            lambda: self._standardiser.compute_association(self._training_data),
        )
        return self._standardiser.select_inputs(association[j], MAX_INPUT_COLUMNS)

    def _get_log_scale(self, j: int) -> LogScale | None:
        """The log scale that the regressors may choose for column j, if it is skewed."""
        if not is_automatic(self._options):
            return None
        return self._get_or_compute(
            ("log scale", j), lambda: fit_log_scale(self._training_data[:, j], self._features[j])
        )

    @property
    def _outlier_bounds(self) -> Array:
        """Shape (2, d). A cell outside them is an outlier."""
        if not is_automatic(self._options):
            return create_infinite_fences(len(self._features))
        return self._get_or_compute(
            "fences", lambda: fit_outlier_fences(self._X[self._training_rows], self._features)
        )

    @property
    def _standardiser(self) -> Standardiser:
        return self._get_or_compute(
            "standardiser",
            lambda: fit_standardiser(mask_outliers(self._X, self._outlier_bounds), self._features),
        )

    @property
    def _training_data(self) -> Array:
        return self._get_or_compute(
            "data", lambda: mask_outliers(self._X[self._training_rows], self._outlier_bounds)
        )

    @cached_property
    def _training_rows(self) -> Indices:
        """Row indices in random order: all, or a sample with enough values of every column."""
        n, d = self._X.shape
        order = np.random.default_rng(self._options.seed).permutation(n)
        sample_size = np.clip(_MAX_TRAINING_CELLS // d, MAX_REFERENCE_ROWS, _MAX_TRAINING_ROWS)
        sample, rest = np.split(order, [sample_size])
        for column in self._X.T:
            if len(rest) and np.count_nonzero(~np.isnan(column[sample])) < _MIN_OBSERVED_PER_COLUMN:
                added = np.flatnonzero(~np.isnan(column[rest]))[:_MIN_OBSERVED_PER_COLUMN]
                sample, rest = np.concatenate([sample, rest[added]]), np.delete(rest, added)
        return sample

    def _get_or_compute[Value](self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Memoise with a lock per key, so that fitting one column blocks no query on another."""
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._cache:
                self._cache[key] = compute()
            value: Value = self._cache[key]
            return value


def _reject_feature_lists(kernel: KernelChoice) -> None:
    if isinstance(kernel, Combination):
        for operand in kernel.of:
            _reject_feature_lists(operand)
    elif isinstance(kernel, Term) and (kernel.features or isinstance(kernel.lengthscale, list)):
        raise InvalidInput(
            'The imputer\'s kernel has "features" or a list as "lengthscale", but in a table this '
            f"wide (over {MAX_INPUT_COLUMNS} encoded columns) each column is imputed from a "
            "different subset of the features. Omit those lists."
        )
