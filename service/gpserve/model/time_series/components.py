"""The terms of a time-series kernel, each with its starting values and priors.

With t the time, s the features that identify a series, such as a site, and x all features:

    k = matern32(t, s) + matern12(t, s) + Σ periodic(t)·matern12(t, s) + matern52(x)
        trend            short-term       seasons, which drift           predictors

A Matérn 3/2 trend continues its latest slope. The alternative, `se`, continues the long-run curve.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from gpserve.gp.arrays import Array
from gpserve.gp.kernels import Kernel, Periodic, Product, Sum
from gpserve.gp.parameters import (
    KernelCandidate,
    NormalPrior,
    ParameterSpec,
    Role,
    start_from_values,
)
from gpserve.model.time_series.periods import Period, compute_sampling_interval
from gpserve.model.time_series.series import TimeSeries
from gpserve.schemas.kernels import KernelType, Term
from gpserve.specification.kernels import KernelBuilder

# Log-normal priors, as a median and the variance of the log. They were set by the forecast error on
# 38 monthly, quarterly and annual series. The lengthscales of the trend and the drift count spans
# of the data: a short trend would return to the mean, and a short drift would lose the season.
_TREND_LENGTHSCALES = {"matern32": NormalPrior(2.0, 0.5), "se": NormalPrior(2.0, 0.3)}
_DRIFT_LENGTHSCALE = NormalPrior(20.0, 2.0)
# In units of (sampling interval² × span)^(1/3).
_SHORT_LENGTHSCALE = NormalPrior(3.0, 1.5)
_PERIODIC_LENGTHSCALE = NormalPrior(1.0, 1.0)
# As fractions of the target's variance.
_TREND_VARIANCE, _SHORT_VARIANCE = NormalPrior(0.5, 6.0), NormalPrior(0.03, 6.0)
_SEASON_VARIANCE, _PREDICTOR_VARIANCE = NormalPrior(0.2, 6.0), NormalPrior(0.5, 6.0)
# In units of √d standard deviations, and of the span for time.
_PREDICTOR_LENGTHSCALE = NormalPrior(2.0, 3.0)
# The lengthscale of a series feature, in its standard deviations.
_SERIES_LENGTHSCALE = 2.0
# An estimated period may move by this many cycles over the span of the data.
_PERIOD_TOLERANCE = 1.0


@dataclass(frozen=True, eq=False)
class Component:
    name: str
    kernel: Kernel
    parameters: tuple[ParameterSpec, ...]
    period: Period | None = None

    def with_initial_values(self, values: Array) -> Self:
        """With `values` (p,), in the order of `kernel.parameters`, as its starting values."""
        return replace(self, parameters=start_from_values(self.parameters, values))


def combine_components(components: Sequence[Component]) -> KernelCandidate:
    kernels = tuple(component.kernel for component in components)
    return KernelCandidate(
        " + ".join(component.name for component in components),
        Sum(kernels) if len(kernels) > 1 else kernels[0],
        tuple(spec for component in components for spec in component.parameters),
    )


def _build_spec(role: Role, unit: Array | float, prior: NormalPrior) -> ParameterSpec:
    """A parameter that starts at the median of its prior."""
    units = np.atleast_1d(np.asarray(unit, np.float64))
    return ParameterSpec(role, units, units * prior.median, prior=prior)


@dataclass(frozen=True, eq=False)
class ComponentBuilder:
    """Builds the components for a series whose latent values have `target_variance`."""

    series: TimeSeries
    target_variance: float

    @cached_property
    def _span(self) -> float:
        return float(np.ptp(self.series.distinct_times))

    @cached_property
    def _kernel_builder(self) -> KernelBuilder:
        return KernelBuilder(self.series.data.features, self.series.data.X)

    def _build_term(self, family: KernelType, columns: Iterable[int]) -> tuple[Kernel, Array]:
        """The kernel on these columns, and the natural unit of each of its lengthscales."""
        names = [self.series.data.features[column].name for column in columns]
        candidate = self._kernel_builder.build_candidate(Term(type=family, features=names))
        return candidate.kernel, candidate.parameters[1].unit

    def build_components(
        self, periods: Sequence[Period], trend_family: KernelType
    ) -> tuple[Component, ...]:
        interval = compute_sampling_interval(self.series.distinct_times)
        short_unit = (interval**2 * self._span) ** (1 / 3)
        short, short_lengthscale = self._build_stationary(
            "matern12", short_unit, _SHORT_LENGTHSCALE
        )
        components = [
            self.build_trend(trend_family),
            Component(
                "short-term", short, (self._build_variance(_SHORT_VARIANCE), short_lengthscale)
            ),
            *map(self._build_season, periods),
        ]
        if self.series.predictor_columns:
            components.append(self.build_predictors())
        return tuple(components)

    def build_trend(self, family: KernelType) -> Component:
        kernel, lengthscale = self._build_stationary(
            family, self._span, _TREND_LENGTHSCALES[family]
        )
        return Component("trend", kernel, (self._build_variance(_TREND_VARIANCE), lengthscale))

    def build_predictors(self) -> Component:
        """Over all features, so that an effect may differ between series and change with time."""
        kernel, scales = self._build_term("matern52", range(len(self.series.data.features)))
        units = len(scales) ** 0.5 * scales
        units[self.series.time_column] = self._span
        lengthscale = _build_spec("lengthscale", units, _PREDICTOR_LENGTHSCALE)
        return Component(
            "predictors", kernel, (self._build_variance(_PREDICTOR_VARIANCE), lengthscale)
        )

    def _build_variance(self, prior: NormalPrior) -> ParameterSpec:
        initial = np.array([prior.median * self.target_variance])
        return ParameterSpec("variance", initial=initial, prior=prior)

    def _build_stationary(
        self, family: KernelType, time_unit: float, prior: NormalPrior
    ) -> tuple[Kernel, ParameterSpec]:
        """Over time and the series features."""
        columns = self.series.time_column, *self.series.series_columns
        kernel, scales = self._build_term(family, columns)
        units = np.append(time_unit, _SERIES_LENGTHSCALE / prior.median * scales[1:])
        return kernel, _build_spec("lengthscale", units, prior)

    def _build_season(self, period: Period) -> Component:
        length = np.array([period.length])
        ratio = 1 + _PERIOD_TOLERANCE * period.length / self._span
        period_spec = replace(
            _build_spec("period", length, NormalPrior(1.0, np.inf)),
            fixed=period.is_calendar,
            lower=length / ratio,
            upper=length * ratio,
        )
        drift, drift_lengthscale = self._build_stationary(
            "matern12", self._span, _DRIFT_LENGTHSCALE
        )
        parameters = (
            self._build_variance(_SEASON_VARIANCE),
            _build_spec("lengthscale", 1.0, _PERIODIC_LENGTHSCALE),
            period_spec,
            ParameterSpec.from_value("factor", 1.0),
            drift_lengthscale,
        )
        kernel = Product(
            (Periodic(np.array([self.series.time_column]), 1.0, np.ones(1), length), drift)
        )
        return Component(f"season of {period.length:.5g}", kernel, parameters, period)
