"""The objective under Gaussian noise, where a solver gives the marginal likelihood directly."""

import math
from dataclasses import dataclass

import numpy as np

from gpserve.gp.arrays import Array
from gpserve.gp.inference.objective import TOLERANCE_PER_INPUT, ObjectiveValue
from gpserve.gp.parameters import ParameterSpace
from gpserve.gp.solvers.marginal_likelihood import MarginalLikelihood


@dataclass(frozen=True)
class ConjugateObjective:
    """log N(y; m, c·K), at the best c = (y − m)ᵀ K⁻¹ (y − m)/n if the space is scalable."""

    marginal_likelihood: MarginalLikelihood

    @property
    def size(self) -> int:
        return self.marginal_likelihood.size

    def __call__(self, space: ParameterSpace, values: Array) -> ObjectiveValue | None:
        # A caller who gives a starting value gets the optimum of the exact likelihood.
        tolerance = 0.0 if space.has_user_start else TOLERANCE_PER_INPUT * self.size
        terms = self.marginal_likelihood(space.build_prior(values), tolerance)
        if terms is None or not math.isfinite(terms.quadratic_form):
            return None
        scale = 1.0
        if space.is_scalable:
            scale = space.clip_scale(terms.quadratic_form / terms.row_count, values)
            values = values * scale**space.scale_exponents

        def compute_derivatives() -> tuple[Array, Array]:
            gradients, variances = terms.compute_derivatives(), values * space.is_variance
            # The last derivative is in the jitter, which follows the kernel's variances.
            jacobian = np.eye(len(values) + 1, len(values))
            jacobian[-1] = variances / variances.sum()
            return (
                -0.5 * (gradients.log_determinant + gradients.quadratic_form / scale) @ jacobian,
                jacobian.T @ gradients.information @ jacobian / scale,
            )

        return ObjectiveValue(values, terms.compute_log_likelihood(scale), compute_derivatives)
