"""The requests and responses of queries to a model."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from gpserve.schemas.base import (
    Folds,
    JsonTable,
    NonNegative,
    Number,
    PerPoint,
    Positive,
    Probability,
    ResponseSchema,
    Schema,
    Seed,
    build_example_config,
)
from gpserve.schemas.kernels import KernelSpec
from gpserve.schemas.training import KnownNoise

Output = Literal[
    "mean",
    "variance",
    "latent_variance",
    "lower",
    "upper",
    "median",
    "covariance",
    "gradient",
    "variance_gradient",
    "extrapolation",
    "exceedance",
]
DEFAULT_OUTPUTS: tuple[Output, ...] = ("mean", "variance", "latent_variance", "lower", "upper")
Count = Annotated[int, Field(ge=1, le=10**9)]
# A matrix for a single target. For several, the target is a further axis.
Matrices = list[list[float]] | list[list[list[float]]]


class PredictOptions(Schema):
    level: Probability = 0.95
    """The probability between `lower` and `upper`."""
    outputs: Annotated[tuple[Output, ...], Field(min_length=1)] = DEFAULT_OUTPUTS
    """The quantities to compute."""
    quantiles: Annotated[tuple[Probability, ...], Field(max_length=1000)] = ()
    """Levels of quantiles of a new observation."""
    threshold: Number | None = None
    """Adds `exceedance`, the probability that a new observation is above this value."""
    noise: KnownNoise | None = None
    """The noise variance at these points, in place of the model's own."""

    @model_validator(mode="after")
    def _check_threshold(self) -> Self:
        if self.threshold is None and "exceedance" in self.outputs:
            raise ValueError("the output `exceedance` needs a `threshold`")
        return self


class PredictRequest(PredictOptions):
    model_config = build_example_config(X=[[0.5], [2.0]])

    X: JsonTable


class Prediction(ResponseSchema):
    model_config = build_example_config(
        mean=[0.47, 0.81],
        variance=[0.012, 0.021],
        latent_variance=[0.011, 0.02],
        lower=[0.26, 0.53],
        upper=[0.68, 1.09],
        version=1,
        notes=[],
    )

    mean: PerPoint | None = None
    variance: PerPoint | None = None
    """Of a new observation, noise included."""
    latent_variance: PerPoint | None = None
    """Of the function."""
    lower: PerPoint | None = None
    upper: PerPoint | None = None
    median: PerPoint | None = None
    exceedance: PerPoint | None = None
    """P(new observation > `threshold`)."""
    extrapolation: list[bool] | None = None
    """Whether each point is far from the training inputs, with the features taken jointly."""
    quantiles: Matrices | None = None
    """[level][point], or [level][point][target]."""
    covariance: Matrices | None = None
    """Of the function: [point][point], or [point][point][target]."""
    gradient: Matrices | None = None
    """Of `mean`: [point][feature], or [point][target][feature]."""
    variance_gradient: Matrices | None = None
    """Of `variance`, laid out as `gradient`."""


class SampleOptions(Schema):
    n_samples: Count = 1
    """The number of samples."""
    seed: Seed | None = None
    """The random seed. If omitted, one is generated and returned."""
    noise: bool = False
    """Draw observations, and not their expected value."""
    pathwise: bool = False
    """The seed determines whole functions, the same at any points and in any number of calls."""


class SampleRequest(SampleOptions):
    model_config = build_example_config(X=[[0.5], [2.0]], n_samples=2, seed=1)

    X: JsonTable


class Samples(ResponseSchema):
    model_config = build_example_config(
        samples=[[0.51, 0.92], [0.4, 0.77]], seed=1, version=1, notes=[]
    )

    samples: Matrices
    """[draw][point], or [draw][point][target]."""
    seed: int


class ScoreOptions(Schema):
    level: Probability = 0.95
    """The probability of the intervals whose coverage is scored."""
    noise: KnownNoise | None = None
    """The noise variance of these rows, in place of the model's own."""


