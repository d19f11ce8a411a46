"""Describing a table's columns, and imputing its missing values."""

from gpserve.gp.progress import Progress
from gpserve.imputation import table_imputation
from gpserve.model import queries
from gpserve.operations.request import OperationRequest
from gpserve.operations.result_columns import AxisLabels, Columns
from gpserve.operations.spec import MODEL_PATH, Access, QueryCost, QuerySpec, Result, Shape
from gpserve.operations.training_cost import estimate_search_seconds
from gpserve.preprocessing.column_report import describe_table
from gpserve.schemas import columns
from gpserve.schemas.imputation import (
    Imputation,
    ImputeOptions,
    ImputeRequest,
    ModelImputeOptions,
    ModelImputeRequest,
)

# CPU seconds to infer the type of one cell.
_TYPE_INFERENCE_SECONDS = 1e-7


def describe_columns(request: OperationRequest[columns.ColumnsRequest], _: Progress) -> Result:
    return describe_table(request.table)


def _estimate_description(_: OperationRequest[columns.ColumnsRequest], shape: Shape) -> QueryCost:
    seconds = shape.point_count * shape.feature_count * _TYPE_INFERENCE_SECONDS
    return QueryCost(shape.feature_count, seconds)


COLUMNS = QuerySpec[columns.ColumnsRequest](
    name="columns",
    path="/v1/columns",
    summary="Describe how each column of a table would be read",
    request_schema=columns.ColumnsRequest,
    response_schema=columns.Columns,
    access=Access.FULL,
    handler=describe_columns,
    estimate_cost=_estimate_description,
)


def impute_features(request: OperationRequest[ModelImputeOptions], _: Progress) -> Result:
    return queries.impute(request.model, request.table, request.options)


def _estimate_feature_imputation(
    request: OperationRequest[ModelImputeOptions], shape: Shape
) -> QueryCost:
    return QueryCost(_count_imputation_cells(request.options, shape))


def _count_imputation_cells(options: ModelImputeOptions, shape: Shape) -> int:
    """The result holds the imputed table, its variances and each sample."""
    return (2 + options.n_samples) * shape.point_count * shape.feature_count


def _tabulate_imputation(result: Result, _: AxisLabels) -> Columns:
    return table_imputation.flatten_to_columns(dict(result))


IMPUTE_FEATURES = QuerySpec[ModelImputeOptions](
    name="impute",
    path=f"{MODEL_PATH}/impute",
    summary="Impute missing features, as the model does",
    request_schema=ModelImputeRequest,
    response_schema=Imputation,
    handler=impute_features,
    estimate_cost=_estimate_feature_imputation,
    to_columns=_tabulate_imputation,
)


def impute_table(request: OperationRequest[ImputeOptions], progress: Progress) -> Result:
    return table_imputation.impute_table(request.table, request.options, progress)


def _estimate_table_imputation(request: OperationRequest[ImputeOptions], shape: Shape) -> QueryCost:
    seconds = estimate_search_seconds(request.options.search, shape.point_count)
    return QueryCost(_count_imputation_cells(request.options, shape), seconds)


IMPUTE_TABLE = QuerySpec[ImputeOptions](
    name="impute_table",
    path="/v1/impute",
    summary="Impute the missing values of a table",
    request_schema=ImputeRequest,
    response_schema=Imputation,
    access=Access.FULL,
    long_running=True,
    handler=impute_table,
    estimate_cost=_estimate_table_imputation,
    to_columns=_tabulate_imputation,
)
