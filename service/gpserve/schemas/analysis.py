"""Requests and responses of `sensitivity`, `propagate` and `calibrate`."""

from typing import Annotated

from pydantic import Discriminator, Field, Tag

from gpserve.schemas.base import (
    JsonTable,
    NonNegative,
    Number,
    Probability,
    ResponseSchema,
    Schema,
    Seed,
    build_example_config,
)
from gpserve.schemas.distributions import FeatureValue, InputDistribution
from gpserve.schemas.kernels import get_json_type

Bounds = dict[str, Annotated[list[FeatureValue], Field(min_length=1, max_length=10_000)]]
# One number per feature for a single target, one row per target for several.
PerFeature = list[float] | list[list[float]]


class SearchSpaceOptions(Schema):
    bounds: Bounds = Field(default_factory=dict)
    """By feature: [low, high], or the categories allowed. The training range by default."""
    seed: Seed = 0
    """The random seed."""


class DistributionOptions(SearchSpaceOptions):
    distributions: dict[str, InputDistribution] = Field(default_factory=dict)
    """By feature, independent. A feature that is left out is uniform within `bounds`."""
    integers: list[str] = Field(default_factory=list)
    """Features that take whole numbers only."""


class SensitivityOptions(DistributionOptions):
    model_config = build_example_config(bounds={"x1": [0, 2]})

    level: Probability = 0.95
    """The probability of the intervals."""
    n_samples: Annotated[int, Field(ge=128, le=2**18)] | None = None
    """Points for each feature, rounded up to a power of 2. By default, set by the model size."""


class Sensitivity(ResponseSchema):
    model_config = build_example_config(
        features=["x1", "x2"],
        first_order=[0.7, 0.2],
        first_order_lower=[0.68, 0.18],
        first_order_upper=[0.72, 0.22],
        total=[0.8, 0.3],
        total_lower=[0.78, 0.28],
        total_upper=[0.82, 0.32],
        n_samples=16384,
        version=1,
        notes=[],
    )

    features: list[str]
    first_order: PerFeature
    """The fraction of the target's variance that each feature explains alone."""
    first_order_lower: PerFeature
    first_order_upper: PerFeature
    total: PerFeature
    """The fraction that involves it, interactions included."""
    total_lower: PerFeature
    total_upper: PerFeature
    n_samples: int


class PropagateOptions(DistributionOptions):
    model_config = build_example_config(
        distributions={"x1": {"type": "normal", "mean": 1.2, "std": 0.3}}, threshold=0.9
    )

    threshold: (
        Annotated[
            Annotated[Number, Tag("number")] | Annotated[dict[str, Number], Tag("object")],
            Discriminator(get_json_type),
        ]
        | None
    ) = None
    """Adds `exceedance`, P(output > threshold): one value, or one by target."""
    quantiles: Annotated[tuple[Probability, ...], Field(max_length=100)] = (0.05, 0.5, 0.95)
    """Levels of quantiles of the output."""
    targets: Annotated[list[str], Field(min_length=1)] | None = None
    """The targets to propagate. All by default."""
    noise: bool = False
    """The output is a noisy observation, and not its expected value."""
    level: Probability = 0.95
    """The probability of the intervals."""
    n_samples: Annotated[int, Field(ge=1024, le=2**22)] | None = None
    """Draws of the inputs, rounded up to a power of 2. By default, set by the model size."""


class Estimate(Schema):
    """A statistic, with an interval for the model's uncertainty and the Monte Carlo error.

    For several targets, each field has one number per target.
    """

    value: float | list[float]
    lower: float | list[float]
    upper: float | list[float]


class QuantileEstimates(Schema):
    """As `Estimate`, with fields that are indexed [level], or [level][target]."""

    value: list[float] | list[list[float]]
    lower: list[float] | list[list[float]]
    upper: list[float] | list[list[float]]


class Propagation(ResponseSchema):
    model_config = build_example_config(
        targets=["y"],
        mean={"value": 0.81, "lower": 0.78, "upper": 0.84},
        variance={"value": 0.012, "lower": 0.009, "upper": 0.016},
        quantile_levels=[0.95],
        quantiles={"value": [0.97], "lower": [0.93], "upper": [1.02]},
        exceedance={"value": 0.21, "lower": 0.12, "upper": 0.33},
        n_samples=262144,
        version=1,
        notes=[],
    )

    targets: list[str]
    mean: Estimate
    variance: Estimate
    quantile_levels: list[float]
    quantiles: QuantileEstimates
    exceedance: Estimate | None = None
    """P(output > `threshold`)."""
    n_samples: int


class CalibrateOptions(DistributionOptions):
    parameters: Annotated[list[str], Field(min_length=1, max_length=30)]
    """The features to infer. Their prior is in `distributions`, or uniform within `bounds`."""
    noise: (
        Annotated[
            Annotated[NonNegative, Tag("number")]
            | Annotated[list[NonNegative], Tag("list")]
            | Annotated[dict[str, NonNegative], Tag("object")],
            Discriminator(get_json_type),
        ]
        | None
    ) = None
    """The field data's noise variance: one, one per row, or one by target. Learned if absent."""
    discrepancy: bool = False
    """Let the field differ from the simulator by a GP over the other features."""
    level: Probability = 0.95
    """The probability of the intervals."""
    n_samples: Annotated[int, Field(ge=1, le=10_000)] = 1000
    """How many draws to return."""


class CalibrateRequest(CalibrateOptions):
    model_config = build_example_config(parameters=["x1"], y=[0.48, 0.52, 0.5], n_samples=5)

    X: JsonTable = None
    """The other features of each field observation. Leave it out if there are none."""
    y: JsonTable = None
    """Leave it out if `X` holds the target columns too."""


class Interval(Schema):
    """The summary of a marginal posterior. For a date parameter, the values are dates."""

    mean: float | str
    median: float | str
    lower: float | str
    upper: float | str


class Calibration(ResponseSchema):
    model_config = build_example_config(
        parameters={"x2": {"mean": 0.41, "median": 0.41, "lower": 0.37, "upper": 0.45}},
        samples={"x2": [0.42, 0.39]},
        noise={"y": {"mean": 0.002, "median": 0.001, "lower": 0.0003, "upper": 0.01}},
        discrepancy={},
        converged=True,
        r_hat=1.02,
        effective_samples=2900,
        version=1,
        notes=[],
    )

    parameters: dict[str, Interval]
    samples: dict[str, list[float | str]]
    """Joint draws from the posterior, as a column for each parameter."""
    noise: dict[str, Interval]
    """By target, the variance of the field noise, if it was learned."""
    discrepancy: dict[str, Interval]
    """By target, the variance of the discrepancy, if there is one."""
    converged: bool
    r_hat: float
    """The largest split R̂ over the chains. It is near 1 if they have converged."""
    effective_samples: int
    """The smallest effective sample size over the parameters."""
