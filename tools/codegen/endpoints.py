"""Renders the table of endpoints, which also defines the commands and their flags."""

import json

from tools.codegen.openapi import Api, Field, Route, get_parameters

# For a union, the first matching JSON type names the value in `--help`.
_METAVARS = {"integer": "N", "number": "NUMBER", "boolean": "BOOL", "array": "LIST"}


def render_endpoints(api: Api) -> str:
    return "\n".join(
        [
            '"""The endpoints of the native API, and the options for parsing a file."""',
            "",
            "from gpserve.endpoints import Endpoint, Option",
            "",
            "# fmt: off",
            "FILE_OPTIONS = (",
            *(f"    {_render_option(api, field)}," for field in api.get_file_options()),
            ")",
            "",
            "ENDPOINTS = {",
            *(_render_endpoint(api, route) for route in api.routes),
            "}",
            "# fmt: on",
        ]
    )


def _render_endpoint(api: Api, route: Route) -> str:
    operation = route.operation
    headers = {field.name.lower() for field in get_parameters(operation, "header")}
    in_query = {field.name for field in get_parameters(operation, "query")}
    in_body = {field.name for field in route.options}
    attributes = {
        "body": route.body,
        "response": route.response,
        "requires_table": any(table.required for table in route.tables),
        "is_operation": "202" in operation["responses"],
        "long_running": route.long_running,
        "writes": "idempotency-key" in headers,
        "versioned": "version" in in_query - in_body,
        "tabular": route.tabular,
        "listing_key": route.listing_key,
    }
    lines = [
        f"    {route.name!r}: Endpoint(",
        f"        {route.method!r}, {route.path!r}, {route.summary!r},",
        "        " + " ".join(f"{key}={value!r}," for key, value in attributes.items() if value),
    ]
    if route.options:
        options = (f"            {_render_option(api, field)}," for field in route.options)
        lines += ["        options=(", *options, "        ),"]
    return "\n".join([*filter(str.strip, lines), "    ),"])


def _render_option(api: Api, field: Field) -> str:
    required = ", required=True" if field.required else ""
    metavar, help_text = _select_metavar(api, field), _build_help(api, field)
    return f"Option({field.name!r}, {metavar!r}, {help_text!r}{required})"


def _select_metavar(api: Api, field: Field) -> str | None:
    """Return None for a Boolean that defaults to false, which becomes a flag with no value."""
    members = api.flatten_union(field.schema)
    types = {member.get("type", "object") for member in members}
    if types == {"boolean"} and field.schema.get("x-default") is False:
        return None
    if types == {"object"}:
        is_mapping = all("additionalProperties" in member for member in members)
        return "KEY=VALUE" if is_mapping else "JSON"
    if "string" in types:
        return field.name.upper()
    return next((_METAVARS[name] for name in _METAVARS if name in types), "VALUE")


def _build_help(api: Api, field: Field) -> str:
    """Join the description, the enumerated values and the default."""
    members = api.flatten_union(field.schema)
    items = [leaf for member in members for leaf in api.flatten_union(member.get("items", {}))]
    values = [
        str(value)
        for member in members + items
        for value in member.get("enum", [member["const"]] if "const" in member else [])
        if str(value).strip()
    ]
    sentences = [field.description] if field.description else []
    if values:
        separator = ", " if all(len(value) > 1 for value in values) else " "
        sentences.append(f"[{separator.join(values)}]")
    default = field.schema.get("x-default")
    if default is not False and default not in (None, [], {}):
        parts = default if isinstance(default, list) else [default]
        text = ",".join(part if isinstance(part, str) else json.dumps(part) for part in parts)
        sentences.append(f"Default: {text}.")
    return " ".join(sentences)
