"""The Open Inference Protocol (KServe V2), with its binary tensor extension."""

from functools import lru_cache, partial
from importlib import metadata
from typing import Annotated, Any

import numpy as np
from fastapi import Path, Request, Response

from gpserve.api import openapi
from gpserve.api.context import get_context
from gpserve.api.dependencies import ModelName, ServiceDependency
from gpserve.api.errors import KSERVE_ERRORS
from gpserve.api.json_codec import MAX_INLINE_BYTES
from gpserve.api.media_types import BINARY
from gpserve.api.protocols.tensors import ParsedInference, parse_inference
from gpserve.api.protocols.vectors import decode_vectors
from gpserve.api.request_body import parse_in_worker
from gpserve.api.responses import build_bytes_response, build_json_response
from gpserve.api.routers.base import create_router
from gpserve.api.transfers import read_body
from gpserve.api.validation import validate_fields
from gpserve.errors import InvalidInput
from gpserve.operations.definitions.prediction import PREDICT
from gpserve.operations.request import ModelReference, OperationRequest
from gpserve.operations.result_columns import get_field
from gpserve.operations.spec import Result
from gpserve.schemas import kserve as schemas
from gpserve.schemas.queries import DEFAULT_OUTPUTS, Output, PredictOptions
from gpserve.schemas.serialisation import dump_json
from gpserve.store.model_cache import LoadedModel

_JSON_LENGTH_HEADER = "Inference-Header-Content-Length"
_JSON_LENGTH_KEY = _JSON_LENGTH_HEADER.lower().encode()
_DEFAULT_PARAMETERS = schemas.InferParameters()
_MODEL_PATH = "/v2/models/{name}"
_VERSION_PATH = "/v2/models/{name}/versions/{version}"
_INFER_ROUTE: dict[str, Any] = {
    "response_model": schemas.InferResponse,
    "responses": {200: {"content": openapi.BINARY_CONTENT}, **KSERVE_ERRORS.describe_responses()},
    "openapi_extra": openapi.describe_body(
        openapi.describe_content(schemas.InferRequest) | openapi.BINARY_CONTENT
    )
    | openapi.describe_header(
        _JSON_LENGTH_HEADER, "The length of the JSON, if binary tensors follow it.", "integer"
    ),
}

Version = Annotated[
    str,
    Path(description="A version's number or alias.", openapi_examples={"first": {"value": "1"}}),
]

router = create_router(KSERVE_ERRORS)


@router.get("/v2", summary="Describe the server")
async def get_server_metadata() -> schemas.ServerMetadata:
    return schemas.ServerMetadata(
        name="gpserve", version=metadata.version("gpserve"), extensions=["binary_tensor_data"]
    )


@router.get(_MODEL_PATH, summary="Describe a model")
async def get_model_metadata(service: ServiceDependency, name: ModelName) -> schemas.ModelMetadata:
    loaded = await service.load_model(ModelReference.from_text(name))
    encoding = loaded.model.encoding
    feature_count = len(encoding.features)
    target_axis = [] if encoding.flat else [len(encoding.targets)]
    shapes = {output: [-1, *target_axis] for output in (*DEFAULT_OUTPUTS, "median")} | {
        "covariance": [-1, -1, *target_axis],
        "gradient": [-1, *target_axis, feature_count],
        "variance_gradient": [-1, *target_axis, feature_count],
    }
    describe_tensor = partial(schemas.TensorMetadata, datatype="FP64")
    return schemas.ModelMetadata(
        name=loaded.name,
        versions=list(map(str, await service.list_version_numbers(loaded.name))),
        platform="gpserve",
        inputs=[describe_tensor(name="X", shape=[-1, feature_count])],
        outputs=[
            *(describe_tensor(name=output, shape=shape) for output, shape in shapes.items()),
            describe_tensor(name="extrapolation", shape=[-1], datatype="BOOL"),
        ],
    )


@router.get(f"{_MODEL_PATH}/ready", summary="Load a model")
async def check_model_ready(service: ServiceDependency, name: ModelName) -> schemas.Ready:
    loaded = await service.load_model(ModelReference.from_text(name))
    return schemas.Ready(name=loaded.name, ready=True)


@router.post(f"{_MODEL_PATH}/infer", summary="Predict with a model", **_INFER_ROUTE)
async def infer_model(request: Request, name: ModelName) -> Response:
    service = get_context(request).service
    reference = ModelReference.from_text(name)
    loaded = await service.load_model(reference)
    inference, X, notes = await _read_inference(request, loaded)
    _check_model_identity(inference, reference, loaded)
    parameters = inference.parameters or _DEFAULT_PARAMETERS
    is_binary = _select_outputs(inference, parameters)
    options = _get_predict_options(
        tuple(is_binary), parameters.level, parameters.noise, parameters.threshold
    )
    X = decode_vectors(X, loaded.model.encoding)
    inputs = OperationRequest(options, X)
    result = await service.run_operation(PREDICT, inputs, request.receive, loaded)

    document: dict[str, object] = {"model_name": loaded.name, "model_version": str(loaded.version)}
    if inference.id is not None:
        document["id"] = inference.id
    if notes := notes + get_field(result, "notes", list):
        document["parameters"] = {"notes": " ".join(notes)}
    return _build_inference_response(document, result, is_binary)


