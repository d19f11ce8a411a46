"""Renders the methods of `Client` and `Model` that only send a request and decode its response."""

from gpserve.endpoints import MODEL_PATH
from tools.codegen.annotations import (
    OPTION_IMPORTS,
    get_class_name,
    get_keyword_options,
    get_options_class_name,
    get_positional_options,
    render_docstring,
    render_option_type,
    render_schema_imports,
    returns_arrays,
)
from tools.codegen.openapi import Api, Route, get_parameters

# `Client` and `Model` implement these themselves, because they change state or convert a result.
_CUSTOM_METHODS = {
    *("train", "import", "models", "impute_table", "job", "cancel"),
    *("show", "observe", "impute", "versions", "export", "delete"),
}


def render_methods(api: Api) -> str:
    routes = [route for route in api.routes if route.name not in _CUSTOM_METHODS]
    model_routes = [route for route in routes if route.path.startswith(MODEL_PATH)]
    results = {get_class_name(str(r.response)) for r in routes if returns_arrays(api, r)}
    options = [get_options_class_name(route) for route in routes if get_keyword_options(route)]
    return "\n".join(
        [
            '"""The base classes of `Client` and `Model`, with a typed method per endpoint."""',
            OPTION_IMPORTS,
            "from gpserve.client.connection import ProgressCallback",
            f"from gpserve.client.generated.options import {', '.join(options)}",
            f"from gpserve.client.generated.results import {', '.join(sorted(results))}",
            "from gpserve.client.resource import Resource",
            "from gpserve.client.results import parse_response",
            render_schema_imports(excluded={*results, *options}),
            "class ClientMethods(Resource):",
            *(_render_method(api, route) for route in routes if route not in model_routes),
            "class ModelMethods(Resource):",
            *(_render_method(api, route) for route in model_routes),
        ]
    )


def _render_method(api: Api, route: Route) -> str:
    call = f"self._call_endpoint({', '.join(_render_call_arguments(api, route))})"
    if route.response is None:
        return_type, statement = "None", call
    elif route.response == "binary":
        return_type, statement = "bytes", f"return {call}.content"
    else:
        return_type = get_class_name(route.response)
        if returns_arrays(api, route):
            decoded = f"{return_type}.from_response(response)"
        else:
            decoded = f"parse_response({return_type}, response)"
        statement = f"response = {call}\n        return {decoded}"
    return (
        f"    def {route.name}({', '.join(_render_parameters(api, route))}) -> {return_type}:\n"
        f"        {render_docstring(route.summary + '.')}\n"
        f"        {statement}"
    )


def _render_parameters(api: Api, route: Route) -> list[str]:
    parameters = ["self", *(f"{name}: str" for name in _get_path_parameters(route))]
    for field in get_positional_options(route):
        parameters.append(f"{field.name}: {render_option_type(api, field.schema)}")
    parameters += [f"{t.name}: Data{'' if t.required else ' = None'}" for t in route.tables]
    if route.long_running:
        parameters += ["*", "progress: ProgressCallback | None = None"]
    if get_keyword_options(route):
        parameters.append(f"**options: Unpack[{get_options_class_name(route)}]")
    return parameters


def _render_call_arguments(api: Api, route: Route) -> list[str]:
    entries = [f"{field.name!r}: {field.name}" for field in get_positional_options(route)]
    entries += ["**options"] if get_keyword_options(route) else []
    options = "options" if entries == ["**options"] else f"{{{', '.join(entries)}}}"
    arguments = [repr(route.name), options, *(table.name for table in route.tables)]
    arguments += ["progress=progress"] if route.long_running else []
    arguments += ["returns_arrays=True"] if route.tabular and returns_arrays(api, route) else []
    return arguments + [f"{name}={name}" for name in _get_path_parameters(route)]


def _get_path_parameters(route: Route) -> list[str]:
    """Return the path parameters other than the model's name, which `Model` supplies."""
    return [field.name for field in get_parameters(route.operation, "path") if field.name != "name"]
