"""Listing, describing, exporting and deleting stored models."""

from typing import Annotated

from fastapi import Query, Request, Response

from gpserve.api import openapi
from gpserve.api.auth import require_access
from gpserve.api.dependencies import (
    IdempotencyHeader,
    ModelName,
    ReferenceDependency,
    ServiceDependency,
)
from gpserve.api.errors import NATIVE_ERRORS
from gpserve.api.media_types import BINARY
from gpserve.api.request_body import Payload, fingerprint_request
from gpserve.api.responses import build_bytes_response, build_json_response, build_metadata_headers
from gpserve.api.routers.base import create_router
from gpserve.operations.request import ModelReference
from gpserve.operations.spec import MODEL_PATH, Access
from gpserve.schemas.catalog import ListOptions, ModelList, VersionList, VersionOptions
from gpserve.schemas.summary import Summary

router = create_router(NATIVE_ERRORS)


@router.get("/v1/models", summary="List the models")
async def list_models(
    service: ServiceDependency, options: Annotated[ListOptions, Query()]
) -> ModelList:
    return await service.list_models(options)


@router.get(MODEL_PATH, summary="Describe a model", response_model=Summary)
async def get_model(service: ServiceDependency, reference: ReferenceDependency) -> Response:
    return build_json_response(await service.get_summary(reference))


@router.delete(
    MODEL_PATH,
    summary="Delete a model, or one version of it",
    status_code=204,
    response_class=Response,
    dependencies=[require_access(Access.FULL)],
)
async def delete_model(
    request: Request,
    service: ServiceDependency,
    reference: ReferenceDependency,
    key: IdempotencyHeader = None,
) -> None:
    """Needs the main key, on a server that has keys."""
    await service.delete_model(reference, await fingerprint_request(request, key, Payload()))


@router.get(f"{MODEL_PATH}/versions", summary="List a model's versions")
async def list_versions(
    service: ServiceDependency, name: ModelName, options: Annotated[VersionOptions, Query()]
) -> VersionList:
    reference = ModelReference.from_text(name)
    versions = await service.list_versions(reference.name, options)
    versions.notes.extend(reference.describe_unused_pin("version"))
    return versions


@router.get(
    f"{MODEL_PATH}/export",
    summary="Export a model as one file",
    dependencies=[require_access(Access.FULL)],
    response_class=Response,
    responses={200: {"content": openapi.BINARY_CONTENT, "headers": openapi.METADATA_HEADERS}},
)
async def export_model(service: ServiceDependency, reference: ReferenceDependency) -> Response:
    """Needs the main key, on a server that has keys."""
    version, file = await service.export_model(reference)
    headers = build_metadata_headers(version, None, [])
    # The model exists, so its name has only characters that are safe in a header.
    headers["content-disposition"] = f'attachment; filename="{reference.name}-{version}.gpserve"'
    return build_bytes_response(file, BINARY, headers)
