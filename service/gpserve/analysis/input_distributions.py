"""Independent distributions of the features, as maps from the unit cube by quantile functions."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpserve.analysis.bounds import build_search_space, check_names, encode_option_values
from gpserve.analysis.search_space import Dimension, SearchSpace
from gpserve.errors import InvalidInput
from gpserve.formatting import format_names, format_value
from gpserve.gp.arrays import Array
from gpserve.model.model import Model
from gpserve.preprocessing.features import Feature
from gpserve.schemas.analysis import DistributionOptions
from gpserve.schemas.base import LARGEST
from gpserve.schemas.distributions import InputDistribution

# Quantile levels stay this far from 0 and 1, so that an unbounded distribution has finite values.
_MIN_LEVEL = 1e-15
# Probabilities that were rounded to two or three digits still sum to 1 within this.
_SUM_TOLERANCE = 0.011
# `bounds` get a note if they remove this much probability.
_NOTED_TRUNCATION = 1e-4
# A feature gets a note if its quantile at this level, in either tail, is outside the training
# range by this fraction of that range.
_EXTRAPOLATION_LEVEL, _EXTRAPOLATION_MARGIN = 0.01, 0.1


@dataclass(frozen=True, eq=False, kw_only=True)
class WeightedDimension(Dimension):
    """A feature that is not uniform. `lower` and `upper` are the limits of its support."""

    quantile_function: Callable[[Array], Array]

    def from_unit(self, u: Array) -> Array:
        return self.quantile_function(np.clip(u, _MIN_LEVEL, 1 - _MIN_LEVEL))


def build_input_space(model: Model, options: DistributionOptions, notes: list[str]) -> SearchSpace:
    """Uniform points of its unit cube map to draws of the features, in the user's units."""
    check_names(options.distributions, model.encoding.names, "distributions")
    # The training range of these features is not used, so it need not hold a whole number.
    unbounded = options.distributions.keys() - options.bounds.keys()
    integers = [name for name in options.integers if name not in unbounded]
    space = build_search_space(model, options.bounds, notes, integers)
    dimensions = list(space.dimensions)
    for column, name in enumerate(space.names):
        if spec := options.distributions.get(name):
            uniform = dimensions[column]
            uniform = replace(uniform, is_discrete=uniform.is_discrete or name in options.integers)
            parser = _DistributionParser(spec, uniform, name in options.bounds, notes)
            with np.errstate(over="ignore"):
                dimensions[column] = parser.build_dimension()
            if column == model.encoding.fidelity_column:
                _check_fidelity(model, dimensions[column])
    space = SearchSpace(tuple(dimensions))
    if extrapolated := [
        n for n in _find_extrapolated_features(model, space) if n in options.distributions
    ]:
        notes.append(
            f"The distribution of {format_names(extrapolated, 5)} reaches well outside the "
            "training range, where the model extrapolates."
        )
    return space


def _check_fidelity(model: Model, dimension: Dimension) -> None:
    levels = model.encoding.fidelity.levels if model.encoding.fidelity else ()
    if len(levels) > 1 and not (dimension.lower == dimension.upper and dimension.lower in levels):
        raise InvalidInput(
            f"`distributions` has the fidelity {format_value(dimension.feature.name)}, which must "
            f'be "fixed" at one of {format_value(list(levels))}. Leave it out to mean the largest.'
        )


def _find_extrapolated_features(model: Model, space: SearchSpace) -> list[str]:
    levels = [[_EXTRAPOLATION_LEVEL], [1 - _EXTRAPOLATION_LEVEL]]
    tails = space.from_unit(np.tile(levels, len(space.free_columns)))
    is_outside = find_extrapolated_cells(model, model.scaling.forward(tails)).any(axis=0)
    return [space.names[column] for column in np.flatnonzero(is_outside)]


def find_extrapolated_cells(model: Model, scaled_inputs: Array) -> Any:
    """Whether each of the numbers and dates (q, d) is well outside its training range."""
    lower, upper = model.scaling.forward(np.array(model.input_bounds))
    excess = np.maximum(lower - scaled_inputs, scaled_inputs - upper)
    return (excess > _EXTRAPOLATION_MARGIN * (upper - lower)) & ~model.encoding.is_categorical


