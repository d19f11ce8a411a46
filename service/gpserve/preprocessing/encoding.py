"""The encoding of a model: the conversion between a user's tables and numeric arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpserve.errors import InvalidInput
from gpserve.formatting import format_value
from gpserve.preprocessing.columns import (
    assign_names,
    check_row_counts,
    encode_targets,
    get_file_rows,
    mask_sentinels,
    read_noise,
    stack_columns,
)
from gpserve.preprocessing.features import MAX_CATEGORIES, Feature, normalise_label
from gpserve.preprocessing.fidelity import Fidelity
from gpserve.preprocessing.sentinels import MAX_UNSEEN_CODE, Sentinels
from gpserve.preprocessing.targets import Classes, Label
from gpserve.schemas.summary import ColumnSummary
from gpserve.tables.names import find_columns, has_column, rename_columns
from gpserve.tables.table import Floats, Table


@dataclass(frozen=True)
class Rows:
    X: Floats
    """(n, d). NaN is missing, a date is days since 1970, a category its index or -1 if unseen."""
    y: Floats
    """(n, t). NaN is missing, and a class is 0 or 1."""
    noise: Floats | None = None
    """(n,) known noise variances."""
    file_rows: Floats | None = None
    """(n,) each row's number in its file, as a spreadsheet shows it; 0 if it came from none."""


