"""The messages of the Open Inference Protocol (KServe V2). Their names are the protocol's."""

from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, WithJsonSchema

from gpserve.schemas.base import NonNegative, Number, Probability, Schema, build_example_config
from gpserve.schemas.queries import Output

Size = Annotated[int, Field(ge=0, le=2**40, strict=True)]
Datatype = Literal[
    "FP64", "FP32", "FP16", "INT64", "INT32", "INT16", "INT8",
    "UINT64", "UINT32", "UINT16", "UINT8", "BOOL", "BYTES",
]  # fmt: skip
# Cells are checked by `gpserve.tables`, which is faster and can name the invalid cell.
Cells = Annotated[Any, WithJsonSchema({"type": "array", "items": {}})]


class OpenParameters(Schema):
    """The protocol defines `parameters` as an open map."""

    model_config = ConfigDict(extra="allow")


class TensorParameters(OpenParameters):
    binary_data_size: Size | None = None
    content_type: str | None = None
    """A hint that MLServer's clients add; it changes nothing."""


class InputTensor(Schema):
    name: str
    shape: Annotated[list[Size], Field(min_length=1, max_length=2)]
    datatype: Datatype
    parameters: TensorParameters | None = None
    data: Cells = None
    """Row-major, flat or nested; left out if the tensor follows the JSON in binary."""


class OutputParameters(OpenParameters):
    binary_data: bool | None = None


class RequestedOutput(Schema):
    name: Output
    parameters: OutputParameters | None = None


class InferParameters(OpenParameters):
    level: Probability = 0.95
    noise: NonNegative | None = None
    threshold: Number | None = None
    binary_data_output: bool = False
    content_type: str | None = None
    """Like `priority` and `timeout`, a hint to other servers that changes nothing here."""
    priority: int | None = None
    timeout: int | None = None


class InferRequest(Schema):
    model_config = build_example_config(
        inputs=[{"name": "X", "shape": [2, 1], "datatype": "FP64", "data": [0.5, 2.0]}],
        outputs=[{"name": "mean"}],
    )

    id: str | None = None
    model_name: str | None = None
    """Like `model_version`, it must agree with the path."""
    model_version: str | None = None
    parameters: InferParameters | None = None
    inputs: Annotated[list[InputTensor], Field(min_length=1)]
    """One tensor of shape [points, features], or one for each feature, under its name."""
    outputs: Annotated[list[RequestedOutput], Field(max_length=20)] | None = None


class TensorMetadata(Schema):
    name: str
    datatype: Datatype
    shape: list[int]


class OutputTensor(TensorMetadata):
    parameters: TensorParameters | None = None
    data: list[float] | None = None


class InferResponse(Schema):
    model_config = build_example_config(
        model_name="demo",
        model_version="1",
        outputs=[{"name": "mean", "datatype": "FP64", "shape": [2], "data": [0.47, 0.81]}],
    )

    model_name: str
    model_version: str
    id: str | None = None
    parameters: dict[str, str] | None = None
    """`notes`, if there are any."""
    outputs: list[OutputTensor]


class ModelMetadata(Schema):
    model_config = build_example_config(
        name="demo",
        versions=["1"],
        platform="gpserve",
        inputs=[{"name": "X", "datatype": "FP64", "shape": [-1, 1]}],
        outputs=[{"name": "mean", "datatype": "FP64", "shape": [-1]}],
    )

    name: str
    versions: list[str]
    platform: str
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]


class ServerMetadata(Schema):
    model_config = build_example_config(
        name="gpserve", version="0.1.0", extensions=["binary_tensor_data"]
    )

    name: str
    version: str
    extensions: list[str]


class Live(Schema):
    model_config = build_example_config(live=True)

    live: bool


class Ready(Schema):
    model_config = build_example_config(ready=True)

    name: str | None = None
    ready: bool


class InferError(Schema):
    model_config = build_example_config(error='There is no model "dmeo".')

    error: str
