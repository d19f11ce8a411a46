"""Values, names and counts as text for notes and error messages."""

from collections.abc import Iterable
from typing import Any, SupportsInt

import orjson


def format_label(cell: str | float) -> str:
    """A JSON value as text, in which 2 and 2.0 are the same."""
    if isinstance(cell, str):
        return cell
    return str(cell).lower().removesuffix(".0")


def format_value(value: Any) -> str:
    """A value as JSON text, truncated to 60 characters."""
    if isinstance(value, float):
        return {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}.get(
            str(value), format_label(value)
        )
    try:
        text = orjson.dumps(value).decode()
    except orjson.JSONEncodeError:
        return "a value that cannot be shown"
    return text if len(text) <= 60 else text[:59] + "…"


def format_names(names: Iterable[str], max_count: int = 30) -> str:
    """The first `max_count` names, quoted, and the number of the others."""
    all_names = list(names)
    suffix = f" and {len(all_names) - max_count} more" if len(all_names) > max_count else ""
    return ", ".join(format_value(name) for name in all_names[:max_count]) + suffix


def pluralise(count: SupportsInt, noun: str) -> str:
    """The count with its noun, such as "1 row" or "1,200 rows"."""
    return f"{int(count):,} {noun}{'' if count == 1 else 's'}"
