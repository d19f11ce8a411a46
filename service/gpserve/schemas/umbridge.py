"""The messages of UM-Bridge 1.0. Their names are the protocol's."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from gpserve.schemas.base import Number, Schema, build_example_config

Index = Annotated[int, Field(ge=0, strict=True)]
OutputName = Literal["mean", "variance", "latent_variance"]


class BridgeConfig(Schema):
    """Other keys are ignored, since a UQ code may send those meant for its simulator."""

    model_config = ConfigDict(extra="ignore")

    outputs: Annotated[tuple[OutputName, ...], Field(min_length=1, max_length=3)] = (
        "mean",
        "variance",
    )
    """The output vectors, each with an entry for each target."""


class BridgeRequest(Schema):
    model_config = build_example_config(name="demo")

    name: str
    config: BridgeConfig | None = None


class EvaluateRequest(BridgeRequest):
    model_config = build_example_config(name="demo", input=[[0.5]])

    input: Annotated[list[list[Number]], Field(min_length=1, max_length=1)]
    """One vector: the features, in the model's order."""


class GradientRequest(EvaluateRequest):
    model_config = build_example_config(name="demo", input=[[0.5]], outWrt=0, inWrt=0, sens=[1.0])

    outWrt: Index
    inWrt: Literal[0]
    sens: list[Number]


class JacobianRequest(EvaluateRequest):
    model_config = build_example_config(name="demo", input=[[0.5]], outWrt=0, inWrt=0, vec=[1.0])

    outWrt: Index
    inWrt: Literal[0]
    vec: list[Number]


class HessianRequest(EvaluateRequest):
    model_config = build_example_config(
        name="demo", input=[[0.5]], outWrt=0, inWrt1=0, inWrt2=0, sens=[1.0], vec=[1.0]
    )

    outWrt: Index
    inWrt1: Literal[0]
    inWrt2: Literal[0]
    sens: list[Number]
    vec: list[Number]


class BridgeInfo(Schema):
    model_config = build_example_config(protocolVersion=1.0, models=["demo", "demo@1"])

    protocolVersion: float
    models: list[str]


class Support(Schema):
    Evaluate: bool
    Gradient: bool
    ApplyJacobian: bool
    ApplyHessian: bool


class ModelInfo(Schema):
    model_config = build_example_config(support=dict.fromkeys(Support.model_fields, True))

    support: Support


class InputSizes(Schema):
    model_config = build_example_config(inputSizes=[1])

    inputSizes: list[int]


class OutputSizes(Schema):
    model_config = build_example_config(outputSizes=[1, 1])

    outputSizes: list[int]


class Evaluation(Schema):
    model_config = build_example_config(output=[[0.47], [0.012]])

    output: list[list[float]]


class Derivative(Schema):
    model_config = build_example_config(output=[0.72])

    output: list[float]


class BridgeErrorDetail(Schema):
    type: str
    message: str


class BridgeError(Schema):
    model_config = build_example_config(
        error={"type": "ModelNotFound", "message": 'There is no model "dmeo".'}
    )

    error: BridgeErrorDetail
