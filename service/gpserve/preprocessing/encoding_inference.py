"""The encoding of a training table: which columns are features and targets, and their types."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from gpserve.errors import InvalidInput
from gpserve.formatting import format_names, format_value
from gpserve.preprocessing.columns import (
    assign_names,
    check_row_counts,
    encode_targets,
    get_file_rows,
    mask_sentinels,
    read_noise,
)
from gpserve.preprocessing.encoding import Encoding, Rows
from gpserve.preprocessing.features import Feature
from gpserve.preprocessing.fidelity import infer_fidelity
from gpserve.preprocessing.redundant_dates import find_redundant_dates
from gpserve.preprocessing.row_counters import is_row_counter
from gpserve.preprocessing.sentinels import infer_sentinels
from gpserve.preprocessing.targets import Classes, encode_target, infer_classes
from gpserve.preprocessing.type_inference import infer_features
from gpserve.schemas.training import TrainOptions
from gpserve.tables.names import find_columns, has_column
from gpserve.tables.table import Floats, Table, generate_names

# A copy of the target may have passed through float32.
_COPY_TOLERANCE = 1e-6


def infer_encoding(
    X: Table, y: Table | None, options: TrainOptions, notes: list[str]
) -> tuple[Encoding, Rows]:
    """The encoding of a training table, and all of its rows as arrays.

    Sentinels and row counters are detected only if the options name no kernel and no search.
    """
    notes += X.notes
    is_plain, is_automatic = not X.named, options.kernel == "auto" and options.search is None
    X, selected = apply_feature_names(X, options.features)
    source, indices, flat = _locate_targets(X, y, options.target)
    targets = _check_distinct([source.names[j] for j in indices], "target")
    check_row_counts(X, source)
    classes = tuple(infer_classes(source, j, notes) for j in indices)
    target_values = encode_targets(source, indices, classes)

    excluded = [*options.ignore, *([options.noise_column] if options.noise_column else [])]
    if y is None:
        excluded += targets
    # The default name "y" does not mark the only column as a copy of the target.
    elif y.named or options.target or len(X.names) > 1:
        excluded += _find_target_copies(X, targets, classes, target_values)
    noise = read_noise(X, options.noise_column) if options.noise_column else None
    features, matrix = infer_features(
        X, selected, excluded, options.categorical, notes, detect_sentinels=is_automatic
    )
    feature_names = [feature.name for feature in features]
    if y is not None and (y.named or options.target):
        notes += [
            f"The column {format_value(name)} of X has the name of a target but other values, so "
            "it is a feature. If it leaks the target, leave it out with `ignore`."
            for name in targets
            if name in feature_names
        ]

    detects_sentinels = is_automatic and not source.origin.has_custom_markers
    sentinels = tuple(
        infer_sentinels(values) if detects_sentinels and labels is None else None
        for values, labels in zip(target_values.T, classes, strict=True)
    )
    target_values = mask_sentinels(target_values, targets, sentinels, notes)
    if is_automatic and options.features is None:
        features, matrix = _drop_row_counters(features, matrix, target_values, options, notes)
        features, matrix = _drop_redundant_dates(features, matrix, options, notes)
    has_target = np.asarray(~np.isnan(target_values).all(axis=1))
    encoding = Encoding(
        features=_restrict_to_rows(features, matrix, has_target),
        targets=targets,
        flat=flat and len(targets) == 1,
        noise_column=options.noise_column,
        layout=X.names if is_plain and len(features) < len(X.names) else (),
        counter_layout=tuple(feature_names) if len(features) < len(feature_names) else (),
        target_classes=classes,
        target_sentinels=sentinels,
        fidelity=infer_fidelity(features, matrix, X, options, notes),
    )
    return encoding, Rows(matrix, target_values, noise, get_file_rows(X))


def describe_columns(X: Table, names: Sequence[str] | None) -> tuple[Encoding, Floats]:
    """The encoding and the values of a table with no targets. `names` is the option `features`."""
    features, matrix = infer_features(*apply_feature_names(X, names), (), (), [])
    return Encoding(features, (), True), matrix


def apply_feature_names(
    X: Table, names: Sequence[str] | None
) -> tuple[Table, Sequence[str] | None]:
    """The table and the selected columns: `names` renames plain rows, and selects named columns."""
    if names is None or X.named:
        return X, names
    return assign_names(X, _check_distinct(names, "features"), "names in `features`"), None


def _locate_targets(
    X: Table, y: Table | None, target: str | list[str] | None
) -> tuple[Table, Sequence[int], bool]:
    """The table that holds the targets, their column indices, and whether results are flat."""
    names = [target] if isinstance(target, str) else target or []
    if y is None:
        if not names:
            raise InvalidInput(
                "There is nothing to predict: send `y`, or set `target` to one of the columns "
                f"{format_names(X.names)}."
            )
        source, flat = X, isinstance(target, str) or (X.form == "file" and len(names) == 1)
    else:
        source, flat = y, y.form == "flat" or (y.form == "file" and len(y.names) == 1)
        if not y.named:
            defaults = ("y",) if len(y.names) == 1 else generate_names(len(y.names), "y")
            given = _check_distinct(names, "target")
            source = assign_names(y, given or defaults, "names in `target`")
    return source, find_columns(source, names or source.names, "named in `target`"), flat


def _find_target_copies(
    X: Table, targets: Sequence[str], classes: Sequence[Classes | None], target_values: Floats
) -> list[str]:
    """The columns of X with the name and the values of a target, which must not predict itself."""
    copies = []
    for name, labels, expected in zip(targets, classes, target_values.T, strict=True):
        if not has_column(X, name):
            continue
        (j,) = find_columns(X, [name], "a target")
        try:
            values = encode_target(X, j, labels)
        except InvalidInput:
            continue
        in_both = ~np.isnan(values) & ~np.isnan(expected)
        if np.allclose(values[in_both], expected[in_both], rtol=_COPY_TOLERANCE, atol=0):
            copies.append(X.names[j])
    return copies


def _drop_row_counters(
    features: tuple[Feature, ...], X: Floats, y: Floats, options: TrainOptions, notes: list[str]
) -> tuple[tuple[Feature, ...], Floats]:
    """The features and their values without row counters, unless no informative one would stay."""
    protected = options.time, options.fidelity
    counters = [
        k
        for k, feature in enumerate(features)
        if feature.type == "number"
        and feature.name not in protected
        and is_row_counter(feature.name, X[:, k], y)
    ]
    if not counters:
        return features, X
    remaining = np.delete(X, counters, axis=1)
    if not (np.fmin.reduce(remaining) < np.fmax.reduce(remaining)).any():
        return features, X
    notes += [
        f"{format_value(features[k].name)} was left out: it numbers the rows of a table that is "
        "sorted by its target. To use it, name it in `features`."
        for k in counters
    ]
    kept = tuple(feature for k, feature in enumerate(features) if k not in counters)
    return kept, np.ascontiguousarray(remaining)


def _drop_redundant_dates(
    features: tuple[Feature, ...], X: Floats, options: TrainOptions, notes: list[str]
) -> tuple[tuple[Feature, ...], Floats]:
    """The features and their values with one column for each date, so that it can be time."""
    if not (redundant := find_redundant_dates(features, X, [options.time])):
        return features, X
    notes += [
        f"{format_value(features[k].name)} was left out: it restates the date in "
        f"{format_value(features[source].name)}. To use it, name it in `features`."
        for k, source in redundant.items()
    ]
    kept = [k for k in range(len(features)) if k not in redundant]
    return tuple(features[k] for k in kept), np.ascontiguousarray(X[:, kept])


def _restrict_to_rows(
    features: tuple[Feature, ...], X: Floats, has_target: NDArray[np.bool_]
) -> tuple[Feature, ...]:
    """The features with only the categories of the `has_target` rows. Renumbers X in place."""
    if has_target.all() or not has_target.any():
        return features
    restricted = []
    for feature, column in zip(features, X.T, strict=True):
        if not (is_observed := has_target & ~np.isnan(column)).any():
            raise InvalidInput(
                f"Column {format_value(feature.name)} has no values in the rows that have a "
                "target. Fill in some, or leave it out with `ignore`."
            )
        if feature.categories:
            codes = np.unique(column[is_observed])
            column[:] = np.where(np.isin(column, codes), np.searchsorted(codes, column), np.nan)
            feature = replace(feature, categories=tuple(feature.categories[int(k)] for k in codes))
        restricted.append(feature)
    return tuple(restricted)


def _check_distinct(names: Sequence[str], option: str) -> tuple[str, ...]:
    for name, count in Counter(names).items():
        if count > 1:
            raise InvalidInput(
                f"`{option}` has {format_value(name)} {count} times. Name each column once."
            )
    return tuple(names)
