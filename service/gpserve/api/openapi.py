"""Additions to the OpenAPI specification that FastAPI generates.

FastAPI documents only the bodies that it parses itself. A route that reads its own, because it may
be a file or too large for the event loop, declares it with these functions in `openapi_extra`.
"""

from collections.abc import Sequence
from importlib.metadata import version
from typing import Any, cast

from fastapi.openapi.constants import REF_PREFIX, REF_TEMPLATE
from fastapi.openapi.utils import get_openapi
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema
from starlette.routing import BaseRoute

from gpserve.api.media_types import BINARY, FORM, JSON, NPZ
from gpserve.api.schema_nodes import JsonSchema, SchemaNode, build_root_node
from gpserve.api.schema_simplification import simplify_schemas
from gpserve.api.validation import TABLE_FIELDS
from gpserve.tables import CSV, PARQUET, TSV, XLSX

_TEXT, _FILE = {"type": "string"}, {"type": "string", "format": "binary"}
_FORM = {"title": "FileUpload", "type": "object", "properties": {"file": _FILE}}
BINARY_CONTENT: JsonSchema = {BINARY: {"schema": _FILE}}
FORM_CONTENT: JsonSchema = {FORM: {"schema": _FORM | {"required": ["file"]}}}
# openapi-generator imports the form's class, but generates it only if a media type other than
# exactly "multipart/form-data" uses it.
MODEL_REQUEST_CONTENT: JsonSchema = {
    **BINARY_CONTENT,
    **FORM_CONTENT,
    f"{FORM}; charset=utf-8": FORM_CONTENT[FORM],
}
TABLE_REQUEST_CONTENT: JsonSchema = {
    CSV: {"schema": _TEXT, "example": "x1,y\n0,0.1\n1,0.8\n2.5,0.7\n"},
    TSV: {"schema": _TEXT, "example": "x1\ty\n0\t0.1\n1\t0.8\n2.5\t0.7\n"},
    PARQUET: {"schema": _FILE},
    XLSX: {"schema": _FILE},
    **FORM_CONTENT,
}
METADATA_HEADERS: JsonSchema = {
    f"GPServe-{name}": {"description": f"With a file: {text}", "schema": _TEXT}
    for name, text in (("Version", "`version`"), ("Seed", "`seed`"), ("Notes", "`notes`, as JSON"))
}
TABLE_RESPONSE: JsonSchema = {
    "content": {CSV: {"schema": _TEXT}, TSV: {"schema": _TEXT}}
    | {PARQUET: {"schema": _FILE}, NPZ: {"schema": _FILE}},
    "headers": METADATA_HEADERS,
}

# Building JSON Schemas is slow, so routes refer to these models by name until it is needed.
_referenced_models: dict[str, type[BaseModel]] = {}
_QUERY_MODELS_KEY = "x-query-models"


def describe_content(model: type[BaseModel], media_type: str = JSON) -> JsonSchema:
    _referenced_models[model.__name__] = model
    return {media_type: {"schema": {"$ref": REF_PREFIX + model.__name__}}}


def describe_body(content: JsonSchema) -> JsonSchema:
    return {"requestBody": {"required": True, "content": content}}


def describe_header(name: str, description: str, value_type: str = "string") -> JsonSchema:
    parameter = {"name": name, "in": "header", "description": description}
    return {"parameters": [parameter | {"schema": {"type": value_type}}]}


def describe_query_options(models: Sequence[type[BaseModel]]) -> JsonSchema:
    """Declares the fields of `models`, apart from tables, as query parameters."""
    _referenced_models.update({model.__name__: model for model in models})
    return {_QUERY_MODELS_KEY: [model.__name__ for model in models]}


def generate_specification(routes: Sequence[BaseRoute]) -> dict[str, Any]:
    specification = get_openapi(
        title="gpserve",
        version=version("gpserve"),
        description="Gaussian-process regression as a service.",
        routes=routes,
        separate_input_output_schemas=False,
    )
    components = specification["components"]
    models = _referenced_models.values()
    _, schemas = models_json_schema([(m, "validation") for m in models], ref_template=REF_TEMPLATE)
    components["schemas"] |= schemas["$defs"]
    basic = {"type": "http", "scheme": "basic", "description": "Any user name."}
    components["securitySchemes"]["basic"] = basic
    for path_item in specification["paths"].values():
        for operation in path_item.values():
            _complete_operation(operation)
    simplify_schemas(specification)
    return specification


def _complete_operation(operation: JsonSchema) -> None:
    if "security" in operation:  # The empty alternative is a server without a key.
        operation["security"] += [{"basic": []}, {}]
    for name in operation.pop(_QUERY_MODELS_KEY, ()):
        operation["parameters"] += _describe_query_parameters(_referenced_models[name])
    if body := operation.get("requestBody", {}).get("content", {}).get(JSON):
        # Without an example here, Swagger UI would invent one from the schema.
        model = _referenced_models.get(body["schema"].get("$ref", "").removeprefix(REF_PREFIX))
        if model:
            extra = cast(JsonSchema, model.model_config["json_schema_extra"])
            body["example"] = extra["examples"][0]
    responses = operation["responses"]
    if JSON in responses.get("422", {}).get("content", {}):
        del responses["422"]  # FastAPI's own format, which no route returns.


def _describe_query_parameters(model: type[BaseModel]) -> list[JsonSchema]:
    root = build_root_node(model)
    return [
        {
            "name": name,
            "in": "query",
            "description": field.description or "",
            "schema": _describe_query_value(root.get_child(name)),
        }
        for name, field in model.model_fields.items()
        if name not in TABLE_FIELDS
    ]


def _describe_query_value(node: SchemaNode) -> JsonSchema:
    """A scalar or an array of scalars keeps its type. Any other value is sent as text.

    There are no defaults or objects, which Swagger UI would fill in and send beside the body.
    """
    alternatives = [schema for schema in node.alternatives if schema.get("type") != "null"]
    if len(alternatives) != 1 or node.allows_type("object"):
        return dict(_TEXT)
    if node.allows_type("array"):
        return {"type": "array", "items": _describe_query_value(node.get_child(0))}
    excluded_keys = ("default", "description", "title")
    return {key: value for key, value in alternatives[0].items() if key not in excluded_keys}
