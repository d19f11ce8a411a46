"""One exact factor for a table that is too large to learn on exactly, where memory allows it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from math import isqrt

import numpy as np

from gpserve.gp.distributions import apply_variance_floor
from gpserve.gp.kernels.scaling import scale_kernel
from gpserve.gp.prior import GPPrior
from gpserve.gp.solvers.exact import ExactPosterior
from gpserve.gp.solvers.posterior import Posterior

# The factor of this many inputs takes 1 GiB, and a few seconds to compute.
MAX_PROMOTED_INPUTS = isqrt(2**30 // 8)
# Up to here a table of many features gets costlier hyperparameters and more neighbours, so that it
# loses little accuracy where promotion ends.
MAX_TRANSITION_INPUTS = 5 * MAX_PROMOTED_INPUTS // 2
# The factor and its inverse in the worker, and the factor's copy in the server.
_FACTOR_COPIES = 3

_remaining_bytes = ContextVar[int]("remaining_bytes", default=0)


def estimate_promotion_bytes(input_count: int) -> int:
    return _FACTOR_COPIES * 8 * input_count**2


@contextmanager
def set_promotion_budget(byte_count: int) -> Iterator[None]:
    """Within this scope, `promote_to_exact` may use this much memory in all. Outside it, none."""
    with _remaining_bytes.set(byte_count):
        yield


def can_promote(input_count: int) -> bool:
    """Whether the remaining budget allows an exact factor of `input_count` inputs."""
    is_affordable = estimate_promotion_bytes(input_count) <= _remaining_bytes.get()
    return is_affordable and input_count <= MAX_PROMOTED_INPUTS


def promote_to_exact(posterior: Posterior, has_free_scale: bool) -> ExactPosterior | None:
    """The exact posterior with the same hyperparameters, if that is better and affordable."""
    input_count = len(posterior.dataset.aggregated)
    if not (posterior.gains_from_more_inputs and can_promote(input_count)):
        return None
    _remaining_bytes.set(_remaining_bytes.get() - estimate_promotion_bytes(input_count))
    exact = ExactPosterior.from_prior(posterior.prior, posterior.dataset)
    exact = replace(exact, noise=posterior.noise)
    return _calibrate_scale(exact) if has_free_scale else exact


def _calibrate_scale(exact: ExactPosterior) -> ExactPosterior:
    """K + noise times the mean squared standardised leave-one-out error, if that is above 1.

    The hyperparameters were not learned under this factor, and can understate its errors: a
    subset may be too sparse to show the noise. The means do not change. `exact` is overwritten.
    """
    prior, y = exact.prior, exact.dataset.y
    rows = np.flatnonzero(exact.find_predictable_rows(np.arange(len(y))))
    mean, variance = exact.predict_held_out(rows)
    scale = float(np.mean((y[rows] - mean) ** 2 / apply_variance_floor(y, variance)))
    if not scale > 1:
        return exact
    for i, row in enumerate(exact.factor[0]):  # The pages of the upper triangle stay untouched.
        row[: i + 1] *= scale**0.5
    prior = GPPrior(
        scale_kernel(prior.kernel, scale),
        prior.mean,
        prior.noise_variance * scale,
        prior.jitter * scale,
    )
    return replace(
        exact, prior=prior, alpha=exact.alpha / scale, known_precision=exact.precision / scale
    )
