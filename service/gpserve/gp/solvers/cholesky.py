"""Dense Cholesky factors of K + noise, and what is derived from them."""

import numpy as np

from gpserve.gp import lapack
from gpserve.gp.arrays import Array, FloatArray
from gpserve.gp.dataset import AggregatedData
from gpserve.gp.kernels.tiles import compute_gram
from gpserve.gp.means import solve_least_squares
from gpserve.gp.prior import GPPrior
from gpserve.gp.threads import map_chunks

# Rows of a triangle that are copied or inverted at a time.
_BAND_ROWS = 128
# A smaller triangle is inverted in about the time that starting threads takes.
_MIN_THREADED_ROWS = 400


def factorise_covariance(
    prior: GPPrior, points: Array, noise_scale: Array, out: Array | None = None
) -> Array | None:
    """L (B, n, n) with L Lᵀ = K + noise, or None if that is not positive definite."""
    K = compute_gram(prior.kernel, points, out)
    lapack.view_diagonal(K)[:] += prior.compute_noise(noise_scale)
    return K if lapack.factorise_in_place(K) else None


def factorise_with_jitter(
    prior: GPPrior, points: Array, noise_scale: Array
) -> tuple[GPPrior, Array]:
    """`factorise_covariance`, with the jitter increased until it succeeds."""
    while (factor := factorise_covariance(prior, points, noise_scale)) is None:
        prior = prior.increase_jitter(float(np.max(prior.kernel.evaluate_diagonal(points))))
    return prior, factor


def estimate_mean(prior: GPPrior, data: AggregatedData, factor: Array) -> tuple[Array, Array]:
    """The least-squares step of the mean, and L⁻¹(y − m) for the updated mean, shape (n,)."""
    whitened = lapack.solve_triangular(factor, prior.mean.build_columns(data.X, data.y)[None])[0]
    step = solve_least_squares(whitened)
    return step, step @ whitened


def compute_log_determinant(factor: FloatArray) -> float:
    """log |L Lᵀ|."""
    return 2 * float(np.log(lapack.view_diagonal(factor), dtype=np.float64).sum())


def copy_lower_triangle(source: FloatArray, target: FloatArray) -> None:
    """Copy in bands, so that the memory pages of the upper triangle stay untouched."""
    n = source.shape[1]
    for start in range(0, n, _BAND_ROWS):
        end = min(n, start + _BAND_ROWS)
        target[:, start:end, :end] = source[:, start:end, :end]


def invert_factor(factor: FloatArray, out: FloatArray | None = None) -> FloatArray:
    """The lower triangle (n, n) of K⁻¹, from L (1, n, n). `out` has the shape of L."""
    inverse: FloatArray = (np.zeros(factor.shape) if out is None else out)[0]
    lapack.invert_cholesky(factor, inverse)
    return inverse


def compute_precision_diagonal(factor: Array) -> Array:
    """The diagonal of K⁻¹: the squared norms of the columns of L⁻¹, a band of rows at a time."""
    n = factor.shape[1]

    def sum_band_squares(chunk: slice) -> Array:
        total = np.zeros(n)
        # The last rows cost most, so they go first, which balances the threads.
        for end in range(n - chunk.start, n - chunk.stop, -_BAND_ROWS):
            band = lapack.compute_inverse_rows(factor, max(end - _BAND_ROWS, n - chunk.stop), end)
            total[:end] += np.einsum("ij,ij->j", band, band)
        return total

    chunk_rows = _BAND_ROWS if n >= _MIN_THREADED_ROWS else n
    return np.asarray(np.sum(map_chunks(sum_band_squares, n, chunk_rows), axis=0))


def solve_fold_errors(block: Array, basis_alpha: Array, alpha: Array) -> tuple[Array, Array]:
    """The held-out errors y − ŷ = P⁻¹α of a fold, and P = block − GᵀG. Leading axes broadcast.

    `block` (…, m, m) is the fold's block of K⁻¹, and G (…, r, m) accounts for estimating the mean.
    """
    # The margin keeps P regular where the other folds cannot determine the mean.
    precision = block - (1 - 1e-12) * (basis_alpha.mT @ basis_alpha)
    return np.asarray(np.linalg.solve(precision, alpha[..., None])[..., 0], np.float64), precision
