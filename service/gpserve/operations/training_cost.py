"""The memory and CPU time of creating a model. Each estimate raises if it is over a limit."""

from collections.abc import Callable

from pydantic import ValidationError

from gpserve.gp.solvers import MAX_EXACT_INPUTS, select_solver
from gpserve.gp.solvers.promotion import MAX_PROMOTED_INPUTS, estimate_promotion_bytes
from gpserve.model.components.basis import MAX_COMPONENTS
from gpserve.model.record import Record
from gpserve.model.stored_schema import parse_document
from gpserve.operations import model_cost
from gpserve.operations.limits import Limits, count_grid_values
from gpserve.operations.request import OperationRequest
from gpserve.operations.spec import Resources, Shape
from gpserve.preprocessing.encoding_inference import infer_encoding
from gpserve.schemas.training import Grid, ObservationOptions, Search, TrainOptions

# The copies of a table that are held between reading it and storing its model.
_TABLE_COPIES = 3
# The copies of the targets that their decomposition into principal components holds.
_DECOMPOSITION_COPIES = 8
# CPU seconds for n rows, on a core of about 20 GFLOP/s. They err low, since they decide rejections.
_FIT_SECONDS_PER_N3 = 1e-10
_FIT_SECONDS_PER_ROW = 1e-5
_EIGENDECOMPOSITION_SECONDS_PER_N3 = 7e-11
_CROSS_VALIDATION_SECONDS_PER_N3 = 1e-10
_GRID_CELL_SECONDS_PER_ROW = 1e-8


def estimate_training(request: OperationRequest[TrainOptions], limits: Limits) -> Resources:
    X, y, options = request.table, request.y, request.options
    named_target_count = len(options.target) if isinstance(options.target, list) else 1
    shape = Shape(len(X), len(X.names), named_target_count if y is None else len(y.names))

    def count_unique_inputs() -> int:
        return model_cost.count_unique_rows(infer_encoding(X, y, options, [])[1].X)

    return _estimate_within_limits(shape, options, limits, count_unique_inputs)


def estimate_append(request: OperationRequest[ObservationOptions], limits: Limits) -> Resources:
    model = request.model
    added_count = 0 if request.X is None else Shape.from_inputs(request.X, model).point_count
    shape = Shape.from_inputs(None, model)
    shape = shape._replace(point_count=shape.point_count + added_count)
    limits.check_table_size("With these rows the model", shape.point_count, shape.feature_count)
    unique_count = model.unique_input_count + added_count
    return _estimate_within_limits(shape, model.options, limits, lambda: unique_count)


def estimate_import(record: Record, limits: Limits) -> Resources:
    try:
        stored, X = parse_document(record.document), record.arrays["X"]
        row_count, feature_count = X.shape
    except ValidationError, KeyError, ValueError:
        return Resources(0, 0)  # Rebuilding the model fails on the same defect, and names it.
    limits.check_table_size("The model", row_count, feature_count)
    limits.check_options(stored.options)
    for target in stored.targets:
        limits.check_kernel(target.kernel)
        if target.surface:
            limits.check_kernel(target.surface.kernel)

    def count_unique_inputs() -> int:
        """Each row that was appended after the last fit is a unique input."""
        count = min([row_count, *(target.aggregated_row_count for target in stored.targets)])
        return model_cost.count_unique_rows(X[:count]) + len(X) - count

    # Rebuilding costs no more than training with the solver that keeps the largest factor.
    solver = max(
        (target.solver for target in stored.targets),
        key=lambda name: select_solver(name, row_count).count_matrix_cells(row_count)[::-1],
    )
    shape = Shape(row_count, feature_count, len(stored.targets))
    return _estimate_within_limits(shape, TrainOptions(solver=solver), limits, count_unique_inputs)


