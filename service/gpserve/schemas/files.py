"""The options for reading a table from a file."""

import codecs
from typing import Annotated, Literal

from pydantic import Field, field_validator

from gpserve.schemas.base import Schema

# Python's other codecs are escapes and compressors, not character sets.
_CHARACTER_SETS = ("utf", "ascii", "cp", "iso", "mac", "koi", "gb", "big5", "euc", "shift", "tis")


class FileOptions(Schema):
    """Each option resolves an ambiguity. An unambiguous file needs none."""

    separator: Literal[",", ";", "|", "tab", "space", "\t", " "] | None = None
    """The delimiter between cells; detected from the first rows by default."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark. The other one may separate thousands."""
    encoding: Annotated[str, Field(max_length=40)] | None = None
    """The character set, such as `cp1251`. UTF-8, UTF-16 and Windows-1252 are detected."""
    date_format: Annotated[str, Field(max_length=60)] | None = None
    """A strftime pattern such as `%d/%m/%Y`, or only the order: `dmy`, `mdy` or `ymd`."""
    skip_rows: Annotated[int, Field(ge=0, le=10**6)] | None = None
    """The number of lines above the header; a title is detected by default."""
    header: bool | None = None
    """Whether the first row names the columns. By default it does, unless it looks like data."""
    missing: Annotated[list[str], Field(max_length=100)] | None = None
    """The missing-value markers, replacing the default ones. An empty cell is always missing."""
    sheet: Annotated[str, Field(max_length=100, coerce_numbers_to_str=True)] | None = None
    """A workbook's sheet, by name or 1-based position; the first with a table by default."""

    @field_validator("encoding")
    @classmethod
    def _validate_encoding(cls, name: str | None) -> str | None:
        if name is None:
            return None
        try:
            codec_name = codecs.lookup(name).name
        except LookupError, ValueError:
            codec_name = ""
        if not codec_name.startswith(_CHARACTER_SETS):
            raise ValueError("it must name a character set, such as utf-8, cp1252 or utf-16")
        return codec_name
