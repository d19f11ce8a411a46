"""Which features are modelled on a log scale."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpserve.errors import InvalidInput
from gpserve.formatting import format_names, format_value
from gpserve.gp.arrays import Array, Indices
from gpserve.gp.dataset import find_unique_rows
from gpserve.gp.threads import limit_blas_threads
from gpserve.model.coordinates import check_named_coordinates, find_coordinates, mark_coordinates
from gpserve.model.feature_scaling import FeatureScaling
from gpserve.model.rows import sample_rows
from gpserve.model.selection.scale_search import search_scales
from gpserve.model.selection.target_scale import allows_auto_transform
from gpserve.model.selection.trials import (
    MIN_ROWS,
    SCALE_INPUTS,
    Trial,
    compute_step_penalty,
    select_subset,
)
from gpserve.model.target_fit import TargetData
from gpserve.preprocessing.encoding import Encoding
from gpserve.preprocessing.features import find_feature
from gpserve.schemas.training import TrainOptions
from gpserve.specification.fit_config import is_automatic

# A feature is a candidate if its skewness is above this, and smaller on a log scale.
_MIN_SKEWNESS = 0.6
_MIN_DISTINCT_VALUES = 6
# Over a smaller ratio of maximum to minimum, the logarithm is nearly linear.
_MIN_RANGE_RATIO = 3.0
# In nats, for each log feature.
_LOG_PENALTY = 0.5
# Skewness is measured on at most this many rows.
_MAX_SCREENED_ROWS = 20_000
# With more candidates than this, they are all logged or none.
_MAX_INDIVIDUAL_TRIALS = 30


def select_feature_scaling(
    encoding: Encoding, X: Array, y: Array, options: TrainOptions, notes: list[str]
) -> FeatureScaling:
    """For imputed rows X (n, d) and all targets y (n, t), in the user's units."""
    if coordinates := find_coordinates(encoding.features, X, options):
        X = coordinates.to_contiguous(X)
        encoding = replace(encoding, features=mark_coordinates(encoding.features, coordinates))
        options = options.model_copy(update={"coordinates": coordinates.get_names(encoding.names)})
    return replace(_select_log_features(encoding, X, y, options, notes), coordinates=coordinates)


def check_named_scales(encoding: Encoding, X: Array, options: TrainOptions) -> None:
    """Reject rows X (m, d) that are invalid for `log_features` or `coordinates`. NaN is ignored."""
    for name in options.log_features or ():
        values = X[:, encoding.names.index(name)]
        if len(negative := values[values < 0]):
            raise InvalidInput(
                f"{format_value(name)} is {negative[0]:g} in a new row, but it is in log_features, "
                "which needs values of 0 or more. Correct the row, or train a model without that."
            )
    if options.coordinates:
        check_named_coordinates(encoding.features, X, options)


def _select_log_features(
    encoding: Encoding, X: Array, y: Array, options: TrainOptions, notes: list[str]
) -> FeatureScaling:
    if options.log_features is not None or not is_automatic(options):
        return FeatureScaling.from_data(
            X, _find_named_columns(encoding, X, options.log_features or ())
        )
    # The targets share their inputs, and the first one decides.
    observed = np.flatnonzero(~np.isnan(y[:, 0]))
    columns = _find_skewed_columns(encoding, X, options)
    if not columns or len(observed) < MIN_ROWS or np.ptp(y[observed, 0]) == 0:
        return FeatureScaling()
    with limit_blas_threads():
        columns = _compare_scales(encoding, X, y[:, 0], observed, columns, options)
    if columns:
        names = format_names(encoding.names[column] for column in columns)
        notes.append(f"Modelled on a log scale, which predicts better: {names}.")
    return FeatureScaling.from_data(X, columns)


def _compute_skewness(x: Array) -> float:
    deviation = (x - x.mean()) / (np.ptp(x) or 1.0)
    return float(np.mean(deviation**3) / (np.mean(deviation**2) ** 1.5 or 1.0))


def _find_skewed_columns(encoding: Encoding, X: Array, options: TrainOptions) -> list[int]:
    sample, columns = X[sample_rows(len(X), _MAX_SCREENED_ROWS)], []
    reserved = {options.time, options.fidelity, *(options.coordinates or ())}
    for column, (feature, x) in enumerate(zip(encoding.features, sample.T, strict=True)):
        if feature.type != "number" or feature.name in reserved:
            continue
        skewness = _compute_skewness(x)
        if skewness < _MIN_SKEWNESS or not 0 <= _MIN_RANGE_RATIO * X[:, column].min() < x.max():
            continue
        logs = FeatureScaling.from_data(x[:, None], [0]).forward(x[:, None])[:, 0]
        if len(np.unique(x)) >= _MIN_DISTINCT_VALUES and abs(_compute_skewness(logs)) < skewness:
            columns.append(column)
    return columns


def _compare_scales(
    encoding: Encoding,
    X: Array,
    y: Array,
    observed: Indices,
    candidates: list[int],
    options: TrainOptions,
) -> list[int]:
    """Fit with all candidates logged and with none, then toggle each in the better fit."""
    input_index, first_rows = find_unique_rows(X[observed], options.seed)
    rows = observed[select_subset(input_index, SCALE_INPUTS)]
    raw, logged = X[rows], FeatureScaling.from_data(X, candidates).forward(X[rows])
    excludes_transform = options.transform == "auto" and not allows_auto_transform(options)
    transform = "none" if excludes_transform else options.transform
    changes = {"noise": "constant", "noise_column": None, "likelihood": "gaussian"}
    options = options.model_copy(update=changes | {"transform": transform})
    data = TargetData(
        encoding.features, logged, y[rows], None, find_unique_rows(logged, options.seed)
    )
    choice = search_scales(data, options)
    kept = np.setdiff1d(select_subset(data.unique_rows[0], SCALE_INPUTS), choice.outliers)
    raw, logged, subset = raw[kept], logged[kept], choice.trial.subset

    penalty = _LOG_PENALTY + compute_step_penalty(len(first_rows))

    def compute_loss(result: tuple[set[int], Trial]) -> float:
        return result[1].loss + penalty * len(result[0])

    likelihoods = dict.fromkeys([choice.trial.likelihood, next(iter(choice.losses)).likelihood])
    results = [(set(candidates), choice.trial)]
    results += [
        (set(), subset.with_inputs(raw).run_trial(likelihood, choice.trial))
        for likelihood in likelihoods
    ]
    best = min(results, key=compute_loss)
    for column in candidates if 1 < len(candidates) <= _MAX_INDIVIDUAL_TRIALS else ():
        columns, trial = best[0] ^ {column}, best[1]
        inputs = np.where(np.isin(np.arange(X.shape[1]), list(columns)), logged, raw)
        toggled = subset.with_inputs(inputs).run_trial(trial.likelihood, trial, optimise=False)
        best = min(best, (columns, toggled), key=compute_loss)
    return sorted(best[0])


def _find_named_columns(encoding: Encoding, X: Array, names: Sequence[str]) -> list[int]:
    columns = set()
    for name in names:
        subject = f"log_features has {format_value(name)}"
        columns.add(column := find_feature(encoding.features, name, subject))
        if (kind := encoding.features[column].type) != "number":
            raise InvalidInput(f"{subject}, which is a {kind}. Only a number has a logarithm.")
        if X[:, column].min() < 0 or not X[:, column].any():
            raise InvalidInput(
                f"{subject}, which has the value {X[:, column].min():g}, but a log feature needs "
                "values of 0 or more, some of them above 0. Shift it, or leave it out of the list."
            )
    return sorted(columns)