class ScoreRequest(ScoreOptions):
    model_config = build_example_config(X=[[0.5], [2.0]], y=[0.5, 0.8])

    X: JsonTable
    y: JsonTable = None
    """Leave it out if `X` holds the target columns too."""


class TargetScore(Schema):
    name: str
    rmse: float
    mae: float
    r2: float | None
    """Null if `y` is constant."""
    nll: float
    crps: float
    coverage: float
    brier: float | None = None
    """For `bernoulli`: the mean squared error of the probability. `nll` is the log loss."""
    accuracy: float | None = None
    """For `bernoulli`: the fraction of rows whose class is the more probable one."""


class Scores(ResponseSchema):
    model_config = build_example_config(
        targets=[
            {"name": "y", "rmse": 0.1, "mae": 0.1, "r2": 0.9, "nll": -1, "crps": 0.1, "coverage": 1}
        ],
        version=1,
        notes=[],
    )

    targets: list[TargetScore]


class RowOptions(Schema):
    limit: Count | None = None
    """Return at most this many training rows, the same ones each time."""


class ResidualOptions(RowOptions):
    folds: Folds | None = None
    """How many folds, origins or blocks. By default each row or group is a fold of its own, origins
    cover the later half of the time, and there are 10 blocks."""
    split: Literal["random", "time", "group", "space"] = "random"
    """How rows are held out: at random, after rolling origins, by group or in spatial blocks."""
    by: str | list[str] | None = None
    """The features that define the split. By default the model's `time` or `coordinates`."""
    horizon: Positive | None = None
    """For `time`: how far each origin forecasts, in the feature's units (days for a date)."""


class Residuals(ResponseSchema):
    model_config = build_example_config(
        row=[0], fold=[0], y=[0.1], mean=[0.4], variance=[0.1], residual=[-0.3], version=1, notes=[]
    )

    row: list[int]
    """Positions among the model's training rows."""
    fold: list[int]
    y: list[float] | list[list[float | None]]
    mean: list[float | None] | list[list[float | None]]
    variance: list[float | None] | list[list[float | None]]
    residual: list[float | None] | list[list[float | None]]
    """y − mean."""
    X: dict[str, list[Any]] | None = None
    """For the `time` split: the features of these rows, as in `data`. Only in JSON and NPZ."""


class TrainingData(ResponseSchema):
    model_config = build_example_config(
        row=[0, 1], X={"x1": [0.0, 1.0]}, y=[0.1, 0.8], version=1, notes=[]
    )

    row: list[int]
    X: dict[str, list[Any]]
    """The features as columns, null where a cell was missing."""
    y: list[float] | list[list[float | None]]
    """A class is 0 or 1."""
    labels: dict[str, list[str | bool | None]] | None = None
    """For each `bernoulli` target that was sent as text or Booleans: each row's class."""
    file_row: list[int] | None = None
    """Each row's number in the file that it came from, as a spreadsheet and the error messages
    count; 0 for a row that was sent as JSON. Absent if no row came from a file."""


class PriorOptions(Schema):
    kernel: KernelSpec = "se"
    """A hyperparameter that is left out is 1."""
    features: list[str] | None = None
    """The names of unnamed columns, or the named columns to use."""
    noise: NonNegative = 0.0
    """The noise variance."""
    n_samples: Annotated[int, Field(ge=0, le=10**9)] = 1
    """The number of samples."""
    seed: Seed | None = None
    """The random seed. If omitted, one is generated and returned."""


class PriorRequest(PriorOptions):
    model_config = build_example_config(
        kernel={"type": "se", "lengthscale": 1.0}, X=[0.0, 1.0], seed=1
    )

    X: JsonTable


class Prior(ResponseSchema):
    model_config = build_example_config(
        covariance=[[1.0, 0.61], [0.61, 1.0]], samples=[[0.35, 0.86]], seed=1, notes=[]
    )

    covariance: list[list[float]]
    samples: list[list[float]]
    seed: int
