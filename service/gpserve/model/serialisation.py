"""A model to its record and its factor, and back.

The record's arrays are `X` (n, d), `y` (n, t) and, where they apply, `noise` (n,), `file_rows`
(n,), `filled` (the imputed values of `X`, row by row) and, for a target k, `relative-k` (each row's
noise scale, where it was learned) and `surface-k` (the noise GP's inputs, then its alpha).
For classes or counts, `latent-k` holds the pseudo-observations and `relative-k` their noise.
With principal components, k indexes the components, and `components.storage` adds its arrays.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from pydantic import ValidationError

from gpserve.errors import InvalidInput
from gpserve.gp.arrays import Array, to_points
from gpserve.gp.dataset import Dataset, find_unique_rows
from gpserve.gp.kernels import Sphere
from gpserve.gp.likelihoods import load_likelihood
from gpserve.gp.means import MeanFunction
from gpserve.gp.noise import NoiseModel, NoiseSurface
from gpserve.gp.prior import GPPrior
from gpserve.gp.solvers import select_solver
from gpserve.model.components.storage import read_components, serialise_components
from gpserve.model.coordinates import Coordinates
from gpserve.model.feature_scaling import FeatureScaling
from gpserve.model.model import Model, Target, create_imputer, select_observed
from gpserve.model.record import FORMAT, Factor, Record
from gpserve.model.rows import select_rows
from gpserve.model.stored_schema import (
    StoredCoordinates,
    StoredLogFeature,
    StoredMean,
    StoredModel,
    StoredNoiseSurface,
    StoredTarget,
    parse_document,
)
from gpserve.preprocessing.encoding import Encoding, Rows
from gpserve.preprocessing.stored_encoding import from_stored_encoding, to_stored_encoding
from gpserve.schemas.base import LARGEST
from gpserve.schemas.training import TrainOptions
from gpserve.specification.fit_config import has_known_noise
from gpserve.specification.kernels import KernelBuilder, count_categories, describe_kernel


def _serialise_target(target: Target, names: Sequence[str]) -> StoredTarget:
    posterior, prior, mean = target.posterior, target.posterior.prior, target.posterior.prior.mean
    surface = posterior.noise.surface
    return StoredTarget.model_validate(
        {
            "kernel": describe_kernel(prior.kernel, names),
            "mean": StoredMean(
                kind=mean.kind,
                value=mean.value,
                slopes=mean.slopes.tolist(),
                origin=mean.origin.tolist(),
                weight=mean.inverse_scale.tolist(),
            ),
            "noise_variance": prior.noise_variance,
            "jitter": prior.jitter,
            "default_noise_scale": posterior.noise.default_scale,
            "surface": surface
            and StoredNoiseSurface(
                kernel=describe_kernel(surface.kernel, names), value=surface.value
            ),
            "aggregated_row_count": target.aggregated_row_count,
            "solver": posterior.solver_name,
            "solver_state": posterior.to_state(),
            "likelihood": target.likelihood.name,
            "likelihood_state": target.likelihood.to_state(),
        }
    )


def _get_given_noise_scale(rows: Rows, index: int) -> Array:
    """The noise scales that the user gave for the rows of target `index`: 1 unless known."""
    noise = np.ones(len(rows.y)) if rows.noise is None else rows.noise
    return noise[select_observed(rows.y[:, index])]


def to_record(model: Model) -> Record:
    rows, scaling = model.rows, model.scaling
    arrays = {"X": rows.X, "y": rows.y, "noise": rows.noise, "file_rows": rows.file_rows}
    if (missing := np.isnan(rows.X)).any():
        arrays["filled"] = model.imputed_inputs[missing]
    if model.components:
        arrays |= serialise_components(model.components)
    fitted = model.fitted_model
    for k, target in enumerate(fitted.targets):
        noise_scale = target.posterior.dataset.noise_scale
        if not np.array_equal(noise_scale, _get_given_noise_scale(fitted.rows, k)):
            arrays[f"relative-{k}"] = noise_scale
        if not target.likelihood.is_conjugate:
            arrays[f"latent-{k}"] = target.posterior.dataset.y
        if surface := target.posterior.noise.surface:
            arrays[f"surface-{k}"] = np.column_stack([surface.points[0].T, surface.alpha])
    # The fields of `TrainOptions` alone: the request may also hold its tables.
    options: dict[str, Any] = {n: getattr(model.options, n) for n in TrainOptions.model_fields}
    options["name"] = None
    document = StoredModel(
        format=FORMAT,
        description=model.description,
        encoding=to_stored_encoding(model.encoding),
        options=TrainOptions.model_construct(**options),
        fitted_row_count=model.fitted_row_count,
        log_features=[
            StoredLogFeature(column=int(column), offset=float(offset), knee=float(knee))
            for column, offset, knee in zip(
                scaling.columns, scaling.offsets, scaling.knees, strict=True
            )
        ],
        coordinates=StoredCoordinates(**vars(scaling.coordinates)) if scaling.coordinates else None,
        targets=[_serialise_target(target, model.encoding.names) for target in fitted.targets],
        has_components=model.components is not None,
    )
    return Record(
        document.model_dump(mode="json", exclude_none=True),
        {name: np.ascontiguousarray(a, np.float64) for name, a in arrays.items() if a is not None},
    )


def to_factor(model: Model) -> Factor:
    return {
        f"{name}-{k}": array
        for k, target in enumerate(model.fitted_model.targets)
        for name, array in target.posterior.to_cache().items()
    }


def _require_valid(condition: object, problem: str) -> None:
    if not condition:
        raise InvalidInput(f"The model's record is not valid: {problem}. Export the model again.")


def _read_array(record: Record, name: str, *shape: int | None, allow_nan: bool = False) -> Array:
    _require_valid(name in record.arrays, f'it lacks the array "{name}"')
    array = np.asarray(record.arrays[name], np.float64)
    has_shape = array.ndim == len(shape) and array.size
    has_shape = has_shape and all(n in (None, m) for n, m in zip(shape, array.shape, strict=True))
    _require_valid(has_shape, f'"{name}" has the shape {array.shape}')
    reductions = (np.fmin, np.fmax) if allow_nan else (np.minimum, np.maximum)
    is_finite = all(abs(reduction.reduce(array, axis=None)) <= LARGEST for reduction in reductions)
    _require_valid(is_finite, f'"{name}" has numbers that are not finite')
    return array


def _read_rows(record: Record, document: StoredModel, encoding: Encoding) -> tuple[Rows, Array]:
    """The rows, and their imputed inputs."""
    n, d = document.description.rows, len(encoding.features)
    X = imputed = _read_array(record, "X", n, d, allow_nan=True)
    y = _read_array(record, "y", n, len(encoding.targets), allow_nan=True)
    noise = _read_array(record, "noise", n) if has_known_noise(document.options) else None
    _require_valid(noise is None or noise.min() >= 0, "a noise variance is negative")
    if (missing := np.isnan(X)).any():
        imputed = X.copy()
        imputed[missing] = _read_array(record, "filled", int(missing.sum()))
    counts = count_categories(encoding.features)
    codes = imputed[:, counts > 0]
    is_known = (codes >= 0) & (codes < counts[counts > 0]) & (codes == np.rint(codes))
    _require_valid(is_known.all(), "a category's code is unknown")
    file_rows = _read_array(record, "file_rows", n) if "file_rows" in record.arrays else None
    return Rows(X, y, noise, file_rows), imputed


def _read_scaling(document: StoredModel, encoding: Encoding) -> FeatureScaling:
    stored = document.log_features
    columns = np.array([feature.column for feature in stored], np.int64)
    numeric = np.flatnonzero(count_categories(encoding.features) == 0)
    _require_valid(np.isin(columns, numeric).all(), "a log feature is not a number")
    offsets, knees = np.array([[f.offset for f in stored], [f.knee for f in stored]], np.float64)
    coordinates = None
    if position := document.coordinates:
        _require_valid(np.isin(position.columns, numeric).all(), "a coordinate is not a number")
        coordinates = Coordinates(
            Sphere(*position.columns), position.centre, position.input_centre, position.is_spherical
        )
    return FeatureScaling(columns, offsets, knees, coordinates)


def _read_prior(stored: StoredTarget, builder: KernelBuilder) -> GPPrior:
    vectors = [np.array(v) for v in (stored.mean.slopes, stored.mean.origin, stored.mean.weight)]
    _require_valid(
        {len(v) for v in vectors} == {len(builder.features)}, "the mean has other features"
    )
    mean = MeanFunction(stored.mean.kind, stored.mean.value, *vectors)
    return GPPrior(builder.build_kernel(stored.kernel), mean, stored.noise_variance, stored.jitter)


def _read_target(
    record: Record,
    factor: Factor,
    document: StoredModel,
    index: int,
    rows: Rows,
    scaled_inputs: Array,
    builder: KernelBuilder,
) -> Target:
    stored, observed = document.targets[index], select_observed(rows.y[:, index])
    likelihood = load_likelihood(stored.likelihood, stored.likelihood_state)
    X, y = scaled_inputs[observed], np.ascontiguousarray(rows.y[observed, index])
    _require_valid(not likelihood.find_invalid(y), "a target is impossible under its likelihood")
    y, noise_scale, surface = likelihood.to_latent(y), _get_given_noise_scale(rows, index), None
    if not likelihood.is_conjugate:
        y = _read_array(record, f"latent-{index}", len(y))
    if f"relative-{index}" in record.arrays:
        noise_scale = _read_array(record, f"relative-{index}", len(y))
    if stored.surface:
        table = _read_array(record, f"surface-{index}", None, X.shape[1] + 1)
        kernel, points = builder.build_kernel(stored.surface.kernel), to_points(table[:, :-1])
        surface = NoiseSurface(kernel, stored.surface.value, points, table[:, -1].copy())
    count = stored.aggregated_row_count
    _require_valid(count <= len(y), "a target has too few rows")
    unique_rows = find_unique_rows(X[:count], document.options.seed)
    dataset = Dataset.from_rows(X[:count], y[:count], noise_scale[:count], unique_rows)
    if count < len(y):
        dataset = dataset.append_rows(X[count:], y[count:], noise_scale[count:])
    suffix = f"-{index}"
    cache = {name.removesuffix(suffix): a for name, a in factor.items() if name.endswith(suffix)}
    solver = select_solver(stored.solver, len(dataset.aggregated))
    posterior = solver.from_state(_read_prior(stored, builder), dataset, stored.solver_state, cache)
    noise = NoiseModel(stored.default_noise_scale, surface)
    return Target(replace(posterior, noise=noise), likelihood, count)


def _read_document(record: Record) -> StoredModel:
    try:
        return parse_document(record.document)
    except ValidationError as error:
        first = error.errors()[0]
        raise InvalidInput(
            f"The model's record is not valid at {'.'.join(map(str, first['loc']))}: "
            f"{first['msg']}. Export it again, from a release no newer than this one."
        ) from None


def from_record(record: Record, factor: Factor | None) -> Model:
    """The model, with its factor recomputed if there is none. The record is not trusted."""
    document = _read_document(record)
    encoding, description = from_stored_encoding(document.encoding), document.description
    summaries = (description.components or []) if document.has_components else description.targets
    _require_valid(
        description.features == list(encoding.names) == [c.name for c in description.columns]
        and [target.name for target in description.targets] == list(encoding.targets)
        and [t.solver for t in summaries] == [t.solver for t in document.targets]
        and document.fitted_row_count <= description.rows,
        "its summary describes another model",
    )
    rows, imputed = _read_rows(record, document, encoding)
    scaling, builder = _read_scaling(document, encoding), KernelBuilder(encoding.features)
    scaled, count = scaling.forward(imputed), document.fitted_row_count
    fitted_rows = rows
    if document.has_components:
        scores = _read_array(record, "scores", len(scaled), len(summaries), allow_nan=True)
        fitted_rows = replace(rows, y=scores)
    targets = tuple(
        _read_target(record, factor or {}, document, index, fitted_rows, scaled, builder)
        for index in range(len(document.targets))
    )
    options = document.options
    imputer = create_imputer(encoding, options, select_rows(rows, slice(count)))
    model = Model(encoding, options, rows, imputed, scaling, count, imputer, targets, description)
    if document.has_components:
        return read_components(model, fitted_rows.y, partial(_read_array, record))
    return model
