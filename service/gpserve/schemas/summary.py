"""The summary of a fitted model."""

from typing import Any, Literal

from pydantic import Field

from gpserve.schemas.base import Schema, build_example_config
from gpserve.schemas.kernels import KernelObject
from gpserve.schemas.training import Grid, LikelihoodName, SolverName, Transform


class ColumnSummary(Schema):
    name: str
    type: Literal["number", "category", "date"]
    missing: int = 0
    """How many training rows lack it."""
    min: float | str | None = None
    max: float | str | None = None
    typical: float | str | None = None
    """The median, or the most frequent category."""
    categories: list[str] | None = None
    transform: Literal["none", "log"] = "none"
    """The scale on which the feature is modelled, and in which its lengthscale counts."""
    transform_offset: float | None = None
    """For a `log` feature with zeros: what is added before the logarithm."""


class NoiseSummary(Schema):
    type: Literal["constant", "heteroskedastic", "known", "none"]
    """`none` for classes and counts, whose likelihood determines the variance."""
    variance: float
    """Where the noise varies, its median over the training rows."""
    min: float | None = None
    max: float | None = None


class MeanSummary(Schema):
    type: Literal["constant", "zero", "linear"]
    value: float
    """The constant, or the intercept."""
    slopes: dict[str, float] | None = None


class LikelihoodSummary(Schema):
    type: LikelihoodName = "gaussian"
    classes: list[bool | int | str] | None = None
    """For `bernoulli`: the two classes, the positive one last."""
    dispersion: float | None = None
    """For `negative_binomial`: a count's variance is mean + dispersion × mean²."""


class LeaveOneOut(Schema):
    rmse: float
    nll: float
    coverage: float
    """The fraction of rows inside their 95% interval."""
    brier: float | None = None
    accuracy: float | None = None
    rows: int | None = None
    """For a large table: the size of the stratified sample that estimates these scores."""
    rmse_standard_error: float | None = None
    """The sampling error of that estimate, if there is one; likewise the next two."""
    nll_standard_error: float | None = None
    coverage_standard_error: float | None = None


class Backtest(Schema):
    """Forecasts from rolling origins, with hyperparameters learned before the first origin."""

    horizon: float
    """How far each origin forecasts, in the time feature's units (days for a date)."""
    rmse: float
    coverage: float
    """The fraction of rows inside their 95% interval."""
    naive_rmse: float
    """Of repeating the last season, or the last value if the model has no season."""
    origins: int
    """How many origins there were. The last one is one horizon before the end of the data."""
    rows: int
    """How many rows were scored."""


class Candidate(Schema):
    """One of the models that `auto` compared. Scores compare only at equal `rows`."""

    kernel: str
    noise: Literal["constant", "heteroskedastic", "known", "none"]
    rows: int
    """The number of distinct inputs that it was last scored on."""
    log_marginal_likelihood: float
    chosen: bool


class Comparison(Schema):
    """One option that `auto` tried. Losses compare only within one `choice`."""

    choice: Literal["transform", "structure"]
    option: str
    loss: float
    """The leave-one-out NLL per row of a subset, in the target's units, plus its penalty."""
    chosen: bool


class SearchRound(Schema):
    grid: Grid
    scores: list[Any]
    """Nested in the order kernel, lengthscale, variance, noise, over the axes in `grid`."""


class SearchSummary(Schema):
    score: Literal["likelihood", "cv_rmse"]
    rounds: list[SearchRound]


class TargetSummary(Schema):
    name: str
    solver: SolverName
    kernel: KernelObject
    noise: NoiseSummary
    mean: MeanSummary
    likelihood: LikelihoodSummary = LikelihoodSummary()
    transform: Transform
    transform_limit: float | None = None
    """For `log` or counts: the target value above which the exponential continues linearly."""
    outliers: list[int] = Field(default_factory=list)
    """The rows that were given extra noise, as `data` numbers them."""
    log_marginal_likelihood: float
    """Of the transformed target."""
    loo: LeaveOneOut
    backtest: Backtest | None = None
    """For a model with a time feature: the error to expect of a forecast."""
    relevance: dict[str, float]
    """Each feature's fraction of the variance of the mean; they sum to 1, or are all 0."""
    selection: list[Comparison] | None = None
    """The transforms and kernel structures that `auto` compared."""
    candidates: list[Candidate] | None = None
    search: SearchSummary | None = None
    neighbours: int | None = None
    variance_correction: float | None = None
    variance_locality: float | None = None
    """From 0 to 1: how far a point's variance follows the roughness of the data about it."""


class Description(Schema):
    """A model, apart from where it is stored."""

    rows: int
    features: list[str]
    columns: list[ColumnSummary]
    time: str | None = None
    """The feature that is time."""
    coordinates: list[str] | None = None
    """The features that are the longitude and the latitude."""
    fidelity: str | None = None
    """The feature that holds the simulator's level."""
    target_model: Literal["independent", "pca"] = "independent"
    targets: list[TargetSummary]
    components: list[TargetSummary] | None = None
    """For `pca`: the GP of each principal component."""
    explained_variance: list[float] | None = None
    """For `pca`: each component's fraction of the targets' total variance."""
    notes: list[str] = Field(default_factory=list)


class Summary(Description):
    model_config = build_example_config(
        name="demo",
        version=1,
        rows=3,
        features=["x1"],
        columns=[{"name": "x1", "type": "number", "min": 0.0, "max": 2.5, "typical": 1.0}],
        notes=[],
        targets=[
            {
                "name": "y",
                "solver": "exact",
                "kernel": {"type": "se", "lengthscale": [1.2], "variance": 0.3},
                "noise": {"type": "constant", "variance": 0.001},
                "mean": {"type": "constant", "value": 0.5},
                "transform": "none",
                "log_marginal_likelihood": -1.9,
                "loo": {"rmse": 0.3, "nll": 0.4, "coverage": 1.0},
                "relevance": {"x1": 1.0},
            }
        ],
    )

    name: str
    version: int
    metadata: dict[str, str] = Field(default_factory=dict)
    """As given in training."""
