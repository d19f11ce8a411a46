"""The targets of a model as linear combinations of independent GPs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import overload

import numpy as np

from gpserve.gp.arrays import Array, Indices
from gpserve.gp.dataset import find_unique_rows
from gpserve.gp.likelihoods import Likelihood
from gpserve.gp.solvers import Posterior
from gpserve.gp.solvers.folds import Folds
from gpserve.model.components.basis import Basis, compute_held_out_residuals, decompose_targets
from gpserve.model.components.posterior import CombinedPosterior, ComponentCache
from gpserve.model.components.truncation import Truncation, build_truncation_process
from gpserve.model.model import Model, Target


@dataclass(frozen=True, eq=False)
class PrincipalComponents(Sequence[Target]):
    """f(x) = offset + g(x) @ loadings on the latent scale, for the m independent `posteriors` g.

    As a sequence it holds a view of each of the t targets. The views of one iteration share the
    components' results, so a loop over the targets evaluates each component once.
    """

    score_model: Model
    """An ordinary model whose r targets are the components' scores."""
    basis: Basis
    truncation: Truncation
    likelihood: Likelihood
    """Of every target."""
    y: Array
    """In the user's units, with NaN for missing cells, shape (n, t)."""

    @property
    def component_count(self) -> int:
        return len(self.score_model.targets)

    @property
    def offset(self) -> Array:
        return self.basis.offset

    @cached_property
    def posteriors(self) -> tuple[Posterior, ...]:
        """The r components, and then one GP repeated for each direction of the truncation error."""
        fitted = [target.posterior for target in self.score_model.targets]
        return *fitted, *[build_truncation_process(fitted[-1])] * len(self.truncation.loadings)

    @cached_property
    def loadings(self) -> Array:
        """Shape (m, t)."""
        return np.vstack([self.basis.loadings, self.truncation.loadings])

    @cached_property
    def variance_weights(self) -> Array:
        """Shape (t, r + 1): the squared loadings, with those of the truncation error summed."""
        squares = self.basis.loadings**2, np.sum(self.truncation.loadings**2, axis=0)
        return np.ascontiguousarray(np.vstack(squares).T)

    @cached_property
    def inputs(self) -> Array:
        """The scaled training inputs, shape (n, d)."""
        return self.score_model.scaling.forward(self.score_model.imputed_inputs)

    @cached_property
    def held_out_shift(self) -> Array:
        """How a row's reconstruction changes if the basis is computed without it, shape (n, t)."""
        shift, rows = np.zeros(self.y.shape), ~np.isnan(self.y).all(axis=1)
        Y = self.basis.impute_cells(self.likelihood.to_latent(self.y[rows]))
        basis, count = decompose_targets(Y, self.basis.scale), self.component_count
        inputs = find_unique_rows(self.inputs[rows], self.score_model.options.seed)[0]
        kept = basis.truncate_rank(count)
        in_sample = Y - kept.offset - kept.estimate_scores(Y)[0] @ kept.loadings
        shift[rows] = in_sample - compute_held_out_residuals(Y, basis, count, inputs)
        return shift

    def predict_held_out_scores(self, rows: Indices, row_folds: Folds | None) -> Array:
        """The means, the variances and the validity (0 or 1) of these rows' scores: (3, r, q).

        `row_folds` has a label for each of the model's rows. The variances include the noise.
        """
        moments = np.ones((3, self.component_count, len(rows)))
        for j, scores in enumerate(self.score_model.rows.y.T):
            posterior, has_score, folds = self.posteriors[j], ~np.isnan(scores), None
            if row_folds:
                labels = np.full(len(posterior.dataset.aggregated), row_folds.labels.max())
                np.minimum.at(labels, posterior.dataset.input_index, row_folds.labels[has_score])
                folds = Folds(labels, row_folds.is_sequential)
            if (is_used := has_score[rows]).any():
                own_rows = (np.cumsum(has_score) - 1)[rows[is_used]]
                moments[:2, j, is_used] = posterior.predict_held_out(own_rows, folds)
                moments[2, j, is_used] = posterior.find_predictable_rows(own_rows, folds)
            if not is_used.all():
                X = self.inputs[rows[~is_used]]
                mean, latent = posterior.predict_moments(X)
                moments[:2, j, ~is_used] = mean, latent + posterior.predict_noise(X)
        return moments

    def predict_noise(self, X: Array) -> Array:
        """The noise variance of every target at the scaled rows X, shape (q, t)."""
        noise = [
            posterior.predict_noise(X) for posterior in self.posteriors[: self.component_count]
        ]
        return np.asarray(np.transpose(noise) @ self.basis.loadings**2 + self.truncation.noise)

    @property
    def nbytes(self) -> int:
        return self.score_model.nbytes + 3 * self.loadings.nbytes + self.y.nbytes

    @cached_property
    def _row_counts(self) -> list[int]:
        return list(map(int, np.sum(~np.isnan(self.y), axis=0)))

    def _build_target(self, index: int, cache: ComponentCache) -> Target:
        posterior = CombinedPosterior(self, index, cache)
        return Target(posterior, self.likelihood, self._row_counts[index])

    def __len__(self) -> int:
        return len(self.offset)

    def __iter__(self) -> Iterator[Target]:
        cache = ComponentCache(self)
        return (self._build_target(index, cache) for index in range(len(self)))

    @overload
    def __getitem__(self, index: int) -> Target: ...

    @overload
    def __getitem__(self, index: slice) -> Sequence[Target]: ...

    def __getitem__(self, index: int | slice) -> Target | Sequence[Target]:
        if isinstance(index, slice):
            return tuple(self)[index]
        return self._build_target(range(len(self))[index], ComponentCache(self))
