"""UM-Bridge 1.0: every stored model as a function of one vector, with its derivatives."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from fastapi import Request, Response

from gpserve.api import openapi
from gpserve.api.context import get_context
from gpserve.api.dependencies import ServiceDependency
from gpserve.api.errors import UMBRIDGE_ERRORS
from gpserve.api.json_codec import MAX_INLINE_BYTES, parse_object
from gpserve.api.protocols.vectors import decode_vectors
from gpserve.api.responses import JsonBytesResponse, build_json_response
from gpserve.api.routers.base import create_router
from gpserve.api.transfers import read_body
from gpserve.api.validation import validate_fields
from gpserve.errors import Damaged, InvalidInput, NotFound, TooLarge
from gpserve.gp.arrays import Array
from gpserve.operations.definitions.prediction import HESSIAN_PRODUCT, PREDICT
from gpserve.operations.request import ModelReference, OperationRequest
from gpserve.operations.service import Service
from gpserve.operations.spec import QuerySpec, Result
from gpserve.schemas import umbridge as schemas
from gpserve.schemas.base import Schema
from gpserve.schemas.queries import Output, PredictOptions
from gpserve.schemas.serialisation import dump_json
from gpserve.store.model_cache import LoadedModel
from gpserve.tables import from_json

_DEFAULT_CONFIG = schemas.BridgeConfig()
_GRADIENT_OUTPUTS: dict[str, Output] = {"mean": "gradient", "variance": "variance_gradient"}
# How many times the mean must be differentiable for each of the protocol's features.
_DERIVATIVE_ORDERS = {"Evaluate": 0, "Gradient": 1, "ApplyJacobian": 1, "ApplyHessian": 2}

router = create_router(UMBRIDGE_ERRORS)


class UnsupportedFeature(InvalidInput):
    """The model lacks the requested derivative. The class name is the protocol's error type."""


@dataclass(slots=True)
class _Call[Body: schemas.BridgeRequest]:
    """A validated request to one version of a model."""

    request: Request
    loaded: LoadedModel
    body: Body

    @property
    def feature_count(self) -> int:
        return len(self.loaded.model.encoding.features)

    @property
    def input_columns(self) -> list[int]:
        """The features that the call's point holds: all of them, or all but the fidelity."""
        columns = list(range(self.feature_count))
        fidelity = self.loaded.model.encoding.fidelity_column
        is_short = (
            isinstance(self.body, schemas.EvaluateRequest)
            and len(self.body.input[0]) == len(columns) - 1
        )
        return [column for column in columns if not is_short or column != fidelity]

    @property
    def target_count(self) -> int:
        return len(self.loaded.model.encoding.targets)

    @property
    def outputs(self) -> tuple[schemas.OutputName, ...]:
        return (self.body.config or _DEFAULT_CONFIG).outputs


def _describe_call(body: type[Schema]) -> dict[str, Any]:
    """The arguments of a route that reads this body."""
    return {
        "openapi_extra": openapi.describe_body(openapi.describe_content(body)),
        "responses": UMBRIDGE_ERRORS.describe_responses(),
    }


@router.get("/Info", summary="List the models")
async def list_bridge_models(service: ServiceDependency) -> schemas.BridgeInfo:
    names = await service.list_names()
    # The Python client calls only the models that are listed, so each pinned name has to be.
    pinned = await asyncio.gather(*(_list_pinned_names(service, name) for name in names))
    models = [*names, *(name for versions in pinned for name in versions)]
    return schemas.BridgeInfo(protocolVersion=1.0, models=models)


@router.post(
    "/ModelInfo", summary="Which calls a model supports", **_describe_call(schemas.BridgeRequest)
)
async def get_model_info(request: Request) -> schemas.ModelInfo:
    loaded = (await _read_call(request, schemas.BridgeRequest)).loaded
    support = {feature: _supports_feature(loaded, feature) for feature in _DERIVATIVE_ORDERS}
    return schemas.ModelInfo(support=schemas.Support(**support))


@router.post(
    "/InputSizes", summary="The number of features", **_describe_call(schemas.BridgeRequest)
)
async def get_input_sizes(request: Request) -> schemas.InputSizes:
    call = await _read_call(request, schemas.BridgeRequest)
    return schemas.InputSizes(inputSizes=[call.feature_count])


@router.post(
    "/OutputSizes",
    summary="The number of targets, for each output vector",
    **_describe_call(schemas.BridgeRequest),
)
async def get_output_sizes(request: Request) -> schemas.OutputSizes:
    call = await _read_call(request, schemas.BridgeRequest)
    return schemas.OutputSizes(outputSizes=[call.target_count] * len(call.outputs))


@router.post(
    "/Evaluate",
    summary="The mean and the variance at a point",
    response_model=schemas.Evaluation,
    **_describe_call(schemas.EvaluateRequest),
)
async def evaluate_model(request: Request) -> Response:
    call = await _read_call(request, schemas.EvaluateRequest)
    outputs = call.outputs
    result = await _run_query(call, PREDICT, _get_predict_options(outputs))
    vectors = [np.asarray(result[name]).ravel() for name in outputs]
    return JsonBytesResponse(dump_json({"output": vectors}))


