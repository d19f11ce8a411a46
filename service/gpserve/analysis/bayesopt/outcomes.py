"""The objectives and the constraints of a request, each on one of the model's targets."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from gpserve.analysis.bayesopt.acquisition import AcquisitionFunction
from gpserve.analysis.bayesopt.feasibility import DiscreteFeasibility, LatentFeasibility
from gpserve.analysis.bounds import check_names
from gpserve.errors import InvalidInput
from gpserve.formatting import format_names, format_value
from gpserve.gp.arrays import Array
from gpserve.gp.likelihoods import Likelihood
from gpserve.gp.solvers.posterior import Posterior
from gpserve.model.model import Model, Target
from gpserve.schemas.optimisation import SuggestOptions

_SIGNS = {"maximize": 1.0, "minimize": -1.0}
# The secant that continues a transform spans this fraction of the distance to the bound.
_SECANT_FRACTION = 0.01
# The typical noise is the median over this many inputs, which are in random order.
_NOISE_SAMPLE_SIZE = 100


def fantasise_observations(posterior: Posterior, Z: Array, noise_scale: Array) -> Posterior:
    """The posterior after the runs Z have returned their means, which reduces only its variance."""
    if not len(Z):
        return posterior
    conditioned = posterior.condition_on_observations(Z, posterior.predict_mean(Z), noise_scale)
    if conditioned or len(Z) == 1:
        # A single run fails to condition only where the function is already known.
        return conditioned or posterior
    for half in np.array_split(np.arange(len(Z)), 2):
        posterior = fantasise_observations(posterior, Z[half], noise_scale[half])
    return posterior


@dataclass(frozen=True, eq=False)
class Outcome:
    target: Target
    observed: Array
    """The target in each row of the model, in the user's units. NaN is missing."""

    def fantasise_runs(self, Z: Array) -> Self:
        """Without noise, so that the next run of a batch gains nothing from being a replicate."""
        posterior = fantasise_observations(self.target.posterior, Z, np.zeros(len(Z)))
        return replace(self, target=replace(self.target, posterior=posterior))


@dataclass(frozen=True, eq=False)
class Objective(Outcome):
    """Signed values are `sign` times the target's, so that larger is better."""

    sign: float
    reference_value: float | None
    """The signed coordinate of the hypervolume's reference point, if it is given."""

    def predict_signed_mean(self, Z: Array) -> Array:
        return self.sign * self.target.posterior.predict_mean(Z)

    def get_latent_values(self) -> Array:
        """The signed observations, on the scale of the latent function."""
        return self.sign * self.target.likelihood.to_latent(self.observed[~np.isnan(self.observed)])

    def to_user_units(self, signed_latent: Array) -> Array:
        """The signed E[y | f], at the typical noise."""
        posterior = self.target.posterior
        noise = float(
            np.median(posterior.predict_noise(posterior.dataset.aggregated.X[:_NOISE_SAMPLE_SIZE]))
        )
        return self.sign * self.target.likelihood.compute_expectation(
            self.sign * signed_latent, noise
        )


@dataclass(frozen=True, eq=False)
class Constraint(Outcome):
    lower: float
    upper: float

    def find_violations(self) -> NDArray[np.bool_]:
        """The rows whose observed value is outside the bounds."""
        return (self.observed < self.lower) | (self.observed > self.upper)

    def build_probability(self) -> AcquisitionFunction:
        posteriors, likelihood = [self.target.posterior], self.target.likelihood
        if not likelihood.is_conjugate:
            return DiscreteFeasibility(posteriors, likelihood, self.lower, self.upper)
        extremes = float(np.nanmin(self.observed)), float(np.nanmax(self.observed))
        lower = _transform_bound(likelihood, self.lower, -1.0, *extremes)
        upper = _transform_bound(likelihood, self.upper, 1.0, *extremes)
        return LatentFeasibility(posteriors, lower, upper)


def _transform_bound(
    likelihood: Likelihood, bound: float, side: float, smallest: float, largest: float
) -> float:
    """A lower (`side` −1) or upper (1) bound on the latent scale, given the observed range.

    A transform may have been chosen only because no run has crossed the bound yet, as a logarithm
    under `max: 0`. Continuing it linearly beyond the observed range gives the search a direction.
    """
    nearest = min(max(bound, smallest), largest)
    if np.isinf(bound):
        return bound
    if not likelihood.find_invalid(np.array([bound])):
        # Under a floored transform, every latent value below 0 satisfies `min: 0`.
        is_floor = side < 0 and likelihood.find_invalid(np.array([np.nextafter(bound, -np.inf)]))
        return -np.inf if is_floor else float(likelihood.to_latent(np.array([bound]))[0])
    if side * (bound - nearest) > 0:
        return side * np.inf
    inner = min(max(nearest + _SECANT_FRACTION * (nearest - bound), smallest), largest)
    z_nearest, z_inner = likelihood.to_latent(np.array([nearest, inner]))
    if inner == nearest:
        return float(z_nearest - side)
    return float(z_nearest + (bound - nearest) * (z_inner - z_nearest) / (inner - nearest))


def _get_outcome_fields(model: Model, name: str) -> tuple[Target, Array]:
    index = model.encoding.targets.index(name)
    return model.targets[index], model.rows.y[:, index]


def read_constraints(model: Model, options: SuggestOptions) -> tuple[Constraint, ...]:
    check_names(options.constraints, model.encoding.targets, "constraints")
    constraints = []
    for name, limits in options.constraints.items():
        constraint = Constraint(*_get_outcome_fields(model, name), *limits.interval)
        if constraint.lower == constraint.upper and constraint.target.likelihood.is_conjugate:
            raise InvalidInput(
                f"constraints[{format_value(name)}] has min and max {constraint.lower:g}, but a "
                "continuous target equals one value with probability 0. Allow a tolerance."
            )
        constraints.append(constraint)
    return tuple(constraints)


def read_objectives(model: Model, options: SuggestOptions) -> tuple[Objective, ...]:
    """For a goal other than `explore`."""
    names, goals = model.encoding.targets, dict[str, str](options.objectives)
    check_names(goals, names, "objectives")
    if not goals:
        goals = {_select_target_name(model, options): options.goal}
    check_names(options.reference_point, list(goals), "reference_point")
    objectives = []
    for name, goal in goals.items():
        sign, reference = _SIGNS[goal], options.reference_point.get(name)
        signed_reference = None if reference is None else sign * reference
        objectives.append(Objective(*_get_outcome_fields(model, name), sign, signed_reference))
    return tuple(objectives)


def read_explored_outcomes(model: Model, options: SuggestOptions) -> tuple[Outcome, ...]:
    names = [_select_target_name(model, options)] if options.target else model.encoding.targets
    return tuple(Outcome(*_get_outcome_fields(model, name)) for name in names)


def _select_target_name(model: Model, options: SuggestOptions) -> str:
    """`target`, or else the only target, or the only one without a constraint."""
    names = model.encoding.targets
    if options.target is not None:
        check_names([options.target], names, "target")
        return options.target
    candidates = [name for name in names if name not in options.constraints] or names
    if len(candidates) > 1:
        raise InvalidInput(
            f"The model has {len(names)} targets, but goal {options.goal} applies to one. "
            f"Set `target` to one of {format_names(names)}, or name several in `objectives`."
        )
    return candidates[0]
