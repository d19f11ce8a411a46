"""Random draws from a posterior or a prior."""

from gpserve.gp.progress import Progress
from gpserve.model import queries
from gpserve.operations.model_cost import count_path_weights
from gpserve.operations.request import OperationRequest
from gpserve.operations.result_columns import tabulate_points
from gpserve.operations.spec import MODEL_PATH, QueryCost, QuerySpec, Result, Shape
from gpserve.schemas.queries import (
    Prior,
    PriorOptions,
    PriorRequest,
    SampleOptions,
    SampleRequest,
    Samples,
)

# CPU seconds to evaluate one basis function at one point, and to add it to one draw.
_BASIS_SECONDS = 1e-8
_MULTIPLY_ADD_SECONDS = 5e-11
# The copies of the path weights that pathwise sampling holds at once.
_WEIGHT_COPIES = 4


def sample_posterior(request: OperationRequest[SampleOptions], _: Progress) -> Result:
    return queries.sample(request.model, request.table, request.options)


def _estimate_posterior(request: OperationRequest[SampleOptions], shape: Shape) -> QueryCost:
    sample_count, point_count = request.options.n_samples, shape.point_count
    result_cells = sample_count * point_count * shape.target_count
    if not request.options.pathwise:
        seconds = request.model.estimate_seconds(point_count, ("variance",))
        seconds += result_cells * point_count * _MULTIPLY_ADD_SECONDS
        return QueryCost(result_cells, seconds, joint_points=point_count)
    weight_count = count_path_weights(request.model)
    seconds = point_count * shape.target_count * weight_count * _BASIS_SECONDS
    seconds += result_cells * weight_count * _MULTIPLY_ADD_SECONDS
    scratch_cells = _WEIGHT_COPIES * sample_count * weight_count
    return QueryCost(result_cells, seconds, scratch_cells=scratch_cells)


SAMPLE = QuerySpec[SampleOptions](
    name="sample",
    path=f"{MODEL_PATH}/sample",
    summary="Draw from the posterior",
    request_schema=SampleRequest,
    response_schema=Samples,
    handler=sample_posterior,
    estimate_cost=_estimate_posterior,
    to_columns=tabulate_points,
)


def sample_prior(request: OperationRequest[PriorOptions], _: Progress) -> Result:
    return queries.sample_prior(request.table, request.options)


def _estimate_prior(request: OperationRequest[PriorOptions], shape: Shape) -> QueryCost:
    point_count = shape.point_count
    result_cells = (point_count + request.options.n_samples) * point_count
    return QueryCost(result_cells, joint_points=point_count)


PRIOR = QuerySpec[PriorOptions](
    name="prior",
    path="/v1/prior",
    summary="A kernel's covariance and draws, before any data",
    request_schema=PriorRequest,
    response_schema=Prior,
    handler=sample_prior,
    estimate_cost=_estimate_prior,
    to_columns=tabulate_points,
)
