"""The FastAPI dependencies and parameters that several routers share."""

from collections import Counter
from typing import Annotated

from fastapi import Depends, Header, Path, Query, Request, params
from fastapi.dependencies.utils import get_flat_params

from gpserve.api.context import get_context
from gpserve.api.query_string import build_repeated_key_error, split_query_string
from gpserve.api.transfers import iterate_body
from gpserve.api.validation import describe_unknown_key, validate_fields
from gpserve.errors import InvalidInput
from gpserve.operations.request import ModelReference
from gpserve.operations.service import Service
from gpserve.schemas.pin import Pin

ModelName = Annotated[
    str,
    Path(
        description="A model's name; `demo@3` or `demo@production` pins a version.",
        openapi_examples={"demo": {"value": "demo"}},
    ),
]
VersionQuery = Annotated[str | None, Query(description=Pin.model_fields["version"].description)]
IdempotencyHeader = Annotated[
    str | None,
    Header(
        alias="Idempotency-Key",
        description="A write that is sent twice with the same key happens once.",
    ),
]


async def get_service(request: Request) -> Service:
    return get_context(request).service


async def get_model_reference(name: ModelName, version: VersionQuery = None) -> ModelReference:
    return ModelReference.from_text(name, validate_fields(Pin, {"version": version}).version)


ServiceDependency = Annotated[Service, Depends(get_service)]
ReferenceDependency = Annotated[ModelReference, Depends(get_model_reference)]


async def reject_unknown_query(request: Request) -> None:
    """FastAPI would ignore a key that the route does not declare, and all but one of a repeat."""
    if not (query_string := request.scope["query_string"]):
        return
    parameters = get_flat_params(request.scope["route"].dependant)
    other_locations = params.Path, params.Header
    valid_keys = [p.alias for p in parameters if not isinstance(p.field_info, other_locations)]
    for key, count in Counter(key for key, _ in split_query_string(query_string)).items():
        if key not in valid_keys:
            raise InvalidInput(describe_unknown_key(key, valid_keys, "the query string"))
        if count > 1:
            raise build_repeated_key_error(key, count)


async def reject_unexpected_body(request: Request) -> None:
    """Ignoring the body of a DELETE that names one version would delete every version."""
    if request.scope["method"] in ("POST", "PUT"):
        return
    content = b""
    async for chunk in iterate_body(request):
        content = (content + chunk).strip()
        if not b"{}".startswith(content):  # Some clients send an empty object with every request.
            raise InvalidInput(
                f"{request.method} takes no body, so nothing was done. Put options in the query "
                "string, as in ?version=3."
            )
