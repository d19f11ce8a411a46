"""Comparing a model with data: a test set, or its own training rows."""

import numpy as np

from gpserve.gp.progress import Progress
from gpserve.model import queries
from gpserve.operations.model_cost import estimate_quantile_seconds
from gpserve.operations.request import OperationRequest
from gpserve.operations.result_columns import AxisLabels, Columns, get_field, tabulate_points
from gpserve.operations.spec import MODEL_PATH, Access, QueryCost, QuerySpec, Result, Shape
from gpserve.schemas.queries import (
    ResidualOptions,
    Residuals,
    RowOptions,
    ScoreOptions,
    ScoreRequest,
    Scores,
    TrainingData,
)

# A score's interval and CRPS take about as long as this many quantiles.
_SCORE_QUANTILES = 20


def score_model(request: OperationRequest[ScoreOptions], _: Progress) -> Result:
    return queries.score(request.model, request.table, request.y, request.options)


def _estimate_scoring(request: OperationRequest[ScoreOptions], shape: Shape) -> QueryCost:
    seconds = request.model.estimate_seconds(shape.point_count, ("variance",))
    seconds += estimate_quantile_seconds(request.model, shape.point_count, _SCORE_QUANTILES)
    return QueryCost(shape.point_count * shape.target_count, seconds)


def _tabulate_scores(result: Result, _: AxisLabels) -> Columns:
    rows = [dict(target) for target in get_field(result, "targets", list)]
    keys = dict.fromkeys(key for row in rows for key in row)
    return {key: [row.get(key) for row in rows] for key in keys}


SCORE = QuerySpec[ScoreOptions](
    name="score",
    path=f"{MODEL_PATH}/score",
    summary="Score the model on a test set",
    request_schema=ScoreRequest,
    response_schema=Scores,
    handler=score_model,
    estimate_cost=_estimate_scoring,
    to_columns=_tabulate_scores,
)


def compute_residuals(request: OperationRequest[ResidualOptions], _: Progress) -> Result:
    return queries.compute_residuals(request.model, request.options)


def _estimate_residuals(request: OperationRequest[ResidualOptions], shape: Shape) -> QueryCost:
    model, options = request.model, request.options
    row_count = _count_returned_rows(options, shape)
    has_folds = bool(options.folds) or options.split != "random"
    # Folds take one inverse or one factor, which costs as much as predicting that many points.
    point_count = row_count + has_folds * model.conditioning_size
    return QueryCost(
        row_count * (2 + 4 * shape.target_count + (options.split == "time") * shape.feature_count),
        model.estimate_seconds(point_count, ("variance",)),
        scratch_cells=has_folds * 4 * model.conditioning_size**2,
    )


def _count_returned_rows(options: RowOptions, shape: Shape) -> int:
    return min(shape.point_count, options.limit or shape.point_count)


RESIDUALS = QuerySpec[ResidualOptions](
    name="residuals",
    method="GET",
    path=f"{MODEL_PATH}/residuals",
    summary="Predict each training row without it",
    request_schema=ResidualOptions,
    response_schema=Residuals,
    access=Access.FULL,
    handler=compute_residuals,
    estimate_cost=_estimate_residuals,
    to_columns=tabulate_points,
)


def get_training_data(request: OperationRequest[RowOptions], _: Progress) -> Result:
    return queries.get_training_data(request.model, request.options)


def _estimate_training_data(request: OperationRequest[RowOptions], shape: Shape) -> QueryCost:
    column_count = 1 + shape.feature_count + shape.target_count
    return QueryCost(_count_returned_rows(request.options, shape) * column_count)


def _tabulate_training_data(result: Result, labels: AxisLabels) -> Columns:
    X = get_field(result, "X", dict)
    y = np.asarray(result["y"], dtype=float).reshape(-1, len(labels.targets))
    names = (f"{name}_target" if name in X else name for name in labels.targets)
    classes = get_field(result, "labels", dict) if "labels" in result else {}
    columns = (classes.get(name, values) for name, values in zip(labels.targets, y.T, strict=True))
    return X | dict(zip(names, columns, strict=True))


TRAINING_DATA = QuerySpec[RowOptions](
    name="training_data",
    method="GET",
    path=f"{MODEL_PATH}/data",
    summary="Read the training rows",
    request_schema=RowOptions,
    response_schema=TrainingData,
    access=Access.FULL,
    handler=get_training_data,
    estimate_cost=_estimate_training_data,
    to_columns=_tabulate_training_data,
)
