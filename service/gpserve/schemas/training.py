"""Requests that make a model or add to one."""

from typing import Annotated, Literal

from pydantic import Discriminator, Field, Tag

from gpserve.schemas.base import (
    MODEL_NAME_PATTERN,
    Folds,
    JsonTable,
    NonNegative,
    Positive,
    Schema,
    Seed,
    build_example_config,
)
from gpserve.schemas.kernels import (
    Hyperparameter,
    KernelChoice,
    KernelType,
    TaggedLearned,
    get_json_type,
)

Name = Annotated[str, Field(pattern=MODEL_NAME_PATTERN)]
# Every summary and listing repeats it, so it stays small.
Metadata = Annotated[
    dict[
        Annotated[str, Field(min_length=1, max_length=100)], Annotated[str, Field(max_length=1000)]
    ],
    Field(max_length=64),
]
Transform = Literal["none", "log", "log1p", "sqrt", "cbrt", "logit", "nonnegative"]
# Each is a module of `gpserve.gp.likelihoods` or of `gpserve.gp.solvers`.
LikelihoodName = Literal["gaussian", "bernoulli", "poisson", "negative_binomial"]
SolverName = Literal["exact", "vecchia"]
_Variance = Annotated[NonNegative, Tag("number")]
_Variances = Annotated[list[NonNegative], Tag("list")]
KnownNoise = Annotated[_Variance | _Variances, Discriminator(get_json_type)]
NoiseChoice = Annotated[
    Annotated[Literal["auto", "constant", "heteroskedastic"], Tag("text")]
    | _Variance
    | _Variances
    | TaggedLearned,
    Discriminator(get_json_type),
]


class Grid(Schema):
    """The values to try. An axis that is left out gets a wide range."""

    kernel: Annotated[list[KernelType], Field(min_length=1)] | None = None
    lengthscale: Annotated[list[Positive], Field(min_length=1)] | None = None
    variance: Annotated[list[Positive], Field(min_length=1)] | None = None
    noise: Annotated[list[NonNegative], Field(min_length=1)] | None = None
    standardised: bool = False
    """Whether the lengthscales count standard deviations of each feature, not its own unit."""


class Search(Schema):
    """A grid search in place of Newton's method."""

    score: Literal["likelihood", "cv_rmse"] = "likelihood"
    grid: Grid | None = None
    folds: Folds = 10
    rounds: Annotated[int, Field(ge=1, le=10)] = 2
    """Each round after the first is a finer grid about the best cell."""


class FitOptions(Schema):
    """How to fit a GP, for a model or an imputer."""

    kernel: KernelChoice = "auto"
    """A kernel's name, or an object with its `type` and hyperparameters. `auto` chooses the whole
    model, and `stationary` only chooses among five stationary kernels."""
    search: Search | None = None
    """Search a grid of hyperparameters; `{}` selects the grid automatically."""
    seed: Seed = 0
    """The random seed."""


class TrainOptions(FitOptions):
    name: Name | None = None
    """A name in use gets a new version."""
    metadata: Metadata | None = None
    """Your own labels, such as an owner or a commit: up to 64 keys of 100 characters, each with a
    string of up to 1,000."""
    features: list[str] | None = None
    """The names of the columns of plain rows; for named columns, the ones to use."""
    target: str | list[str] | None = None
    """The columns of the table that are targets, or the names of the columns of `y`."""
    ignore: list[str] = Field(default_factory=list)
    """Columns that are not features."""
    categorical: list[str] = Field(default_factory=list)
    """Numeric columns that are codes."""
    time: str | None = None
    """The feature that is time, for trends, seasons and a backtest. By default the only date, or
    a number that is the only feature."""
    coordinates: list[str] | None = None
    """The longitude and the latitude, in degrees. If omitted, `auto` finds them by their names and
    ranges; `[]` is none."""
    fidelity: str | None = None
    """The numeric feature that tells a simulator's levels apart. Its largest value is the true
    simulator, and a query without the feature means that value."""
    select: bool = False
    """Drop the features that cross-validation shows to be irrelevant."""
    noise: NoiseChoice = "auto"
    """A way to learn it, a fixed variance (0 interpolates), or a known variance per row."""
    noise_column: str | None = None
    """The column of the table that holds a known noise variance per row."""
    mean: Literal["auto", "constant", "zero", "linear"] = "auto"
    """The mean function. With a named kernel or a `search`, `auto` is `constant`."""
    likelihood: Literal["auto", LikelihoodName] = "auto"
    """The distribution of an observation: `bernoulli` for two classes, `poisson` or
    `negative_binomial` for counts. `auto` chooses it from the target's values."""
    dispersion: Hyperparameter | None = None
    """For `negative_binomial`: a count's variance is mean + dispersion × mean². If omitted, it is
    learned."""
    transform: Literal["auto", Transform] = "auto"
    """The transform that is applied to the targets before fitting."""
    transform_limit: Positive | None = None
    """For `log` or counts: the target value above which the exponential continues linearly."""
    log_features: list[str] | None = None
    """The features to model on a log scale. If omitted, `auto` chooses them."""
    outliers: Literal["auto", "keep"] = "auto"
    """Whether `auto` may give outlying rows extra noise, so that they do not affect the mean."""
    target_model: Literal["auto", "independent", "pca"] = "auto"
    """One GP for each target, or for each principal component of the targets. With no kernel named,
    `auto` uses the components of 8 or more correlated targets if they predict as well."""
    solver: Literal["auto", SolverName] = "auto"
    """An exact Cholesky factorisation, or Vecchia's nearest-neighbour approximation."""
    neighbours: Annotated[int, Field(ge=1, le=1000)] | None = None
    """For the Vecchia solver; chosen on rows left out by default."""
    duplicates: Literal["auto", "keep", "drop"] = "auto"
    """Whether to keep or drop duplicate rows."""
    imputer: FitOptions | None = None
    """How the GPs that impute missing values of the features are fitted."""


class TrainRequest(TrainOptions):
    model_config = build_example_config(name="demo", X=[[0.0], [1.0], [2.5]], y=[0.1, 0.8, 0.7])

    X: JsonTable
    y: JsonTable = None
    """A flat list for one target, or a table. Leave it out if `target` names columns of `X`."""


class ObservationOptions(Schema):
    remove: list[Annotated[int, Field(ge=0, strict=True)]] = Field(default_factory=list)
    """The rows to remove, as `data` numbers them. The later rows are then renumbered."""
    noise: KnownNoise | None = None
    """For a model with known noise per row: that of the new rows."""
    refit: bool | Literal["auto"] = "auto"
    """Whether to learn the hyperparameters again; `auto` does once the row count has grown, if
    the new rows are improbable, or if rows are removed."""


class ObservationRequest(ObservationOptions):
    model_config = build_example_config(X=[[1.5]], y=[0.9])

    X: JsonTable = None
    """The new rows. Leave it out to only `remove` rows."""
    y: JsonTable = None
    """Leave it out if `X` holds the target columns too."""
