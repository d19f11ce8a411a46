"""The aliases of a model: names such as `production` for one of its versions."""

from typing import Annotated

from fastapi import Depends, Path, Request, Response

from gpserve.api import openapi
from gpserve.api.auth import require_access
from gpserve.api.dependencies import IdempotencyHeader, ModelName, ServiceDependency
from gpserve.api.errors import NATIVE_ERRORS
from gpserve.api.request_body import Payload, fingerprint_request, parse_payload, receive_payload
from gpserve.api.routers.base import create_router
from gpserve.errors import InvalidInput
from gpserve.operations.request import ModelReference
from gpserve.operations.spec import MODEL_PATH, Access
from gpserve.schemas.catalog import Alias, AliasList, AliasRequest

_ALIAS_PATH = f"{MODEL_PATH}/aliases/{{alias}}"

AliasName = Annotated[
    str,
    Path(
        description='A letter, then up to 99 letters, digits, "_", "." or "-".',
        openapi_examples={"production": {"value": "production"}},
    ),
]

router = create_router(NATIVE_ERRORS)


async def require_unpinned_name(name: ModelName) -> str:
    reference = ModelReference.from_text(name)
    if reference.version is not None:
        raise InvalidInput(
            f'The name "{name[:220]}" pins a version, but aliases belong to the whole model. '
            f'Use "{reference.name[:120]}".'
        )
    return name


UnpinnedName = Annotated[str, Depends(require_unpinned_name)]


@router.put(
    _ALIAS_PATH,
    summary="Create an alias, or move it to another version",
    dependencies=[require_access(Access.FULL)],
    responses=NATIVE_ERRORS.describe_responses(),
    openapi_extra=openapi.describe_body(openapi.describe_content(AliasRequest)),
)
async def set_alias(
    request: Request, service: ServiceDependency, model_name: UnpinnedName, alias: AliasName
) -> Alias:
    """Needs the main key, on a server that has keys."""
    inputs = await parse_payload(request, await receive_payload(request), AliasRequest, {})
    await service.set_alias(model_name, alias, inputs.options.version)
    return Alias(name=model_name, alias=alias, version=inputs.options.version)


@router.get(f"{MODEL_PATH}/aliases", summary="List a model's aliases")
async def list_aliases(service: ServiceDependency, name: ModelName) -> AliasList:
    reference = ModelReference.from_text(name)
    aliases = await service.list_aliases(reference.name)
    return AliasList(
        name=reference.name, aliases=aliases, notes=reference.describe_unused_pin("alias")
    )


@router.delete(
    _ALIAS_PATH,
    summary="Delete an alias, and keep its version",
    status_code=204,
    response_class=Response,
    dependencies=[require_access(Access.FULL)],
)
async def delete_alias(
    request: Request,
    service: ServiceDependency,
    model_name: UnpinnedName,
    alias: AliasName,
    key: IdempotencyHeader = None,
) -> None:
    """Needs the main key, on a server that has keys."""
    idempotency_key = await fingerprint_request(request, key, Payload())
    await service.delete_alias(model_name, alias, idempotency_key)
