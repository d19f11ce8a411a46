"""Column names and categories for requests that no stored model describes, such as training."""

from collections.abc import Mapping
from typing import Any

from gpserve.client.request_body import ColumnNames
from gpserve.client.tables import (
    Columns,
    Data,
    find_categorical_indices,
    get_column_names,
    get_series_name,
    to_columns,
)
from gpserve.endpoints import Endpoint


def apply_table_metadata(
    endpoint: Endpoint, X: Data, y: Data, options: Mapping[str, Any]
) -> tuple[Data, dict[str, Any]]:
    """Return `X` and `options`, extended with series names and categorical dtypes."""
    options = dict(options)
    if options.get("target") is None:
        options["target"] = get_series_name(y)
    series_name = get_series_name(X)
    if series_name and options.get("features") is None:
        if endpoint.has_option("features"):
            options["features"] = [series_name]
        else:
            X = {series_name: X}
    indices = find_categorical_indices(X)
    if not indices or not (columns := to_columns(X)):
        return X, options
    if not endpoint.has_option("categorical"):
        return columns.cast_to_strings(indices), options
    names = (
        get_column_names(X)
        or _to_name_list(options.get("features"))
        or _generate_names(columns, "x")
    )
    targets = _to_name_list(options.get("target")) if y is None else []
    declared = [
        name for index, name in enumerate(names) if index in indices and name not in targets
    ]
    return X, options | {"categorical": declared + _to_name_list(options.get("categorical"))}


def resolve_training_names(
    options: Mapping[str, Any], X: Columns, y: Columns | None
) -> ColumnNames | None:
    """Return the names that the service would assign in JSON; None if Parquet would differ."""
    features, target = options.get("features"), options.get("target")
    features = _generate_names(X, "x") if features is None else list(features)
    requested = _to_name_list(target)
    if y:
        targets = y.names or requested or (["y"] if y.flat else _generate_names(y, "y"))
        requested, is_flat = requested or targets, y.flat
    else:
        targets, is_flat = [], isinstance(target, str)
    # In a file, a single target is always flat, and the columns always count as named.
    if (
        (len(requested) == 1 and not is_flat)
        or (y and requested != targets)
        or (requested and not (y or X.names))
    ):
        return None
    overrides = {"target": requested or None} | ({} if X.names else {"features": None})
    return ColumnNames(features, targets, overrides)


def _generate_names(columns: Columns, prefix: str) -> list[str]:
    """Return the service's default names for unnamed columns: x1, x2, …"""
    return [f"{prefix}{index + 1}" for index in range(len(columns.arrays))]


def _to_name_list(names: Any) -> list[str]:
    if names is None:
        return []
    return [names] if isinstance(names, str) else list(names)
