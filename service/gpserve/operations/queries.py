"""Validating and executing the operations that store nothing."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from gpserve.jobs.scheduler import TaskHandle
from gpserve.operations.execution import WorkerTask
from gpserve.operations.limits import Limits
from gpserve.operations.request import OperationRequest
from gpserve.operations.spec import QuerySpec, Resources, Result, Shape
from gpserve.schemas.base import Schema

# The memory of a number in a result: in its array, in JSON, and in intermediate copies.
_RESULT_CELL_BYTES = 48
# The n × n arrays that sampling jointly at n points holds at once.
_JOINT_ARRAY_COUNT = 3
# Rough CPU times, which choose a query's lane and reject only what is hours long.
_SECONDS_PER_CELL = 1e-8
_SECONDS_PER_MULTIPLY_ADD = 5e-11
_SECONDS_PER_MISSING_CELL = 1e-4
# Lane 0 holds queries of up to this many seconds, and each further lane ten times as many.
_FIRST_LANE_SECONDS = 0.1
LANE_COUNT = 4


@dataclass(frozen=True)
class QueryTask[Options: Schema]:
    """A query that has passed validation."""

    spec: QuerySpec[Options]
    request: OperationRequest[Options]
    version: int | None
    resources: Resources

    @property
    def lane(self) -> int:
        """The order of magnitude of its CPU time."""
        ratio = max(self.resources.seconds / _FIRST_LANE_SECONDS, 1)
        return min(math.ceil(math.log10(ratio)), LANE_COUNT - 1)

    def execute_query(self, handle: TaskHandle) -> Result:
        memory_bytes, model = self.resources.memory_bytes, self.request.loaded_model
        if handle.runs_in_process:
            result = handle.run_task(partial(self.spec.handler, self.request), memory_bytes)
        else:
            task = WorkerTask(self.spec.handler, self.request)
            result = handle.run_task(
                task.run_handler, memory_bytes + (model.nbytes if model else 0)
            )
        return add_version(result, self.version)


def add_version(result: Result, version: int | None) -> Result:
    """Adds the keys that every response has."""
    return {**result, "version": version, "notes": result.get("notes", [])}


def estimate_query[Options: Schema](
    spec: QuerySpec[Options], request: OperationRequest[Options], limits: Limits
) -> Resources:
    """Raises `TooLarge` if the query is over a limit."""
    model = request.loaded_model
    cost = spec.estimate_cost(request, Shape.from_inputs(request.X, model))
    joint_points, result_cells = cost.joint_points, cost.result_cells
    hint = "Send fewer or set `pathwise`" if "pathwise" in vars(request.options) else "Send fewer"
    limits.check_count(
        "max_covariance_points", joint_points, "X has {} points to treat jointly", hint
    )
    hint = "Ask for fewer points, samples or outputs at a time"
    limits.check_count("max_answer_cells", result_cells, "The result would hold {} numbers", hint)

    dense_rows = model.conditioning_size if model else 0
    joint_cells = joint_points * (_JOINT_ARRAY_COUNT * joint_points + dense_rows)
    resources = Resources(
        result_cells * _RESULT_CELL_BYTES + 8 * (cost.scratch_cells + joint_cells) + request.nbytes,
        cost.seconds
        + result_cells * _SECONDS_PER_CELL
        + joint_points**2 * (joint_points + dense_rows) * _SECONDS_PER_MULTIPLY_ADD
        + _count_missing_numbers(request) * _SECONDS_PER_MISSING_CELL,
    )
    limits.check_memory(resources.memory_bytes, "The result", "Ask for less at a time")
    limits.check_work(resources.seconds, "The request", "Ask for less at a time")
    return resources


def _count_missing_numbers[Options](request: OperationRequest[Options]) -> int:
    """The missing cells that a model has to impute, if `X` is a numeric matrix."""
    if request.loaded_model and request.X and isinstance(request.X.cells, np.ndarray):
        return int(np.count_nonzero(np.isnan(request.X.cells)))
    return 0
