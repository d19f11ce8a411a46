"""The posterior of one target that is a linear combination of independent GPs."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gpserve.gp.arrays import Array, Indices
from gpserve.gp.dataset import Dataset, find_unique_rows
from gpserve.gp.kernels import InputDerivatives, Sum
from gpserve.gp.kernels.scaling import scale_kernel
from gpserve.gp.noise import NoiseModel
from gpserve.gp.prior import GPPrior
from gpserve.gp.solvers import Posterior, select_solver
from gpserve.gp.solvers.folds import Folds
from gpserve.gp.solvers.posterior import Conditioning, Paths

if TYPE_CHECKING:
    from gpserve.model.components.components import PrincipalComponents

# A query asks each target for the same few results in turn.
_CACHE_ENTRIES = 16


class ComponentCache:
    """The latest results of the r components and of the truncation error, on a first axis."""

    def __init__(self, components: PrincipalComponents) -> None:
        self._posteriors = components.posteriors[: components.component_count + 1]
        self._results: dict[Hashable, Any] = {}

    def get_or_compute[Result](self, key: Hashable, compute: Callable[[], Result]) -> Result:
        result: Result | None = self._results.get(key)
        if result is None:
            result = compute()
            # Replacing the dictionary, instead of editing it, is safe across threads.
            self._results = dict([*self._results.items(), (key, result)][-_CACHE_ENTRIES:])
        return result

    def stack_results(self, key: Hashable, compute: Callable[[Posterior], Any]) -> Array:
        return self.get_or_compute(key, lambda: np.array(list(map(compute, self._posteriors))))


def _combine_rows(weights: Array, values: Array) -> Array:
    """Σⱼ weights[j]·values[j], over the first len(weights) of `values`."""
    count = len(weights)
    return (weights @ values[:count].reshape(count, -1)).reshape(values.shape[1:])


class CombinedPosterior(Posterior):
    """Of f = offset + Σⱼ wⱼ·gⱼ: the mean is offset + Σ wⱼ·μⱼ, and the covariance Σ wⱼ²·Cⱼ.

    Predictions and draws combine those of the components. What needs a single kernel and factor
    (`prior`, `get_conditioning`, further observations) comes from the marginal GP: the one with the
    kernel Σ wⱼ²·kⱼ, conditioned on this target's column alone.
    """

    def __init__(self, components: PrincipalComponents, index: int, cache: ComponentCache) -> None:
        self._components, self._index, self._cache = components, index, cache
        self._first = components.posteriors[0]
        self._weights = components.basis.loadings[:, index]
        self._variance_weights = components.variance_weights[index]
        self._offset = components.offset[index]
        self._independent_noise = components.truncation.noise[index]

    def __repr__(self) -> str:
        return f"CombinedPosterior(index={self._index})"

    def predict_moments(self, X: Array, with_variance: bool = True) -> tuple[Array, Array]:
        moments = self._cache.stack_results(
            ("moments", X.tobytes(), with_variance),
            lambda posterior: np.concatenate(posterior.predict_moments(X, with_variance)),
        )
        mean = self._offset + self._weights @ moments[:-1, : len(X)]
        return mean, self._variance_weights @ moments[:, len(X) :]

    def predict_noise(self, X: Array) -> Array:
        noise = self._cache.stack_results(
            ("noise", X.tobytes()), lambda posterior: posterior.predict_noise(X)
        )
        return np.asarray(self._variance_weights @ noise + self._independent_noise)

    def predict_covariance(self, X: Array) -> Array:
        covariances = self._cache.stack_results(
            ("covariance", X.tobytes()), lambda posterior: posterior.predict_covariance(X)
        )
        return _combine_rows(self._variance_weights, covariances)

    def predict_derivatives(
        self, X: Array, direction: Array | None = None, with_variance: bool = True
    ) -> tuple[InputDerivatives, InputDerivatives, InputDerivatives]:
        step = np.zeros(X.shape[1]) if direction is None else direction

        def stack_derivatives(posterior: Posterior) -> list[Array]:
            parts = posterior.predict_derivatives(X, step, with_variance)
            return [np.vstack([p.value, p.gradient, p.hessian_product]) for p in parts]

        key = "derivatives", X.tobytes(), step.tobytes(), with_variance
        stacked, d = self._cache.stack_results(key, stack_derivatives), len(step)
        weights = self._weights, self._variance_weights, self._variance_weights
        mean, latent, noise = (
            InputDerivatives(rows[0], rows[1 : d + 1], rows[d + 1 :], step)
            for rows in map(_combine_rows, weights, stacked.swapaxes(0, 1), strict=True)
        )
        mean.value[:] += self._offset
        noise.value[:] += self._independent_noise * with_variance
        return mean, latent, noise

    def sample_paths(self, seed: int, count: int) -> Paths:
        """The targets' paths for one `seed` are those of one joint draw."""
        components, cache = self._components, self._cache
        seeds = np.random.default_rng(seed).integers(2**53, size=len(components.posteriors))
        pairs = zip(components.posteriors, seeds.tolist(), strict=True)
        paths = cache.get_or_compute(
            ("paths", seed, count),
            lambda: [
                posterior.sample_paths(component_seed, count) for posterior, component_seed in pairs
            ],
        )

        def evaluate_paths(X: Array) -> Array:
            key = "draws", seed, count, X.tobytes()
            draws = cache.get_or_compute(key, lambda: np.array([path(X) for path in paths]))
            return np.asarray(
                self._offset + _combine_rows(components.loadings[:, self._index], draws)
            )

        return evaluate_paths

    @cached_property
    def _rows(self) -> Indices:
        """The model's rows that have this target."""
        return np.flatnonzero(~np.isnan(self._components.y[:, self._index]))

    def _predict_held_out_scores(self, rows: Indices, folds: Folds | None) -> Array:
        """`predict_held_out_scores`, computing only the rows that no other target has asked for."""
        components, rows, row_folds = self._components, self._rows[rows], None
        if folds:
            # The rows without this target form a last fold.
            labels = np.full(len(components.y), folds.labels.max() + 1)
            labels[self._rows] = folds.labels[self.dataset.input_index]
            row_folds = Folds(labels, folds.is_sequential)
        key = "held out", row_folds and (row_folds.labels.tobytes(), row_folds.is_sequential)
        shape = 3, components.component_count, len(components.y)
        table = self._cache.get_or_compute(key, lambda: np.full(shape, np.nan))
        if len(missing := rows[np.isnan(table[2, 0, rows])]):
            table[..., missing] = components.predict_held_out_scores(missing, row_folds)
        return table[..., rows]

    def predict_held_out(self, rows: Indices, folds: Folds | None = None) -> tuple[Array, Array]:
        means, variances, _ = self._predict_held_out_scores(rows, folds)
        shift = self._components.held_out_shift[self._rows[rows], self._index]
        truncation = self._variance_weights[-1] + self._independent_noise
        variance = self._variance_weights[:-1] @ variances + truncation
        return self._offset + self._weights @ means + shift, variance

    def find_predictable_rows(self, rows: Indices, folds: Folds | None = None) -> NDArray[np.bool_]:
        return np.asarray(self._predict_held_out_scores(rows, folds)[2].all(axis=0))

    @cached_property
    def dataset(self) -> Dataset:
        components, rows = self._components, self._rows
        X, known_noise = components.inputs[rows], components.score_model.rows.noise
        y = components.likelihood.to_latent(components.y[rows, self._index])
        unique_rows = find_unique_rows(X, components.score_model.options.seed)
        noise_scale = None if known_noise is None else known_noise[rows]
        return Dataset.from_rows(X, y, noise_scale, unique_rows)

    @cached_property
    def _marginal(self) -> Posterior:
        dataset, first = self.dataset, self._first
        weights = np.maximum(self._variance_weights, 1e-100).tolist()
        terms = zip(self._components.posteriors, weights, strict=False)
        kernel = Sum(
            tuple(scale_kernel(posterior.prior.kernel, weight) for posterior, weight in terms)
        )
        mean = replace(first.prior.mean, value=self._offset, slopes=0 * first.prior.mean.slopes)
        if self._components.score_model.rows.noise is None:
            noise_variance = float(np.median(self.predict_noise(dataset.aggregated.X)))
            noise = NoiseModel()
        else:
            noise_variance, noise = 1.0, first.noise
        solver = select_solver(first.solver_name, len(dataset.aggregated))()
        return replace(
            solver.build_posterior(GPPrior(kernel, mean, noise_variance), dataset), noise=noise
        )

    @property
    def prior(self) -> GPPrior:
        return self._marginal.prior

    @property
    def noise(self) -> NoiseModel:
        return self._marginal.noise

    @property
    def solver_name(self) -> str:  # type: ignore[override]
        return self._first.solver_name

    @property
    def conditioning_size(self) -> int:
        return self._first.conditioning_size

    @property
    def chunk_size(self) -> int:
        return self._first.chunk_size

    @property
    def max_loo_rows(self) -> int | None:
        return self._first.max_loo_rows

    def count_operations(self, with_variance: bool) -> float:
        return len(self._weights) * self._first.count_operations(with_variance)

    def count_loo_operations(self) -> float:
        return len(self._weights) * self._first.count_loo_operations()

    def get_conditioning(self, X: Array) -> Conditioning:
        return self._marginal.get_conditioning(X)

    @property
    def _whitening_matrix(self) -> Array:
        return self._marginal._whitening_matrix

    def _compute_covariance(self, X: Array) -> Array:
        return self._marginal._compute_covariance(X)

    def _sample_paths(self, seed: int, count: int) -> Paths:
        return self._marginal._sample_paths(seed, count)

    def predict_loo(self, inputs: Indices) -> tuple[Array, Array]:
        return self._marginal.predict_loo(inputs)

    def predict_k_fold(self, inputs: Indices, folds: Folds) -> tuple[Array, Array]:
        return self._marginal.predict_k_fold(inputs, folds)

    def condition_on_observations(self, X: Array, y: Array, noise_scale: Array) -> Any:
        return self._marginal.condition_on_observations(X, y, noise_scale)

    def can_extend(self, exact_update: bool) -> bool:
        return self._marginal.can_extend(exact_update)

    def update_log_likelihood(self, previous: float, estimate_change: Callable[[], float]) -> float:
        return self._marginal.update_log_likelihood(previous, estimate_change)
