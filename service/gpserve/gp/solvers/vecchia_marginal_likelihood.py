"""The Vecchia marginal likelihood: p(y) ≈ Π p(yᵢ | its nearest earlier inputs)."""

from copy import copy
from functools import partial
from typing import Self

import numpy as np

from gpserve.gp import lapack
from gpserve.gp.arrays import Array
from gpserve.gp.dataset import AggregatedData
from gpserve.gp.kernels import Kernel
from gpserve.gp.kernels.tiles import GRADIENT_TILE, compute_gram
from gpserve.gp.means import solve_least_squares
from gpserve.gp.prior import GPPrior
from gpserve.gp.solvers.marginal_likelihood import MarginalLikelihoodTerms, ParameterGradients
from gpserve.gp.solvers.neighbours import select_conditioning_sets
from gpserve.gp.threads import map_chunks


class VecchiaMarginalLikelihood:
    """A sum over about `block_count` inputs, whose neighbours come from all inputs.

    With L the factor of a block whose own input is last, e = (L⁻¹ y)[last] is its standardised
    residual. With b = L⁻ᵀ(0, …, 0, 1) and a = (K⁻¹y of the neighbours, 0), the log of its variance
    has the derivative bᵀ ∂K b, and e has −aᵀ ∂K b − ½·e·bᵀ ∂K b.
    """

    def __init__(
        self, data: AggregatedData, kernel: Kernel, neighbour_count: int, block_count: int
    ) -> None:
        self._sets = select_conditioning_sets(
            kernel.embed_inputs(data.X), neighbour_count, block_count
        )
        blocks = self._sets.blocks
        self._is_present = blocks >= 0
        self._data, self._X, self.size = data, data.X[blocks], len(blocks)
        self._points = np.ascontiguousarray(self._X.mT)

    def with_data(self, data: AggregatedData) -> Self:
        """With the same neighbours, for the same inputs with other targets or noise scales."""
        other = copy(self)
        other._data = data
        return other

    def __call__(self, prior: GPPrior, tolerance: float = 0.0) -> MarginalLikelihoodTerms | None:
        return self._compute_terms(prior, with_gradients=True)

    def compute_value(self, prior: GPPrior) -> MarginalLikelihoodTerms | None:
        """The terms without their derivatives, which are most of the cost for a large sum."""
        terms = self._compute_terms(prior, with_gradients=False)
        return terms and MarginalLikelihoodTerms(
            terms.row_count, terms.log_determinant, terms.quadratic_form, mean_step=terms.mean_step
        )

    def _compute_terms(
        self, prior: GPPrior, with_gradients: bool
    ) -> MarginalLikelihoodTerms | None:
        block_count, block_size = self._is_present.shape
        chunk_size = max(1, 2 * GRADIENT_TILE // block_size**2)
        parts = map_chunks(
            partial(self._evaluate_blocks, prior, with_gradients), block_count, chunk_size
        )
        if not all(parts):
            return None
        pivots, whitened, contractions = map(np.concatenate, zip(*parts, strict=True))
        # The weights sum to the number of blocks, so that tolerances in nats keep their meaning.
        fraction = self.size / len(self._data)
        weight = self._sets.weight * fraction
        # Unweighted: late inputs say little about the mean, and their weights magnify its error.
        mean_step = solve_least_squares(whitened.T)
        error = whitened @ mean_step
        variance_gradient, error_gradient = contractions[:, -1], -mean_step @ contractions[:, :-1]
        gradients = ParameterGradients(
            weight @ variance_gradient,
            (2 * weight * error) @ error_gradient - (weight * error**2) @ variance_gradient,
            (error_gradient.T * weight) @ error_gradient
            + (variance_gradient.T * (weight * error**2 / 2)) @ variance_gradient,
        )
        terms = MarginalLikelihoodTerms(
            weight.sum(),
            float(2 * weight @ np.log(pivots)),
            weight @ error**2,
            lambda: gradients,
            mean_step,
        )
        return terms.add_replicates(self._data, prior.noise_variance, fraction)

    def _evaluate_blocks(
        self, prior: GPPrior, with_gradients: bool, blocks: slice
    ) -> tuple[Array, ...]:
        """Per block: the last pivot, e for each column of the mean, and (a…, b)ᵀ ∂K b."""
        points, is_present = self._points[blocks], self._is_present[blocks]
        inputs = self._sets.blocks[blocks]
        noise = prior.noise_variance * self._data.noise_scale[inputs]
        diagonals = np.stack([noise, is_present * prior.jitter], axis=1)
        L = compute_gram(prior.kernel, points)
        if not is_present.all():
            # An absent neighbour is made independent of the rest, and so has no effect.
            L *= is_present[:, :, None] & is_present[:, None, :]
        lapack.view_diagonal(L)[:] += np.where(is_present, diagonals.sum(axis=1), 1.0)
        if not lapack.factorise_in_place(L):
            return ()
        columns = prior.mean.build_columns(self._X[blocks], self._data.y[inputs])
        columns = lapack.solve_triangular(L, columns * is_present[:, None])
        vectors = np.concatenate([columns, np.zeros_like(columns[:, :1])], axis=1)
        whitened = vectors[:, :-1, -1].copy()
        vectors[:, :-1, -1], vectors[:, -1, -1] = 0, 1
        lapack.solve_in_place(L, vectors, True)
        b = vectors[:, -1]
        U = diagonals * b[:, None]
        if with_gradients:
            U = np.concatenate([_multiply_gradients(prior.kernel, points, b), U], axis=1)
        return L[:, -1, -1].copy(), whitened, vectors @ U.mT


def _multiply_gradients(kernel: Kernel, points: Array, b: Array) -> Array:
    """∂Kₖ·b for each block, shape (B, p, n)."""
    (count, n), p = b.shape, len(kernel.parameters)
    U, step = np.empty((p, count, n)), max(1, GRADIENT_TILE // (p * n * n))
    for i in range(0, count, step):
        tile = points[i : i + step]
        gradients = np.empty((p, len(tile), n, n))
        kernel.compute_parameter_gradients(tile, tile, gradients)
        U[:, i : i + step] = np.matvec(gradients, b[i : i + step])
    return U.transpose(1, 0, 2)
