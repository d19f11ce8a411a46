"""A Gaussian process with a value for every hyperparameter."""

from dataclasses import dataclass, replace
from typing import Self

from gpserve.errors import InvalidInput
from gpserve.gp.arrays import Array
from gpserve.gp.kernels import Kernel
from gpserve.gp.means import MeanFunction

# The smallest noise, as a fraction of the kernel's amplitude, that exceeds float64 rounding.
JITTER = 1e-13


@dataclass(frozen=True, eq=False)
class GPPrior:
    kernel: Kernel
    mean: MeanFunction
    noise_variance: float
    """A row's noise variance is this × its noise scale."""
    jitter: float = 0.0
    """A variance that is added to the diagonal, only so that the factorisation succeeds."""

    def compute_noise(self, noise_scale: Array) -> Array:
        return self.noise_variance * noise_scale + self.jitter

    def increase_jitter(self, amplitude: float | None = None) -> Self:
        """The prior to retry with, after a K whose diagonal is `amplitude` failed to factorise."""
        amplitude = amplitude or self.kernel.amplitude
        if not self.jitter < 1e-3 * amplitude < 1e300:
            raise InvalidInput(
                "The covariance matrix cannot be factorised with these hyperparameters. "
                "Check their units, allow some noise, or leave them out to have them learned."
            )
        return replace(self, jitter=max(10 * self.jitter, JITTER * amplitude))
