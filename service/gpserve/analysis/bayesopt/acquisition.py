"""The interface of an acquisition function, and the two ways in which one is built."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpserve.gp.arrays import Array
from gpserve.gp.solvers.posterior import Posterior

# Added to a variance, as a fraction of the kernel's amplitude: rounding error may have left 0.
VARIANCE_FLOOR = 1e-15
# The step of central differences in a mean, in standard deviations, and in a log variance.
_DIFFERENCE_STEP = 3e-4


class AcquisitionFunction(ABC):
    """The logarithm of the utility of a run, which has a gradient where the utility underflows.

    Z (q, d) are rows on the scale of the posteriors.
    """

    @abstractmethod
    def evaluate_points(self, Z: Array) -> Array:
        """Shape (q,)."""

    @abstractmethod
    def evaluate_with_gradient(self, Z: Array) -> tuple[Array, Array]:
        """Shapes (q,) and (q, d)."""


@dataclass(frozen=True, eq=False)
class ProductAcquisition(AcquisitionFunction):
    """The product of utilities and probabilities of independent targets. Empty, it is 1."""

    factors: Sequence[AcquisitionFunction]

    def evaluate_points(self, Z: Array) -> Array:
        return sum((factor.evaluate_points(Z) for factor in self.factors), np.zeros(len(Z)))

    def evaluate_with_gradient(self, Z: Array) -> tuple[Array, Array]:
        value, gradient = np.zeros(len(Z)), np.zeros(Z.shape)
        for factor in self.factors:
            factor_value, factor_gradient = factor.evaluate_with_gradient(Z)
            value, gradient = value + factor_value, gradient + factor_gradient
        return value, gradient


@dataclass(frozen=True, eq=False)
class MarginalAcquisition(AcquisitionFunction):
    """A function of each posterior's mean, variance and noise at the run.

    Those are stacked as `moments`, shape (3, t, q) for t posteriors.
    """

    posteriors: Sequence[Posterior]

    @abstractmethod
    def compute_value(self, moments: Array) -> Array:
        """Shape (q,)."""

    def compute_partials(self, moments: Array) -> tuple[Array, Array]:
        """The value and its derivatives in `moments`. By default the noise has no effect."""
        _, t, q = moments.shape
        steps = _DIFFERENCE_STEP * np.stack([np.sqrt(moments[1]), moments[1]])
        # One perturbation for each of the 2t means and variances.
        changes = np.eye(2 * t, 3 * t).reshape(2 * t, 3, t, 1) * steps.reshape(2 * t, 1, 1, q)
        values = self.compute_value(
            np.concatenate([moments, *(moments + changes), *(moments - changes)], axis=2)
        )
        above, below = values[q:].reshape(2, 2, t, q)
        return values[:q], np.concatenate([(above - below) / (2 * steps), np.zeros((1, t, q))])

    def _stack_moments(self, by_posterior: Sequence[Sequence[Array]]) -> Array:
        moments = np.stack([np.stack(values) for values in by_posterior], axis=1)
        for i, prior in enumerate(posterior.prior for posterior in self.posteriors):
            moments[1:, i] += VARIANCE_FLOOR * prior.kernel.amplitude
            moments[2, i] += prior.jitter
        return moments

    def evaluate_points(self, Z: Array) -> Array:
        moments = [(*p.predict_moments(Z), p.predict_noise(Z)) for p in self.posteriors]
        return self.compute_value(self._stack_moments(moments))

    def evaluate_with_gradient(self, Z: Array) -> tuple[Array, Array]:
        derivatives = [posterior.predict_derivatives(Z) for posterior in self.posteriors]
        moments = self._stack_moments([[m.value for m in moments] for moments in derivatives])
        value, partials = self.compute_partials(moments)
        gradients = np.array([[m.gradient for m in moments] for moments in derivatives])
        return value, np.einsum("mtq,tmdq->qd", partials, gradients)
