"""The input and the output of `fit`."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from gpserve.gp.arrays import Array, Indices
from gpserve.gp.means import MeanFunction, MeanKind
from gpserve.gp.parameters import KernelCandidate, ParameterSpec
from gpserve.gp.solvers import Posterior


@dataclass(frozen=True, eq=False)
class GridSearch:
    """An axis that is None is fixed by its hyperparameter, or else given a wide range."""

    score: Literal["likelihood", "cv_rmse"]
    fold_count: int
    round_count: int
    lengthscale: Array | None = None
    variance: Array | None = None
    noise: Array | None = None
    standardised: bool = False
    """Whether the lengthscales count standard deviations of each feature."""


class GlobalCandidate(NamedTuple):
    """A kernel with a term that correlates distant inputs, and its fit to a subset."""

    candidate: KernelCandidate
    pilot: Posterior


@dataclass(frozen=True, eq=False)
class FitConfig:
    candidates: tuple[KernelCandidate, ...]
    """The first is optimised from several starts, and the others from its optimum."""
    category_counts: Indices
    """How many categories each feature has; 0 for a number."""
    noise: ParameterSpec = field(default_factory=lambda: ParameterSpec("noise"))
    """The noise variance, which multiplies each row's noise scale."""
    heteroskedastic: bool | None = False
    """Whether the noise depends on the input; None to decide from the data."""
    mean: MeanKind = "constant"
    solver: str = "auto"
    neighbour_count: int | None = None
    search: GridSearch | None = None
    seed: int = 0
    trusts_previous: bool = False
    """Whether a previous fit is an optimum for these rows, so that no other start is needed."""
    global_candidate: GlobalCandidate | None = None
    """For a large table: it is learned on a subset, and competes with the best of `candidates`."""

    def build_mean(self, X: Array, y: Array) -> MeanFunction:
        has_no_slope = self.category_counts.copy()
        if sphere := self.candidates[0].kernel.find_sphere():
            has_no_slope[sphere.longitude] = 1  # A slope in the longitude would jump at a meridian.
        return MeanFunction.from_data(self.mean, X, y, has_no_slope)

    @property
    def is_fixed(self) -> bool:
        """Whether every hyperparameter is given."""
        specs = (spec for candidate in self.candidates for spec in candidate.parameters)
        return not self.search and self.noise.fixed and all(spec.fixed for spec in specs)


@dataclass(frozen=True)
class CandidateScore:
    """A candidate's score on the largest subset that it was fitted to."""

    kernel: str
    input_count: int
    log_likelihood: float
    heteroskedastic: bool = False


@dataclass(frozen=True, eq=False)
class GridScores:
    """One round of a grid search."""

    kernels: tuple[str, ...]
    axes: dict[str, Array]
    standardised: bool
    scores: Array
    """Shape (kernels, *axes); NaN where K cannot be factorised."""


@dataclass(frozen=True, eq=False)
class FitResult:
    posterior: Posterior
    log_likelihood: float
    kernel: str
    """The name of the chosen candidate."""
    scores: tuple[CandidateScore, ...] = ()
    grid_scores: tuple[GridScores, ...] = ()
    notes: tuple[str, ...] = ()
    effective_dof: float = 0.0
    """How many hyperparameters the data determined."""
    has_free_scale: bool = False
    """Whether the request gives no value or bound that multiplying K + noise would contradict."""
