"""One route for each `OperationSpec`."""

import re
from inspect import Signature
from typing import Any

from fastapi import APIRouter, Depends, Request, Response

from gpserve.api import openapi
from gpserve.api.auth import require_access
from gpserve.api.context import RequestContext, get_context
from gpserve.api.dependencies import IdempotencyHeader, ModelName, reject_unexpected_body
from gpserve.api.errors import NATIVE_ERRORS
from gpserve.api.query_string import parse_options, split_query_string
from gpserve.api.request_body import Payload, fingerprint_request, parse_payload, receive_payload
from gpserve.api.responses import build_json_response, build_result_response
from gpserve.api.validation import validate_fields
from gpserve.operations.registry import OPERATIONS
from gpserve.operations.request import ModelReference, OperationRequest
from gpserve.operations.spec import AnySpec
from gpserve.schemas.base import Schema
from gpserve.schemas.files import FileOptions
from gpserve.schemas.jobs import Job
from gpserve.schemas.pin import Pin

# One preference in the comma-separated list of RFC 7240.
_RESPOND_ASYNC = re.compile(rb"(?:^|,)\s*respond-async\s*(?:[,;=]|$)", re.IGNORECASE)

router = APIRouter(tags=[NATIVE_ERRORS.tag])


def add_operation_route[Options: Schema](spec: AnySpec[Options]) -> None:
    async def handle_operation(
        request: Request, name: ModelName = "", key: IdempotencyHeader = None
    ) -> Response:
        context = get_context(request)
        inputs = await _read_operation_request(spec, request, name, key)
        if (prefer := context.headers.get(b"prefer")) and _RESPOND_ASYNC.search(prefer):
            job = await context.service.submit_job(spec, inputs)
            headers = _build_location(context, f"/v1/jobs/{job.id}")
            headers["preference-applied"] = "respond-async"
            return build_json_response(job, 202, headers)
        # A write with a key continues after a disconnect, so that the retry finds its outcome.
        # Once the body has been read, `receive` returns only when the client disconnects.
        wait_for_disconnect = None if key else request.receive
        result = await context.service.run_operation(spec, inputs, wait_for_disconnect)
        if spec.writes:
            path = f"/v1/models/{result['name']}?version={result['version']}"
            return build_json_response(result, 201, _build_location(context, path))
        model_name = inputs.reference.name if inputs.reference else None
        return await build_result_response(request, spec, result, model_name, inputs.options)

    handle_operation.__signature__ = _select_parameters(  # type: ignore[attr-defined]
        Signature.from_callable(handle_operation), spec
    )
    body_check = [Depends(reject_unexpected_body)] if spec.method == "GET" else []
    router.add_api_route(
        spec.path,
        handle_operation,
        methods=[spec.method],
        name=spec.operation_id,
        operation_id=spec.operation_id,
        summary=spec.summary,
        description=f"Needs {spec.access.value}, on a server that has keys.",
        dependencies=[require_access(spec.access), *body_check],
        status_code=201 if spec.writes else 200,
        response_model=spec.response_schema,
        responses={
            **({200: openapi.TABLE_RESPONSE} if spec.to_columns else {}),
            202: {"model": Job, "description": "A job, at `Location`."},
            **NATIVE_ERRORS.describe_responses(),
        },
        openapi_extra=_describe_request(spec),
    )


def _build_location(context: RequestContext, path: str) -> dict[str, str]:
    return {"location": context.service.settings.root_path + path}


async def _read_operation_request[Options: Schema](
    spec: AnySpec[Options], request: Request, name: str, key: str | None
) -> OperationRequest[Options]:
    payload = await receive_payload(request) if spec.method == "POST" else Payload()
    query_options: dict[str, Any] = {}
    version = None
    if (query_string := request.scope["query_string"]) or payload.form_fields:
        pairs = [*split_query_string(query_string), *payload.form_fields]
        query_options = parse_options(pairs, *_list_query_models(spec))
        if name and "version" in query_options:
            version = validate_fields(Pin, {"version": query_options.pop("version")}).version
    reference = ModelReference.from_text(name, version) if name else None
    idempotency_key = await fingerprint_request(request, key, payload) if key else None
    if spec.method == "GET" or spec.accepts_file:
        options = validate_fields(spec.request_schema, query_options)
        return OperationRequest(options, None, None, reference, None, payload.data, idempotency_key)
    options, X, y = await parse_payload(
        request, payload, spec.request_schema, query_options, reference
    )
    return OperationRequest(options, X, y, reference, None, b"", idempotency_key)


def _list_query_models[Options: Schema](spec: AnySpec[Options]) -> list[type[Schema]]:
    """The models whose fields may be given in the query string."""
    return [spec.request_schema, *[FileOptions] * spec.accepts_table, *[Pin] * spec.uses_model]


def _describe_request[Options: Schema](spec: AnySpec[Options]) -> dict[str, Any]:
    description = openapi.describe_header("Prefer", "`respond-async` returns a job at once.")
    description |= openapi.describe_query_options(_list_query_models(spec))
    if spec.accepts_file:
        description |= openapi.describe_body(openapi.MODEL_REQUEST_CONTENT)
    elif spec.method == "POST":
        files = openapi.TABLE_REQUEST_CONTENT if spec.accepts_table else {}
        description |= openapi.describe_body(openapi.describe_content(spec.request_schema) | files)
    return description


def _select_parameters[Options: Schema](signature: Signature, spec: AnySpec[Options]) -> Signature:
    """The endpoint's parameters that apply to `spec`, for FastAPI to read and document."""
    request, name, key = signature.parameters.values()
    required_name = name.replace(default=name.empty)
    parameters = [request, *[required_name] * spec.uses_model, *[key] * spec.writes]
    return signature.replace(parameters=parameters)


for _spec in OPERATIONS.values():
    add_operation_route(_spec)
