"""The types that a JSON Schema allows at one position in a request."""

from dataclasses import dataclass
from functools import cache
from typing import Any

from pydantic import BaseModel

type JsonSchema = dict[str, Any]


@dataclass(frozen=True)
class SchemaNode:
    """The alternatives at one position, with unions flattened and references resolved."""

    alternatives: tuple[JsonSchema, ...]
    definitions: JsonSchema

    def allows_type(self, *types: str) -> bool:
        return any(schema.get("type") in types for schema in self.alternatives)

    def list_properties(self) -> list[str]:
        keys = (key for schema in self.alternatives for key in schema.get("properties", ()))
        return list(dict.fromkeys(keys))

    def get_child(self, key: str | int) -> SchemaNode:
        """The node of an object's value, or of an array's item."""
        if isinstance(key, int):
            children = [(s.get("prefixItems") or [s.get("items")])[0] for s in self.alternatives]
        else:
            children = [
                schema.get("properties", {}).get(key, schema.get("additionalProperties"))
                for schema in self.alternatives
            ]
        return _resolve_node([c for c in children if isinstance(c, dict)], self.definitions)


@cache
def build_root_node(*models: type[BaseModel]) -> SchemaNode:
    """The node of an object that may hold the keys of any of these models."""
    schemas = [model.model_json_schema() for model in models]
    definitions = {name: s for schema in schemas for name, s in schema.get("$defs", {}).items()}
    return _resolve_node(schemas, definitions)


def _resolve_node(pending: list[JsonSchema], definitions: JsonSchema) -> SchemaNode:
    alternatives = []
    while pending:
        schema = pending.pop(0)
        if "$ref" in schema:
            pending.append(definitions[schema["$ref"].rpartition("/")[2]])
        elif members := schema.get("anyOf") or schema.get("oneOf"):
            pending.extend(members)
        else:
            alternatives.append(schema)
    return SchemaNode(tuple(alternatives), definitions)
