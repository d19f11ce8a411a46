"""Laplace's approximation: Rasmussen and Williams, sections 3.4 and 5.5.1.

About the mode f of the posterior, log p(y | f) is that of a Gaussian pseudo-observation
z = f + g/W with the noise variance D = 1/W, where g is its gradient and W its curvature. A Newton
step is therefore a regression on z, and any solver predicts from (z, D) as from noisy data.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from gpserve.gp import lapack
from gpserve.gp.arrays import Array, Indices
from gpserve.gp.inference.objective import ObjectiveValue
from gpserve.gp.kernels.tiles import Gram, compute_gram
from gpserve.gp.likelihoods.discrete import DiscreteLikelihood, LatentDerivatives
from gpserve.gp.means import MeanFunction, compute_whitening, solve_least_squares
from gpserve.gp.parameters import ParameterSpace
from gpserve.gp.prior import GPPrior
from gpserve.gp.progress import check_cancelled
from gpserve.gp.solvers import cholesky

# A row with less curvature carries no information, and its pseudo-observation would lose digits.
MIN_CURVATURE = 1e-9
# The largest change of f in the last Newton step. The error of the mode is about its square, and
# that of the marginal likelihood is about the tolerance × the effective degrees of freedom.
TRAINING_TOLERANCE, FINAL_TOLERANCE = 1e-2, 1e-7
_MAX_NEWTON_STEPS = 100
# The curvature of each likelihood grows by at most exp|Δf|, so a step this short always ascends.
_SAFE_STEP = 1.5
# A longer step must keep this fraction of the gain that its initial slope predicts.
_MIN_GAIN_FRACTION = 0.1


@dataclass(frozen=True, eq=False)
class DiscreteData:
    """n unique inputs, and the R distinct pairs of an input and a value, sorted by input."""

    X: Array
    input_index: Indices
    """Shape (R,), as are `y` and `counts`."""
    y: Array
    counts: Array
    """How many rows have the pair."""

    @classmethod
    def from_rows(cls, X: Array, y: Array, unique_rows: tuple[Indices, Indices]) -> Self:
        values, value_index = np.unique(y, return_inverse=True)
        keys, counts = np.unique(unique_rows[0] * len(values) + value_index, return_counts=True)
        input_index, value_index = np.divmod(keys, len(values))
        return cls(X[unique_rows[1]], input_index, values[value_index], counts.astype(np.float64))

    def __len__(self) -> int:
        return len(self.X)

    def __getitem__(self, inputs: Indices) -> Self:
        starts, ends = (np.searchsorted(self.input_index, inputs + k) for k in (0, 1))
        sizes = ends - starts
        input_index = np.repeat(np.arange(len(inputs)), sizes)
        pairs = np.arange(len(input_index)) + (ends - np.cumsum(sizes))[input_index]
        return type(self)(self.X[inputs], input_index, self.y[pairs], self.counts[pairs])

    def sum_by_input(self, values: Array) -> Array:
        """The sum over each input's rows (n,), given a value for each pair (R,)."""
        return np.asarray(np.bincount(self.input_index, self.counts * values), np.float64)

    def compute_log_likelihood(self, likelihood: DiscreteLikelihood, f: Array) -> float:
        return float(self.counts @ likelihood.compute_log_probability(self.y, f[self.input_index]))

    def differentiate_latent(self, likelihood: DiscreteLikelihood, f: Array) -> LatentDerivatives:
        gradient, curvature, slope = likelihood.differentiate_latent(self.y, f[self.input_index])
        parts = gradient, np.maximum(curvature, MIN_CURVATURE), slope
        return LatentDerivatives(*map(self.sum_by_input, parts))


def compute_pseudo_observations(
    likelihood: DiscreteLikelihood, y: Array, f: Array
) -> tuple[Array, Array]:
    """z and D for rows y with the mode f, shapes (N,)."""
    gradient, curvature, _ = likelihood.differentiate_latent(y, f)
    noise = 1 / np.maximum(curvature, MIN_CURVATURE)
    return f + gradient * noise, noise


