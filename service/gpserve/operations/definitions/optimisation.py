"""Designs and suggested runs."""

import numpy as np

from gpserve import analysis
from gpserve.gp.progress import Progress
from gpserve.operations.request import OperationRequest
from gpserve.operations.result_columns import AxisLabels, Columns, get_field
from gpserve.operations.spec import MODEL_PATH, QueryCost, QuerySpec, Result, Shape
from gpserve.schemas.optimisation import DesignOptions, Runs, Suggestions, SuggestOptions

# Rough CPU seconds for one cell of a design, and for one suggested run and target.
_DESIGN_CELL_SECONDS = 1e-5
_SUGGESTION_SECONDS = 0.5


def create_design(request: OperationRequest[DesignOptions], _: Progress) -> Result:
    return analysis.create_design(request.options)


def _estimate_design(request: OperationRequest[DesignOptions], _: Shape) -> QueryCost:
    cell_count = analysis.get_design_size(request.options) * len(request.options.bounds)
    # Sampling under linear constraints costs about as much again for each constraint.
    cost_factor = 1 + len(request.options.linear_constraints)
    return QueryCost(cell_count, cell_count * cost_factor * _DESIGN_CELL_SECONDS)


def _tabulate_runs(result: Result, _: AxisLabels) -> Columns:
    X = result["X"]
    rows = X if isinstance(X, np.ndarray) else get_field(result, "X", list)
    columns = rows.T if isinstance(rows, np.ndarray) else map(list, zip(*rows, strict=True))
    return dict(zip(get_field(result, "features", list), columns, strict=True))


DESIGN = QuerySpec[DesignOptions](
    name="design",
    path="/v1/design",
    summary="A space-filling design, before any model",
    request_schema=DesignOptions,
    response_schema=Runs,
    handler=create_design,
    estimate_cost=_estimate_design,
    to_columns=_tabulate_runs,
)


def suggest_runs(request: OperationRequest[SuggestOptions], progress: Progress) -> Result:
    return analysis.suggest_runs(request.model, request.options, progress)


def _estimate_suggestions(request: OperationRequest[SuggestOptions], shape: Shape) -> QueryCost:
    options = request.options
    outcome_count = max(len(options.objectives), 1) + len(options.constraints)
    seconds = options.n * outcome_count * _SUGGESTION_SECONDS
    return QueryCost(options.n * (shape.feature_count + 1), seconds)


SUGGEST = QuerySpec[SuggestOptions](
    name="suggest",
    path=f"{MODEL_PATH}/suggest",
    summary="Choose the next runs of a simulator",
    request_schema=SuggestOptions,
    response_schema=Suggestions,
    handler=suggest_runs,
    estimate_cost=_estimate_suggestions,
    to_columns=_tabulate_runs,
)
