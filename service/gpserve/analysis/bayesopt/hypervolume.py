"""Expected hypervolume improvement of several independent objectives, in the user's units.

With every objective signed so that larger is better, let ψⱼ(t) = E max(yⱼ − t, 0). The improvement
is the integral of ∏ⱼ P(yⱼ > tⱼ) over the t above the reference point r that the front does not
dominate. Substituting ψⱼ(tⱼ)/ψⱼ(rⱼ) for tⱼ makes that integrand constant, so

    EHVI = ∏ⱼ ψⱼ(rⱼ) · (1 − HV),

where HV is the ordinary hypervolume of the substituted front in the unit cube.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from gpserve.analysis.bayesopt.acquisition import MarginalAcquisition
from gpserve.analysis.bayesopt.improvement import MAX_SCORE, compute_log_improvement
from gpserve.analysis.bayesopt.outcomes import Objective
from gpserve.gp.arrays import TINY, Array, Indices

# A transform is piecewise linear between the front's values and this many further knots.
_GRID_KNOTS = 48
# The default reference point is worse than the front by this fraction of the objective's range.
_REFERENCE_MARGIN = 0.1
# The cost of a hypervolume is quadratic or worse in the size of a front of over 3 objectives.
_MAX_FRONT_SIZE, _MAX_HIGH_DIMENSIONAL_FRONT_SIZE = 512, 100
# 1 − HV is rounding error below this.
_MIN_VOLUME_FRACTION = 1e-14


@dataclass(frozen=True, eq=False)
class _ObjectiveAxis:
    """The signed objective, as a piecewise linear function of the signed latent function."""

    sign: float
    knots: Array
    """Increasing, from the reference point."""
    slopes: Array
    """From each knot to the next. The last continues without limit."""
    front_knots: Indices
    """For each point of the front, the index of its knot."""

    @classmethod
    def from_front(cls, objective: Objective, front: Array) -> Self:
        """`front` holds signed latent values."""
        runs = objective.get_latent_values()
        reference = objective.reference_value
        if reference is None:
            values = objective.to_user_units(front)
            # A front of one point has no range, and one of close points would confine the search.
            quartiles = np.quantile(objective.to_user_units(runs), [0.25, 0.75])
            extent = max(np.ptp(values), np.ptp(quartiles)) or np.abs(values).max() or 1.0
            reference = values.min() - _REFERENCE_MARGIN * extent
        if objective.target.likelihood.is_identity:
            knots = np.unique(np.append(np.maximum(front, reference), reference))
            slopes = np.ones(len(knots))
        else:
            knots, slopes = _linearise_objective(objective, runs, front, reference)
        return cls(objective.sign, knots, slopes, np.searchsorted(knots, front).astype(np.int64))

    def compute_excess(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        """log ψ(r), shape (q,), and ψ/ψ(r) at the p points of the front, shape (q, p)."""
        std = np.sqrt(variance)[:, None]
        scores = np.clip((self.sign * mean[:, None] - self.knots) / std, -MAX_SCORE, MAX_SCORE)
        log_excess = np.log(std) + compute_log_improvement(scores)[0]
        latent = np.exp(log_excess - log_excess[:, :1])
        segments = -np.diff(latent, append=0.0) * self.slopes
        excess = np.maximum(np.cumsum(segments[:, ::-1], axis=1)[:, ::-1], TINY)
        return log_excess[:, 0] + np.log(excess[:, 0]), excess[:, self.front_knots] / excess[:, :1]


def _linearise_objective(
    objective: Objective, runs: Array, front: Array, reference: float
) -> tuple[Array, Array]:
    """Knots and slopes, for signed latent values at `runs` and `front`."""
    known = np.append(runs, front)
    span = np.ptp(known) or objective.target.posterior.prior.kernel.amplitude**0.5
    knots = np.union1d(np.linspace(known.min() - span, known.max() + span, _GRID_KNOTS), front)
    values = objective.to_user_units(knots)
    # The outer knots also cover a reference value that the transform cannot reach.
    lowest, highest = min(values[0], reference), max(values[-1], reference)
    knots = np.concatenate([[knots[0] - span], knots, [knots[-1] + span]])
    values = np.concatenate([[lowest], values, [2 * highest - values[-2]]])
    start = np.interp(reference, values, knots)
    is_kept = knots > start
    if not is_kept.any():
        return knots[-1:], np.ones(1)
    knots, values = np.append(start, knots[is_kept]), np.append(reference, values[is_kept])
    slopes = np.maximum(np.diff(values), 0) / np.diff(knots)
    return knots, np.append(slopes, slopes[-1])


@dataclass(frozen=True, eq=False)
class ExpectedHypervolumeImprovement(MarginalAcquisition):
    axes: Sequence[_ObjectiveAxis]

    @classmethod
    def from_front(cls, objectives: Sequence[Objective], front: Array) -> Self:
        """`front` (p, t) holds the signed posterior means of the non-dominated runs."""
        max_size = _MAX_FRONT_SIZE if len(objectives) <= 3 else _MAX_HIGH_DIMENSIONAL_FRONT_SIZE
        kept = np.linspace(0, len(front) - 1, min(len(front), max_size)).round().astype(np.int64)
        front = front[np.argsort(front[:, 0])[kept]]
        return cls(
            [objective.target.posterior for objective in objectives],
            [_ObjectiveAxis.from_front(*pair) for pair in zip(objectives, front.T, strict=True)],
        )

    def compute_value(self, moments: Array) -> Array:
        import moocore

        log_totals, ratios = zip(
            *(axis.compute_excess(*moments[:2, i]) for i, axis in enumerate(self.axes)), strict=True
        )
        hypervolume = moocore.Hypervolume(ref=np.ones(len(self.axes)))
        dominated = np.array([hypervolume(front) for front in np.stack(ratios, axis=2)])
        return np.asarray(sum(log_totals) + np.log(np.maximum(1 - dominated, _MIN_VOLUME_FRACTION)))
