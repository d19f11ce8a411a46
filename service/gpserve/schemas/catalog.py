"""The lists of stored models, and of their versions and aliases."""

from datetime import datetime
from typing import Annotated, Any

from pydantic import Field

from gpserve.schemas.base import ResponseSchema, Schema, build_example_config
from gpserve.schemas.training import Name

PageSize = Annotated[int, Field(ge=1, le=1000)]


class ListOptions(Schema):
    limit: PageSize = 100
    after: Name | None = None
    """The `next` of the previous page."""


class VersionOptions(Schema):
    limit: PageSize = 100
    after: Annotated[int, Field(ge=0)] = 0
    """The `next` of the previous page."""


class ImportOptions(Schema):
    name: Name | None = None
    """Generated if left out. A name in use gets a new version."""


class Entry(Schema):
    """One version of a model. If it cannot be read, `error` replaces the details."""

    name: str
    version: int
    created: datetime | None = None
    rows: int | None = None
    features: list[str] | None = None
    targets: list[str] | None = None
    metadata: dict[str, str] | None = None
    error: str | None = None


_ENTRY: dict[str, Any] = {
    "name": "demo",
    "version": 1,
    "created": "2027-01-05T09:30:00Z",
    "rows": 3,
    "features": ["x1"],
    "targets": ["y"],
    "metadata": {"owner": "hydraulics"},
}


class ModelList(ResponseSchema):
    model_config = build_example_config(models=[_ENTRY], next=None, notes=[])

    models: list[Entry]
    """The newest version of each, by name."""
    next: str | None = None
    """Send it as `after` for the next page; null on the last."""


class VersionList(ResponseSchema):
    model_config = build_example_config(
        name="demo", version=1, versions=[_ENTRY], next=None, notes=[]
    )

    name: str
    versions: list[Entry]
    """Oldest first."""
    next: int | None = None
    """Send it as `after` for the next page; null on the last."""


class AliasRequest(Schema):
    model_config = build_example_config(version=1)

    version: Annotated[int, Field(ge=1, le=2**53, strict=True)]
    """The version that the alias selects."""


class Alias(ResponseSchema):
    model_config = build_example_config(name="demo", alias="production", version=1, notes=[])

    name: str
    alias: str
    version: int


class AliasList(ResponseSchema):
    model_config = build_example_config(name="demo", aliases={"production": 1}, notes=[])

    name: str
    aliases: dict[str, int]
    """The version that each alias selects."""
