"""Renders the client's types: a TypedDict of each method's options, and the result dataclasses."""

import pkgutil
from functools import cache
from importlib import import_module

from gpserve import schemas
from tools.codegen.openapi import Api, Field, Node, Route, get_schema_name

_SCALAR_TYPES = {"integer": "int", "number": "float", "boolean": "bool", "string": "str"}
# The `Result` base class declares these.
_COMMON_RESULT_FIELDS = ("version", "notes")

OPTION_IMPORTS = """
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Required, TypedDict, Unpack

from numpy.typing import ArrayLike
from pydantic import BaseModel

from gpserve.client.tables import Data
"""


def render_options(api: Api) -> str:
    classes = [_render_typed_dict(api, "FileOptions", api.get_file_options())]
    for route in api.routes:
        if options := get_keyword_options(route):
            classes.append(_render_typed_dict(api, get_options_class_name(route), options))
    docstring = '"""The keyword options of each method. The service validates them."""'
    return "\n".join([docstring, OPTION_IMPORTS, *classes])


def render_results(api: Api) -> str:
    names = dict.fromkeys(str(route.response) for route in api.routes if returns_arrays(api, route))
    return "\n".join(
        [
            '"""The results that contain NumPy arrays. Each has the fields of its response."""',
            "",
            "from dataclasses import dataclass",
            "from typing import Any",
            "",
            "from gpserve.client.results import Array, ArrayColumns, ArrayTable, OptionalArray",
            "from gpserve.client.results import Result",
            render_schema_imports(excluded=set(names)),
            *(_render_dataclass(api, name) for name in names),
        ]
    )


def render_schema_imports(excluded: set[str]) -> str:
    """Import every schema class. Ruff then removes the unused imports."""
    modules = _find_schema_modules().items()
    return "\n".join(
        f"from {module} import {name}" for name, module in modules if name not in excluded
    )


def get_positional_options(route: Route) -> list[Field]:
    """A method without tables takes its required options first, as in `design(bounds)`."""
    return [] if route.tables else [field for field in route.options if field.required]


def get_keyword_options(route: Route) -> list[Field]:
    return [field for field in route.options if field not in get_positional_options(route)]


def get_options_class_name(route: Route) -> str:
    return route.name.title().replace("_", "") + "Options"


def get_class_name(schema_name: str) -> str:
    """FastAPI appends -Input or -Output if a schema differs between requests and responses."""
    return schema_name.partition("-")[0]


def returns_arrays(api: Api, route: Route) -> bool:
    """Whether the response has numeric arrays. Otherwise the client returns its pydantic model."""
    if route.response is None or route.response == "binary":
        return False
    return any(_is_array(api, field.schema) for field in api.get_fields(route.response))


def render_option_type(api: Api, schema: Node) -> str:
    if _is_table(api, schema):
        return "Data"
    types = []
    for member in api.flatten_union(schema):
        if "$ref" in member:
            types += ["Mapping[str, Any]", "BaseModel"]
        elif "enum" in member or "const" in member:
            types.append(f"Literal{member.get('enum') or [member['const']]!r}")
        elif member.get("type") == "array" and _is_array(api, member):
            types.append("ArrayLike")
        elif member.get("type") == "array":
            types.append(f"Sequence[{render_option_type(api, member.get('items', {}))}]")
        elif member.get("type") == "object":
            types.append(f"Mapping[str, {render_option_type(api, _get_value_schema(member))}]")
        else:
            types.append(_SCALAR_TYPES.get(member.get("type", ""), "Any"))
    return _join_union(api, types, schema)


def render_docstring(text: str) -> str:
    return '"""' + text.replace("\\", "\\\\").replace('"', "'") + '"""'


def _render_typed_dict(api: Api, name: str, fields: list[Field]) -> str:
    lines = [f"class {name}(TypedDict, total=False):"]
    for field in fields:
        annotation = render_option_type(api, field.schema)
        lines += _render_field(field, f"Required[{annotation}]" if field.required else annotation)
    return "\n".join(lines)


def _render_dataclass(api: Api, name: str) -> str:
    lines = [
        "@dataclass(frozen=True, eq=False, kw_only=True)",
        f"class {get_class_name(name)}(Result):",
    ]
    for field in api.get_fields(name):
        if field.name not in _COMMON_RESULT_FIELDS:
            lines += _render_field(field, _render_result_annotation(api, field))
    return "\n".join(lines)


def _render_field(field: Field, annotation: str) -> list[str]:
    docstring = [f"    {render_docstring(field.description)}"] if field.description else []
    return [f"    {field.name}: {annotation}", *docstring]


def _render_result_annotation(api: Api, field: Field) -> str:
    """Return the type of a result field, followed by its default if it is optional."""
    if not _is_array(api, field.schema):
        annotation = _render_result_type(api, field.schema)
        if field.required:
            return annotation
        return f"{annotation.removesuffix(' | None')} | None = None"
    if not field.required:
        return "OptionalArray = None"
    if _is_table(api, field.schema):
        return "ArrayTable"
    is_mapping = all(member.get("type") == "object" for member in api.flatten_union(field.schema))
    return "ArrayColumns" if is_mapping else "Array"


def _render_result_type(api: Api, schema: Node) -> str:
    types = []
    for member in api.flatten_union(schema):
        if "$ref" in member:
            types.append(get_class_name(get_schema_name(member)))
        elif member.get("type") == "array":
            types.append(f"list[{_render_result_type(api, member.get('items', {}))}]")
        elif member.get("type") == "object":
            types.append(f"dict[str, {_render_result_type(api, _get_value_schema(member))}]")
        else:
            types.append(_SCALAR_TYPES.get(member.get("type", ""), "Any"))
    return _join_union(api, types, schema)


def _join_union(api: Api, types: list[str], schema: Node) -> str:
    is_nullable = {"type": "null"} in api.resolve_reference(schema).get("anyOf", ())
    return " | ".join(dict.fromkeys([*types, *(["None"] if is_nullable else [])]))


def _is_array(api: Api, schema: Node) -> bool:
    """Whether `schema` contains a list whose items may be numbers, Booleans or untyped cells."""
    for member in api.flatten_union(schema):
        if member.get("type") == "object" and _is_array(api, _get_value_schema(member)):
            return True
        if member.get("type") == "array":
            items = member.get("items", {})
            types = {item.get("type") for item in api.flatten_union(items) if "$ref" not in item}
            if types & {"number", "integer", "boolean", None} or _is_array(api, items):
                return True
    return False


def _is_table(api: Api, schema: Node) -> bool:
    """Whether `schema` is a `JsonTable`."""
    arrays = (member for member in api.flatten_union(schema) if "items" in member)
    items = (item for array in arrays for item in api.flatten_union(array["items"]))
    return any(item.get("title") == "TableRecord" for item in items)


def _get_value_schema(mapping: Node) -> Node:
    values = mapping.get("additionalProperties")
    return values if isinstance(values, dict) else {}


@cache
def _find_schema_modules() -> dict[str, str]:
    """Map the name of each class in `gpserve.schemas` to the name of its module."""
    modules = pkgutil.iter_modules(schemas.__path__, f"{schemas.__name__}.")
    return {
        name: module.name
        for module in modules
        for name, value in vars(import_module(module.name)).items()
        if isinstance(value, type) and value.__module__ == module.name
    }
