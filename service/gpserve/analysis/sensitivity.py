"""Sobol indices of a model's mean, with intervals for the indices of the unknown function."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpserve.analysis.budget import count_affordable, round_down_to_power_of_two
from gpserve.analysis.input_distributions import build_input_space
from gpserve.analysis.joint_posterior import (
    PATH_COUNT,
    compute_interval,
    count_path_operations,
    reduce_neighbours,
    sample_error_paths,
)
from gpserve.analysis.quasi_random import sample_sobol
from gpserve.analysis.sample_size import select_sample_count
from gpserve.analysis.search_space import SearchSpace
from gpserve.formatting import format_value
from gpserve.gp.arrays import TINY, Array
from gpserve.gp.progress import Progress, ignore_progress, scale_progress
from gpserve.model.feature_scaling import FeatureScaling
from gpserve.model.model import Model, Target
from gpserve.schemas.analysis import SensitivityOptions

_OPERATION_BUDGET = 8e10
_SCRAMBLE_COUNT = 8
_DEFAULT_SAMPLE_RANGE = 512, 2**15
# The paths get this fraction of the budget, and at most this fraction of the sample, in this range.
_PATH_BUDGET_FRACTION, _PATH_SAMPLE_FRACTION = 1 / 4, 1 / 16
_MIN_PATH_POINTS, _MAX_PATH_POINTS = 128, 1024
# An interval that the model's uncertainty makes wider than this gets a note.
_WIDE_INTERVAL = 0.1


class _IndexEstimate(NamedTuple):
    indices: Array
    """First-order and total, shape (2, k)."""
    sampling_errors: Array
    """Draws of the Monte Carlo error, shape (paths, 2, k)."""
    model_errors: Array
    """Draws of the error from the model's uncertainty, shape (paths, 2, k)."""


def compute_sensitivity(
    model: Model, options: SensitivityOptions, progress: Progress = ignore_progress
) -> dict[str, Any]:
    notes: list[str] = []
    space = build_input_space(model, options, notes)
    operations = model.count_operations(len(space.free_columns) + 2, ("mean",))
    default_count = count_affordable(_OPERATION_BUDGET, operations, *_DEFAULT_SAMPLE_RANGE)
    sample_count = select_sample_count(space, options.n_samples, default_count)
    target_count = len(model.targets)
    # The axes are (estimate, lower, upper), (first order, total), targets and features.
    results = np.zeros((3, 2, target_count, len(space.dimensions)))
    for t, name in enumerate(model.encoding.targets):
        if len(space.free_columns):
            rng = np.random.default_rng(options.seed)
            step = scale_progress(progress, t / target_count, (t + 1) / target_count)
            estimate = _estimate_with_errors(
                model.targets[t], model.scaling, space, sample_count, rng, step
            )
            results[:, :, t, space.free_columns] = _summarise_estimate(estimate, options.level)
            model_interval = compute_interval(estimate.model_errors, options.level)
            if np.ptp(model_interval, axis=0).max() > _WIDE_INTERVAL:
                notes.append(
                    f"The model of {format_value(name)} is uncertain enough to widen the "
                    "intervals. More runs would narrow them."
                )
        if not results[0, :, t].any():
            notes.append(f"The mean of {format_value(name)} is constant within the bounds.")
    result: dict[str, Any] = {"features": space.names}
    for i, order in enumerate(("first_order", "total")):
        for suffix, values in zip(("", "_lower", "_upper"), results[:, i], strict=True):
            result[order + suffix] = values[0] if target_count == 1 else values
    return result | {"n_samples": sample_count, "notes": notes}


