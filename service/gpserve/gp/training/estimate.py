"""A point in a parameter space, with its score."""

from dataclasses import dataclass, replace

import numpy as np

from gpserve.gp.arrays import Array
from gpserve.gp.parameters import FLAT_PRIOR, ParameterSpace, ParameterSpec
from gpserve.gp.prior import GPPrior


@dataclass(frozen=True, eq=False)
class Estimate:
    space: ParameterSpace
    values: Array
    log_likelihood: float = -np.inf
    score: float = -np.inf
    """The log likelihood plus the log prior."""
    effective_dof: float = 0.0
    """How many hyperparameters, other than variances, the data and not the priors determine."""

    @property
    def prior(self) -> GPPrior:
        return self.space.build_prior(self.values)

    def with_noise(self, variance: float) -> Estimate:
        """With this noise variance, which also becomes the unit of that parameter."""
        space, values = self.space, self.values.copy()
        unit = np.array([variance / space.target_variance])
        noise = ParameterSpec("noise", unit, np.array([variance]), prior=FLAT_PRIOR)
        values[space.indices["noise"]] = variance
        return Estimate(replace(space, likelihood_parameters={"noise": noise}), values)

    def compute_distance(self, other: Estimate) -> float:
        """The largest difference between their unconstrained coordinates."""
        difference = self.space.to_log_scale(self.values) - self.space.to_log_scale(other.values)
        return float(np.abs(difference[self.space.is_learned]).max(initial=0.0))

    def describe_active_bounds(self) -> tuple[str, ...]:
        """A note for each hyperparameter that ended at a bound which the user set."""
        return tuple(
            f"The {spec.role} reached its bound `{side}`."
            for spec, indices in zip(self.space.specs, self.space.slices, strict=True)
            for side, bound in (("min", spec.lower), ("max", spec.upper))
            if spec.has_user_bounds
            and np.any(np.abs(self.values[indices] - bound) < 1e-6 * self.values[indices])
        )
