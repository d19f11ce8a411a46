"""The input of an operation, which every protocol translates its own request to."""

from typing import NamedTuple, Self

from gpserve.errors import InvalidInput, NotFound
from gpserve.model.model import Model
from gpserve.store.aliases import is_valid_alias
from gpserve.tables import Table


class ModelReference(NamedTuple):
    """A stored model: its newest version, unless `version` pins one by number or by alias."""

    name: str
    version: int | str | None = None

    @classmethod
    def from_text(cls, text: str, version: int | str | None = None) -> Self:
        """Parses `demo`, `demo@3` or `demo@production`. `version` was given separately."""
        name, separator, pinned = text.partition("@")
        if not separator:
            return cls(name, version)
        is_number = pinned.isascii() and pinned.isdigit() and len(pinned) < 19
        if not (is_number or is_valid_alias(pinned)):
            raise NotFound(
                f'There is no model "{text[:120]}". Pin a version by number or by alias: "demo@3", '
                '"demo@production".'
            )
        selector = int(pinned) if is_number else pinned
        if version not in (None, selector):
            raise InvalidInput(f'The name "{text}" and version={version} disagree. Send only one.')
        return cls(name, selector)

    def describe_unused_pin(self, item: str) -> list[str]:
        """The note of a listing that covers the whole model, if this reference pins a version."""
        if self.version is None:
            return []
        return [f'Listed every {item} of "{self.name}", not only "{self.name}@{self.version}".']


class IdempotencyKey(NamedTuple):
    """The client's key for a write, and a digest of the request that it came with."""

    key: str
    fingerprint: str


class OperationRequest[Options](NamedTuple):
    options: Options
    """The validated request schema, whose own `X` and `y` are None."""
    X: Table | None = None
    y: Table | None = None
    reference: ModelReference | None = None
    loaded_model: Model | None = None
    """The model that `reference` resolves to. The service sets it."""
    file: bytes = b""
    idempotency_key: IdempotencyKey | None = None

    @property
    def table(self) -> Table:
        """`X`, for an operation whose schema requires it."""
        assert self.X is not None
        return self.X

    @property
    def model(self) -> Model:
        """The loaded model, for an operation whose path names one."""
        assert self.loaded_model is not None
        return self.loaded_model

    @property
    def nbytes(self) -> int:
        """The approximate size of the tables and the file."""
        tables = (table for table in (self.X, self.y) if table is not None)
        return len(self.file) + sum(8 * len(table) * len(table.names) for table in tables)
