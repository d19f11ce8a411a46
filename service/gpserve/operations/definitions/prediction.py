"""Predictions and their derivatives."""

import numpy as np

from gpserve.gp.progress import Progress
from gpserve.model import queries
from gpserve.model.input_support import estimate_support_seconds
from gpserve.operations.model_cost import estimate_quantile_seconds
from gpserve.operations.request import OperationRequest
from gpserve.operations.result_columns import tabulate_points
from gpserve.operations.spec import MODEL_PATH, QueryCost, QuerySpec, Result, Shape
from gpserve.schemas.queries import Prediction, PredictOptions, PredictRequest
from gpserve.schemas.umbridge import Derivative, HessianRequest


def predict_points(request: OperationRequest[PredictOptions], _: Progress) -> Result:
    return queries.predict(request.model, request.table, request.options)


def _estimate_prediction(request: OperationRequest[PredictOptions], shape: Shape) -> QueryCost:
    point_count, feature_count, target_count = shape
    outputs, quantiles = request.options.outputs, request.options.quantiles
    joint_points = point_count if "covariance" in outputs else 0
    gradient_count = ("gradient" in outputs) + ("variance_gradient" in outputs)
    width = len(outputs) + len(quantiles) + gradient_count * (feature_count - 1)
    width += max(joint_points - 1, 0)
    needs_variance = quantiles or request.options.threshold is not None
    computed_outputs = (*outputs, "variance") if needs_variance else outputs
    seconds = request.model.estimate_seconds(point_count, computed_outputs)
    quantile_count = len(quantiles) + sum(name in outputs for name in ("lower", "upper", "median"))
    seconds += estimate_quantile_seconds(request.model, point_count, quantile_count)
    if "extrapolation" in outputs:
        input_count = request.model.unique_input_count
        seconds += estimate_support_seconds(point_count, input_count, feature_count)
    # A large batch inverts the factor in single precision.
    factor_order = request.model.conditioning_size
    scratch_cells = factor_order * min(factor_order, point_count) // 2
    return QueryCost(point_count * target_count * width, seconds, joint_points, scratch_cells)


PREDICT = QuerySpec[PredictOptions](
    name="predict",
    path=f"{MODEL_PATH}/predict",
    summary="Predict, with variances and intervals",
    request_schema=PredictRequest,
    response_schema=Prediction,
    handler=predict_points,
    estimate_cost=_estimate_prediction,
    to_columns=tabulate_points,
)


def compute_hessian_product(request: OperationRequest[HessianRequest], _: Progress) -> Result:
    direction = np.array(request.options.vec)
    return queries.compute_hessian_product(request.model, request.table, direction)


def _estimate_hessian_product(_: OperationRequest[HessianRequest], shape: Shape) -> QueryCost:
    return QueryCost(2 * shape.point_count * shape.target_count * shape.feature_count)


# Only UM-Bridge offers this, so it is not in `OPERATIONS`.
HESSIAN_PRODUCT = QuerySpec[HessianRequest](
    name="hessian_product",
    path="/ApplyHessian",
    summary="(The Hessian of sens·f)·vec",
    request_schema=HessianRequest,
    response_schema=Derivative,
    handler=compute_hessian_product,
    estimate_cost=_estimate_hessian_product,
)
