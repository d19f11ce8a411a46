"""Further starts for a sum of kernels, whose likelihood has an optimum for each order of scales."""

from collections.abc import Callable, Iterator

import numpy as np

from gpserve.gp.inference.objective import Objective
from gpserve.gp.kernels import Sum
from gpserve.gp.parameters import LONG_START, ParameterSpace
from gpserve.gp.training.estimate import Estimate
from gpserve.gp.training.newton import maximise_objective

# A fine start has lengthscales of this many times the spacing of uniform inputs, whose range is
# √12 standard deviations.
_FINE_SPACINGS = 3 * 12**0.5
# A coarse start has lengthscales of this many standard deviations.
_COARSE_SCALES = 4.0
# In nats: a restart continues while it may still come this close to the best optimum.
_MARGIN = 10.0


def _iterate_free_terms(space: ParameterSpace) -> Iterator[tuple[int, slice]]:
    """The index of the variance and the lengthscales of each term that has no given scale."""
    specs, variance = space.candidate.parameters, 0
    for k, (spec, indices) in enumerate(zip(specs, space.slices, strict=False)):
        if spec.role == "variance":
            variance = indices.start
        is_periodic = k + 1 < len(specs) and specs[k + 1].role == "period"
        is_unspecified = spec.initial is None and spec.prior is None
        if spec.role == "lengthscale" and is_unspecified and not is_periodic:
            yield variance, indices


def has_free_terms(space: ParameterSpace) -> bool:
    return isinstance(space.candidate.kernel, Sum) and any(_iterate_free_terms(space))


def restart_terms(
    objective: Objective, best: Estimate, input_count: int, on_step: Callable[[], None]
) -> Estimate:
    """Move each term in turn to the finest and to the coarsest scale, and keep each improvement.

    A subset of the inputs cannot show correlation below its spacing, so an optimum that was found
    on one fits that correlation as noise.
    """
    space = best.space
    noise, default = space.indices["noise"], space.build_start(LONG_START, input_count)
    for variance, indices in _iterate_free_terms(space):
        size, units = indices.stop - indices.start, space.units[indices]
        fine = min(_FINE_SPACINGS * input_count ** (-1 / size), 0.25 * size**0.5)
        for multiple in (fine, _COARSE_SCALES * size**0.5):
            if np.abs(np.log(best.values[indices] / (units * multiple))).max() < 1:
                continue
            values = best.values.copy()
            values[indices] = units * multiple
            if multiple == fine:
                values[[variance, noise]] = max(values[noise], 1e-3 * default[noise]) / 2
            else:
                values[variance] = default[variance]
            start = Estimate(
                space, space.clip_to_bounds(np.where(space.is_learned, values, default))
            )
            result = maximise_objective(
                objective, start, min_score=best.score - _MARGIN, on_step=on_step
            )
            best = max(best, result, key=lambda estimate: estimate.score)
    return best