@dataclass(frozen=True)
class Encoding:
    features: tuple[Feature, ...]
    targets: tuple[str, ...]
    flat: bool
    """Whether results have one number for each point, instead of a row."""
    noise_column: str | None = None
    layout: tuple[str, ...] = ()
    """All columns of the training table if it was plain rows, so that queries may be as wide."""
    counter_layout: tuple[str, ...] = ()
    """The features together with the row counters that were left out, for the same purpose."""
    target_classes: tuple[Classes | None, ...] = ()
    """For each target its two labels, the positive one last, or None if it is numeric."""
    target_sentinels: tuple[Sentinels | None, ...] = ()
    fidelity: Fidelity | None = None

    def __post_init__(self) -> None:
        for field in ("target_classes", "target_sentinels"):
            if not getattr(self, field):
                object.__setattr__(self, field, (None,) * len(self.targets))

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(feature.name for feature in self.features)

    @cached_property
    def is_categorical(self) -> NDArray[np.bool_]:
        """For each feature, shape (d,)."""
        return np.array([feature.type == "category" for feature in self.features], bool)

    @cached_property
    def fidelity_column(self) -> int | None:
        """None too if this encoding was restricted to other features."""
        name = self.fidelity and self.fidelity.name
        return self.names.index(name) if name in self.names else None

    def encode_table(self, X: Table, notes: list[str]) -> Floats:
        """The features of each row, shape (n, d)."""
        notes += X.notes
        X = self.align_columns(X)
        indices = self.find_feature_indices(X)
        if self._is_numeric and isinstance(X.cells, np.ndarray):
            matrix = np.ascontiguousarray(X.cells if X.names == self.names else X.cells[:, indices])
        else:
            columns = (
                f.encode_column(X, j, notes) for f, j in zip(self.features, indices, strict=True)
            )
            matrix = stack_columns(columns, len(X), len(indices))
        if self.fidelity and self.fidelity_column is not None:
            matrix = self.fidelity.resolve_levels(matrix, self.fidelity_column, X)
        # One reduction clears most queries, which keeps single predictions fast.
        if self._has_sentinel_codes or not matrix.min() > MAX_UNSEEN_CODE:
            sentinels = [feature.sentinels for feature in self.features]
            return mask_sentinels(matrix, self.names, sentinels, notes)
        return matrix

    def encode_rows(self, X: Table, y: Table | None, notes: list[str]) -> Rows:
        """Features and targets. Without `y` the targets are columns of `X`."""
        if y is None and not X.named and not self.layout:
            raise InvalidInput("y is missing. Send it, or send X with named columns that hold it.")
        X = self.align_columns(X)
        source = X if y is None else assign_names(y, self.targets, "targets")
        if y is not None and len(y.names) == len(self.targets) == 1:
            source = replace(y, names=self.targets)
        indices = find_columns(source, self.targets, "a target")
        if y is None and (shared := set(indices) & set(self.find_feature_indices(X))):
            raise InvalidInput(
                f"y is missing, and the column {format_value(X.names[min(shared)])} is a feature "
                "with the same name as a target. Send the targets as y."
            )
        check_row_counts(X, source)
        targets = encode_targets(source, indices, self.target_classes)
        targets = mask_sentinels(targets, self.targets, self.target_sentinels, notes)
        has_noise = self.noise_column is not None and has_column(X, self.noise_column)
        noise = read_noise(X, self.noise_column) if has_noise else None
        return Rows(self.encode_table(X, notes), targets, noise, get_file_rows(X))

    def align_columns(self, X: Table) -> Table:
        """The table with names for its columns. A flat list may become one point."""
        if self.fidelity and self.fidelity_column is not None:
            return self.fidelity.add_default_column(
                self._name_columns_with_fidelity(X, self.fidelity)
            )
        return self._name_columns(X)

    def _name_columns_with_fidelity(self, X: Table, fidelity: Fidelity) -> Table:
        """Plain rows may be one column short, if no other layout has their width."""
        if X.named:
            return X
        others = [name for name in self.names if name != fidelity.name]
        if X.form == "flat" and len(others) == 1:
            # A flat list holds values of the one other feature, unless it is a complete point.
            is_point = (
                len(X) == 2 and X.get_column(0)[self.names.index(fidelity.name)] in fidelity.levels
            )
            return self._name_columns(X) if is_point else rename_columns(X, others)
        if (len(X) if X.form == "flat" else len(X.names)) == len(others):
            return assign_names(X, others, "features")
        return self._name_columns(X)

    def _name_columns(self, X: Table) -> Table:
        width = len(X) if X.form == "flat" and len(self.names) > 1 else len(X.names)
        if not X.named and width != len(self.names):
            target_only = set(self.targets) - set(self.names)
            input_layout = [name for name in self.layout if name not in target_only]
            for names in (self.layout, input_layout, self.counter_layout):
                if len(names) == width:
                    return assign_names(X, names, "columns")
        return assign_names(X, self.names, "features")

    def find_feature_indices(self, X: Table) -> Sequence[int]:
        """The column index of each feature in an aligned table."""
        hint = " Send every feature. One that is unknown may be null or empty."
        return find_columns(X, self.names, "a feature", hint)

    def decode_matrix(self, X: Floats) -> dict[str, list[Any]]:
        return {
            feature.name: feature.decode_values(X[:, j]) for j, feature in enumerate(self.features)
        }

    def decode_target(self, k: int, values: Floats) -> list[Label | float | None]:
        """Values of target k, shape (n,), as JSON cells: labels for 0 and 1 if it has classes."""
        classes = self.target_classes[k]
        return [
            None if value != value else classes[value >= 0.5] if classes else value
            for value in values.tolist()
        ]

    def select_targets(self, names: Sequence[str]) -> Encoding:
        """This encoding with only the named targets, in that order."""
        indices = [self.targets.index(name) for name in names]
        return replace(
            self,
            targets=tuple(names),
            target_classes=tuple(self.target_classes[k] for k in indices),
            target_sentinels=tuple(self.target_sentinels[k] for k in indices),
        )

    def add_categories(self, X: Table) -> Encoding:
        """This encoding with the table's unseen categories appended."""
        X = self.align_columns(X)
        features = list(self.features)
        for k, (feature, j) in enumerate(zip(features, self.find_feature_indices(X), strict=True)):
            if feature.type == "category":
                new_labels: dict[str, str] = {}
                for label in feature.look_up_categories(X, j)[1]:
                    new_labels.setdefault(normalise_label(label), label)
                categories = (*feature.categories, *new_labels.values())
                if len(categories) > MAX_CATEGORIES:
                    raise InvalidInput(
                        f"{format_value(feature.name)} would have {len(categories):,} categories, "
                        f"over the limit of {MAX_CATEGORIES:,}. Merge the rare ones."
                    )
                features[k] = replace(feature, categories=categories)
        return replace(self, features=tuple(features))

    def summarise_columns(self, X: Floats) -> list[ColumnSummary]:
        return [feature.summarise_column(X[:, j]) for j, feature in enumerate(self.features)]

    @cached_property
    def _is_numeric(self) -> bool:
        return all(feature.type == "number" for feature in self.features)

    @cached_property
    def _has_sentinel_codes(self) -> bool:
        return any(feature.sentinels and feature.sentinels.codes for feature in self.features)
