"""The settings that routers share."""

from fastapi import APIRouter, Depends

from gpserve.api.auth import require_access
from gpserve.api.dependencies import reject_unexpected_body, reject_unknown_query
from gpserve.api.errors import LOOKUP_STATUSES, ErrorFormat
from gpserve.operations.spec import Access


def create_router(error_format: ErrorFormat) -> APIRouter:
    """A router whose routes need a key, and reject any input that they do not declare."""
    return APIRouter(
        tags=[error_format.tag],
        dependencies=[
            require_access(Access.PREDICT),
            Depends(reject_unknown_query),
            Depends(reject_unexpected_body),
        ],
        responses=error_format.describe_responses(LOOKUP_STATUSES),
        generate_unique_id_function=lambda route: route.name,
    )
