"""The Vecchia solver: each input is conditioned on its nearest neighbours only."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from gpserve.gp.arrays import Array
from gpserve.gp.dataset import AggregatedData, Dataset
from gpserve.gp.kernels import Kernel
from gpserve.gp.prior import GPPrior
from gpserve.gp.solvers.base import Approximation, Solver
from gpserve.gp.solvers.cells import CellGrid
from gpserve.gp.solvers.exact import ExactSolver
from gpserve.gp.solvers.neighbour_index import NeighbourIndex, is_seasonal_sum
from gpserve.gp.solvers.posterior import Posterior
from gpserve.gp.solvers.vecchia_marginal_likelihood import VecchiaMarginalLikelihood
from gpserve.gp.solvers.vecchia_posterior import VecchiaPosterior
from gpserve.gp.solvers.vecchia_tuning import tune_posterior

# Fitting is exact on the first of these many inputs, and coarse on the second.
_EXACT_INPUTS, _COARSE_INPUTS = 700, 100_000
# The marginal likelihood sums over this many inputs, each with this many neighbours.
_BLOCK_COUNT, _TRAINING_NEIGHBOURS = 4000, 31
_MIN_BLOCK_COUNT = 1000
_MAX_NEIGHBOURS = 1001
# Leave-one-out error cannot show how many neighbours a forecast needs. Over 200 gained about 1%.
_SEASONAL_NEIGHBOURS = 120
# The workspace of training and tuning is at most that of an exact fit to this many inputs.
_WORKSPACE_INPUTS = 3000


class VecchiaSolver(Solver):
    name = "vecchia"
    refit_steps = 2
    supports_global_terms = False
    _latest: VecchiaMarginalLikelihood | None = None

    def supports_kernel(self, kernel: Kernel) -> bool:
        return kernel.is_local

    def _select_neighbours(
        self, data: AggregatedData, block_count: int, kernel: Kernel
    ) -> VecchiaMarginalLikelihood:
        count = min(self.neighbour_count or _TRAINING_NEIGHBOURS, len(data) - 1)
        affordable = int(block_count * min(1.0, (_TRAINING_NEIGHBOURS / max(count, 1)) ** 2))
        return VecchiaMarginalLikelihood(data, kernel, count, max(_MIN_BLOCK_COUNT, affordable))

    def list_approximations(self, data: AggregatedData, free_count: int) -> list[Approximation]:
        """Each of the last two selects its neighbours with the lengthscales of the one before."""
        coarse = data[:_COARSE_INPUTS]
        return [
            *ExactSolver().list_approximations(data[:_EXACT_INPUTS], free_count),
            Approximation(len(coarse), partial(self._select_neighbours, coarse, _BLOCK_COUNT // 3)),
            Approximation(len(data), partial(self.build_marginal_likelihood, data)),
        ]

    def build_marginal_likelihood(
        self, data: AggregatedData, kernel: Kernel
    ) -> VecchiaMarginalLikelihood:
        """The neighbours of the first call serve all later ones."""
        self._latest = self._latest or self._select_neighbours(data, _BLOCK_COUNT, kernel)
        return self._latest.with_data(data)

    def build_posterior(self, prior: GPPrior, dataset: Dataset) -> VecchiaPosterior:
        marginal_likelihood = self.build_marginal_likelihood(dataset.aggregated, prior.kernel)
        while (terms := marginal_likelihood.compute_value(prior)) is None:
            prior = prior.increase_jitter()
        prior = replace(prior, mean=prior.mean.apply_step(terms.mean_step))
        count = min(_TRAINING_NEIGHBOURS, len(dataset.aggregated))
        return VecchiaPosterior(prior, dataset, count, is_seasonal=is_seasonal_sum(prior.kernel))

    def finalise_posterior(self, posterior: Posterior) -> tuple[Posterior, float]:
        assert isinstance(posterior, VecchiaPosterior)
        data = posterior.dataset.aggregated
        marginal_likelihood = self.build_marginal_likelihood(data, posterior.prior.kernel)
        terms = marginal_likelihood.compute_value(posterior.prior)
        assert terms is not None
        log_likelihood = terms.compute_log_likelihood() * len(data) / marginal_likelihood.size
        count = self.neighbour_count or (_SEASONAL_NEIGHBOURS if posterior.is_seasonal else None)
        return tune_posterior(posterior, count), log_likelihood

    @classmethod
    def from_state(
        cls,
        prior: GPPrior,
        dataset: Dataset,
        state: Mapping[str, float],
        cache: Mapping[str, Array],
    ) -> Posterior:
        count, locality = int(state["neighbours"]), state.get("variance_locality", 0.0)
        correction = state.get("variance_correction", 1.0)
        cell_count = int(state.get("cell_neighbours", count))
        appended_count, X = int(state.get("appended_inputs", 0)), dataset.aggregated.X
        has_valid_counts = 1 <= count <= cell_count <= _MAX_NEIGHBOURS
        has_valid_counts &= 0 <= appended_count < len(X)
        if not (has_valid_counts and 0 <= locality < 1 and correction > 0):
            raise ValueError(f"the Vecchia solver's state {dict(state)} is out of range")
        count, cell_count = (min(each, len(X)) for each in (count, cell_count))
        is_seasonal = "seasonal_neighbours" in state and is_seasonal_sum(prior.kernel)
        cells = CellGrid(cell_count, skips_surrounded="skips_surrounded" in state)
        posterior = VecchiaPosterior(
            prior,
            dataset,
            count,
            None if is_seasonal else NeighbourIndex(prior.kernel, X, appended_count),
            locality=locality,
            variance_correction=correction,
            is_seasonal=is_seasonal,
            cells=cells if "cell_neighbours" in state else None,
        )
        # This builds the tree now, and not in the first prediction.
        return posterior.with_neighbours(count)

    @classmethod
    def count_matrix_cells(cls, input_count: int) -> tuple[int, int]:
        return min(input_count, _WORKSPACE_INPUTS) ** 2, 0


SOLVER = VecchiaSolver
