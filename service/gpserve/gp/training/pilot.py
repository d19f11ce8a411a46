"""A quick exact fit of one kernel to a few hundred rows, for comparing models."""

from dataclasses import dataclass
from typing import Self

from gpserve.gp.arrays import Array
from gpserve.gp.dataset import Dataset
from gpserve.gp.inference.conjugate import ConjugateObjective
from gpserve.gp.parameters import LONG_START, SHORT_START, ParameterSpace
from gpserve.gp.solvers import Posterior
from gpserve.gp.solvers.exact import ExactPosterior
from gpserve.gp.solvers.exact_marginal_likelihood import ExactMarginalLikelihood
from gpserve.gp.training.config import FitConfig
from gpserve.gp.training.estimate import Estimate
from gpserve.gp.training.fit import build_parameter_spaces
from gpserve.gp.training.newton import maximise_objective
from gpserve.gp.training.variance_calibration import calibrate_variance

# A pilot converges to this multiple of the usual tolerance, a fraction of a nat. One that starts
# from another's optimum stops sooner, so that further steps alone cannot make it the better one.
_TOLERANCE_FACTOR, _WARM_TOLERANCE_FACTOR = 4.0, 15.0


@dataclass(frozen=True, eq=False)
class PilotFit:
    estimate: Estimate
    posterior: Posterior

    @classmethod
    def from_config(
        cls,
        dataset: Dataset,
        config: FitConfig,
        start: PilotFit | None,
        optimise: bool = True,
        try_short_start: bool = True,
    ) -> Self:
        """Fit the first candidate of `config`. `start` has that candidate on other scales.

        Without `optimise`, the values of `start` are only rescaled.
        """
        data = dataset.aggregated
        space = build_parameter_spaces(config, data.X[dataset.input_index], dataset.y)[0]
        if start is None:
            points = (LONG_START, SHORT_START) if try_short_start else (LONG_START,)
            starts = [space.build_start(point, len(data)) for point in points]
        else:
            starts = [start.rescale_values(space)]
        estimate = Estimate(
            space, starts[0], effective_dof=start.estimate.effective_dof if start else 0
        )
        if optimise:
            objective = ConjugateObjective(ExactMarginalLikelihood(data))
            tolerance = _WARM_TOLERANCE_FACTOR if start else _TOLERANCE_FACTOR
            for values in starts:
                optimum = maximise_objective(
                    objective, Estimate(space, values), tolerance, min_score=estimate.score
                )
                estimate = max(estimate, optimum, key=lambda each: each.score)
        prior = calibrate_variance(estimate, len(dataset.y))
        return cls(estimate, ExactPosterior.from_prior(prior, dataset))

    def rescale_values(self, space: ParameterSpace) -> Array:
        """The fitted values for `space`, as the same multiples of each parameter's unit."""
        estimate = self.estimate
        values = estimate.values * space.units / estimate.space.units
        fixed = space.build_start(LONG_START, 1)
        fixed[space.is_learned] = values[space.is_learned]
        return space.clip_to_bounds(fixed)
