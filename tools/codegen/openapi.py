"""The native routes of an OpenAPI document, with their options and response schemas."""

from dataclasses import dataclass
from typing import Any

from gpserve.operations.registry import OPERATIONS

type Node = dict[str, Any]

_JSON, _BINARY = "application/json", "application/octet-stream"
_TABLE_FIELDS = ("X", "y")
# A route is named after the last segment of its path, with these exceptions.
_NAMES = {
    "POST /v1/models": "train",
    "GET /v1/models/{name}": "show",
    "DELETE /v1/models/{name}": "delete",
    "POST /v1/models/{name}/observations": "observe",
    "POST /v1/impute": "impute_table",
    "GET /v1/jobs/{id}": "job",
    "DELETE /v1/jobs/{id}": "cancel",
}
# If the last segment is a parameter, the name starts with a verb, as in `set_alias`.
_VERBS = {"GET": "get", "PUT": "set", "DELETE": "delete"}
# Only the client's job polling requests this route.
_INTERNAL_ROUTE = "GET /v1/jobs/{id}/result"


@dataclass(frozen=True)
class Field:
    name: str
    schema: Node
    required: bool

    @property
    def description(self) -> str:
        """Return the description without the sentence that states the default."""
        text = self.schema.get("description", "")
        if "x-default" in self.schema:
            text = text.rpartition("Default: ")[0]
        return " ".join(text.split())


@dataclass(frozen=True)
class Route:
    name: str
    method: str
    path: str
    operation: Node
    """The OpenAPI Operation Object."""
    body: str | None
    tables: list[Field]
    options: list[Field]
    response: str | None
    """The name of the response schema, "binary", or None for no content."""
    tabular: bool
    listing_key: str | None

    @property
    def summary(self) -> str:
        return str(self.operation["summary"]).rstrip(".")

    @property
    def long_running(self) -> bool:
        return any(
            spec.long_running and (spec.method, spec.path) == (self.method, self.path)
            for spec in OPERATIONS.values()
        )


class Api:
    def __init__(self, document: Node) -> None:
        self._schemas: dict[str, Node] = document["components"]["schemas"]
        self.routes = [
            self._read_route(method.upper(), path, operation)
            for path, operations in document["paths"].items()
            for method, operation in operations.items()
            if path.startswith("/v1/") and f"{method.upper()} {path}" != _INTERNAL_ROUTE
        ]
        if len({route.name for route in self.routes}) < len(self.routes):
            raise ValueError(f"Two routes get the same name. Add one to _NAMES in {__file__}.")

    def get_fields(self, schema_name: str) -> list[Field]:
        schema = self._schemas[schema_name]
        required = schema.get("required", ())
        return [Field(name, node, name in required) for name, node in schema["properties"].items()]

    def get_file_options(self) -> list[Field]:
        """Return the query parameters of `columns` that are not fields of its JSON body."""
        (route,) = (route for route in self.routes if route.name == "columns")
        body_fields = {option.name for option in route.options}
        parameters = get_parameters(route.operation, "query")
        return [field for field in parameters if field.name not in body_fields]

    def resolve_reference(self, schema: Node) -> Node:
        return self._schemas[get_schema_name(schema)] if "$ref" in schema else schema

    def flatten_union(self, schema: Node) -> list[Node]:
        """Return the non-null members of a union. A reference to an object stays a reference."""
        if "$ref" in schema:
            target = self.resolve_reference(schema)
            return [schema] if "properties" in target else self.flatten_union(target)
        if members := schema.get("anyOf") or schema.get("oneOf"):
            return [leaf for member in members for leaf in self.flatten_union(member)]
        if isinstance(schema.get("type"), list):
            return [{"type": name} for name in schema["type"] if name != "null"]
        return [] if schema.get("type") == "null" else [schema]

    def _read_route(self, method: str, path: str, operation: Node) -> Route:
        request_content = operation.get("requestBody", {}).get("content", {})
        body: str | None
        if _JSON in request_content:
            (request_schema,) = self.flatten_union(request_content[_JSON]["schema"])
            fields = self.get_fields(get_schema_name(request_schema))
            body = "table" if any(field.name == "X" for field in fields) else "json"
        else:
            # The version is part of the model reference, as in `name@3`.
            fields = [f for f in get_parameters(operation, "query") if f.name != "version"]
            body = "binary" if _BINARY in request_content else None
        content = operation["responses"][min(operation["responses"])].get("content", {})
        response = "binary" if content else None
        if "$ref" in content.get(_JSON, {}).get("schema", {}):
            response = get_schema_name(content[_JSON]["schema"])
        listing_key = None
        if response and any(field.name == "after" for field in fields):
            listing_key = path.rpartition("/")[2]
            fields = [field for field in fields if field.name not in ("limit", "after")]
        return Route(
            name=_derive_name(method, path),
            method=method,
            path=path,
            operation=operation,
            body=body,
            tables=[field for field in fields if field.name in _TABLE_FIELDS],
            options=[field for field in fields if field.name not in _TABLE_FIELDS],
            response=response,
            tabular="text/csv" in content,
            listing_key=listing_key,
        )


def get_parameters(operation: Node, location: str) -> list[Field]:
    """Return the parameters in `location`, which is "path", "query" or "header"."""
    return [
        Field(
            parameter["name"],
            {"description": parameter.get("description", ""), **_get_schema(parameter)},
            parameter.get("required", False),
        )
        for parameter in operation.get("parameters", ())
        if parameter["in"] == location
    ]


def _get_schema(parameter: Node) -> Node:
    """An optional parameter may be None, which leaves it out."""
    schema: Node = parameter["schema"]
    return schema if parameter.get("required") else {"anyOf": [schema, {"type": "null"}]}


def get_schema_name(reference: Node) -> str:
    return str(reference["$ref"]).rpartition("/")[2]


def _derive_name(method: str, path: str) -> str:
    if name := _NAMES.get(f"{method} {path}"):
        return name
    segment = path.rpartition("/")[2].replace("-", "_")
    return f"{_VERBS[method]}_{segment[1:-1]}" if segment.startswith("{") else segment
