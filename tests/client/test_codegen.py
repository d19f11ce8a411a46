"""The client and the command line follow from the OpenAPI document."""

import json
import runpy

import httpx
import pytest

from gpserve import Client, Model
from gpserve.cli import commands, run_command
from gpserve.client.generated import options, results
from gpserve.endpoints.generated import ENDPOINTS
from tools.codegen import ROOT, generate_sources

WIDEN_PATH = "/v1/models/{name}/widen"


def load_document():
    return json.loads((ROOT / "openapi" / "openapi.json").read_bytes())


def test_generated_modules_are_up_to_date():
    for path, expected in generate_sources(load_document()).items():
        actual = (ROOT / "service" / "gpserve" / path).read_text(encoding="utf-8")
        assert actual == expected, f"{path} is out of date: run `make openapi`"


def test_every_endpoint_has_client_method():
    renamed = {"import": "import_model", "impute_table": "impute", "show": "summary"}
    for name, endpoint in ENDPOINTS.items():
        owner = Model if "name" in endpoint.path_parameters else Client
        assert hasattr(owner, renamed.get(name, name)), name


@pytest.fixture(scope="module")
def extended_sources(tmp_path_factory):
    """The paths of the modules generated for an API with a new operation and a new plain route."""
    document = load_document()
    suggest = json.dumps(document["paths"]["/v1/models/{name}/suggest"])
    widen = suggest.replace("/SuggestOptions", "/WidenOptions").replace('/Suggestions"', '/Widths"')
    document["paths"][WIDEN_PATH] = json.loads(widen)
    schemas = document["components"]["schemas"]
    schemas["WidenOptions"] = {
        "properties": {
            "scale_factor": {"type": "number", "description": 'Up to "100%"'},
            "strict": {"type": "boolean", "x-default": False},
        }
    }
    schemas["Widths"] = {
        "properties": {"width": {"type": "array", "items": {"type": "number"}}},
        "required": ["width"],
    }
    schemas["LabelTarget"] = {
        "properties": {"version": {"type": "integer"}},
        "required": ["version"],
    }
    body = {"application/json": {"schema": {"$ref": "#/components/schemas/LabelTarget"}}}
    document["paths"]["/v1/models/{name}/labels/{label}"] = {
        "put": {
            "summary": "Label a version",
            "parameters": [
                {"name": name, "in": "path", "schema": {}} for name in ("name", "label")
            ],
            "requestBody": {"content": body},
            "responses": {"204": {}},
        }
    }
    directory = tmp_path_factory.mktemp("generated")
    paths = {}
    for path, source in generate_sources(document).items():
        paths[path] = directory / path.replace("/", "_")
        paths[path].write_text(source, encoding="utf-8")
    return paths


@pytest.fixture
def generated_methods(extended_sources, monkeypatch):
    """Registers the new endpoints, commands and types, and returns the new `ModelMethods`."""
    endpoints = runpy.run_path(extended_sources["endpoints/generated.py"])["ENDPOINTS"]
    for name in ("widen", "set_label"):
        monkeypatch.setitem(ENDPOINTS, name, endpoints[name])
    for name, command in runpy.run_path(commands.__file__)["COMMANDS"].items():
        if name not in commands.COMMANDS:
            monkeypatch.setitem(commands.COMMANDS, name, command)
    for module, path, name in (
        (options, "client/generated/options.py", "WidenOptions"),
        (results, "client/generated/results.py", "Widths"),
    ):
        monkeypatch.setattr(
            module, name, runpy.run_path(extended_sources[path])[name], raising=False
        )
    return runpy.run_path(extended_sources["client/generated/methods.py"])["ModelMethods"]


@pytest.fixture
def mock_client(monkeypatch):
    """A client of a mock service, which commands use too, and the requests that it sends."""
    requests = []

    def handle_request(request):
        requests.append(request)
        return httpx.Response(200, json={"width": [1.0, 2.0], "version": 3, "notes": []})

    def create_client(*_):
        return Client("localhost", transport=httpx.MockTransport(handle_request))

    monkeypatch.setattr("gpserve.cli.execution._create_client", create_client)
    return create_client(), requests


def test_new_operation_gets_client_method(generated_methods, mock_client):
    client, requests = mock_client
    result = generated_methods.widen(Model(client.connection, "m@3"), scale_factor=2.0)
    assert (result.width.tolist(), result.version) == ([1.0, 2.0], 3)
    assert requests[0].url.path == "/v1/models/m@3/widen"
    assert json.loads(requests[0].content) == {"scale_factor": 2.0}


def test_new_operation_gets_command(generated_methods, mock_client, capsys):
    _, requests = mock_client
    assert run_command(["widen", "m", "--scale-factor", "2", "--strict", "--format", "json"]) == 0
    assert json.loads(capsys.readouterr().out)["width"] == [1.0, 2.0]
    assert dict(requests[0].url.params) == {"scale_factor": "2", "strict": "true"}
    with pytest.raises(SystemExit):
        run_command(["widen", "--help"])
    assert 'Up to "100%"' in capsys.readouterr().out


def test_new_plain_route_gets_method_and_command(generated_methods, mock_client):
    client, requests = mock_client
    generated_methods.set_label(Model(client.connection, "m@2"), "stable", 3)
    assert run_command(["set-label", "m", "stable", "--version", "3"]) == 0
    sent = [(request.method, request.url.path, json.loads(request.content)) for request in requests]
    assert sent == [("PUT", "/v1/models/m/labels/stable", {"version": 3})] * 2
