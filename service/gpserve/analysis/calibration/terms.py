"""Building the factors of the likelihood from a model and its field data."""

from functools import partial

import numpy as np

from gpserve.analysis.calibration.curve import CurveProjection
from gpserve.analysis.calibration.field_data import FieldData
from gpserve.analysis.calibration.likelihood import TargetTerm
from gpserve.analysis.calibration.pooling import (
    MAX_GROUPS,
    compute_squared_distances,
    pool_observations,
)
from gpserve.analysis.calibration.unresolved_signal import compute_unresolved_covariance
from gpserve.gp.arrays import Array
from gpserve.model.components.components import PrincipalComponents
from gpserve.model.model import Model
from gpserve.schemas.analysis import CalibrateOptions

# Up to this many targets, with at least this many observations each, get separate noise variances.
_SEPARATE_NOISE_TARGETS, _SEPARATE_NOISE_ROWS = 8, 3


def _compute_reference_variance(model: Model, field: FieldData, is_noise_learned: bool) -> float:
    """The variance of the runs, raised so that the noise prior covers field data far from them."""
    data, posterior = field.data, model.targets[field.target_index].posterior
    simulated = posterior.dataset.aggregated.y
    if field.in_user_units:
        simulated = model.rows.y[:, field.target_index]
    mean_square = np.mean((data.y - np.nanmean(simulated)) ** 2)
    if is_noise_learned:
        mean_square += data.sum_squares.sum() / data.counts.sum()
    variance = max(np.nanvar(simulated), mean_square / 10) or posterior.prior.kernel.amplitude
    return max(float(variance), 1e-200)


def build_terms(
    model: Model, field_data: list[FieldData], options: CalibrateOptions, notes: list[str]
) -> list[TargetTerm]:
    """One for each entry of `field_data`, or one for all if the targets share components."""
    parameter_count, is_noise_learned = len(set(options.parameters)), options.noise is None
    row_counts = [field.data.counts.sum() for field in field_data]
    if is_noise_learned and sum(row_counts) <= parameter_count + 1:
        notes.append("There are too few field observations to learn their noise. Give `noise`.")
    if model.components:
        return [_build_curve_term(model, model.components, field_data, options, notes)]
    has_separate_noise = (
        len(field_data) <= _SEPARATE_NOISE_TARGETS and min(row_counts) >= _SEPARATE_NOISE_ROWS
    )
    if is_noise_learned and len(field_data) > 1 and not has_separate_noise:
        notes.append("Learned one noise for all targets, in proportion to the variance of each.")
    if any(len(field.data) > MAX_GROUPS for field in field_data):
        notes.append(f"Pooled the field rows into {MAX_GROUPS} groups of neighbours.")
    is_categorical = model.encoding.is_categorical
    terms = []
    for i, field in enumerate(field_data):
        target = model.targets[field.target_index]
        posterior, likelihood = target.posterior, target.likelihood
        data, pooling = pool_observations(field.data, is_categorical)
        distances = unresolved = to_user_units = None
        if options.discrepancy:
            distances = compute_squared_distances(data.X, data.X, is_categorical)
        if likelihood.is_conjugate:
            unresolved = compute_unresolved_covariance(model, posterior, data.X)
        if field.in_user_units:
            noise = float(np.median(posterior.predict_noise(data.X)))
            to_user_units = partial(likelihood.compute_expectation, noise=noise)
        noise_coordinate = int(parameter_count + i * has_separate_noise)
        term = TargetTerm(
            data,
            pooling,
            _compute_reference_variance(model, field, is_noise_learned),
            noise_coordinate if is_noise_learned else None,
            distances,
            unresolved,
            [posterior],
            to_user_units,
        )
        terms.append(term)
    return terms


def get_noise_units(model: Model, options: CalibrateOptions) -> Array:
    """For each target, the variance that is 1 in its term."""
    if model.components and options.noise is None:
        return model.components.basis.scale**2
    return np.ones(len(model.targets))


def _build_curve_term(
    model: Model,
    components: PrincipalComponents,
    field_data: list[FieldData],
    options: CalibrateOptions,
    notes: list[str],
) -> TargetTerm:
    is_categorical = model.encoding.is_categorical
    units, r = get_noise_units(model, options), components.component_count
    curve = CurveProjection.from_field_data(components, field_data, units, is_categorical)
    X, fitted = curve.centroids, components.posteriors[:r]
    if len(X) < len(curve.inputs):
        notes.append(f"Pooled the field rows into {len(X)} groups of neighbours.")
    # The truncation error has its prior covariance, the same at every value of the parameters.
    truncation = components.posteriors[-1].predict_covariance(X)
    constant = curve.project_covariance(truncation, slice(r, None))
    for j, posterior in enumerate(fitted):
        unresolved = compute_unresolved_covariance(model.fitted_model, posterior, X)
        if unresolved is not None:
            constant += curve.project_covariance(unresolved, slice(j, j + 1))
    variances = np.array([_compute_reference_variance(model, f, False) for f in field_data])
    reference = float(np.mean(variances / units[[field.target_index for field in field_data]]))
    # The discrepancy varies along the components in the proportions of the simulator's runs.
    H = curve.H[:, :r] * np.nanstd(model.fitted_model.rows.y, axis=0)
    distances = compute_squared_distances(curve.data.X, curve.data.X, is_categorical)
    return TargetTerm(
        curve.data,
        None,
        reference,
        len(set(options.parameters)) if options.noise is None else None,
        distances if options.discrepancy else None,
        constant,
        fitted,
        curve=curve,
        discrepancy_shape=H @ H.T / reference,
    )
