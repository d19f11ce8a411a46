"""Which components a series has, and on which scale, by how well they forecast it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import special

from gpserve.gp.arrays import Array
from gpserve.gp.dataset import Dataset
from gpserve.gp.distributions import PredictiveDistribution
from gpserve.gp.inference.conjugate import ConjugateObjective
from gpserve.gp.likelihoods import Likelihood
from gpserve.gp.likelihoods.gaussian import Gaussian
from gpserve.gp.parameters import KernelCandidate, ParameterSpace, StartingPoint
from gpserve.gp.solvers.exact import ExactPosterior
from gpserve.gp.solvers.exact_marginal_likelihood import ExactMarginalLikelihood
from gpserve.gp.training.config import FitConfig
from gpserve.gp.training.estimate import Estimate
from gpserve.gp.training.fit import build_parameter_spaces
from gpserve.gp.training.newton import maximise_objective
from gpserve.gp.training.rolling_origin import forecast_from_origins
from gpserve.model.target_fit import TargetData
from gpserve.model.time_series.components import Component, ComponentBuilder, combine_components
from gpserve.model.time_series.periods import Period
from gpserve.model.time_series.series import TimeSeries
from gpserve.schemas.kernels import KernelType

# Fewer distinct times do not determine a trend and a short-term term.
MIN_TIME_COUNT = 12
# The gain in the log likelihood, in nats, that a component needs.
_MIN_GAIN = 3.0
_START = StartingPoint(lengthscale=1.0, noise=0.02)
# The final fit converges further.
_TOLERANCE_FACTOR = 3.0
# Scales are compared on forecasts of the later rows, at these fractions of the horizon.
_FIRST_SCORED_FRACTION, _LEAD_FRACTIONS = 1 / 3, (np.arange(4) + 0.5) / 4
_QUANTILE_LEVELS = (np.arange(10) + 0.5) / 10


def approximate_crps(distribution: PredictiveDistribution, y: Array) -> Array:
    """Twice the mean pinball loss at ten levels, shape (q,), which suffices to rank models."""
    excess = (
        np.stack([distribution.compute_quantile(z) for z in special.ndtri(_QUANTILE_LEVELS)]) - y
    )
    return np.asarray(2 * np.mean(excess * ((excess > 0) - _QUANTILE_LEVELS[:, None]), axis=0))


@dataclass(frozen=True, eq=False)
class Structure:
    """A sum of components for a series, on the scale of `likelihood`."""

    series: TimeSeries
    likelihood: Likelihood
    base_config: FitConfig
    """The user's options, apart from the kernel."""
    components: tuple[Component, ...]
    trend_family: KernelType
    previous: Estimate | None = None
    """The fit that gave the components their starting values."""

    @classmethod
    def from_periods(
        cls,
        series: TimeSeries,
        likelihood: Likelihood,
        config: FitConfig,
        periods: Sequence[Period],
        trend_family: KernelType = "matern32",
    ) -> Self:
        """Starting from the medians of the priors."""
        variance = float(likelihood.to_latent(series.data.y).var()) or 1.0
        components = ComponentBuilder(series, variance).build_components(periods, trend_family)
        return cls(series.select_subset(), likelihood, config, components, trend_family)

    @property
    def periods(self) -> list[Period]:
        return [component.period for component in self.components if component.period]

    @cached_property
    def dataset(self) -> Dataset:
        data = self.series.data
        z = self.likelihood.to_latent(data.y)
        return Dataset.from_rows(data.X, z, data.known_noise, data.unique_rows)

    @cached_property
    def _space(self) -> ParameterSpace:
        data = self.series.data
        config = replace(self.base_config, candidates=(combine_components(self.components),))
        scale = 1.0 if data.known_noise is None else float(np.median(data.known_noise))
        return build_parameter_spaces(config, data.X, self.dataset.y, scale or 1.0)[0]

    @cached_property
    def start(self) -> Estimate:
        space = self._space
        values = space.build_start(_START, len(self.dataset.y))
        if self.previous is not None:
            noise = space.indices["noise"]
            if space.is_learned[noise]:
                values[noise] = self.previous.prior.noise_variance
            # Under another transform the variances keep their fraction of the target's variance.
            ratio = space.target_variance / self.previous.space.target_variance
            values *= ratio ** (space.scale_exponents * space.is_learned)
        return Estimate(space, space.clip_to_bounds(values))

    @property
    def score(self) -> float:
        """The log marginal likelihood plus the log prior, once it is fitted."""
        return -np.inf if self.previous is None else self.previous.score

    def build_posterior(self) -> ExactPosterior:
        return ExactPosterior.from_prior(self.start.prior, self.dataset)

    def build_config(self, fixed: bool = False) -> FitConfig:
        """For a fit that has one start, at the present values, or that keeps them."""
        candidate, noise = self._space.candidate, self.base_config.noise
        if not noise.fixed:
            initial = np.array([self.start.prior.noise_variance])
            noise = replace(noise, initial=initial, prior=noise.get_prior(), fixed=fixed)
        specs = tuple(replace(spec, fixed=fixed or spec.fixed) for spec in candidate.parameters)
        candidate = replace(candidate, parameters=specs)
        return replace(self.base_config, candidates=(candidate,), noise=noise)

    def fit_hyperparameters(self, min_score: float = -np.inf) -> Self:
        objective = ConjugateObjective(ExactMarginalLikelihood(self.dataset.aggregated))
        estimate = maximise_objective(objective, self.start, _TOLERANCE_FACTOR, min_score=min_score)
        sizes = [len(component.kernel.parameters) for component in self.components]
        parts = np.split(estimate.values, np.cumsum(sizes))[:-1]
        components = tuple(map(Component.with_initial_values, self.components, parts, strict=True))
        return replace(self, components=components, previous=estimate)

    @property
    def builder(self) -> ComponentBuilder:
        return ComponentBuilder(self.series, float(self.dataset.y.var()))

    def with_trend(self, family: KernelType) -> Self:
        components = self.builder.build_trend(family), *self.components[1:]
        return replace(self, components=components, trend_family=family)

    def compute_forecast_loss(self, horizon: float) -> float:
        """The mean CRPS, in the target's units, of forecasts from rolling origins."""
        data, first_rows = self.series.data, self.series.data.unique_rows[1]
        order = first_rows[np.argsort(self.series.times[first_rows], kind="stable")]
        times, count = self.series.times[order], len(order)
        scored = np.arange(int(count * _FIRST_SCORED_FRACTION), count)
        origins = np.searchsorted(times, times[scored] - horizon * _LEAD_FRACTIONS[:, None]).ravel()
        rows = np.tile(scored, len(_LEAD_FRACTIONS))
        z, noise_scale = self.dataset.y[order], self.dataset.noise_scale[order]
        moments = forecast_from_origins(
            self.start.prior, data.X[order], z, noise_scale, rows, origins
        )
        distribution = self.likelihood.predict_distribution(*moments, 0.0)
        return float(approximate_crps(distribution, data.y[order][rows]).mean())


