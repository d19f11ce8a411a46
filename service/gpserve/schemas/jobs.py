"""Operations that continue after the response to their request."""

from datetime import datetime
from typing import Any, Literal

from gpserve.schemas.base import ResponseSchema, Schema, build_example_config

Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]


class JobError(Schema):
    """The error that the request would have returned."""

    status: int
    title: str
    detail: str


class Job(ResponseSchema):
    model_config = build_example_config(
        id="5f0c2a7e9b3d4c18a6e1f2b0c9d87e43",
        operation="train",
        name="demo",
        status="running",
        stage="fit",
        progress=0.4,
        created="2027-01-05T09:30:00Z",
        updated="2027-01-05T09:30:02Z",
        notes=[],
    )

    id: str
    operation: str
    name: str | None = None
    """The model that it creates or queries."""
    status: Status = "queued"
    stage: str = "queued"
    progress: float = 0.0
    """From 0 to 1."""
    created: datetime
    updated: datetime
    result: dict[str, Any] | None = None
    """Present once it has succeeded. One over a megabyte is only at the job's `result` route."""
    error: JobError | None = None

    @property
    def ended(self) -> bool:
        return self.status not in ("queued", "running")


class JobResult(ResponseSchema):
    """Its other keys are those of the response of the job's operation."""

    model_config = build_example_config(mean=[0.47], version=1, notes=[]) | {"extra": "allow"}
