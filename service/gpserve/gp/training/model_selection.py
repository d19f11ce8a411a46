"""Successive halving: all candidates are fitted to a small subset, and the best to larger ones."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from gpserve.gp.inference.objective import Objective
from gpserve.gp.kernels import Kernel
from gpserve.gp.parameters import LONG_START, LOW_NOISE_START, SHORT_START, ParameterSpace
from gpserve.gp.progress import Progress, scale_progress
from gpserve.gp.solvers import Posterior
from gpserve.gp.solvers.neighbours import find_neighbours
from gpserve.gp.training.config import CandidateScore
from gpserve.gp.training.estimate import Estimate
from gpserve.gp.training.newton import maximise_objective

# How many nats behind the best a candidate may be, and still reach the last stage.
_MARGIN = 3.0
# Earlier stages converge to this multiple of the final tolerance.
_COARSE_TOLERANCE = 5.0
# Two optima of one kernel are distinct if some coordinate differs by more than this.
_MIN_OPTIMUM_DISTANCE = 1.5
# Below this many inputs a fit from scratch is cheap, and an earlier optimum is unreliable.
_MIN_WARM_START_INPUTS = 200
# The residual test uses this many inputs, and this many standard deviations as its threshold.
_MIN_TEST_INPUTS, _MAX_TEST_INPUTS, _TEST_THRESHOLD = 30, 400, 4.0
# A restart has lengthscales of this many nearest-neighbour distances.
_RESTART_SPACINGS = 10


class Stage(NamedTuple):
    input_count: int
    build_objective: Callable[[Kernel], Objective]


@dataclass(frozen=True)
class Ranking:
    estimates: tuple[Estimate, ...] = ()
    """The best first."""
    scores: Mapping[str, CandidateScore] = field(default_factory=dict)

    @property
    def best(self) -> Estimate:
        return self.estimates[0]

    @property
    def top_estimates(self) -> list[Estimate]:
        return [
            estimate for estimate in self.estimates if estimate.score >= self.best.score - _MARGIN
        ]


def _run_stage(
    stage: Stage,
    starts: Sequence[Estimate],
    previous: Ranking,
    is_final: bool,
    progress: Progress,
) -> Ranking:
    """Optimise from each start. `previous.estimates` were scored on this stage, and compete too."""
    if not starts:
        return previous
    objective, results = stage.build_objective(starts[0].prior.kernel), list(previous.estimates)
    on_step = partial(progress, f"fitting {stage.input_count:,} distinct inputs", 0.5)
    margin, tolerance_factor = (0.0, 1.0) if is_final else (_MARGIN, _COARSE_TOLERANCE)
    for start in starts:
        min_score = max((result.score for result in results), default=-np.inf) - margin
        results.append(
            maximise_objective(
                objective, start, tolerance_factor, min_score=min_score, on_step=on_step
            )
        )
    # Keep each kernel's best optimum, and its other optima that are close to the overall best.
    kept, scores = list[Estimate](), dict(previous.scores)
    for result in sorted(results, key=lambda result: -result.score):
        name = result.space.candidate.name
        same_kernel = [other for other in kept if other.space.candidate.name == name]
        if not same_kernel:
            log_likelihood = result.log_likelihood * stage.input_count / objective.size
            scores[name] = CandidateScore(name, stage.input_count, log_likelihood)
        if not same_kernel or (
            result.score > kept[0].score - _MARGIN
            and all(result.compute_distance(other) > _MIN_OPTIMUM_DISTANCE for other in same_kernel)
        ):
            kept.append(result)
    return Ranking(tuple(kept), scores)


def _transfer_start(best: Estimate, space: ParameterSpace, input_count: int) -> Estimate:
    """A start in `space`: the best values so far if its parameters have the same layout."""
    layouts = ([(spec.role, spec.size) for spec in other.specs] for other in (space, best.space))
    if next(layouts) == next(layouts):
        return Estimate(space, best.values)
    return Estimate(space, space.build_start(LONG_START, input_count))


def select_kernel(
    spaces: Sequence[ParameterSpace],
    stages: Sequence[Stage],
    progress: Progress,
    warm_start: Estimate | None = None,
    trusts_start: bool = False,
) -> Ranking:
    """The candidates, fitted from scratch or from `warm_start`, and ranked on the last stage."""
    first_space, ranking = spaces[0], Ranking()
    if not first_space.free_count:
        return Ranking((Estimate(first_space, first_space.build_start(LONG_START, 1)),))
    is_small = stages[-1].input_count <= _MIN_WARM_START_INPUTS
    from_scratch = warm_start is None or (is_small and not trusts_start)
    for index, stage in enumerate(stages if from_scratch else ()):
        is_final, size = index == len(stages) - 1, stage.input_count
        stage_progress = scale_progress(progress, index / len(stages), (index + 1) / len(stages))
        run = partial(_run_stage, stage, is_final=is_final, progress=stage_progress)
        if index:
            starts = ranking.top_estimates if is_final else ranking.estimates
            ranking = run(starts, Ranking((), ranking.scores))
            continue
        distinct_values = dict.fromkeys(
            tuple(first_space.build_start(start, size))
            for start in (LONG_START, SHORT_START, LOW_NOISE_START)
        )
        ranking = run(
            [Estimate(first_space, np.array(values)) for values in distinct_values], ranking
        )
        ranking = run([_transfer_start(ranking.best, space, size) for space in spaces[1:]], ranking)
    if warm_start is not None:
        ranking = _run_stage(stages[-1], [warm_start], ranking, True, progress)
    return ranking


def measure_unresolved_spacing(posterior: Posterior) -> float | None:
    """If fine structure was fitted as noise: the spacing of the inputs, in lengthscales.

    The sign of that is that the residuals of nearest neighbours agree in sign.
    """
    data = posterior.dataset.aggregated
    if not _MIN_TEST_INPUTS <= len(data) <= posterior.conditioning_size:
        return None
    signs = np.sign(posterior.get_conditioning(data.X[:1]).alpha[0])
    tree = posterior.tree
    points = tree.data[:_MAX_TEST_INPUTS]
    nearest = find_neighbours(tree, points, 2)[:, 1]
    if signs[: len(points)] @ signs[nearest] <= _TEST_THRESHOLD * len(points) ** 0.5:
        return None
    return float(np.median(np.linalg.norm(points - tree.data[nearest], axis=1)))


def restart_with_short_lengthscales(
    spaces: Sequence[ParameterSpace],
    stage: Stage,
    ranking: Ranking,
    spacing: float,
    progress: Progress,
) -> Ranking:
    """Optimise again from short lengthscales, and keep the earlier optimum if it is better."""
    best, size = ranking.best, stage.input_count
    space = best.space
    short = space.build_start(SHORT_START, size)
    # Clusters and outliers make a feature's standard deviation a poor guide to its lengthscale.
    is_lengthscale = space.mask_roles("lengthscale") & space.is_learned
    by_spacing = np.where(is_lengthscale, best.values * _RESTART_SPACINGS * spacing, short)
    starts = [Estimate(space, short), Estimate(space, space.clip_to_bounds(by_spacing))]
    restarted = _run_stage(stage, starts, Ranking((), ranking.scores), True, progress)
    starts = [_transfer_start(restarted.best, other_space, size) for other_space in spaces]
    return _run_stage(stage, starts, Ranking((best,), restarted.scores), True, progress)
