"""Naming and reading the columns of a table, in training and in queries alike."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from gpserve.errors import InvalidInput
from gpserve.formatting import format_names
from gpserve.preprocessing.sentinels import Sentinels
from gpserve.preprocessing.targets import Classes, encode_target
from gpserve.tables.names import find_columns, rename_columns
from gpserve.tables.numbers import read_numbers
from gpserve.tables.table import Floats, Table


def assign_names(table: Table, names: Sequence[str], description: str) -> Table:
    """A named table unchanged, and any other with `names`, of which it needs one per column."""
    if table.named:
        return table
    width, path = len(table.names), f"{table.field}[0]" if table.form == "rows" else table.field
    if table.form == "flat" and len(names) > 1:
        width, column = len(table), table.get_column(0)
        cells = column[None] if isinstance(column, np.ndarray) else tuple([c] for c in column)
        table = replace(table, cells=cells)
    if width != len(names):
        raise InvalidInput(
            f"{'Each row of the file' if table.form == 'file' else path} has {width} values, but "
            f"the {description} number {len(names)} ({format_names(names)}). Send null for a "
            "missing one."
        )
    return rename_columns(table, names)


def check_row_counts(X: Table, y: Table) -> None:
    if len(y) != len(X):
        raise InvalidInput(
            f"X has {len(X)} rows but y has {len(y)}. Send one y for each row, null if unknown."
        )


def stack_columns(columns: Iterable[Floats], row_count: int, column_count: int) -> Floats:
    """Fills one column at a time, so that no second copy of a large table is held."""
    matrix = np.empty((row_count, column_count))
    for k, column in enumerate(columns):
        matrix[:, k] = column
    return matrix


def encode_targets(
    table: Table, indices: Sequence[int], classes: Sequence[Classes | None]
) -> Floats:
    columns = (encode_target(table, j, labels) for j, labels in zip(indices, classes, strict=True))
    return stack_columns(columns, len(table), len(indices))


def mask_sentinels(
    matrix: Floats, names: Sequence[str], sentinels: Sequence[Sentinels | None], notes: list[str]
) -> Floats:
    """`matrix` with NaN for each column's sentinels. The input is not modified."""
    if not any(sentinels):
        return matrix
    columns = (
        rule.mask_values(values, name, notes) if rule else values
        for values, name, rule in zip(matrix.T, names, sentinels, strict=True)
    )
    return stack_columns(columns, *matrix.shape)


def get_file_rows(table: Table) -> Floats | None:
    row_numbers = table.origin.row_numbers
    return None if row_numbers is None else row_numbers.astype(np.float64)


def read_noise(X: Table, name: str | None) -> Floats:
    (j,) = find_columns(X, [name or ""], "named in `noise_column`")
    variances = np.array(read_numbers(X, j))
    if not (is_valid := variances >= 0).all():
        rule = "but a noise variance must be a number, zero or more. Give one for each row."
        raise X.build_cell_error(int(is_valid.argmin()), j, rule)
    return variances
