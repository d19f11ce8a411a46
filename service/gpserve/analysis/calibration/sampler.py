"""Draws from a density on the unit cube that may be narrow, curved or multimodal.

Sequential Monte Carlo tempers an ensemble from the uniform to the density, so that each mode gets
particles in proportion to its mass. Adaptive importance sampling then draws from a mixture about
them, in large batches. Where that fits badly, as in many dimensions, ensemble MCMC takes over.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import emcee
import numpy as np
from scipy import special
from scipy.optimize import brentq

from gpserve.analysis.calibration.mixture import StudentMixture
from gpserve.analysis.quasi_random import sample_sobol
from gpserve.gp.arrays import Array, Indices
from gpserve.gp.progress import Progress, scale_progress

# Points (q, k) to their finite log densities (q,).
LogDensity = Callable[[Array], Array]

MAX_CONVERGED_R_HAT = 1.05
# Modes along a single parameter are found with a smaller prior sample and ensemble. With two
# parameters, those sizes lose a narrow mode in about one run of four.
_SINGLE_PARAMETER_FRACTION = 0.5
_PRIOR_SAMPLE_COUNT, _PRIOR_CHUNK_SIZE = 4096, 256
_FULL_WALKER_COUNT, _WALKERS_PER_DIMENSION = 128, 12
_MAX_STAGES, _STEPS_PER_MUTATION = 60, 3
# A stage ends early once this many of its particles have left their resampled copies.
_MIN_MOVED_FRACTION = 0.8
_MIN_CHAIN_STEPS, _STEPS_PER_CONVERGENCE_CHECK = 50, 10
# MCMC has about 20 effective draws for each walker when R̂ reaches its limit.
_PROPOSALS_PER_WALKER, _EFFECTIVE_DRAWS_PER_WALKER = 8, 20
# Effective draws for each evaluation. Ensemble MCMC gives about this many in 5 to 10 dimensions.
_MIN_IMPORTANCE_EFFICIENCY = 0.07


class NeighbourMove(emcee.moves.RedBlueMove):  # type: ignore[misc]
    """Independent proposals from a mixture with one component about each walker of the other half.

    They follow ridges and jump between modes.
    """

    def get_proposal(self, s: Array, c: list[Array], random: Any) -> tuple[Array, Array]:
        """emcee's signature: the walkers to move, and the complementary walkers."""
        k, rng = s.shape[1], np.random.default_rng(random.randint(2**31))
        # Few neighbours suit a mode that has few walkers, and many give a better covariance.
        mixture = StudentMixture.from_centres(np.concatenate(c), random.randint(k + 2, 5 * k + 5))
        proposed = mixture.sample_points(len(s), rng)
        log_density = mixture.compute_log_density(np.vstack([s, proposed]))
        return proposed, log_density[: len(s)] - log_density[len(s) :]


@dataclass(frozen=True, eq=False)
class Chains:
    points: Array
    """Shape (steps, walkers, k)."""

    @property
    def r_hat(self) -> Array:
        """Gelman and Rubin's split R̂, shape (k,)."""
        half = len(self.points) // 2
        halves = np.hstack([self.points[:half], self.points[-half:]])
        within, between = halves.var(axis=0).mean(axis=0), halves.mean(axis=0).var(axis=0)
        # The offsets give √2 for walkers that are all stuck at one point.
        return np.sqrt(1 + (between + 1e-32) / (within + 1e-32))

    @property
    def effective_sample_size(self) -> Array:
        """Shape (k,)."""
        step_count, walker_count, _ = self.points.shape
        between = self.points.mean(axis=0).var(axis=0, ddof=1)
        per_walker = np.clip(self.points.var(axis=(0, 1)) / (between + 1e-32), 1, step_count)
        return np.asarray(walker_count * per_walker)

    def has_converged(self, monitored_count: int) -> bool:
        """Judged by the first `monitored_count` coordinates."""
        return bool(self.r_hat[:monitored_count].max() < MAX_CONVERGED_R_HAT)


