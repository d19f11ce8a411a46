"""Hyperparameters for a large table, from an exact fit to a random subset of its inputs.

The Vecchia likelihood tunes the kernel and the noise for predictions from 31 neighbours. Where
distant inputs inform a prediction too, those values are wrong for an exact factor and for hundreds
of neighbours: the errors of 31 neighbours are taken for noise, and global terms go unnoticed.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gpserve.gp.arrays import Array
from gpserve.gp.dataset import Dataset
from gpserve.gp.distributions import compute_normal_nll
from gpserve.gp.progress import Progress, scale_progress
from gpserve.gp.solvers import MAX_EXACT_INPUTS, Posterior
from gpserve.gp.solvers.promotion import MAX_PROMOTED_INPUTS, MAX_TRANSITION_INPUTS, can_promote
from gpserve.gp.solvers.vecchia import VecchiaSolver
from gpserve.gp.solvers.vecchia_posterior import VecchiaPosterior
from gpserve.gp.solvers.vecchia_tuning import MAX_SPATIAL_FEATURES, add_transition_neighbours
from gpserve.gp.threads import limit_blas_threads
from gpserve.gp.training.config import FitConfig, FitResult

# Two fits are compared on this many inputs, each predicted from at most this many neighbours.
_COMPARED_INPUTS, _MAX_COMPARED_NEIGHBOURS = 600, 300


def is_applicable(config: FitConfig, input_count: int, feature_count: int) -> bool:
    """Whether a table of this shape may be learned on a subset."""
    is_open = config.solver == "auto" and config.neighbour_count is None
    # In few dimensions the nearest inputs screen off the rest, so the Vecchia likelihood is close.
    is_in_transition = feature_count > MAX_SPATIAL_FEATURES and input_count < MAX_TRANSITION_INPUTS
    is_large = input_count > MAX_EXACT_INPUTS
    return is_open and is_large and (can_promote(input_count) or is_in_transition)


def _extend_noise_scale(subset: Posterior, dataset: Dataset) -> Array:
    """The noise scale (N,) of every row: the surface, plus what the row has above 1."""
    assert subset.noise.surface
    smooth = subset.noise.surface(dataset.aggregated.X)
    noise_scale = smooth[dataset.input_index] + smooth.mean() * (dataset.noise_scale - 1)
    noise_scale[dataset.input_index < len(subset.dataset.aggregated)] = subset.dataset.noise_scale
    return np.asarray(noise_scale)


def _extend_fit(result: FitResult, dataset: Dataset) -> FitResult:
    """The fit to the first inputs of `dataset`, conditioned on all, and marked for promotion."""
    subset, solver = result.posterior, VecchiaSolver()
    if subset.noise.surface:
        dataset = dataset.with_noise_scale(_extend_noise_scale(subset, dataset))
    posterior, log_likelihood = solver.finalise_posterior(
        solver.build_posterior(subset.prior, dataset)
    )
    assert isinstance(posterior, VecchiaPosterior)
    posterior = replace(posterior, noise=subset.noise, is_saturated=True)
    return replace(result, posterior=posterior, log_likelihood=log_likelihood)


def _compute_loo_loss(result: FitResult) -> float:
    """The mean NLL plus the log of the RMSE, both in nats.

    The NLL alone accepts a noise surface that describes what the subset was too sparse to resolve,
    although that raises the RMSE on all rows, by half on kin40k.
    """
    posterior = result.posterior.limit_neighbours(_MAX_COMPARED_NEIGHBOURS)
    data = posterior.dataset.aggregated[:_COMPARED_INPUTS]
    mean, latent = posterior.predict_loo(np.arange(len(data)))
    variance = latent + posterior.prior.compute_noise(data.noise_scale)
    log_rmse = np.log(np.mean((data.y - mean) ** 2) + np.finfo(float).tiny) / 2
    return float(compute_normal_nll(data.y - mean, variance).mean() + log_rmse)


@limit_blas_threads()
def _select_fit(local: FitResult, exact: FitResult, dataset: Dataset) -> FitResult:
    """The Vecchia fit saw all rows, and so can be the better one where the subset is too sparse."""
    extended = _extend_fit(exact, dataset)
    # With an exact factor or the neighbours of the transition, `extended` gains more than it shows.
    input_count = len(dataset.aggregated)
    will_gain = can_promote(input_count) or input_count > MAX_PROMOTED_INPUTS
    # Such a noise surface describes the errors of few neighbours. It scores well with neighbours,
    # but with an exact factor it raised the RMSE by 13% on piston.
    if will_gain and local.posterior.gains_from_more_inputs and local.posterior.noise.surface:
        return extended
    loss = _compute_loo_loss(local)
    if (will_gain and _compute_loo_loss(exact) <= loss) or _compute_loo_loss(extended) <= loss:
        return extended
    kernels = {score.kernel for score in local.scores}
    others = (score for score in exact.scores if score.kernel not in kernels)
    return replace(local, scores=(*others, *local.scores))


def fit_large_table(
    dataset: Dataset,
    config: FitConfig,
    learn_all: Callable[[Progress], FitResult],
    learn_subset: Callable[[Progress], FitResult],
    progress: Progress,
) -> FitResult:
    """`learn_all` is the Vecchia fit, and `learn_subset` the exact fit to the first inputs."""
    result = learn_all(scale_progress(progress, 0.0, 0.5))
    if not config.is_fixed and (config.global_candidate or result.posterior.gains_from_more_inputs):
        exact = learn_subset(scale_progress(progress, 0.5, 1.0))
        result = _select_fit(result, exact, dataset)
    assert isinstance(result.posterior, VecchiaPosterior)
    return replace(result, posterior=add_transition_neighbours(result.posterior))
