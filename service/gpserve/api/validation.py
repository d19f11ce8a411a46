"""Validating a request against its schema, with errors that name the field, value and rule."""

import math
import reprlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from gpserve.api.json_codec import parse_object
from gpserve.api.schema_nodes import SchemaNode, build_root_node
from gpserve.errors import InvalidInput, did_you_mean
from gpserve.tables import Table, from_json

TABLE_FIELDS = ("X", "y")
_MAX_REPORTED_ERRORS = 5
# The names that other GP libraries use, in lower-case letters.
_KERNEL_SYNONYMS = {
    **dict.fromkeys(("rbf", "gaussian", "squaredexponential"), "se"),
    "exponential": "matern12",
    "rationalquadratic": "rq",
    "expsinesquared": "periodic",
    "dotproduct": "linear",
}

type FieldPath = tuple[str | int, ...]


class ParsedInputs[Options](NamedTuple):
    options: Options
    X: Table | None = None
    y: Table | None = None


def parse_json_inputs[Options: BaseModel](
    schema: type[Options], query_options: dict[str, Any], body: bytes
) -> ParsedInputs[Options]:
    if not body and (X_field := schema.model_fields.get("X")) and X_field.is_required():
        raise InvalidInput("X is missing: the body is empty. Send JSON or a file that has rows.")
    fields = parse_object(body)
    for key, value in query_options.items():
        if fields.setdefault(key, value) != value:
            raise InvalidInput(f'"{key}" differs between the query string and the body. Send one.')
    # The options are kept without the cells, which are far larger as JSON values than as tables.
    X, y = fields.get("X"), fields.get("y")
    for key in TABLE_FIELDS:
        if key in fields:
            fields[key] = None
    options = validate_fields(schema, fields)
    lacks_X = X is None and not ("X" in fields and schema.model_fields["X"].is_required())
    return ParsedInputs(
        options, None if lacks_X else from_json(X), None if y is None else from_json(y, "y")
    )


def validate_fields[Model: BaseModel](schema: type[Model], fields: dict[str, Any]) -> Model:
    try:
        # `model_validate` adds a measurable cost to a single prediction.
        return schema.__pydantic_validator__.validate_python(fields)  # type: ignore[no-any-return]
    except ValidationError as exception:
        errors = exception.errors(include_url=False)
    # A misspelt key explains the one that is missing, so it comes first.
    errors.sort(key=lambda error: error["type"] != "extra_forbidden")
    errors_by_path: dict[FieldPath, ErrorDetails] = {}
    for error in errors[: 4 * _MAX_REPORTED_ERRORS]:
        path = _locate_error(error, fields)
        # pydantic counts only a list's valid items, so an invalid one can also make it too short.
        if error["type"] != "too_short" or all(p[: len(path)] != path for p in errors_by_path):
            errors_by_path.setdefault(path, error)
    root = build_root_node(schema)
    sentences = [_describe_error(error, path, root) for path, error in errors_by_path.items()]
    raise InvalidInput(" ".join(sentences[:_MAX_REPORTED_ERRORS]))


def describe_parameter_errors(errors: Sequence[ErrorDetails]) -> str:
    """For FastAPI's own validation, whose locations start with "query", "path" or "body"."""
    return " ".join(
        _describe_error(error, error["loc"][1:2], build_root_node())
        for error in errors[:_MAX_REPORTED_ERRORS]
    )


def describe_unknown_key(key: str, valid_keys: list[str], container: str = "") -> str:
    hint = did_you_mean(key[:100], valid_keys)
    if not hint:
        hint = f" The valid keys are {', '.join(valid_keys)}." if valid_keys else " Leave it out."
    return f'Unknown key "{key[:100]}"{container and " in " + container}.{hint}'


def _locate_error(error: ErrorDetails, value: Any) -> FieldPath:
    """The error's path in the request, without the tags that pydantic gives a union's members."""
    path = []
    for key in error["loc"]:
        is_index = isinstance(value, list) and isinstance(key, int) and key < len(value)
        if is_index or (isinstance(value, dict) and key in value):
            path.append(key)
            value = value[key]
    return (*path, error["loc"][-1]) if error["type"] == "missing" else tuple(path)


def _format_path(path: FieldPath) -> str:
    parts = (f"[{key}]" if isinstance(key, int) else f".{key[:100]}" for key in path)
    return "".join(parts).removeprefix(".")


def _describe_error(error: ErrorDetails, path: FieldPath, node: SchemaNode) -> str:
    error_type, value, field = error["type"], error["input"], _format_path(path) or "The request"
    if error_type == "extra_forbidden":
        for key in path[:-1]:
            node = node.get_child(key)
        return describe_unknown_key(str(path[-1]), node.list_properties(), _format_path(path[:-1]))
    if error_type == "missing":
        return f"{field} is missing, and it is required."
    if error_type == "union_tag_not_found":
        return f'{field} has no "type", and it is required.'
    rule = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    context = error.get("ctx", {})
    choices = context.get("expected") or context.get("expected_tags") or ""
    if error_type == "union_tag_invalid":
        field, value, rule = f"{field}.type", context["tag"], f"it should be one of {choices}"
    elif error_type == "string_pattern_mismatch" and path[-1] == "name":
        rule = 'a name is up to 100 letters, digits, "_", "." or "-", the first a letter or digit'
    elif error_type == "model_type":  # pydantic would name the Python class.
        rule = "it should be an object"
    elif isinstance(value, float) and not math.isfinite(value):
        rule = "it should be a finite number"
    elif error_type in ("greater_than_equal", "less_than_equal"):
        (limit,) = context.values()  # pydantic would write all the digits of 1e100.
        rule = f"it should be at {'least' if 'ge' in context else 'most'} {limit:.16g}"
    hint = _suggest_choice(value[:100], choices.split("'")[1::2]) if isinstance(value, str) else ""
    return f"{field} is {reprlib.repr(value)}, but {rule[0].lower()}{rule[1:]}.{hint}"


def _suggest_choice(value: str, choices: list[str]) -> str:
    synonym = _KERNEL_SYNONYMS.get("".join(filter(str.isalpha, value.casefold())))
    return did_you_mean(synonym if synonym in choices else value, choices)
