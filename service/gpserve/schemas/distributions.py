"""The probability distribution of one feature."""

from typing import Annotated, Literal, Self

from pydantic import Discriminator, Field, Tag, model_validator

from gpserve.schemas.base import NonNegative, Number, Positive, Schema
from gpserve.schemas.kernels import get_json_type

FeatureValue = Annotated[
    Annotated[Number, Tag("number")] | Annotated[str, Tag("text")] | Annotated[bool, Tag("flag")],
    Discriminator(lambda value: "flag" if isinstance(value, bool) else get_json_type(value)),
]
DistributionType = Literal[
    "uniform",
    "loguniform",
    "triangular",
    "beta",
    "normal",
    "lognormal",
    "gamma",
    "gumbel",
    "weibull",
    "categorical",
    "fixed",
]
# For each type, the alternative sets of required parameters.
_PARAMETERS: dict[DistributionType, list[list[str]]] = {
    "uniform": [["low", "high"]],
    "loguniform": [["low", "high"]],
    "triangular": [["low", "mode", "high"]],
    "beta": [["low", "high", "mean", "std"]],
    "normal": [["mean", "std"]],
    "lognormal": [["mean", "std"], ["log_mean", "log_std"]],
    "gamma": [["mean", "std"]],
    "gumbel": [["mean", "std"]],
    "weibull": [["shape", "scale"]],
    "categorical": [["probabilities"]],
    "fixed": [["value"]],
}
_TRUNCATED_TYPES = ("normal", "lognormal", "gamma", "gumbel", "weibull")


class InputDistribution(Schema):
    """In the feature's own unit. For a date, positions are dates and `std` is in days."""

    type: DistributionType
    low: FeatureValue | None = None
    """The minimum. It truncates a distribution that is otherwise unbounded."""
    high: FeatureValue | None = None
    """The maximum. It truncates a distribution that is otherwise unbounded."""
    mean: FeatureValue | None = None
    """Of the feature itself, also for `lognormal`, before any truncation."""
    std: Positive | None = None
    """The standard deviation of the feature itself, before any truncation."""
    log_mean: Annotated[float, Field(ge=-100, le=100, strict=True)] | None = None
    """For `lognormal`, in place of `mean`: the mean of the natural logarithm."""
    log_std: Annotated[float, Field(gt=0, le=10, strict=True)] | None = None
    """For `lognormal`, in place of `std`: the standard deviation of the natural logarithm."""
    mode: FeatureValue | None = None
    """For `triangular`."""
    shape: Positive | None = None
    """For `weibull`."""
    scale: Positive | None = None
    """For `weibull`."""
    value: FeatureValue | None = None
    """For `fixed`."""
    probabilities: Annotated[dict[str, NonNegative], Field(max_length=10_000)] | None = None
    """For `categorical`: by category, number or date. They must sum to 1."""

    @model_validator(mode="after")
    def check_parameters(self) -> Self:
        given = [name for name, value in self if value is not None and name != "type"]
        optional = {"low", "high"} if self.type in _TRUNCATED_TYPES else set()
        if set(given) - optional not in map(set, _PARAMETERS[self.type]):
            expected = "; or ".join(map(", ".join, _PARAMETERS[self.type]))
            truncation = " (and optionally low, high)" if optional else ""
            raise ValueError(
                f'type "{self.type}" takes {expected}{truncation}, but has '
                f"{', '.join(given) or 'no parameters'}. Send exactly those parameters."
            )
        return self