@router.post(
    "/Gradient",
    summary="Jᵀ·sens",
    response_model=schemas.Derivative,
    **_describe_call(schemas.GradientRequest),
)
async def compute_gradient(request: Request) -> Response:
    call = await _read_call(request, schemas.GradientRequest, "Gradient")
    _check_length("sens", call.body.sens, call.target_count, "target")
    jacobian = await _compute_jacobian(call, call.body.outWrt)
    return build_json_response({"output": np.array(call.body.sens) @ jacobian})


@router.post(
    "/ApplyJacobian",
    summary="J·vec",
    response_model=schemas.Derivative,
    **_describe_call(schemas.JacobianRequest),
)
async def apply_jacobian(request: Request) -> Response:
    call = await _read_call(request, schemas.JacobianRequest, "ApplyJacobian")
    _check_length("vec", call.body.vec, len(call.input_columns), "feature")
    jacobian = await _compute_jacobian(call, call.body.outWrt)
    return build_json_response({"output": jacobian @ np.array(call.body.vec)})


@router.post(
    HESSIAN_PRODUCT.path,
    summary=HESSIAN_PRODUCT.summary,
    response_model=schemas.Derivative,
    **_describe_call(schemas.HessianRequest),
)
async def apply_hessian(request: Request) -> Response:
    call = await _read_call(request, schemas.HessianRequest, "ApplyHessian")
    _check_length("sens", call.body.sens, call.target_count, "target")
    output = _select_differentiable_output(call.outputs, call.body.outWrt)
    _check_length("vec", call.body.vec, len(call.input_columns), "feature")
    direction = np.zeros(call.feature_count)
    direction[call.input_columns] = call.body.vec
    options = call.body.model_copy(update={"vec": direction.tolist()})
    products = np.asarray((await _run_query(call, HESSIAN_PRODUCT, options))[output])
    return build_json_response(
        {"output": np.array(call.body.sens) @ products[0][:, call.input_columns]}
    )


async def _read_call[Body: schemas.BridgeRequest](
    request: Request, schema: type[Body], feature: str = "Evaluate"
) -> _Call[Body]:
    """The protocol reports an unknown model, then an unsupported feature, then invalid fields."""
    body = await read_body(request)
    if len(body) > MAX_INLINE_BYTES:
        raise TooLarge(f"The body has {len(body):,} bytes, but a call holds only one point.")
    fields = parse_object(body)
    if not isinstance(name := fields.get("name"), str):
        raise InvalidInput("name is missing, or is not a string. Send one that /Info lists.")
    loaded = await get_context(request).service.load_model(ModelReference.from_text(name))
    if not _supports_feature(loaded, feature):
        raise UnsupportedFeature(
            f'The kernel of "{name}" is not smooth enough for {feature}. Train it with "se".'
        )
    return _Call(request, loaded, validate_fields(schema, fields))


async def _run_query[Body: schemas.EvaluateRequest, Options: Schema](
    call: _Call[Body], spec: QuerySpec[Options], options: Options
) -> Result:
    _check_length("input[0]", call.body.input[0], len(call.input_columns), "feature")
    X = decode_vectors(from_json(call.body.input, "input"), call.loaded.model.encoding)
    inputs = OperationRequest(options, X)
    service = get_context(call.request).service
    return await service.run_operation(spec, inputs, call.request.receive, call.loaded)


async def _compute_jacobian[Body: schemas.EvaluateRequest](
    call: _Call[Body], output_index: int
) -> Array:
    """Shape (targets, features)."""
    key = _GRADIENT_OUTPUTS[_select_differentiable_output(call.outputs, output_index)]
    result = await _run_query(call, PREDICT, _get_predict_options((key,)))
    jacobian = np.asarray(result[key]).reshape(call.target_count, call.feature_count)
    return jacobian[:, call.input_columns]


def _select_differentiable_output(outputs: tuple[str, ...], index: int) -> str:
    if index >= len(outputs):
        choices = ", ".join(f"{k} for {name}" for k, name in enumerate(outputs))
        raise InvalidInput(f"outWrt is {index}, but it should be {choices}.")
    if outputs[index] not in _GRADIENT_OUTPUTS:
        raise UnsupportedFeature(f"{outputs[index]} has no derivatives. Use mean or variance.")
    return outputs[index]


@cache
def _get_predict_options(outputs: tuple[Output, ...]) -> PredictOptions:
    return PredictOptions(outputs=outputs)


def _check_length(field: str, vector: list[float], expected: int, unit: str) -> None:
    if len(vector) != expected:
        raise InvalidInput(
            f"{field} has {len(vector)} values, but needs {expected}: one per {unit}."
        )


def _supports_feature(loaded: LoadedModel, feature: str) -> bool:
    order = _DERIVATIVE_ORDERS[feature]
    return not order or order <= loaded.model.smoothness


async def _list_pinned_names(service: Service, name: str) -> list[str]:
    pins: list[int | str] = []
    # A model may be deleted after it was listed, and a damaged one must not hide the others.
    with suppress(NotFound, Damaged):
        pins += await service.list_version_numbers(name)
        pins += await service.list_aliases(name)
    return [f"{name}@{pin}" for pin in pins]