def _select_best_structure(
    fitted: Structure, others: Sequence[Structure], horizon: float
) -> Structure:
    """The one whose forecasts have the least CRPS."""
    structures = [fitted, *(other.fit_hyperparameters() for other in others)]
    return (
        min(structures, key=lambda structure: structure.compute_forecast_loss(horizon))
        if others
        else fitted
    )


def _simplify_structure(
    structure: Structure, components: Sequence[Component], penalty: float
) -> Structure:
    """The fit of `components`, unless it scores more than `penalty` nats lower."""
    min_score = structure.score - penalty
    simpler = replace(structure, components=tuple(components)).fit_hyperparameters(min_score)
    return simpler if simpler.score >= min_score else structure


def _remove_weak_seasons(structure: Structure) -> Structure:
    """The marginal likelihood is the sum of the log scores of all one-step forecasts."""
    # An estimated period was the best of about n/2 frequencies.
    search_penalty = float(np.log(len(structure.series.distinct_times) / 2))
    for period in reversed(structure.periods):
        others = [component for component in structure.components if component.period != period]
        penalty = _MIN_GAIN + (0.0 if period.is_calendar else search_penalty)
        structure = _simplify_structure(structure, others, penalty)
    return structure


def select_structure(
    series: TimeSeries, likelihoods: Sequence[Likelihood], config: FitConfig
) -> Structure | None:
    """The fitted structure; None if a kernel over all features explains the data as well."""
    periods = series.candidate_periods
    structure = Structure.from_periods(
        series, likelihoods[0], config, periods
    ).fit_hyperparameters()
    horizon = series.select_horizon([period.length for period in periods])
    rescaled = [replace(structure, likelihood=other) for other in likelihoods[1:]]
    structure = _remove_weak_seasons(_select_best_structure(structure, rescaled, horizon))
    if len(series.data.features) > 1:
        has_term = bool(series.predictor_columns)
        predictors = structure.components[-1] if has_term else structure.builder.build_predictors()
        if _simplify_structure(structure, [predictors], _MIN_GAIN) is not structure:
            return None
    return _select_best_structure(structure, [structure.with_trend("se")], horizon)


def select_time_candidate(data: TargetData, z: Array, config: FitConfig) -> KernelCandidate | None:
    """The time-series kernel for z (n,), a Gaussian approximation of the latent function."""
    if data.time_column is None or not np.ptp(z):
        return None
    series = TimeSeries.from_data(replace(data, y=z))
    if len(series.distinct_times) < MIN_TIME_COUNT:
        return None
    structure = select_structure(series, [Gaussian()], config)
    return combine_components(structure.components) if structure else None
