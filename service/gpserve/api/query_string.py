"""Options in a query string or a form, converted to the JSON values that they represent.

    outputs=mean,variance   or   outputs=mean&outputs=variance          a list
    kernel.type=se&kernel.lengthscale=2                                 an object
    kernel={"type": "se"}   or   ignore=["weight, kg"]                  any list or object, as JSON

The schema decides how a text is parsed, so `target=2024` names a column and `seed=7` is a number.
"""

from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl

from pydantic import BaseModel
from pydantic_core import from_json

from gpserve.api.schema_nodes import SchemaNode, build_root_node
from gpserve.api.validation import TABLE_FIELDS, describe_unknown_key
from gpserve.errors import InvalidInput

_MAX_KEY_DEPTH = 8


def split_query_string(query_string: bytes) -> list[tuple[str, str]]:
    try:
        return parse_qsl(query_string.decode(), keep_blank_values=True, errors="strict")
    except UnicodeDecodeError:
        raise InvalidInput("The query string is not UTF-8. Percent-encode it as that.") from None


def parse_options(pairs: list[tuple[str, str]], *models: type[BaseModel]) -> dict[str, Any]:
    """The options in `pairs`, each of which must be a field of one of `models`."""
    root = build_root_node(*models)
    valid_keys = [key for key in root.list_properties() if key not in TABLE_FIELDS]
    texts_by_key: dict[str, list[str]] = {}
    for key, text in pairs:
        if (field := key.partition(".")[0]) not in valid_keys:
            raise InvalidInput(describe_unknown_key(field, valid_keys, "the query string"))
        texts_by_key.setdefault(key, []).append(text)
    options: dict[str, Any] = {}
    for key, texts in texts_by_key.items():
        parent, node, remainder = options, root, key
        for _ in range(_MAX_KEY_DEPTH):
            head, tail = _split_key(remainder, node)
            if tail is None:
                break
            parent, node, remainder = parent.setdefault(head, {}), node.get_child(head), tail
            if not isinstance(parent, dict):
                break
        if not isinstance(parent, dict) or remainder in parent:
            raise InvalidInput(
                f'"{key}" is given both whole and in parts. Use parts alone, as in '
                "kernel.type=se&kernel.lengthscale=2."
            )
        parent[remainder] = _parse_value(key, texts, node.get_child(remainder))
    return options


def build_repeated_key_error(key: str, count: int) -> InvalidInput:
    return InvalidInput(f'"{key}" is given {count} times, but takes one value.')


def _split_key(key: str, node: SchemaNode) -> tuple[str, str | None]:
    """The part of `key` that belongs to `node`, and the rest, if there is any."""
    if node.list_properties():
        head, dot, tail = key.partition(".")
        return head, tail if dot else None
    # A mapping's keys are column names, which may hold dots, as in constraints.Sepal.Width.min.
    head, dot, tail = key.rpartition(".")
    return (head, tail) if dot and tail in node.get_child(head).list_properties() else (key, None)


def _parse_value(key: str, texts: list[str], node: SchemaNode) -> object:
    text = texts[0]
    if len(texts) > 1:
        if node.alternatives and not node.allows_type("array"):
            raise build_repeated_key_error(key, len(texts))
        return [_parse_value(key, [text], node.get_child(0)) for text in texts]
    if text.startswith(("{", "[")) and node.allows_type("object", "array"):
        try:
            return from_json(text)
        except ValueError as error:
            if text.startswith("{") and node.allows_type("object"):
                raise InvalidInput(f'"{key}" is not valid JSON: {error}.') from None
    if node.allows_type("array") and ("," in text or not node.allows_type("string", "number")):
        item_node = node.get_child(0)
        return [_parse_scalar(item.strip(), item_node) for item in text.split(",") if text]
    return _parse_scalar(text, node)


def _parse_scalar(text: str, node: SchemaNode) -> str | float:
    if node.allows_type("number", "integer"):
        for number_type in (int, float):
            with suppress(ValueError):
                return number_type(text.replace("e ", "e+"))  # An unescaped "+" arrives as a space.
    return text
