"""The native API as plain data, for the client and the command line.

It imports only the standard library, so that `gpserve --help` stays fast.
"""

from typing import Literal, NamedTuple

MODELS_PATH = "/v1/models"
MODEL_PATH = "/v1/models/{name}"


class Option(NamedTuple):
    """A request field other than `X` and `y`."""

    name: str
    metavar: str | None
    """The placeholder for its value in `--help`; None for a flag that takes no value."""
    help: str
    required: bool = False


class Endpoint(NamedTuple):
    method: str
    path: str
    summary: str
    body: Literal["json", "table", "binary"] | None = None
    """The request body: options only, tables with options, or an exported model."""
    response: str | None = None
    """The name of the response schema, "binary" for a file, or None for no content."""
    options: tuple[Option, ...] = ()
    requires_table: bool = False
    is_operation: bool = False
    """Whether it can run as a job. An operation also accepts its options in the query string."""
    long_running: bool = False
    writes: bool = False
    """Whether it changes the store, and so needs an Idempotency-Key to be retried."""
    versioned: bool = False
    """Whether it addresses one version of a model, as in `name@3`."""
    tabular: bool = False
    """Whether the response is also available as CSV, TSV, Parquet and NPZ."""
    listing_key: str | None = None
    """For a paginated listing, the response key that holds the items."""

    @property
    def path_parameters(self) -> list[str]:
        return [segment[1:-1] for segment in self.path.split("/") if segment.startswith("{")]

    def has_option(self, name: str) -> bool:
        return any(option.name == name for option in self.options)
