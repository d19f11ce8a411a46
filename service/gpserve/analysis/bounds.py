"""From the `bounds` of a request to a search space."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from gpserve.analysis.search_space import Dimension, SearchSpace
from gpserve.errors import InvalidInput, did_you_mean
from gpserve.formatting import format_names, format_value
from gpserve.gp.arrays import Array
from gpserve.model.model import Model
from gpserve.preprocessing.encoding import Encoding
from gpserve.preprocessing.features import Feature
from gpserve.schemas.analysis import Bounds
from gpserve.tables import from_json
from gpserve.tables.names import rename_columns


def check_names(given: Iterable[str], valid_names: Sequence[str], option: str) -> None:
    valid = set(valid_names)
    for name in given:
        if name not in valid:
            raise InvalidInput(
                f"`{option}` has {format_value(name)}, which is not one of "
                f"{format_names(valid_names)}.{did_you_mean(name[:100], valid_names)}"
            )


def encode_option_values(feature: Feature, cells: Sequence[Any], field: str) -> Array:
    """The feature's values in the option `field`. None may be missing or an unseen category."""
    table = rename_columns(from_json(list(cells), field), [feature.name])
    if feature.type == "category" and (unseen := feature.look_up_categories(table, 0)[1]):
        raise InvalidInput(
            f"{field} has {format_value(unseen[0])}, which is not one of its categories."
            f"{did_you_mean(unseen[0][:100], feature.categories)} Choose from "
            f"{format_names(feature.categories)}."
        )
    values = feature.encode_column(table, 0, [])
    if (is_missing := np.isnan(values)).any():
        problem = "which denotes a missing value. Give a value."
        raise table.build_cell_error(int(is_missing.argmax()), 0, problem)
    return values


def parse_dimension(feature: Feature, entry: Sequence[Any], is_integer: bool) -> Dimension:
    """`entry` is the feature's value in `bounds`."""
    field = f"bounds[{format_value(feature.name)}]"
    has_text = feature.type == "number" and not all(isinstance(end, float) for end in entry)
    if feature.type != "category" and (len(entry) != 2 or has_text):
        raise InvalidInput(
            f"{field} is {format_value(entry)}, but it should be [low, high], two {feature.type}s. "
            "Equal values hold the feature fixed."
        )
    values = encode_option_values(feature, entry, field)
    if feature.type == "category":
        return Dimension.from_categories(feature, np.unique(values))
    if values[0] > values[1]:
        raise InvalidInput(
            f"{field} is {format_value(entry)}, but it should be [low, high]. Swap them."
        )
    return Dimension.from_range(feature, float(values[0]), float(values[1]), is_integer)


def _check_fidelity_level(encoding: Encoding, dimension: Dimension) -> None:
    levels = encoding.fidelity.levels if encoding.fidelity else ()
    if len(levels) > 1 and not (dimension.lower == dimension.upper and dimension.lower in levels):
        raise InvalidInput(
            f"bounds[{format_value(dimension.feature.name)}] is [{dimension.lower:g}, "
            f"{dimension.upper:g}], but a fidelity is held at one of its levels. Give one level "
            f"twice, or leave it out to mean {levels[-1]:g}."
        )


def build_search_space(
    model: Model,
    bounds: Bounds,
    notes: list[str],
    integers: Collection[str] = (),
    default_bounds: tuple[Array, Array] | None = None,
) -> SearchSpace:
    """Uniform in the user's units. A feature that `bounds` omits has its training range."""
    encoding, default_bounds = model.encoding, default_bounds or model.input_bounds
    check_names(bounds, encoding.names, "bounds")
    check_names(integers, encoding.names, "integers")
    dimensions = []
    for column, feature in enumerate(encoding.features):
        lower, upper = (float(limit[column]) for limit in default_bounds)
        is_integer = feature.name in integers
        if feature.name in bounds:
            dimension = parse_dimension(feature, bounds[feature.name], is_integer)
            if column == encoding.fidelity_column:
                _check_fidelity_level(encoding, dimension)
        elif encoding.fidelity and column == encoding.fidelity_column:
            top = encoding.fidelity.levels[-1]
            dimension = Dimension.from_range(feature, top, top, False)
        elif feature.type == "category":
            codes = np.arange(float(len(feature.categories)))
            dimension = Dimension.from_categories(feature, codes)
        else:
            dimension = Dimension.from_range(feature, lower, upper, is_integer)
        if feature.type == "date" and not np.any(np.nan_to_num(model.rows.X[:, column]) % 1):
            dimension = dimension.restrict_to_days()
        dimensions.append(dimension)
    limits = np.array([[dimension.lower, dimension.upper] for dimension in dimensions]).T
    requested, trained = map(model.scaling.take_logs, (limits, np.array(default_bounds)))
    # A design does not reach its own bounds, so a moderate excess gets no note.
    margin = np.ptp(trained, axis=0) / 2
    is_outside = (requested[0] < trained[0] - margin) | (requested[1] > trained[1] + margin)
    extrapolated = [
        dimension.feature.name
        for dimension, outside in zip(dimensions, is_outside, strict=True)
        if outside and not dimension.is_categorical
    ]
    if extrapolated:
        names = format_names(extrapolated, 5)
        notes.append(f"bounds reach far outside the training range, in {names}.")
    return SearchSpace(tuple(dimensions))
