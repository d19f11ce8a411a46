"""Requests and responses of `design` and `suggest`."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from gpserve.schemas.analysis import Bounds, SearchSpaceOptions
from gpserve.schemas.base import (
    JsonTable,
    Number,
    ResponseSchema,
    Schema,
    Seed,
    build_example_config,
)

MAX_PENDING_RUNS = 1000


class Constraint(Schema):
    """An interval, which is open on a side that is left out."""

    min: Number | None = None
    max: Number | None = None

    @property
    def interval(self) -> tuple[float, float]:
        lower = -math.inf if self.min is None else self.min
        return lower, math.inf if self.max is None else self.max

    @model_validator(mode="after")
    def _check_interval(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("a constraint needs `min`, `max` or both")
        if self.interval[0] > self.interval[1]:
            raise ValueError(f"min is {self.min:g}, which is above max, {self.max:g}. Swap them")
        return self


class LinearConstraint(Constraint):
    """min ≤ Σ weight × feature ≤ max, in the features' own units. Equal limits are an equality."""

    weights: Annotated[dict[str, Number], Field(min_length=1)]
    """By numeric feature."""


LinearConstraints = Annotated[list[LinearConstraint], Field(max_length=50)]


class DesignOptions(Schema):
    model_config = build_example_config(
        bounds={"rpm": [800, 3000], "fuel": ["petrol", "diesel"]}, n=2
    )

    bounds: Annotated[Bounds, Field(min_length=1, max_length=1000)]
    """By feature: [low, high] as numbers or ISO dates, or a list of categories."""
    n: Annotated[int, Field(ge=1, le=10**6)] | None = None
    """Ten for each feature, by default."""
    integers: list[str] = Field(default_factory=list)
    """Features that take whole numbers only."""
    categorical: list[str] = Field(default_factory=list)
    """Features whose numbers in `bounds` are the values to choose from."""
    log_features: list[str] = Field(default_factory=list)
    """Features to spread uniformly in their logarithm. Their bounds must be above 0."""
    linear_constraints: LinearConstraints = Field(default_factory=list)
    """Limits on weighted sums of the features, such as a mixture that sums to 1."""
    seed: Seed = 0
    """The random seed."""


class SuggestOptions(SearchSpaceOptions):
    model_config = build_example_config(goal="maximize", n=2, bounds={"x1": [0, 3]})

    goal: Literal["minimize", "maximize", "explore"] = "minimize"
    """Optimise the target, or `explore` to reduce the model's variance."""
    n: Annotated[int, Field(ge=1, le=256)] = 1
    """How many runs to suggest as one batch."""
    target: str | None = None
    """Which of several targets. `explore` uses all of them by default."""
    integers: list[str] = Field(default_factory=list)
    """Features that take whole numbers only."""
    objectives: Annotated[dict[str, Literal["minimize", "maximize"]], Field(max_length=5)] = Field(
        default_factory=dict
    )
    """By target, its goal. It replaces `goal` and `target`, and seeks the Pareto set."""
    reference_point: dict[str, Number] = Field(default_factory=dict)
    """By objective, the worst value of interest. By default, a little worse than the Pareto set."""
    constraints: Annotated[dict[str, Constraint], Field(max_length=50)] = Field(
        default_factory=dict
    )
    """By target, the `min` and `max` of a feasible run."""
    linear_constraints: LinearConstraints = Field(default_factory=list)
    """Limits on weighted sums of the features, such as a mixture that sums to 1."""
    pending: JsonTable = None
    """The rows that are being run. The suggestions take them into account, and avoid them."""

    @model_validator(mode="after")
    def _check_goals(self) -> Self:
        if self.objectives and (self.target is not None or self.goal != "minimize"):
            raise ValueError("`objectives` replaces `goal` and `target`. Leave those out")
        if self.reference_point and len(self.objectives) < 2:
            raise ValueError("`reference_point` needs two or more `objectives`. Leave it out")
        return self


class Runs(ResponseSchema):
    model_config = build_example_config(X=[[1.62], [2.95]], features=["x1"], version=1, notes=[])

    X: list[list[float | str]]
    """A row for each run."""
    features: list[str]
    """The names of its columns."""


class Suggestions(Runs):
    model_config = build_example_config(
        X=[[1.62], [2.95]], features=["x1"], feasibility=[1, 1], best_rows=[2], version=1, notes=[]
    )

    feasibility: list[float]
    """For each run, the probability that it returns a result and satisfies `constraints`."""
    best_rows: list[int]
    """The index of the best feasible training row, or those of the Pareto set, as in `data`."""
