"""The interface of a solver: the linear algebra of K + diagonal, and nothing else."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import ClassVar, NamedTuple

from gpserve.gp.arrays import Array
from gpserve.gp.dataset import AggregatedData, Dataset
from gpserve.gp.kernels import Kernel
from gpserve.gp.prior import GPPrior
from gpserve.gp.solvers.marginal_likelihood import MarginalLikelihood
from gpserve.gp.solvers.posterior import Posterior


class Approximation(NamedTuple):
    """The marginal likelihood of the first `input_count` inputs, which are a random subset."""

    input_count: int
    build: Callable[[Kernel], MarginalLikelihood]
    """The kernel is the best so far, for a solver that needs a metric."""


class Solver(ABC):
    """An instance serves one fit, and may keep what later steps of that fit can reuse."""

    name: ClassVar[str]
    refit_steps: ClassVar[int]
    """How many Newton steps are affordable each time the noise scales change."""

    supports_global_terms: ClassVar[bool] = True
    """Whether it represents well a term that correlates distant inputs, such as an additive one."""

    def __init__(self, neighbour_count: int | None = None) -> None:
        self.neighbour_count = neighbour_count

    def supports_kernel(self, kernel: Kernel) -> bool:
        return True

    @abstractmethod
    def list_approximations(self, data: AggregatedData, free_count: int) -> list[Approximation]:
        """From the cheapest that determines `free_count` parameters to the one on all of `data`."""

    @abstractmethod
    def build_marginal_likelihood(self, data: AggregatedData, kernel: Kernel) -> MarginalLikelihood:
        """On all of `data`."""

    @abstractmethod
    def build_posterior(self, prior: GPPrior, dataset: Dataset) -> Posterior:
        """The posterior, with the mean estimated by generalised least squares."""

    @abstractmethod
    def finalise_posterior(self, posterior: Posterior) -> tuple[Posterior, float]:
        """The posterior to store, and its log marginal likelihood."""

    @classmethod
    @abstractmethod
    def from_state(
        cls,
        prior: GPPrior,
        dataset: Dataset,
        state: Mapping[str, float],
        cache: Mapping[str, Array],
    ) -> Posterior:
        """The inverse of `Posterior.to_state` and `to_cache`. The cache may be empty or stale.

        Raises ValueError or KeyError if `state` is invalid.
        """

    @classmethod
    @abstractmethod
    def count_matrix_cells(cls, input_count: int) -> tuple[int, int]:
        """The cells of the largest matrix that fitting factorises, and of the factor it keeps."""
