"""A damped Newton method with box constraints, for any objective plus the parameters' priors."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from gpserve.gp.arrays import REASSOCIATE, Array, compile_function, input_array
from gpserve.gp.inference.objective import TOLERANCE_PER_INPUT, Objective, ObjectiveValue
from gpserve.gp.parameters import ParameterSpace
from gpserve.gp.progress import check_cancelled
from gpserve.gp.training.estimate import Estimate

# Trust radii, as the largest change of one unconstrained coordinate.
_MAX_RADIUS, _MIN_RADIUS = 2.5, 0.1
# The last step is taken without an evaluation, and is at most this long.
_MAX_UNCHECKED_STEP = 0.5
# A rejected step is multiplied by this.
_BACKTRACKING = 0.3
# The remaining gain is assumed to be at most this multiple of the next step's predicted gain.
_GAIN_BOUND = 4


@compile_function(
    input_array(2), input_array(1), input_array(1), input_array(1), fastmath=REASSOCIATE
)
def _solve_box_quadratic(H: Array, g: Array, lower: Array, upper: Array) -> Array:
    """The s within bounds that maximises g·s − ½ sᵀHs, by coordinate ascent."""
    step, slope = np.zeros(len(g)), g.copy()
    for _ in range(30 + 500_000 // len(g) ** 2):
        gain = 0.0
        for k in range(len(g)):
            change = min(max(step[k] + slope[k] / (H[k, k] + 1e-9), lower[k]), upper[k]) - step[k]
            gain += change * change * H[k, k]
            step[k] += change
            for j in range(len(g)):
                slope[j] -= change * H[k, j]
        if gain < 1e-9:
            break
    return step


@dataclass(frozen=True, eq=False)
class _Iterate:
    objective_value: ObjectiveValue
    score: float
    prior_gradient: Array
    position: Array
    """The unconstrained coordinates, shape (P,)."""


class _Problem:
    """An objective plus the priors of a space, in its F free coordinates."""

    def __init__(self, objective: Objective, space: ParameterSpace) -> None:
        self._objective, self.space = objective, space
        self.prior_curvature = space.tie_matrix.T @ space.normal_prior[1] @ space.tie_matrix
        # Shape (F, P): infinite where the free coordinate does not move the value.
        self._lower, self._upper = (
            np.where(space.tie_matrix.T > 0, space.to_log_scale(bound), sign * np.inf)
            for bound, sign in zip(space.bounds, (-1, 1), strict=True)
        )
        self._averaging = space.tie_matrix / space.tie_matrix.sum(axis=0)

    def evaluate_values(self, values: Array) -> _Iterate | None:
        check_cancelled()
        if (result := self._objective(self.space, values)) is None:
            return None
        log_prior, prior_gradient = self.space.compute_log_prior(result.values)
        position = self.space.to_log_scale(result.values)
        return _Iterate(result, result.log_likelihood + log_prior, prior_gradient, position)

    def evaluate_step(self, iterate: _Iterate, step: Array) -> _Iterate | None:
        return self.evaluate_values(self.space.apply_step(iterate.objective_value.values, step))

    def measure_step(self, before: _Iterate, after: _Iterate) -> Array:
        """The step (F,) between them, with any change that the objective made in closed form."""
        return np.asarray((after.position - before.position) @ self._averaging)

    def build_quadratic_model(self, iterate: _Iterate) -> tuple[Array, Array]:
        """The gradient (F,) of the score, and minus its Hessian (F, F)."""
        ties, (gradient, curvature) = (
            self.space.tie_matrix,
            iterate.objective_value.compute_derivatives(),
        )
        return (
            (gradient + iterate.prior_gradient) @ ties,
            ties.T @ curvature @ ties + self.prior_curvature,
        )

    def compute_step_bounds(self, iterate: _Iterate, radius: float) -> tuple[Array, Array]:
        """How far down and up each free coordinate may move."""
        return (
            np.minimum((self._lower - iterate.position).max(axis=1, initial=-radius), 0),
            np.maximum((self._upper - iterate.position).min(axis=1, initial=radius), 0),
        )

    def _compute_effective_dof(self, curvature: Array) -> float:
        """tr(H⁻¹ H_data) over the free coordinates that shape the kernel and do not scale it."""
        indices = np.flatnonzero(self.space.scale_exponents @ self.space.tie_matrix == 0)
        block = indices[:, None], indices
        total = curvature[block] + 1e-9 * np.eye(len(indices))
        return float(np.trace(np.linalg.solve(total, (curvature - self.prior_curvature)[block])))

    def build_estimate(self, iterate: _Iterate, curvature: Array, gain: float = 0.0) -> Estimate:
        result, dof = iterate.objective_value, self._compute_effective_dof(curvature)
        log_likelihood, score = result.log_likelihood + gain, iterate.score + gain
        return Estimate(self.space, result.values, log_likelihood, score, dof)


def _apply_secant_update(H: Array, step: Array, gradient_change: Array) -> Array:
    """H after a BFGS update to the curvature along the last step."""
    expected = H @ step
    observed, modelled = gradient_change @ step, expected @ step
    if not observed > 0.1 * modelled > 0:
        return H
    gained = gradient_change[:, None] * (gradient_change / observed)
    return np.asarray(H + gained - expected[:, None] * (expected / modelled))


def _evaluate_start(objective: Objective, start: Estimate) -> tuple[_Problem, _Iterate]:
    """Increases the jitter until the covariance matrix at `start` is positive definite."""
    problem = _Problem(objective, start.space)
    while (iterate := problem.evaluate_values(start.values)) is None:
        prior = problem.space.build_prior(start.values).increase_jitter()
        fraction = prior.jitter / prior.kernel.amplitude
        problem = _Problem(objective, replace(problem.space, jitter_fraction=fraction))
    return problem, iterate


def maximise_objective(
    objective: Objective,
    start: Estimate,
    tolerance_factor: float = 1.0,
    max_steps: int = 50,
    min_score: float = -np.inf,
    on_step: Callable[[], None] = lambda: None,
) -> Estimate:
    """Iterate until the remaining gain is negligible, or `min_score` is unreachable."""
    tolerance = tolerance_factor * TOLERANCE_PER_INPUT * objective.size
    problem, iterate = _evaluate_start(objective, start)
    space, radius, last_gain = problem.space, _MAX_RADIUS / 2, 0.0
    last_step, last_gradient, curvature = None, None, problem.prior_curvature
    for remaining_steps in reversed(range(max_steps)):
        on_step()
        gradient, curvature = problem.build_quadratic_model(iterate)
        H = curvature
        if last_step is not None and last_gradient is not None:
            H = _apply_secant_update(H, last_step, last_gradient - gradient)
        step = _solve_box_quadratic(H, gradient, *problem.compute_step_bounds(iterate, radius))
        gain = float(gradient @ step - step @ H @ step / 2)
        if not gain > 0 or iterate.score + _GAIN_BOUND * gain < min_score:
            break
        length = float(np.abs(step).max())
        # Gains fall geometrically, so the step after this one would gain gain²/last_gain.
        converges = _GAIN_BOUND * gain**2 < tolerance * last_gain
        is_last = length < _MAX_UNCHECKED_STEP and (converges or not remaining_steps)
        if is_last or gain < tolerance:
            step *= min(1.0, _MAX_UNCHECKED_STEP / length)
            estimate = problem.build_estimate(iterate, curvature, gain if is_last else 0.0)
            return replace(estimate, values=space.apply_step(estimate.values, step))
        trial = problem.evaluate_step(iterate, step)
        while trial is None or not trial.score > iterate.score:
            step *= _BACKTRACKING
            radius = max(np.abs(step).max(), _MIN_RADIUS)
            if gradient @ step < tolerance:
                return problem.build_estimate(iterate, curvature)
            trial = problem.evaluate_step(iterate, step)
        is_model_accurate = trial.score - iterate.score > gain / 2
        if is_model_accurate:
            radius = min(2 * radius, _MAX_RADIUS)
        can_extrapolate = is_model_accurate and not space.has_user_start
        last_gain = trial.score - iterate.score if can_extrapolate else 0.0
        iterate, last_step, last_gradient = trial, problem.measure_step(iterate, trial), gradient
    return problem.build_estimate(iterate, curvature)