class Mode(NamedTuple):
    f: Array
    alpha: Array
    """K⁻¹(f − m)."""
    mean: MeanFunction
    derivatives: LatentDerivatives
    """At the start of the last Newton step, whose D is in the factor."""
    whitened: Array
    """L⁻¹ times `MeanFunction.build_columns` of the pseudo-observations, shape (q + 1, n)."""
    log_likelihood: float
    """log p(y | f) − ½ (f − m)ᵀ K⁻¹ (f − m) − ½ log |I + K W|."""

    @property
    def residuals(self) -> Array:
        """g/√W, which is about the Pearson residual of each input."""
        return self.alpha / np.sqrt(self.derivatives.curvature)


class LaplaceObjective:
    """The approximate marginal likelihood of B blocks of inputs, taken as independent.

    One block gives the usual approximation, and several a composite likelihood. The mean is shared,
    and maximised together with f. Each search for the mode starts from the previous mode.
    """

    def __init__(
        self,
        data: DiscreteData,
        block_count: int,
        likelihood: DiscreteLikelihood,
        tolerance: float = TRAINING_TOLERANCE,
    ) -> None:
        """The blocks are consecutive inputs of `data`, and equal in size."""
        self._data, self.size = data, len(data)
        self._shape = block_count, len(data) // block_count
        self._likelihood, self._tolerance = likelihood, tolerance
        self._points = np.ascontiguousarray(data.X.reshape(*self._shape, -1).mT)
        self._gram, self._factor = np.zeros((2, *self._shape, self._shape[1]))
        self._f = likelihood.to_latent(data.sum_by_input(data.y) / data.sum_by_input(np.ones(1)))

    def _solve_factor(self, rows: Array, transposed: bool = False) -> Array:
        """L⁻¹v or L⁻ᵀv for each row v of `rows` (m, n), with L Lᵀ = K + D block-diagonal."""
        by_block = rows.reshape(len(rows), *self._shape).swapaxes(0, 1)
        solved = lapack.solve_triangular(self._factor, by_block, transposed)
        return solved.swapaxes(0, 1).reshape(rows.shape)

    def _factorise_covariance(self, diagonal: Array) -> bool:
        cholesky.copy_lower_triangle(self._gram, self._factor)
        lapack.view_diagonal(self._factor)[:] += diagonal.reshape(self._shape)
        return lapack.factorise_in_place(self._factor)

    def find_mode(
        self,
        prior: GPPrior,
        likelihood: DiscreteLikelihood,
        tolerance: float,
        is_mean_fixed: bool = False,
    ) -> Mode | None:
        """By damped Newton steps. None if K + D is not positive definite."""
        data, f, alpha = self._data, self._f, None
        compute_gram(prior.kernel, self._points, self._gram)
        for _ in range(_MAX_NEWTON_STEPS):
            check_cancelled()
            derivatives = data.differentiate_latent(likelihood, f)
            noise = 1 / derivatives.curvature
            if not self._factorise_covariance(noise + prior.jitter):
                return None
            z = f + derivatives.gradient * noise
            whitened = self._solve_factor(prior.mean.build_columns(data.X, z))
            mean_step = (
                np.eye(len(whitened))[-1] if is_mean_fixed else solve_least_squares(whitened)
            )
            new_alpha = self._solve_factor((mean_step @ whitened)[None], True)[0]
            step = (derivatives.gradient - new_alpha) * noise
            prior_curvature = 0.0 if alpha is None else float((new_alpha - alpha) @ step)
            length = self._search_line(likelihood, f, step, derivatives, prior_curvature)
            f = f + length * step
            if length == 1:
                alpha = new_alpha
            elif alpha is not None:
                alpha = alpha + length * (new_alpha - alpha)
            if np.abs(step).max() < tolerance:
                break
        mean = prior.mean.apply_step(mean_step)
        log_determinant = cholesky.compute_log_determinant(self._factor) - np.log(noise).sum()
        penalty = new_alpha @ (f - mean(data.X)) + log_determinant
        log_likelihood = data.compute_log_likelihood(likelihood, f) - float(penalty) / 2
        if not np.isfinite(log_likelihood):
            return None
        self._f = f
        return Mode(f, new_alpha, mean, derivatives, whitened, log_likelihood)

    def _search_line(
        self,
        likelihood: DiscreteLikelihood,
        f: Array,
        step: Array,
        derivatives: LatentDerivatives,
        prior_curvature: float,
    ) -> float:
        """A fraction t of the Newton step Δ that increases the log posterior.

        With c = Δᵀ K⁻¹ Δ, the increase is t·(Δᵀ W Δ + c) − ½t²·c + r(t), where r is the remainder
        of the log likelihood after its linear term. It rises with c, so 0 serves if c is unknown.
        """
        length, largest = 1.0, np.abs(step).max()
        if not _SAFE_STEP < largest < np.inf:
            return length
        start = self._data.compute_log_likelihood(likelihood, f)
        slope = derivatives.curvature @ step**2 + prior_curvature
        while length * largest > _SAFE_STEP:
            remainder = self._data.compute_log_likelihood(likelihood, f + length * step) - start
            remainder -= length * float(derivatives.gradient @ step)
            loss = length**2 * prior_curvature / 2 - remainder
            if loss <= (1 - _MIN_GAIN_FRACTION) * length * slope:
                return length
            length /= 2
        return float(_SAFE_STEP / largest)

    def __call__(self, space: ParameterSpace, values: Array) -> ObjectiveValue | None:
        prior, likelihood = build_model(space, values, self._likelihood)
        if (mode := self.find_mode(prior, likelihood, self._tolerance)) is None:
            return None
        return ObjectiveValue(
            values,
            mode.log_likelihood,
            lambda: self._compute_gradient(space, prior, likelihood, mode),
        )

    def _contract_gradients(self, prior: GPPrior, alpha: Array) -> tuple[Array, Array, Array]:
        """With A = (K + D)⁻¹: tr(A·∂Kₖ) (p,), Uₖ = ∂Kₖ·α (p, n), and the diagonal of A (n,)."""
        parts = []
        for block, block_alpha in enumerate(alpha.reshape(self._shape)):
            block_slice = slice(block, block + 1)
            # The Gram matrix is not needed again, so the inverse takes its memory.
            inverse = cholesky.invert_factor(self._factor[block_slice], out=self._gram[block_slice])
            gram = Gram(prior.kernel, self._points[block_slice])
            traces, U = gram.contract_gradients(inverse, block_alpha)
            parts.append((traces, U, inverse.diagonal()))
        all_traces, products, diagonals = zip(*parts, strict=True)
        return np.sum(all_traces, axis=0), np.hstack(products), np.concatenate(diagonals)

    def _compute_gradient(
        self, space: ParameterSpace, prior: GPPrior, likelihood: DiscreteLikelihood, mode: Mode
    ) -> tuple[Array, Array]:
        """The explicit gradient, plus sᵀ·∂f through the mode, where s = −½ ∂log|I + K W|/∂f.

        With P as A with the mean's basis projected out, ∂f = D·P·∂K·α for a kernel parameter, and
        ∂f = (D − D·P·D)·∂g for a parameter of the likelihood.
        """
        data, noise = self._data, 1 / mode.derivatives.curvature
        traces, U, precision = self._contract_gradients(prior, mode.alpha)
        variance = noise * (1 - noise * precision)
        s = -variance * mode.derivatives.curvature_slope / 2
        basis = compute_whitening(mode.whitened[:-1]) @ mode.whitened[:-1]
        V = self._solve_factor(np.vstack([U, noise * s]))
        V -= V @ basis.T @ basis
        V, weights = V[:-1], self._solve_factor(V[-1:], True)[0]
        size, indices = len(space.units), space.kernel_slice
        gradient, information = np.zeros(size), np.zeros((size, size))
        gradient[indices] = U @ (mode.alpha / 2 + weights) - traces / 2
        information[indices, indices] = V @ V.T / 2
        by_parameter = likelihood.differentiate_parameters(data.y, mode.f[data.input_index])
        for name, derivatives in by_parameter.items():
            k = space.indices[name]
            explicit, by_gradient, by_curvature = map(data.sum_by_input, derivatives)
            gradient[k] = explicit.sum() - variance @ by_curvature / 2
            gradient[k] += noise * (s - weights) @ by_gradient
            # The sum of the squared scores estimates the Fisher information.
            information[k, k] = data.counts @ derivatives.log_probability**2
        return gradient, information


def build_model(
    space: ParameterSpace, values: Array, likelihood: DiscreteLikelihood
) -> tuple[GPPrior, DiscreteLikelihood]:
    """The prior and the likelihood with the hyperparameters `values`."""
    parameters = {name: float(values[index]) for name, index in space.indices.items()}
    return space.build_prior(values), likelihood.with_parameters(parameters)
