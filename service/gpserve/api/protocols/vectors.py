"""Points as numeric vectors, for the protocols that cannot send categories or dates."""

from dataclasses import replace
from typing import Any

import numpy as np

from gpserve.errors import InvalidInput
from gpserve.preprocessing.encoding import Encoding
from gpserve.tables import Table, from_json

# About 1,900 years either side of 1970, which keeps a date within four-digit years.
_MAX_DAYS = 700_000


def decode_vectors(X: Table, encoding: Encoding) -> Table:
    """Reads a number as days since 1970 for a date, and as an index for a category of text."""
    if all(feature.type == "number" for feature in encoding.features):
        return X
    if X.named or not isinstance(X.cells, np.ndarray):
        return replace(X, origin=replace(X.origin, has_day_counts=True))
    X = encoding.align_columns(X)
    columns = {}
    for feature, j in zip(encoding.features, encoding.find_feature_indices(X), strict=True):
        values = np.asarray(X.get_column(j), dtype=float)
        if feature.type == "category" and feature.coded:
            columns[feature.name] = to_json_cells(values)
            continue
        if feature.type != "number":
            _check_encoded_values(feature.name, values[~np.isnan(values)], len(feature.categories))
        columns[feature.name] = feature.decode_values(values)
    return from_json(columns)


def to_json_cells(values: np.ndarray) -> list[Any]:
    """The values as a list, with None for NaN."""
    return [value if value == value else None for value in values.tolist()]


def _check_encoded_values(name: str, values: np.ndarray, category_count: int) -> None:
    if category_count:
        is_invalid = ~np.isin(values, np.arange(category_count))
        rule = f"an index, 0 to {category_count - 1}, into its categories in the model's summary"
    else:
        is_invalid = np.abs(values) > _MAX_DAYS
        rule = "a date, as days since 1970"
    if is_invalid.any():
        raise InvalidInput(f'"{name}" is {values[is_invalid][0]:g}, but it should be {rule}.')
