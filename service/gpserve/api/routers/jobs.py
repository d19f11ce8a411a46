"""The status, cancellation and result of jobs."""

from typing import Annotated

from fastapi import Depends, Path, Request, Response

from gpserve.api import openapi
from gpserve.api.auth import authorise_request
from gpserve.api.dependencies import ServiceDependency
from gpserve.api.errors import NATIVE_ERRORS
from gpserve.api.responses import build_result_response
from gpserve.api.routers.base import create_router
from gpserve.operations.registry import OPERATIONS
from gpserve.schemas.jobs import Job, JobResult

JobId = Annotated[
    str,
    Path(
        alias="id",
        description="As in the response that started the job.",
        openapi_examples={"id": {"value": "5f0c2a7e9b3d4c18a6e1f2b0c9d87e43"}},
    ),
]

router = create_router(NATIVE_ERRORS)


async def get_authorised_job(request: Request, service: ServiceDependency, job_id: JobId) -> Job:
    """The job, if the request's key could have started it."""
    job = await service.get_job(job_id)
    authorise_request(request, OPERATIONS[job.operation].access)
    return job


JobDependency = Annotated[Job, Depends(get_authorised_job)]


@router.get("/v1/jobs/{id}", summary="A job's status and progress")
async def get_job(job: JobDependency) -> Job:
    return job


@router.delete("/v1/jobs/{id}", summary="Cancel a job")
async def cancel_job(service: ServiceDependency, job: JobDependency) -> Job:
    return await service.cancel_job(job.id)


@router.get(
    "/v1/jobs/{id}/result",
    summary="The response that the job's request would have had",
    response_model=JobResult,
    responses={200: openapi.TABLE_RESPONSE, **NATIVE_ERRORS.describe_responses()},
)
async def get_job_result(
    request: Request, service: ServiceDependency, job: JobDependency
) -> Response:
    result = await service.get_job_result(job.id)
    return await build_result_response(request, OPERATIONS[job.operation], result, job.name)
