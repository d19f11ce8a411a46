"""The folds of `residuals` by time, group or space. Rows with equal inputs share a fold."""

from typing import NamedTuple

import numpy as np

from gpserve.errors import InvalidInput
from gpserve.formatting import format_names, format_value
from gpserve.gp.arrays import Array, Indices, compute_feature_scales
from gpserve.gp.dataset import find_unique_rows
from gpserve.gp.kernels.spherical import compute_positions
from gpserve.model.model import Model
from gpserve.model.rows import select_labelled
from gpserve.preprocessing.features import find_feature
from gpserve.schemas.queries import ResidualOptions

# Each time or space fold takes a search tree or a solve of its own.
MAX_FOLDS = 1000
_DEFAULT_BLOCK_COUNT = 10
# By default the origins cover this fraction of the time span, and are at most this many.
_FORECAST_FRACTION, _DEFAULT_MAX_ORIGINS = 0.5, 100
# The horizon of a model that has no backtest, as a fraction of the time span.
_DEFAULT_HORIZON_FRACTION = 0.1
# In horizons: a row that is on an origin but for rounding counts as on it.
_TIME_TOLERANCE = 1e-9


class Split(NamedTuple):
    labels: Indices
    """The fold of each row, from 0."""
    is_sequential: bool = False
    """Whether a fold is forecast from the earlier ones. Fold 0 then only trains."""
    notes: tuple[str, ...] = ()


def split_rows(model: Model, options: ResidualOptions) -> Split | None:
    """None for a random split. A row without any target is in no fold, and has the label 0."""
    if split := _split_labelled_rows(model, options):
        labels = np.zeros(len(model.rows.y), np.int64)
        labels[select_labelled(model.rows)] = split.labels
        return split._replace(labels=labels)
    return None


def _split_labelled_rows(model: Model, options: ResidualOptions) -> Split | None:
    """None for the random split, whose folds follow each target's own order of its inputs."""
    if options.horizon is not None and options.split != "time":
        raise InvalidInput(f'horizon is for split "time", but split is "{options.split}".')
    columns = _find_columns(model, options)
    if options.split == "random":
        if columns:
            raise InvalidInput('by is given, but split is "random". Set split to "group".')
        return None
    if options.split == "group":
        return _split_by_group(model, columns, options.folds)
    if options.folds and options.folds > MAX_FOLDS:
        raise InvalidInput(
            f'folds is {options.folds:,}, but split "{options.split}" takes at most {MAX_FOLDS:,}.'
        )
    for feature in (model.encoding.features[column] for column in columns):
        if feature.type == "category":
            raise InvalidInput(
                f"by has the category {format_value(feature.name)}, but split "
                f'"{options.split}" needs numbers or dates. Use split "group".'
            )
    if options.split == "time":
        return _split_by_time(model, columns, options)
    return _split_by_space(model, columns, options.folds or _DEFAULT_BLOCK_COUNT)


def _find_columns(model: Model, options: ResidualOptions) -> list[int]:
    """Those of `by`, or else the model's own for this split."""
    names, description = model.encoding.names, model.description
    defaults = {"time": description.time, "space": description.coordinates}
    by = options.by or defaults.get(options.split) or []
    requested = [by] if isinstance(by, str) else by
    if not requested and options.split != "random":
        missing = {"time": "time feature", "space": "coordinates"}.get(options.split)
        reason = f"the model has no {missing}" if missing else "by is missing"
        raise InvalidInput(
            f'split is "{options.split}", but {reason}. Set by to one of the features: '
            f"{format_names(names)}."
        )
    features = model.encoding.features
    columns = (find_feature(features, name, f"by has {format_value(name)}") for name in requested)
    return [*dict.fromkeys(columns)]


def _group_rows(model: Model, columns: list[int]) -> tuple[Indices, Array]:
    """The index of each row's value of these features, and the distinct values, in random order."""
    values = model.scaling.forward(model.labelled_inputs)[:, columns]
    labels, first_rows = find_unique_rows(values)
    if len(first_rows) < 2:
        names = format_names(model.encoding.names[column] for column in columns)
        raise InvalidInput(
            f"Every row has the same value of {names}, so there is only one fold. Set by to a "
            "feature that varies."
        )
    return labels, values[first_rows]


def _split_by_group(model: Model, columns: list[int], fold_count: int | None) -> Split:
    labels = _group_rows(model, columns)[0]
    return Split(labels % fold_count if fold_count else labels)


def _split_by_space(model: Model, columns: list[int], block_count: int) -> Split:
    labels, points = _group_rows(model, columns)
    coordinates = model.scaling.coordinates
    if coordinates and set(columns) == set(coordinates.columns):
        longitude, latitude = (points[:, columns.index(column)] for column in coordinates.columns)
        points = compute_positions(longitude - coordinates.centre, latitude).T
    else:
        points = points / compute_feature_scales(points, np.zeros(len(columns), np.int64))
    return Split(_bisect_points(points, min(block_count, len(points)))[labels])


def _bisect_points(points: Array, block_count: int) -> Indices:
    """Labels (n,) of blocks of equal size, by recursive cuts across the axis of most variance."""
    labels = np.zeros(len(points), np.int64)
    if block_count > 1:
        order = np.argsort(points[:, points.var(axis=0).argmax()], kind="stable")
        first_count = block_count // 2
        first, second = np.split(order, [len(points) * first_count // block_count])
        labels[first] = _bisect_points(points[first], first_count)
        labels[second] = first_count + _bisect_points(points[second], block_count - first_count)
    return labels


def _split_by_time(model: Model, columns: list[int], options: ResidualOptions) -> Split:
    """Fold k has the rows in (origin, origin + horizon], and the last fold ends with the data."""
    if len(columns) > 1:
        raise InvalidInput(f'by has {len(columns)} features, but split "time" takes one.')
    name, times = model.encoding.names[columns[0]], model.labelled_inputs[:, columns[0]]
    span, backtest = float(np.ptp(times)), model.description.targets[0].backtest
    horizon = _DEFAULT_HORIZON_FRACTION * span
    if backtest and name == model.description.time:
        horizon = backtest.horizon
    horizon = options.horizon or horizon
    if not 0 < horizon <= span:
        raise InvalidInput(
            f"horizon is {horizon:g}, but {format_value(name)} spans {span:g}, so no row precedes "
            "the first origin. Use a shorter horizon, in that feature's units (days for a date)."
        )
    steps_from_end = np.floor((times.max() - times) / horizon + _TIME_TOLERANCE)
    default_count = np.clip(
        np.floor(_FORECAST_FRACTION * steps_from_end.max()), 1, _DEFAULT_MAX_ORIGINS
    )
    origin_count = int(min(options.folds or default_count, steps_from_end.max()))
    labels = np.maximum(origin_count - steps_from_end, 0).astype(np.int64)
    note = (
        f"Forecast up to {horizon:g} ahead in {format_value(name)}, from {origin_count} rolling "
        f"origins. Rows up to the first origin ({np.count_nonzero(labels == 0):,}) only train."
    )
    return Split(labels, True, (note,))
