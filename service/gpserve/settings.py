"""Every setting and limit. Each is read from the environment variable `GPSERVE_<NAME>`."""

import re
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ByteSize,
    Field,
    PositiveFloat,
    PositiveInt,
    SecretStr,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict


def _split_at_commas(value: Any) -> Any:
    return value.replace(",", " ").split() if isinstance(value, str) else value


def _normalise_root_path(value: str) -> str:
    """`tools/gp/` becomes `/tools/gp`, and `/` becomes empty."""
    segments = [segment for segment in value.split("/") if segment]
    if not all(re.fullmatch(r"[\w.~-]+", part, re.ASCII) and part.strip(".") for part in segments):
        raise ValueError(
            'it should be a path such as /tools/gp, of letters, digits, "_", ".", "~" and "-"'
        )
    return "".join(f"/{segment}" for segment in segments)


StringList = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_split_at_commas)]
Key = Annotated[SecretStr, Field(min_length=1)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="GPSERVE_",
        env_ignore_empty=True,
        frozen=True,
        use_attribute_docstrings=True,
        hide_input_in_errors=True,
    )

    host: str = "127.0.0.1"
    """The address to listen on."""
    port: Annotated[int, Field(ge=0, le=65535)] = 8000
    """The port to listen on."""
    root_path: Annotated[str, AfterValidator(_normalise_root_path)] = ""
    """The path prefix under which a proxy publishes the service."""
    workers: PositiveInt = 1
    """How many processes serve requests."""
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"], BeforeValidator(str.lower)
    ] = "info"
    """The least severe messages that are logged."""
    metrics: bool = True
    """Count requests, and serve the counts at `/metrics`."""

    api_key: Key | None = None
    """The key that allows everything."""
    predict_key: Key | None = None
    """A key that may query models, but not change them or read their training data."""
    key_file: Path | None = None
    """Where a generated key is kept; by default `api-key` in the store's directory."""
    no_auth: bool = False
    """Listen beyond loopback without a key."""
    allowed_hosts: StringList = ()
    """Host names, besides loopback's, under which a server without a key may be called."""
    allowed_origins: StringList = ()
    """Origins of other web pages that may call the service, or `*` for all."""

    store: Annotated[str, BeforeValidator(str)] = "gpserve-store"
    """A directory, or `s3://bucket/prefix`."""
    cache_dir: Path | None = None
    """Where factors are cached: by default in the store, or a temporary directory."""
    cache_bytes: ByteSize | None = None
    """The memory for loaded models in each process; by default a quarter of its share."""
    retention_seconds: PositiveFloat = 86400
    """How long finished jobs and idempotency keys are remembered."""

    scheduler: str | None = None
    """The address of a Dask scheduler that runs the long operations."""
    job_workers: PositiveInt | None = None
    """How many long operations a process runs at once; by default 2 to 8, by CPUs and memory."""
    max_queue: Annotated[int, Field(ge=0)] = 128
    """How many operations may be queued in each process."""
    memory_bytes: ByteSize | None = None
    """The memory of the whole service; by default the container's or the machine's."""
    lease_seconds: PositiveFloat = 20
    """A job fails once its replica has been silent, or Dask has had no worker, this long."""
    drain_seconds: Annotated[float, Field(ge=0)] = 25
    """How long running work may continue after SIGTERM."""
    transfer_timeout_seconds: PositiveFloat = 30
    """How long a client may take to send or read each 256 KiB of a body."""

    max_body_bytes: ByteSize = ByteSize(512 * 2**20)
    """The size of a request's body."""
    max_rows: PositiveInt = 10_000_000
    """The rows of a table or a model."""
    max_features: PositiveInt = 2_000
    """The columns of a table."""
    max_targets: PositiveInt = 2_000
    """The targets of a model."""
    max_cells: PositiveInt = 250_000_000
    """Rows × columns of a table or a model."""
    max_kernel_depth: PositiveInt = 8
    """How deeply sums and products nest."""
    max_kernel_terms: PositiveInt = 32
    """The kernels in all sums and products together."""
    max_grid_cells: PositiveInt = 1_000_000
    """The combinations in one round of a grid search."""
    max_covariance_points: PositiveInt = 10_000
    """The points of a covariance matrix or of a joint sample that is not pathwise."""
    max_answer_cells: PositiveInt = 50_000_000
    """The numbers in one response, such as samples × points."""
    max_work_seconds: PositiveInt = 7_200
    """The estimated CPU time of one operation."""

    @property
    def is_loopback(self) -> bool:
        """Whether only this machine can reach the address."""
        try:
            return ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    @property
    def is_remote(self) -> bool:
        """Whether the store is a bucket, which replicas may share."""
        return "://" in self.store
