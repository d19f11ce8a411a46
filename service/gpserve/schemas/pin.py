"""Selecting one version of a model."""

from typing import Annotated

from pydantic import Field

from gpserve.schemas.base import Schema

# An alias begins with a letter, so that it cannot be mistaken for a version number.
ALIAS_PATTERN = "[A-Za-z][A-Za-z0-9_.-]{0,99}"


class Pin(Schema):
    version: (
        Annotated[int, Field(ge=1, le=2**53)]
        | Annotated[str, Field(pattern=f"^{ALIAS_PATTERN}$")]
        | None
    ) = None
    """A number or an alias; the newest if left out. `version=3` is equivalent to `demo@3`."""