def _estimate_with_errors(
    target: Target,
    scaling: FeatureScaling,
    space: SearchSpace,
    sample_count: int,
    rng: np.random.Generator,
    progress: Progress,
) -> _IndexEstimate:
    """The indices of the mean, and draws of their two errors.

    The Monte Carlo error follows from the differences between independent scrambles. The model's
    error is the difference between the indices of posterior paths and those of the mean, at the
    same, smaller, sample.
    """
    k, posterior = len(space.free_columns), target.posterior

    def compute_expectation(f: Array, Z: Array) -> Array:
        """E[y | f] in the user's units, at the scaled rows Z."""
        return target.likelihood.compute_expectation(f, posterior.predict_noise(Z))

    def evaluate_mean(X: Array) -> Array:
        Z = scaling.forward(X)
        return compute_expectation(mean_posterior.predict_mean(Z), Z).reshape(_SCRAMBLE_COUNT, -1)

    def evaluate_paths(X: Array) -> Array:
        Z = scaling.forward(X)
        errors = np.vstack([np.zeros(len(Z)), error_paths(Z)])
        return compute_expectation(mean_posterior.predict_mean(Z) + errors, Z)

    scramble_size = sample_count // _SCRAMBLE_COUNT
    U = np.vstack([sample_sobol(scramble_size, 2 * k, rng) for _ in range(_SCRAMBLE_COUNT)])
    pilot = scaling.forward(space.from_unit(U[:, :k]))
    mean_posterior = reduce_neighbours(posterior, pilot, sample_count * (k + 2))
    by_scramble, indices = _compute_indices(
        evaluate_mean, space, U, scale_progress(progress, 0, 0.5)
    )
    standard_error = by_scramble.std(axis=0, ddof=1) / _SCRAMBLE_COUNT**0.5
    sampling_errors = standard_error * rng.standard_t(_SCRAMBLE_COUNT - 1, (PATH_COUNT, 2, k))

    error_paths = sample_error_paths(posterior, int(rng.integers(2**53)), PATH_COUNT)
    operations = count_path_operations(posterior) * (k + 2)
    max_count = int(
        np.clip(_PATH_SAMPLE_FRACTION * sample_count, _MIN_PATH_POINTS, _MAX_PATH_POINTS)
    )
    budget = _PATH_BUDGET_FRACTION * _OPERATION_BUDGET
    point_count = count_affordable(budget, operations, _MIN_PATH_POINTS, max_count)
    U = sample_sobol(round_down_to_power_of_two(point_count), 2 * k, rng)
    by_path = _compute_indices(evaluate_paths, space, U, scale_progress(progress, 0.5, 1))[0]
    return _IndexEstimate(indices, sampling_errors, by_path[1:] - by_path[0])


def _compute_indices(
    function: Callable[[Array], Array], space: SearchSpace, U: Array, progress: Progress
) -> tuple[Array, Array]:
    """Saltelli's first-order and Jansen's total indices, from pairs of points U (q, 2k).

    `function` maps rows to s series of values. The results are the indices of each series
    (s, 2, k), and those of all series concatenated (2, k).
    """
    k = len(space.free_columns)
    A, B = space.from_unit(U[:, :k]), space.from_unit(U[:, k:])
    progress("evaluating the samples", 0)
    f_A, f_B = function(A), function(B)
    indices = np.empty((len(f_A) + 1, 2, k))
    for i, column in enumerate(space.free_columns):
        progress("evaluating the samples", (i + 2) / (k + 2))
        AB = A.copy()
        AB[:, column] = B[:, column]
        values = np.stack([f_A, f_B, function(AB)])
        indices[:-1, :, i] = _estimate_feature_indices(values)
        indices[-1, :, i] = _estimate_feature_indices(values.reshape(3, 1, -1))
    return indices[:-1], indices[-1]


def _estimate_feature_indices(values: Array) -> Array:
    """Values (3, s, q) at A, at B, and at A with one feature of B, to its two indices (s, 2)."""
    from scipy.stats import sobol_indices

    values = values / (np.abs(values).max(axis=(0, 2), keepdims=True) + TINY)
    # A series that varies only by rounding error counts as constant.
    values *= np.ptp(values, axis=(0, 2), keepdims=True) > 1e-14
    # SciPy squeezes its results and then fails on a scalar, so the feature is passed twice.
    sample: Any = {"f_A": values[0], "f_B": values[1], "f_AB": values[[2, 2]]}
    result = sobol_indices(func=sample, n=values.shape[2])
    return np.stack([result.first_order[..., 0], result.total_order[..., 0]], -1).reshape(-1, 2)


def _summarise_estimate(estimate: _IndexEstimate, confidence_level: float) -> Array:
    """Estimates, lower and upper bounds, shape (3, 2, k), with 0 ≤ first order ≤ total ≤ 1."""
    errors = estimate.sampling_errors + estimate.model_errors
    lower, upper = compute_interval(errors, confidence_level)
    offsets = np.stack([np.zeros_like(lower), np.minimum(lower, 0), np.maximum(upper, 0)])
    summary: Array = np.clip(estimate.indices + offsets, 0, 1)
    summary[:, 0] = summary.min(axis=1)
    return summary