def estimate_search_seconds(search: Search | None, unique_count: int) -> float:
    """One eigendecomposition for each kernel and lengthscale, and a score for each grid cell."""
    if search is None:
        return 0.0
    n = min(unique_count, MAX_EXACT_INPUTS)  # A grid search scores its candidates on a subset.
    kernels, lengthscales, variances, noises = count_grid_values(search.grid or Grid())
    cell_seconds = n * _GRID_CELL_SECONDS_PER_ROW
    if search.score == "cv_rmse":
        cell_seconds += n**3 / search.folds * _CROSS_VALIDATION_SECONDS_PER_N3
        # RMSE depends only on noise / variance, so variances are searched only if they are given.
        variances = variances if search.grid and search.grid.variance else 1
    # Rounds after the first refine the best kernel only.
    decomposition_count = lengthscales * (kernels + search.rounds - 1)
    return decomposition_count * (
        n**3 * _EIGENDECOMPOSITION_SECONDS_PER_N3 + variances * noises * cell_seconds
    )


def _estimate_within_limits(
    shape: Shape, options: TrainOptions, limits: Limits, count_unique_inputs: Callable[[], int]
) -> Resources:
    """Counting distinct inputs is slow, so it is done only if the count decides the outcome."""
    limits.check_targets(shape.target_count)
    estimate = _estimate_fit(shape, options, shape.point_count)
    subject, hint = f"A model of {shape.point_count:,} rows", "Send fewer rows or columns"
    if shape.target_count > MAX_COMPONENTS and options.target_model != "pca":
        hint += ', or set target_model to "pca" if the targets are correlated'
    if not limits.allows_resources(estimate) and limits.allows_resources(
        _estimate_fit(shape, options, 1)
    ):
        unique_count = count_unique_inputs()
        estimate = _estimate_fit(shape, options, unique_count)
        if options.solver == "exact":
            subject = f'Solver "exact" on {unique_count:,} distinct inputs'
            hint = 'Use solver "vecchia"'
    limits.check_memory(estimate.memory_bytes, subject, hint)
    if options.search or (options.imputer and options.imputer.search):
        subject = f"The grid search on {shape.point_count:,} rows"
        hint = "Use fewer values in search.grid, or fewer rounds"
    limits.check_work(estimate.seconds, subject, hint)
    return _reserve_promotion(estimate, shape, options, limits)


def _reserve_promotion(
    estimate: Resources, shape: Shape, options: TrainOptions, limits: Limits
) -> Resources:
    """With the memory of an exact factor for each target, if `auto` may take one and it fits."""
    is_unspecified = (
        options.solver == "auto" and options.neighbours is None and options.search is None
    )
    if not (is_unspecified and MAX_EXACT_INPUTS < shape.point_count <= MAX_PROMOTED_INPUTS):
        return estimate
    extra = shape.target_count * estimate_promotion_bytes(shape.point_count)
    promoted = Resources(estimate.memory_bytes + extra, estimate.seconds, extra)
    is_affordable = extra <= estimate_promotion_bytes(MAX_PROMOTED_INPUTS)
    return promoted if is_affordable and limits.allows_resources(promoted) else estimate


def _estimate_fit(shape: Shape, options: TrainOptions, unique_count: int) -> Resources:
    row_count, feature_count, target_count = shape
    table_cells = (row_count - unique_count) * feature_count + row_count * target_count
    gp_count = model_cost.count_fitted_targets(target_count, options)
    fit_bytes = model_cost.estimate_fit_bytes(unique_count, feature_count, gp_count, options)
    if target_count > 1 and options.target_model != "independent":
        fit_bytes += 8 * _DECOMPOSITION_COPIES * row_count * target_count
    seconds_per_target = (
        model_cost.count_factorised_rows(unique_count, options) ** 3 * _FIT_SECONDS_PER_N3
        + unique_count * _FIT_SECONDS_PER_ROW
        + estimate_search_seconds(options.search, unique_count)
    )
    imputer_search = options.imputer.search if options.imputer else None
    return Resources(
        fit_bytes + 8 * _TABLE_COPIES * table_cells,
        gp_count * seconds_per_target + estimate_search_seconds(imputer_search, unique_count),
    )
