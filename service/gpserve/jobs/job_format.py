"""The stored schemas of jobs. Their keys are part of format 1, independent of the API's schemas."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from gpserve.jobs.owner import JobOwner
from gpserve.schemas.jobs import Job


class StoredSchema(BaseModel):
    # Unknown keys are ignored, so that replicas can read the jobs of a later release.
    model_config = ConfigDict(frozen=True, extra="ignore")

    def to_bytes(self) -> bytes:
        return self.model_dump_json().encode()


class StoredError(StoredSchema):
    status: int
    title: str
    detail: str


class StoredJob(StoredSchema):
    version: int | None = None
    notes: list[str] = []
    id: str
    operation: str
    name: str | None = None
    status: Literal["queued", "running", "succeeded", "failed", "cancelled"] = "queued"
    stage: str = "queued"
    progress: float = 0.0
    created: datetime
    updated: datetime
    result: dict[str, Any] | None = None
    error: StoredError | None = None

    @property
    def has_ended(self) -> bool:
        return self.status not in ("queued", "running")

    @property
    def model_version(self) -> tuple[str, int] | None:
        """The name and the version of the model that the result derives from."""
        return None if self.name is None or self.version is None else (self.name, self.version)

    def to_response(self) -> Job:
        return Job.model_validate(self, from_attributes=True)


class StoredState(StoredSchema):
    job: StoredJob
    owner: JobOwner
