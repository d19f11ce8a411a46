"""Posterior variances of large batches from a float32 inverse factor, at twice the speed."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numba
import numpy as np
from numpy.typing import NDArray

from gpserve.gp import lapack
from gpserve.gp.arrays import FLOAT64, Array, compile_function, input_array, output_array, to_points
from gpserve.gp.kernels import Kernel
from gpserve.gp.kernels.tiles import TILE, compute_cross_covariance
from gpserve.gp.solvers.posterior import Conditioning

# A variance is computed again in float64 unless its error bound is below this fraction of it.
MAX_RELATIVE_ERROR = 1e-3
# The bound is this multiple of the RMS error at the probes.
_ERROR_MARGIN = 8.0
# The factor is inverted in this many bands of rows, so that no float64 copy of it is needed.
_BAND_COUNT = 16
# Smaller numbers are avoided, because their products would be subnormal and many times slower.
_MIN_MAGNITUDE = 1e-15


@compile_function(input_array(2), FLOAT64, output_array(2, numba.float32))
def _round_to_single(k: Array, scale: float, out: NDArray[np.float32]) -> None:
    for i in range(len(k)):
        for j in range(k.shape[1]):
            out[i, j] = k[i, j] * scale + _MIN_MAGNITUDE


@dataclass(frozen=True, eq=False)
class SinglePrecisionPredictor:
    kernel: Kernel
    conditioning: Conditioning
    inverse: NDArray[np.float32]
    """√amplitude·L⁻¹, shape (n, n). k is divided by the amplitude, so that no unit of the target
    leaves the range of float32."""
    error_bound: float = np.inf

    @classmethod
    def from_conditioning(cls, kernel: Kernel, conditioning: Conditioning, probes: Array) -> Self:
        """`probes` (m, d) are typical points, at which the error is measured."""
        factor = conditioning.factor
        inverse = np.zeros(factor.shape[1:], np.float32)
        for start, end in pairwise(np.linspace(0, len(inverse), _BAND_COUNT + 1).astype(int)):
            band = lapack.compute_inverse_rows(factor, start, end) * kernel.amplitude**0.5
            inverse[start:end, :end] = np.where(np.abs(band) < _MIN_MAGNITUDE, 0, band)
        predictor = cls(kernel, conditioning, inverse)
        whitened = compute_cross_covariance(kernel, to_points(probes), conditioning.points)
        lapack.solve_in_place(factor, whitened, False)
        errors = predictor._compute_products(probes)[1] - np.vecdot(whitened, whitened)
        return replace(predictor, error_bound=_ERROR_MARGIN * float(np.sqrt(np.mean(errors**2))))

    def predict_moments(self, X: Array) -> tuple[Array, Array, NDArray[np.bool_]]:
        """kᵀα, k(x, x) − |L⁻¹k|², and whether that variance is accurate. Shapes (q,)."""
        mean, explained = self._compute_products(X)
        variance = np.ravel(self.kernel.evaluate_diagonal(to_points(X))) - explained
        return mean, variance, self.error_bound <= MAX_RELATIVE_ERROR * variance

    def _compute_products(self, X: Array) -> tuple[Array, Array]:
        """kᵀα in float64 and |L⁻¹k|² in float32. In float64, k exists one tile at a time."""
        amplitude, n = self.kernel.amplitude, len(self.inverse)
        mean, whitened, step = np.empty(len(X)), np.empty((len(X), n), np.float32), TILE // n + 1
        for rows in (slice(start, start + step) for start in range(0, len(X), step)):
            k = self.kernel.evaluate_matrix(to_points(X[rows]), self.conditioning.points)[0]
            mean[rows] = np.vecdot(k, self.conditioning.alpha)
            _round_to_single(k, 1 / amplitude, whitened[rows])
        lapack.multiply_in_place(self.inverse, whitened)
        return mean, np.vecdot(whitened, whitened).astype(np.float64) * amplitude
