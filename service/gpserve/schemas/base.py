"""The types that all request and response schemas share."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, WithJsonSchema

# Squares and products of numbers within these bounds stay inside float64.
LARGEST = 1e100
SMALLEST = 1e-100
MODEL_NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,99}$"

Number = Annotated[float, Field(ge=-LARGEST, le=LARGEST, strict=True)]
Positive = Annotated[float, Field(ge=SMALLEST, le=LARGEST, strict=True)]
NonNegative = Annotated[float, Field(ge=0, le=LARGEST, strict=True)]
Probability = Annotated[float, Field(gt=0, lt=1)]
Folds = Annotated[int, Field(ge=2, le=10**9)]
Seed = Annotated[int, Field(ge=0, le=2**53)]

_CELL = {
    "title": "TableCell",
    "anyOf": [{"type": name} for name in ("number", "string", "boolean", "null")],
}
_CELLS = {"type": "array", "items": _CELL}
_RECORD = {"title": "TableRecord", "type": "object", "additionalProperties": _CELL}

# Cells are checked by `gpserve.tables`, which is faster and can name the invalid cell.
type JsonTable = Annotated[
    Any,
    WithJsonSchema(
        {
            "anyOf": [
                {"type": "array", "items": _CELLS},
                _CELLS,
                {"type": "array", "items": _RECORD},
                {"title": "TableColumns", "type": "object", "additionalProperties": _CELLS},
            ]
        }
    ),
]

# One number per point for a single target, one row per point for several.
PerPoint = list[float] | list[list[float]]


class Schema(BaseModel):
    """An immutable message that rejects unknown keys and numbers that are not finite."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )


class ResponseSchema(Schema):
    version: int | None = None
    """The version of the model that was used; null if no stored model was."""
    notes: list[str] = Field(default_factory=list)
    """What the service did beyond what was requested."""


def build_example_config(**fields: Any) -> ConfigDict:
    """The configuration that puts this example into the OpenAPI specification."""
    return ConfigDict(json_schema_extra={"examples": [fields]})
