"""Liveness, readiness and metrics. The probes need no key, and ignore their query string."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse

from gpserve.api.auth import require_access
from gpserve.api.context import get_context
from gpserve.api.errors import KSERVE_ERRORS, NATIVE_ERRORS
from gpserve.api.metrics import EXPOSITION_MEDIA_TYPE
from gpserve.errors import NotFound, Unavailable
from gpserve.operations.spec import Access
from gpserve.schemas.kserve import Live, Ready
from gpserve.schemas.problems import Health

router = APIRouter(generate_unique_id_function=lambda route: route.name)


@router.get("/healthz", summary="Whether the process is alive", tags=[NATIVE_ERRORS.tag])
async def check_liveness() -> Health:
    return Health(status="ok")


@router.get(
    "/readyz",
    summary="Whether the server has warmed up",
    tags=[NATIVE_ERRORS.tag],
    responses=NATIVE_ERRORS.describe_responses([503]),
)
async def check_readiness(request: Request) -> Health:
    if not get_context(request).service.is_ready:
        raise Unavailable("The server is still warming up, or is stopping.")
    return Health(status="ok")


@router.get("/v2/health/live", summary="As /healthz", tags=[KSERVE_ERRORS.tag])
async def check_server_live() -> Live:
    return Live(live=True)


@router.get(
    "/v2/health/ready",
    summary="As /readyz",
    tags=[KSERVE_ERRORS.tag],
    response_model_exclude_none=True,
    responses=KSERVE_ERRORS.describe_responses([503]),
)
async def check_server_ready(request: Request) -> Ready:
    await check_readiness(request)
    return Ready(ready=True)


@router.get(
    "/metrics",
    summary="Prometheus metrics",
    tags=[NATIVE_ERRORS.tag],
    dependencies=[require_access(Access.PREDICT)],
    response_class=PlainTextResponse,
    responses=NATIVE_ERRORS.describe_responses([401, 403, 404]),
)
async def get_metrics(request: Request) -> Response:
    context = get_context(request)
    if context.metrics is None:
        raise NotFound("Metrics are turned off. Unset GPSERVE_METRICS to turn them on.")
    context.metrics.update_gauges(context.service)
    return Response(context.metrics.render_exposition(), media_type=EXPOSITION_MEDIA_TYPE)
