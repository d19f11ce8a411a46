"""Sensitivity indices, uncertainty propagation and calibration."""

import numpy as np

from gpserve import analysis
from gpserve.analysis.sample_size import MAX_SAMPLE_CELLS
from gpserve.gp.progress import Progress
from gpserve.operations.request import OperationRequest
from gpserve.operations.result_columns import AxisLabels, Columns, expand_to_columns, get_field
from gpserve.operations.spec import MODEL_PATH, QueryCost, QuerySpec, Result, Shape
from gpserve.schemas.analysis import (
    CalibrateOptions,
    CalibrateRequest,
    Calibration,
    PropagateOptions,
    Propagation,
    Sensitivity,
    SensitivityOptions,
)


def compute_sensitivity(
    request: OperationRequest[SensitivityOptions], progress: Progress
) -> Result:
    return analysis.compute_sensitivity(request.model, request.options, progress)


def _estimate_sensitivity(request: OperationRequest[SensitivityOptions], shape: Shape) -> QueryCost:
    # Without `n_samples`, the analysis chooses a count that takes seconds.
    evaluation_count = (request.options.n_samples or 0) * (shape.feature_count + 2)
    seconds = request.model.estimate_seconds(evaluation_count, ("mean",))
    return QueryCost(6 * shape.feature_count * shape.target_count, seconds)


def _tabulate_indices(result: Result, labels: AxisLabels) -> Columns:
    columns = {"feature": result["features"]}
    for key, values in result.items():
        if key.startswith(("first_order", "total")):
            columns |= expand_to_columns(key, np.asarray(values).T, labels.target_axis)
    return columns


SENSITIVITY = QuerySpec[SensitivityOptions](
    name="sensitivity",
    path=f"{MODEL_PATH}/sensitivity",
    summary="Sobol indices of the features",
    request_schema=SensitivityOptions,
    response_schema=Sensitivity,
    long_running=True,
    handler=compute_sensitivity,
    estimate_cost=_estimate_sensitivity,
    to_columns=_tabulate_indices,
)


def propagate_uncertainty(
    request: OperationRequest[PropagateOptions], progress: Progress
) -> Result:
    return analysis.propagate_uncertainty(request.model, request.options, progress)


def _estimate_propagation(request: OperationRequest[PropagateOptions], shape: Shape) -> QueryCost:
    options, sample_count = request.options, request.options.n_samples or 0
    # The sample is held as unit-cube points, normal scores, rows and scaled rows.
    cells = min(sample_count * max(shape.feature_count, shape.target_count), MAX_SAMPLE_CELLS)
    return QueryCost(
        3 * (3 + len(options.quantiles)) * shape.target_count,
        request.model.estimate_seconds(sample_count, ("mean",)),
        scratch_cells=4 * cells,
    )


def _tabulate_statistics(result: Result, _: AxisLabels) -> Columns:
    """One row for each statistic of each target."""
    targets = get_field(result, "targets", list)
    labels = {key: [key] for key in ("mean", "variance", "exceedance") if result[key]}
    labels["quantiles"] = [f"quantile_{p}" for p in get_field(result, "quantile_levels", list)]
    statistics = [label for group in labels.values() for label in group]
    return {
        "statistic": [statistic for statistic in statistics for _ in targets],
        "target": targets * len(statistics),
    } | {
        field: np.concatenate([np.ravel(get_field(result, key, dict)[field]) for key in labels])
        for field in ("value", "lower", "upper")
    }


PROPAGATE = QuerySpec[PropagateOptions](
    name="propagate",
    path=f"{MODEL_PATH}/propagate",
    summary="The output's distribution under random inputs",
    request_schema=PropagateOptions,
    response_schema=Propagation,
    long_running=True,
    handler=propagate_uncertainty,
    estimate_cost=_estimate_propagation,
    to_columns=_tabulate_statistics,
)


def calibrate_parameters(request: OperationRequest[CalibrateOptions], progress: Progress) -> Result:
    model, options = request.model, request.options
    return analysis.calibrate_parameters(model, request.X, request.y, options, progress)


def _estimate_calibration(request: OperationRequest[CalibrateOptions], _: Shape) -> QueryCost:
    return QueryCost(request.options.n_samples * len(request.options.parameters))


def _tabulate_draws(result: Result, _: AxisLabels) -> Columns:
    return get_field(result, "samples", dict)


CALIBRATE = QuerySpec[CalibrateOptions](
    name="calibrate",
    path=f"{MODEL_PATH}/calibrate",
    summary="Infer parameters from field data",
    request_schema=CalibrateRequest,
    response_schema=Calibration,
    long_running=True,
    handler=calibrate_parameters,
    estimate_cost=_estimate_calibration,
    to_columns=_tabulate_draws,
)
