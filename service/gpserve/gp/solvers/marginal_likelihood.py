"""The Gaussian marginal likelihood, in the form that every solver provides."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from gpserve.gp.arrays import Array
from gpserve.gp.dataset import AggregatedData
from gpserve.gp.prior import GPPrior

# The position of the noise variance in `ParameterGradients`.
_NOISE_INDEX = -2


@dataclass(frozen=True)
class ParameterGradients:
    """Derivatives in the logs of the kernel's parameters, the noise variance and the jitter."""

    log_determinant: Array
    quadratic_form: Array
    information: Array
    """The average of the observed and the expected information: ½·U K⁻¹ Uᵀ with Uₖ = ∂Kₖ·α."""


def _raise_no_derivatives() -> ParameterGradients:
    raise TypeError("These terms were computed without derivatives.")


@dataclass(frozen=True)
class MarginalLikelihoodTerms:
    """The terms stay separate, so that multiplying K by a scalar needs no new factorisation."""

    row_count: float
    log_determinant: float
    """log |K|."""
    quadratic_form: float
    """(y − m)ᵀ K⁻¹ (y − m)."""
    compute_derivatives: Callable[[], ParameterGradients] = _raise_no_derivatives
    """Call it before the next evaluation, which reuses the workspace."""
    mean_step: Array = field(default_factory=lambda: np.ones(1))
    """The least-squares update of the mean, for `MeanFunction.apply_step`."""

    def compute_log_likelihood(self, scale: float = 1.0) -> float:
        """log p(y), with K multiplied by `scale`."""
        normaliser = self.row_count * math.log(2 * math.pi * scale)
        return -0.5 * (self.log_determinant + self.quadratic_form / scale + normaliser)

    def add_replicates(
        self, data: AggregatedData, noise_variance: float, fraction: float = 1.0
    ) -> MarginalLikelihoodTerms:
        """From the likelihood of the inputs' means to that of `fraction` of all their rows."""
        if not noise_variance or not data.replicate_totals[0]:
            return self
        row_count, log_determinant, quadratic_form = (
            fraction * float(term) for term in data.compute_replicate_terms(noise_variance)
        )

        def compute_derivatives() -> ParameterGradients:
            gradients = self.compute_derivatives()
            is_noise = np.zeros(len(gradients.log_determinant))
            is_noise[_NOISE_INDEX] = 1
            return ParameterGradients(
                gradients.log_determinant + is_noise * row_count,
                gradients.quadratic_form - is_noise * quadratic_form,
                gradients.information + np.diag(is_noise * quadratic_form / 2),
            )

        return MarginalLikelihoodTerms(
            self.row_count + row_count,
            self.log_determinant + log_determinant,
            self.quadratic_form + quadratic_form,
            compute_derivatives,
            self.mean_step,
        )


class MarginalLikelihood(Protocol):
    size: int
    """How many inputs it sums over."""

    def __call__(self, prior: GPPrior, tolerance: float = 0.0) -> MarginalLikelihoodTerms | None:
        """None where K is not positive definite.

        The terms and their gradients may be approximate, if that costs the optimum at most about
        `tolerance` nats.
        """
