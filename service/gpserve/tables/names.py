"""Column lookup by name, independent of order, letter case and spacing."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

from gpserve.errors import InvalidInput, did_you_mean
from gpserve.formatting import format_names, format_value
from gpserve.tables.table import Table


def rename_columns(table: Table, names: Sequence[str]) -> Table:
    return Table(
        tuple(names), True, table.form, table.cells, table.field, table.origin, table.notes
    )


def has_column(table: Table, name: str) -> bool:
    return _normalise_name(name) in map(_normalise_name, table.names)


def find_columns(table: Table, names: Sequence[str], role: str, remedy: str = "") -> Sequence[int]:
    """The index of each named column.

    An error has `role`, the reason why the column is required, and ends with `remedy`.
    """
    if names == table.names:
        return range(len(names))
    index_by_name = {name: j for j, name in enumerate(table.names)}
    if all(name in index_by_name for name in names):
        return [index_by_name[name] for name in names]
    # A column that is requested by its exact name matches no other name: "T" is not also "t".
    requested = set(names)
    unmatched = [name for name in table.names if name not in requested]
    candidates = defaultdict(list)
    for name in unmatched:
        candidates[_normalise_name(name)].append(name)
    indices, absent = [], []
    for name in names:
        matches = [name] if name in index_by_name else candidates.pop(_normalise_name(name), [])
        if len(matches) == 1:
            indices.append(index_by_name[matches[0]])
        else:
            absent.append(name)
    if not absent:
        return indices
    first, *others = absent
    raise InvalidInput(
        f"{'The file' if table.form == 'file' else table.field} has no column "
        f"{format_value(first)}, which is {role}."
        f"{did_you_mean(first[:100], (name[:100] for name in unmatched[:2000]))} "
        + (f"It also lacks {format_names(others)}. " if others else "")
        + f"Its columns are {format_names(table.names)}.{remedy}"
    )


def _normalise_name(name: str) -> str:
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip()