@dataclass(frozen=True, eq=False)
class _DistributionParser:
    spec: InputDistribution
    uniform: Dimension
    """The feature as `bounds` and `integers` describe it."""
    has_bounds: bool
    """Whether `bounds` names the feature, and so truncates the distribution."""
    notes: list[str]

    @property
    def _feature(self) -> Feature:
        return self.uniform.feature

    @property
    def _field_name(self) -> str:
        return f"distributions[{format_value(self._feature.name)}]"

    def _build_error(self, rule: str) -> InvalidInput:
        given = format_value(self.spec.model_dump(exclude_none=True))
        return InvalidInput(f"{self._field_name} is {given}, but {rule}")

    def build_dimension(self) -> Dimension:
        if self.spec.value is not None:
            return self._build_discrete(self._encode_values("value", [self.spec.value]), np.ones(1))
        if (probabilities := self.spec.probabilities) is not None:
            if abs((total := sum(probabilities.values())) - 1) > _SUM_TOLERANCE:
                raise self._build_error(f"the probabilities sum to {total:g}. Make them sum to 1.")
            values = self._encode_values("probabilities", list(probabilities))
            return self._build_discrete(values, np.array(list(probabilities.values())) / total)
        if self._feature.type == "category":
            raise self._build_error('the feature is a category. Use "categorical" or "fixed".')
        return self._build_continuous()

    def _encode_values(self, parameter: str, cells: Sequence[Any]) -> Array:
        return encode_option_values(self._feature, cells, f"{self._field_name}.{parameter}")

    def _encode_parameter(self, parameter: str, default: float = math.nan) -> float:
        cell = getattr(self.spec, parameter)
        return default if cell is None else float(self._encode_values(parameter, [cell])[0])

    def _check_truncation(self, retained_fraction: float) -> None:
        if not retained_fraction > 0:
            raise self._build_error("`bounds` exclude all of it. Widen them, or leave them out.")
        if retained_fraction < 1 - _NOTED_TRUNCATION:
            self.notes.append(
                f"`bounds` cut off {100 * (1 - retained_fraction):.3g}% of the distribution of "
                f"{format_value(self._feature.name)}."
            )

    def _build_discrete(self, values: Array, probabilities: Array) -> Dimension:
        if self.has_bounds:
            probabilities = probabilities * self.uniform.contains_values(values)
            self._check_truncation(probabilities.sum())
        order = [i for i in np.argsort(values) if probabilities[i]]
        values, edges = values[order], np.cumsum(probabilities[order])[:-1] / probabilities.sum()
        is_category = self._feature.type == "category"
        return WeightedDimension(
            self._feature,
            0 if is_category else values[0],
            len(values) - 1 if is_category else values[-1],
            category_codes=values if is_category else None,
            quantile_function=lambda u: values[np.searchsorted(edges, u)],
        )

    def _build_continuous(self) -> Dimension:
        low, high = self._encode_parameter("low", -LARGEST), self._encode_parameter("high", LARGEST)
        if low >= high:
            raise self._build_error('low must be less than high. For one value, use "fixed".')
        is_integer = self.uniform.is_discrete
        if is_integer:
            low, high = math.ceil(low), math.floor(high)
            if low > high:
                raise self._build_error("no whole number lies between low and high. Widen them.")
        # Each whole number has the probability of the interval that rounds to it.
        margin = is_integer / 2
        distribution = self._build_scipy_distribution(low - margin, high + margin)
        # In the upper tail, only the survival function is precise.
        first_value = max(low, self.uniform.lower) if self.has_bounds else low
        to_level, from_level = (
            (distribution.sf, distribution.isf)
            if distribution.cdf(float(first_value)) > 0.5
            else (distribution.cdf, distribution.ppf)
        )
        start, end = to_level([float(low - margin), float(high + margin)])
        if not abs(mass := end - start) > 0:
            raise self._build_error("it has no probability between low and high. Widen them.")
        if self.has_bounds:
            low, high = max(low, self.uniform.lower), min(high, self.uniform.upper)
            start, end = to_level([float(low - margin), float(high + margin)])
            self._check_truncation((end - start) / mass)
        if self.spec.type == "uniform":
            return replace(self.uniform, lower=float(low), upper=float(high))

        def compute_quantiles(u: Array) -> Array:
            values = from_level(start + u * (end - start))
            rounded: Array = np.floor(values + 0.5) if is_integer else values
            return np.clip(rounded, low, high)

        low, high = float(low), float(high)
        if not np.isfinite(compute_quantiles(np.array([0.01, 0.5, 0.99]))).all():
            raise self._build_error("its quantiles overflow. Use less extreme parameters.")
        return WeightedDimension(
            self._feature, low, high, is_integer, quantile_function=compute_quantiles
        )

    def _build_scipy_distribution(self, low: float, high: float) -> Any:
        """Not truncated. `low` and `high` are the support of a type that is bounded."""
        from scipy import stats

        spec, mean, std = self.spec, self._encode_parameter("mean"), self.spec.std or math.nan
        if self._feature.type == "date" and spec.type in ("loguniform", "lognormal", "gamma"):
            raise self._build_error("a date has no origin for this type. Use another type.")
        if spec.type in ("lognormal", "gamma") and mean <= 0:
            raise self._build_error(
                "mean, which is that of the feature itself, must be positive. For the moments of "
                'its logarithm, use "lognormal" with log_mean and log_std.'
            )
        match spec.type:
            case "uniform":
                return stats.uniform(low, high - low)
            case "loguniform":
                if low <= 0:
                    raise self._build_error('low must be positive. Raise it, or use "uniform".')
                return stats.loguniform(low, high)
            case "triangular":
                if not low <= (mode := self._encode_parameter("mode")) <= high:
                    raise self._build_error("mode must lie between low and high. Move it.")
                return stats.triang((mode - low) / (high - low), low, high - low)
            case "beta":
                if (concentration := (mean - low) * (high - mean) / std**2 - 1) <= 0:
                    raise self._build_error(
                        "std² must be less than (mean − low)·(high − mean). Reduce std."
                    )
                fraction = (mean - low) / (high - low)
                shapes = concentration * fraction, concentration * (1 - fraction)
                return stats.beta(*shapes, low, high - low)
            case "lognormal" if spec.log_mean is not None and spec.log_std:
                return stats.lognorm(spec.log_std, scale=math.exp(spec.log_mean))
            case "lognormal":
                log_variance = math.log1p(std / mean * (std / mean))
                return stats.lognorm(log_variance**0.5, scale=mean * math.exp(-log_variance / 2))
            case "gamma":
                return stats.gamma(mean / std * (mean / std), scale=std**2 / mean)
            case "gumbel":
                scale = std * 6**0.5 / math.pi
                return stats.gumbel_r(mean - np.euler_gamma * scale, scale)
            case "weibull" if spec.shape and spec.scale:
                return stats.weibull_min(spec.shape, scale=spec.scale)
        return stats.norm(mean, std)
