"""Estimates of memory and CPU time, from the sizes that a model's solver reports."""

from math import isqrt

import numpy as np

from gpserve.gp.arrays import Array
from gpserve.gp.dataset import find_unique_rows
from gpserve.gp.solvers import select_solver
from gpserve.gp.solvers.paths import FOURIER_FEATURE_COUNT
from gpserve.model.components.basis import MAX_COMPONENTS
from gpserve.model.model import Model
from gpserve.schemas.training import TrainOptions

# How many of its largest matrices a fit holds at once.
_MATRIX_COUNT, _HETEROSKEDASTIC_MATRIX_COUNT, _GRID_SEARCH_MATRIX_COUNT = 3, 4, 8
_FIXED_BYTES = 2**25
# The fixed cost of a search for one quantile is that of this many points.
_QUANTILE_OVERHEAD_POINTS = 20


def count_unique_rows(X: Array) -> int:
    return len(find_unique_rows(np.nan_to_num(X))[1]) if X.size else 0


def count_path_weights(model: Model) -> int:
    """The weights of one pathwise sample: on the random features and on the training inputs."""
    return FOURIER_FEATURE_COUNT + model.conditioning_size


def count_factorised_rows(unique_count: int, options: TrainOptions) -> int:
    """The order of the largest matrix that training factorises."""
    return isqrt(select_solver(options.solver, unique_count).count_matrix_cells(unique_count)[0])


def count_fitted_targets(target_count: int, options: TrainOptions) -> int:
    """The most GPs that training keeps. `auto` may keep one for each target."""
    return min(target_count, MAX_COMPONENTS) if options.target_model == "pca" else target_count


def estimate_fit_bytes(
    unique_count: int, feature_count: int, target_count: int, options: TrainOptions
) -> int:
    """The peak memory of fitting, apart from the table."""
    solver = select_solver(options.solver, unique_count)
    matrix_cells, factor_cells = solver.count_matrix_cells(unique_count)
    matrix_count = _MATRIX_COUNT
    if options.search:
        matrix_count = _GRID_SEARCH_MATRIX_COUNT
    elif options.noise == "heteroskedastic":
        matrix_count = _HETEROSKEDASTIC_MATRIX_COUNT
    # Each further target keeps a factor, in the worker and again in the server.
    cells = matrix_count * matrix_cells + 2 * (target_count - 1) * factor_cells
    return 8 * (cells + unique_count * (6 * feature_count + 20)) + _FIXED_BYTES


def estimate_quantile_seconds(model: Model, point_count: int, quantile_count: int) -> float:
    """The time to search for quantiles, which only counts need."""
    seconds = sum(target.likelihood.quantile_seconds for target in model.fitted_model.targets)
    return seconds * quantile_count * (point_count + _QUANTILE_OVERHEAD_POINTS)