@router.get(_VERSION_PATH, summary="Describe a version of a model")
async def get_model_version_metadata(
    service: ServiceDependency, name: ModelName, version: Version
) -> schemas.ModelMetadata:
    return await get_model_metadata(service, f"{name}@{version}")


@router.get(f"{_VERSION_PATH}/ready", summary="Load a version of a model")
async def check_model_version_ready(
    service: ServiceDependency, name: ModelName, version: Version
) -> schemas.Ready:
    return await check_model_ready(service, f"{name}@{version}")


@router.post(f"{_VERSION_PATH}/infer", summary="Predict with a version of a model", **_INFER_ROUTE)
async def infer_model_version(request: Request, name: ModelName, version: Version) -> Response:
    return await infer_model(request, f"{name}@{version}")


async def _read_inference(request: Request, loaded: LoadedModel) -> ParsedInference:
    context, body = get_context(request), await read_body(request)
    json_length = _parse_json_length(context.headers.get(_JSON_LENGTH_KEY), len(body))
    parser = partial(parse_inference, json_length, loaded.model.encoding.names)
    if len(body) <= MAX_INLINE_BYTES:
        return parser(body)
    # Binary numbers need no parsing, so reading them does not hold the GIL for long.
    if json_length < MAX_INLINE_BYTES and b'"BYTES"' not in body[:json_length]:
        return await context.service.run_in_thread(parser, body)
    return await parse_in_worker(request, parser, body)


def _parse_json_length(header: bytes | None, body_length: int) -> int:
    if header is None:
        return body_length
    if not (header.isdigit() and len(header) < 19 and int(header) <= body_length):
        raise InvalidInput(
            f"{_JSON_LENGTH_HEADER} should be the length of the JSON, at most the body's "
            f"{body_length} bytes."
        )
    return int(header)


def _check_model_identity(
    inference: schemas.InferRequest, reference: ModelReference, loaded: LoadedModel
) -> None:
    """Some clients repeat the model in the body, where it must not contradict the path."""
    if inference.model_name and inference.model_name.partition("@")[0] != loaded.name:
        raise InvalidInput(
            f'model_name is "{inference.model_name[:100]}", but the path names "{loaded.name}". '
            "Make them agree, or leave model_name out."
        )
    if inference.model_version and inference.model_version not in (
        str(loaded.version),
        reference.version,
    ):
        raise InvalidInput(
            f'model_version is "{inference.model_version[:100]}", but the path selects version '
            f"{loaded.version}. Put the version in the path: /versions/N/infer."
        )


def _select_outputs(
    inference: schemas.InferRequest, parameters: schemas.InferParameters
) -> dict[Output, bool]:
    """Each requested output, and whether it is sent in binary."""
    is_binary, is_binary_default = {}, parameters.binary_data_output
    for output in inference.outputs or ():
        choice = output.parameters.binary_data if output.parameters else None
        is_binary[output.name] = is_binary_default if choice is None else choice
    defaults: tuple[Output, ...] = DEFAULT_OUTPUTS
    if parameters.threshold is not None:
        defaults += ("exceedance",)
    return is_binary or dict.fromkeys(defaults, is_binary_default)


@lru_cache(maxsize=64)
def _get_predict_options(
    outputs: tuple[Output, ...], level: float, noise: float | None, threshold: float | None
) -> PredictOptions:
    fields = {"outputs": outputs, "level": level, "noise": noise, "threshold": threshold}
    return validate_fields(PredictOptions, fields)


def _build_inference_response(
    document: dict[str, object], result: Result, is_binary: dict[Output, bool]
) -> Response:
    tensors, buffers = [], []
    for name, in_binary in is_binary.items():
        values = np.asarray(result[name])
        datatype = "BOOL" if values.dtype == bool else "FP64"
        tensor: dict[str, object] = {"name": name, "datatype": datatype, "shape": values.shape}
        if in_binary:
            tensor["parameters"] = {"binary_data_size": values.nbytes}
            buffers.append(values.ravel().data)
        else:
            tensor["data"] = values.ravel()
        tensors.append(tensor)
    document["outputs"] = tensors
    if not buffers:
        return build_json_response(document)
    header = dump_json(document)
    body = b"".join([header, *buffers])
    return build_bytes_response(body, BINARY, {_JSON_LENGTH_HEADER: str(len(header))})
