"""How an operation is declared. Its route and its OpenAPI description follow from this."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum
from typing import TYPE_CHECKING, Literal, NamedTuple

from gpserve.gp.progress import Progress
from gpserve.model.model import Model
from gpserve.operations.request import OperationRequest
from gpserve.schemas.base import Schema
from gpserve.tables import Table

if TYPE_CHECKING:
    from gpserve.operations.limits import Limits
    from gpserve.operations.result_columns import AxisLabels, Columns

MODEL_PATH = "/v1/models/{name}"

# Keyed as the operation's `response_schema` is, with NumPy arrays in place of lists of numbers.
type Result = Mapping[str, object]


class Access(Enum):
    """The key that a caller needs, on a server that has keys."""

    PREDICT = "either key"
    FULL = "the main key"


class Shape(NamedTuple):
    """The dimensions that determine the cost of an operation."""

    point_count: int
    """The rows of `X`; without `X`, the rows of the model."""
    feature_count: int
    target_count: int

    @classmethod
    def from_inputs(cls, X: Table | None, model: Model | None) -> Shape:
        if model is None:
            return cls(0, 0, 1) if X is None else cls(len(X), len(X.names), 1)
        feature_count, target_count = len(model.encoding.features), len(model.encoding.targets)
        if X is None:
            return cls(model.description.rows, feature_count, target_count)
        point_count = 1 if X.form == "flat" and feature_count > 1 else len(X)
        return cls(point_count, max(feature_count, len(X.names)), target_count)


class QueryCost(NamedTuple):
    result_cells: int
    """The numbers in the result."""
    seconds: float = 0.0
    """CPU time, apart from that which the other fields imply."""
    joint_points: int = 0
    """The points whose covariance matrix is formed."""
    scratch_cells: int = 0
    """The numbers in temporary arrays."""


class Resources(NamedTuple):
    """The estimated peak memory and CPU time of an operation."""

    memory_bytes: int
    seconds: float
    promotion_bytes: int = 0
    """The part of `memory_bytes` that a large table may use for an exact factor."""


@dataclass(frozen=True, kw_only=True, eq=False)
class OperationSpec[Options: Schema, Output]:
    name: str
    """The value of `Job.operation`."""
    method: Literal["GET", "POST"] = "POST"
    path: str
    summary: str
    request_schema: type[Options]
    response_schema: type[Schema]
    handler: Callable[[OperationRequest[Options], Progress], Output]
    """A module-level function, so that it can be sent to a worker process."""
    access: Access = Access.PREDICT
    long_running: bool = False
    """Whether it runs in a worker process even when it is not a job."""
    accepts_file: bool = False
    """Whether the body is an opaque file, with the options in the query string."""
    to_columns: Callable[[Result, AxisLabels], Columns] | None = None
    """Converts the result to a table, for a caller that accepts CSV or Parquet."""

    @property
    def operation_id(self) -> str:
        return self.handler.__name__

    @property
    def uses_model(self) -> bool:
        return self.path.startswith(MODEL_PATH)

    @property
    def accepts_table(self) -> bool:
        return "X" in self.request_schema.model_fields

    @property
    def writes(self) -> bool:
        return isinstance(self, WriteSpec)


@dataclass(frozen=True, kw_only=True, eq=False)
class QuerySpec[Options: Schema](OperationSpec[Options, Result]):
    """An operation that stores nothing."""

    estimate_cost: Callable[[OperationRequest[Options], Shape], QueryCost]


@dataclass(frozen=True, kw_only=True, eq=False)
class WriteSpec[Options: Schema](OperationSpec[Options, Model]):
    """An operation whose handler returns a model, which is saved as a new version."""

    access: Access = Access.FULL
    long_running: bool = True
    estimate_cost: Callable[[OperationRequest[Options], Limits], Resources]
    """Raises `TooLarge` if the new model would be over a limit."""
    try_in_process: Callable[[OperationRequest[Options]], Model | None] | None = None
    """The handler's result, if computing it is quicker than sending the model to a worker."""
    read_addressed_rows: Callable[[OperationRequest[Options]], bytes] = lambda _: b""
    """The model's rows that the request names by index. They must not change while it waits."""


type AnySpec[Options: Schema] = QuerySpec[Options] | WriteSpec[Options]
