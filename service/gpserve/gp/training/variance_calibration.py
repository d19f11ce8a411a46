"""The correction of a fitted prior for the optimism of its own hyperparameters."""

from gpserve.gp.prior import GPPrior
from gpserve.gp.training.estimate import Estimate

# The largest p/n, at which the factor is 3.
_MAX_DOF_FRACTION = 0.5


def calibrate_variance(estimate: Estimate, row_count: int) -> GPPrior:
    """The prior with K + noise times (n + p)/(n − p), as in Akaike's final prediction error.

    Each of the p fitted hyperparameters makes the residuals smaller and new errors larger. This is
    the only place that applies the factor: the stored kernel and noise include it. A kernel with a
    starting value and no prior, as a user gives it, keeps the plain optimum.
    """
    space = estimate.space
    has_start = any(spec.has_user_start for spec in space.candidate.parameters)
    if not space.is_scalable or has_start:
        return estimate.prior
    fraction = min(estimate.effective_dof / row_count, _MAX_DOF_FRACTION)
    values = estimate.values * ((1 + fraction) / (1 - fraction)) ** space.scale_exponents
    return space.build_prior(space.clip_to_bounds(values))
