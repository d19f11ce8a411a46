"""Rewrites the schemas of an OpenAPI specification into the subset that client generators handle.

The schemas accept every value that they accepted before.

- Only components have titles: openapi-python-client drops a schema whose title repeats another's.
- Each union is one flat `anyOf` in a component: openapi-generator names types for nested ones
  that it never generates.
- A union has at most one array, of the union of the items: openapi-python-client serialises every
  list as the first array, and so fails on a flat `y`.
- A title differs from its schema's properties: openapi-python-client names one variable after both.
- Two properties of one object never share a union: it would define the same variables for both.
- Strings come last in a union: openapi-generator's Java would read a number as the first string.
- A default moves to the description and to `x-default`: openapi-typescript makes a property with
  a default required.
"""

import json
import re
from collections.abc import Iterable

from fastapi.openapi.constants import REF_PREFIX
from pydantic.alias_generators import to_pascal, to_snake

from gpserve.api.schema_nodes import JsonSchema

_NULL = {"type": "null"}
# These describe one use of a schema, so they stay beside the reference to it.
_ANNOTATION_KEYS = ("description", "x-default")


def simplify_schemas(specification: JsonSchema) -> None:
    """Modifies `specification` in place."""
    components: JsonSchema = specification["components"]["schemas"]
    for schema in components.values():
        _copy_repeated_unions(schema.get("properties", {}).values(), components, set())
    for name, schema in list(components.items()):
        is_ambiguous = to_snake(name) in map(to_snake, schema.get("properties", ()))
        title = f"{name}Result" if is_ambiguous else name
        components[name] = _simplify_schema(schema, name, components) | {"title": title}
    for path_item in specification["paths"].values():
        for operation in path_item.values():
            for parameter in operation.get("parameters", ()):
                parameter["schema"] = _simplify_parameter(parameter["schema"])
            name = to_pascal(operation["operationId"])
            for message in (operation.get("requestBody", {}), *operation["responses"].values()):
                for media in message.get("content", {}).values():
                    media["schema"] = _simplify_inline(media["schema"], name, components)
    used_names = _find_used_components(specification["paths"], components)
    specification["components"]["schemas"] = {name: components[name] for name in sorted(used_names)}


def _copy_repeated_unions(
    schemas: Iterable[JsonSchema], components: JsonSchema, seen_references: set[str]
) -> None:
    """Inlines every reference to a union but the first, so that it gets a component of its own."""
    for schema in schemas:
        reference = schema.get("$ref", "")
        target = components.get(reference.removeprefix(REF_PREFIX), {})
        if reference in seen_references and _is_union(target):
            schema.update(target | schema)
            del schema["$ref"]
        else:
            seen_references.add(reference)
            children = schema.get("anyOf", [schema["items"]] if "items" in schema else [])
            _copy_repeated_unions(children, components, seen_references)


def _simplify_schema(schema: JsonSchema, name: str, components: JsonSchema) -> JsonSchema:
    """`name` is the prefix of the components that are made from the schema's parts."""
    schema = _remove_keys(schema, "title")
    if (default := schema.pop("default", None)) is not None:
        sentences = (schema.get("description"), f"Default: {json.dumps(default)}.")
        schema["description"] = " ".join(filter(None, sentences))
        schema["x-default"] = default
    if "properties" in schema:
        schema["properties"] = {
            key: _simplify_inline(_remove_keys(child, "title"), name + to_pascal(key), components)
            for key, child in schema["properties"].items()
        }
    for keyword, suffix in (("items", "Item"), ("additionalProperties", "Value")):
        if isinstance(child := schema.get(keyword), dict):
            schema[keyword] = _simplify_inline(child, name + suffix, components)
    if _is_union(schema):
        members = _merge_arrays(_list_members(schema))
        members.sort(key=lambda member: member.get("type") in ("string", "null"))
        members = [_simplify_inline(member, name, components) for member in members]
        union = members[0] if len(members) == 1 else {"anyOf": members}
        return _remove_keys(schema, "anyOf", "oneOf", "discriminator") | union
    return schema


def _merge_arrays(members: list[JsonSchema]) -> list[JsonSchema]:
    """Replaces `A[] | B[]` with `(A | B)[]`."""
    arrays = [member for member in members if member.get("type") == "array"]
    if len(arrays) < 2:
        return members
    items = [leaf for array in arrays for leaf in _list_members(array["items"])]
    unique_items = [item for index, item in enumerate(items) if item not in items[:index]]
    merged = {"type": "array", "items": {"anyOf": unique_items}}
    return [merged, *(member for member in members if member not in arrays)]


def _simplify_inline(schema: JsonSchema, name: str, components: JsonSchema) -> JsonSchema:
    """Moves a union, or a schema that has a title, to a component."""
    is_choice = sum(member != _NULL for member in _merge_arrays(_list_members(schema))) > 1
    name = schema.get("title", name)
    simplified = _simplify_schema(schema, name, components)
    if not (is_choice or "title" in schema):
        return simplified
    annotations = {key: simplified.pop(key) for key in _ANNOTATION_KEYS if key in simplified}
    return {"$ref": _add_component(simplified, name, components), **annotations}


def _add_component(schema: JsonSchema, name: str, components: JsonSchema) -> str:
    """The reference to the component. `name` gets a number if another schema has that name."""
    unique_name, count = name, 1
    while unique_name in components and _remove_keys(components[unique_name], "title") != schema:
        count += 1
        unique_name = f"{name}{count}"
    components[unique_name] = schema | {"title": unique_name}
    return REF_PREFIX + unique_name


def _simplify_parameter(schema: JsonSchema) -> JsonSchema:
    """A parameter cannot be null, only absent."""
    (member,) = (member for member in _list_members(schema) if member != _NULL)
    return _remove_keys(member, "title", "description")


def _is_union(schema: JsonSchema) -> bool:
    return "anyOf" in schema or "oneOf" in schema


def _list_members(schema: JsonSchema) -> list[JsonSchema]:
    if not _is_union(schema):
        return [schema]
    members = schema.get("anyOf") or schema["oneOf"]
    return [leaf for member in members for leaf in _list_members(member)]


def _remove_keys(schema: JsonSchema, *keys: str) -> JsonSchema:
    return {key: value for key, value in schema.items() if key not in keys}


def _find_used_components(paths: JsonSchema, components: JsonSchema) -> set[str]:
    used_names: set[str] = set()
    pending = [paths]
    while pending:
        names = set(re.findall(REF_PREFIX + r"(\w+)", json.dumps(pending.pop()))) - used_names
        used_names |= names
        pending += [components[name] for name in names]
    return used_names