def _evaluate_in_cube(log_density: LogDensity, U: Array) -> Array:
    """`log_density` at the points U, and −∞ at those outside the unit cube."""
    is_inside, values = np.all((U >= 0) & (U <= 1), axis=1), np.full(len(U), -np.inf)
    if is_inside.any():
        values[is_inside] = log_density(U[is_inside])
    return values


def _resample_indices(weights: Array, count: int, rng: np.random.Generator) -> Indices:
    """Systematic resampling: `count` ascending indices, for `weights` that sum to 1."""
    return np.searchsorted(np.cumsum(weights)[:-1], (rng.random() + np.arange(count)) / count)


def _run_ensemble(
    log_density: LogDensity,
    beta: float,
    U: Array,
    log_densities: Array,
    step_count: int,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """The chains (steps, walkers, k) of density^β from U, and the last log densities."""
    moves = [
        (NeighbourMove(), 0.6),
        (emcee.moves.DEMove(sigma=0.3), 0.3),
        (emcee.moves.DEMove(sigma=0.5, gamma0=0.1), 0.1),
    ]
    sampler = emcee.EnsembleSampler(
        *U.shape,
        lambda points: beta * _evaluate_in_cube(log_density, points),
        moves=moves,
        vectorize=True,
    )
    random_state = np.random.RandomState(int(rng.integers(2**32))).get_state()
    start = emcee.State(U, log_prob=beta * log_densities, random_state=random_state)
    end = sampler.run_mcmc(start, step_count, skip_initial_state_check=True)
    return sampler.get_chain(), end.log_prob / beta


def _select_next_beta(log_densities: Array, beta: float, min_sample_size: float) -> float:
    """The largest inverse temperature, up to 1, that keeps this effective sample size."""
    log_densities = log_densities - log_densities.max()

    def compute_size_surplus(log_step: float) -> float:
        weights = special.softmax(np.exp(log_step) * log_densities)
        return float(1 / (weights @ weights) - min_sample_size)

    max_log_step = np.log1p(-beta)
    if compute_size_surplus(max_log_step) >= 0:
        return 1.0
    log_step = brentq(compute_size_surplus, -700, max_log_step, xtol=0.01)
    return min(1.0, beta + float(np.exp(log_step)))


def temper_ensemble(
    log_density: LogDensity,
    k: int,
    rng: np.random.Generator,
    progress: Progress,
    has_single_parameter: bool = False,
) -> Array:
    """Particles (2·walkers, k), in random order, that are approximately a sample of the density."""
    fraction = _SINGLE_PARAMETER_FRACTION if has_single_parameter else 1.0
    walker_count = max(int(fraction * _FULL_WALKER_COUNT), _WALKERS_PER_DIMENSION * k)
    # Tempering uses twice the walkers, so that resampling does not lose a mode by chance.
    particle_count = 2 * walker_count
    U, beta, chunks = sample_sobol(int(fraction**2 * _PRIOR_SAMPLE_COUNT), k, rng), 0.0, []
    for start in range(0, len(U), _PRIOR_CHUNK_SIZE):
        progress("sampling the prior", 0.2 * start / len(U))
        chunks.append(log_density(U[start : start + _PRIOR_CHUNK_SIZE]))
    values = np.concatenate(chunks)
    for stage in range(1, _MAX_STAGES + 1):
        next_beta = _select_next_beta(values, beta, min(particle_count, len(U) / 2))
        weights = special.softmax((next_beta - beta) * (values - values.max()))
        ancestors = _resample_indices(weights, particle_count, rng)
        U, values, beta = U[ancestors], values[ancestors], next_beta
        resampled = U
        # Proposals are accepted less often in more dimensions.
        for _ in range(2 + 2 * (k // 4)):
            progress("tempering", 1 - 0.8 * 0.8**stage)
            chains, values = _run_ensemble(log_density, beta, U, values, _STEPS_PER_MUTATION, rng)
            U = chains[-1]
            if np.mean((resampled != U).any(axis=1)) >= _MIN_MOVED_FRACTION:
                break
        if beta == 1:
            break
    return rng.permutation(U)


def _sample_by_importance(
    log_density: LogDensity,
    particles: Array,
    monitored_count: int,
    max_steps: int,
    rng: np.random.Generator,
    progress: Progress,
) -> Chains | None:
    """Draws by adaptive importance sampling, or None if that is less efficient than MCMC.

    They are resampled in order, so each chain comes from its own draws and R̂ keeps its meaning.
    """
    centres, k = np.unique(particles, axis=0), particles.shape[1]
    neighbour_count = 3 * k + 2  # Fewer lose mass in the tails, and more fit ridges badly.
    mixture = StudentMixture.from_centres(centres, neighbour_count)
    particle_log_weights = log_density(centres) - mixture.compute_log_density(centres)
    walker_count, U, log_weights = len(particles) // 2, np.empty((0, k)), np.empty(0)
    target_size = _EFFECTIVE_DRAWS_PER_WALKER * walker_count
    while len(U) < max_steps * walker_count:
        batch = mixture.sample_points(_PROPOSALS_PER_WALKER * walker_count, rng)
        values = _evaluate_in_cube(log_density, batch) - mixture.compute_log_density(batch)
        U, log_weights = np.vstack([U, batch]), np.append(log_weights, values)
        log_total = special.logsumexp(log_weights)
        # The effective size is Σw / E[w], with E over the posterior. The particles estimate E too,
        # and they reveal a mode that no proposal has reached.
        log_mean_weight = max(
            special.logsumexp(2 * log_weights) - log_total,
            special.logsumexp(particle_log_weights) - np.log(len(centres)),
        )
        effective_size = np.exp(log_total - log_mean_weight)
        if not effective_size > _MIN_IMPORTANCE_EFFICIENCY * len(U):
            return None
        progress("sampling", min(1.0, effective_size / target_size))
        draws = U[_resample_indices(np.exp(log_weights - log_total), 2 * len(U), rng)]
        chains = Chains(draws.reshape(walker_count, -1, k).swapaxes(0, 1))
        if effective_size >= target_size and chains.has_converged(monitored_count):
            return chains
        added_centres = np.unique(draws[:: len(draws) // len(particles)], axis=0)
        mixture = StudentMixture.from_centres(np.vstack([centres, added_centres]), neighbour_count)
    return None


def _sample_by_mcmc(
    log_density: LogDensity,
    U: Array,
    monitored_count: int,
    max_steps: int,
    rng: np.random.Generator,
    progress: Progress,
) -> Chains:
    """Run the walkers U until they converge, or for `max_steps`. A fifth is burn-in."""
    points, values = U[None], log_density(U)
    while True:
        progress("sampling", min(1.0, len(points) / max_steps))
        steps, values = _run_ensemble(
            log_density, 1.0, points[-1], values, _STEPS_PER_CONVERGENCE_CHECK, rng
        )
        points = np.concatenate([points, steps])
        chains = Chains(points[len(points) // 5 :])
        has_converged = chains.has_converged(monitored_count)
        if (has_converged and len(points) >= _MIN_CHAIN_STEPS) or len(points) >= max_steps:
            return chains


def sample_until_converged(
    log_density: LogDensity,
    particles: Array,
    monitored_count: int,
    max_steps: int,
    rng: np.random.Generator,
    progress: Progress,
) -> Chains:
    """Sample from tempered `particles` until the first `monitored_count` coordinates converge."""
    arguments = monitored_count, max_steps, rng
    if chains := _sample_by_importance(
        log_density, particles, *arguments, scale_progress(progress, 0, 0.2)
    ):
        return chains
    walkers = particles[: len(particles) // 2]
    chains = _sample_by_mcmc(log_density, walkers, *arguments, scale_progress(progress, 0.2, 0.9))
    # The walkers have now filled any mode that had too few particles. Weights give its mass without
    # the bias of that transient.
    particles = np.vstack([chains.points[-1], chains.points[len(chains.points) // 2]])
    return (
        _sample_by_importance(log_density, particles, *arguments, scale_progress(progress, 0.9, 1))
        or chains
    )
