import json
import re
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
from openapi_spec_validator import validate

ROOT = Path(__file__).parents[2]
DEMO = {"name": "demo", "X": [[0.0], [1.0], [2.5]], "y": [0.1, 0.8, 0.7]}


@pytest.fixture(scope="module")
def specification(http):
    return http.get("/openapi.json").json()


def test_the_committed_specification_is_current(specification):
    committed = json.loads((ROOT / "openapi" / "openapi.json").read_text())
    assert committed == specification, "run `make openapi`"
    validate(specification)


def test_every_json_message_has_an_example_that_fits_its_schema(specification):
    components = specification["components"]
    messages = {
        json.dumps(content)
        for operation in list_operations(specification)
        for message in (operation.get("requestBody", {}), *operation["responses"].values())
        for media_type, content in message.get("content", {}).items()
        if media_type.endswith("json")
    }
    assert len(messages) > 40
    for content in map(json.loads, messages):
        (example,) = components["schemas"][content["schema"]["$ref"].split("/")[-1]]["examples"]
        validator = jsonschema.Draft202012Validator(content["schema"] | {"components": components})
        validator.validate(example)
        assert content.get("example", example) == example


def list_operations(specification):
    return [operation for path in specification["paths"].values() for operation in path.values()]


def iterate_subschemas(schema):
    children = [*schema.get("properties", {}).values(), *schema.get("anyOf", ())]
    children += [schema.get("items"), schema.get("additionalProperties")]
    for child in children:
        if isinstance(child, dict):
            yield child
            yield from iterate_subschemas(child)


def test_schemas_use_only_constructs_that_generators_support(specification):
    schemas = specification["components"]["schemas"]
    assert "oneOf" not in json.dumps(specification)
    for name, schema in schemas.items():
        assert schema["title"] in (name, f"{name}Result")
        assert sum(member.get("type") == "array" for member in schema.get("anyOf", ())) <= 1, name
        for member in schema.get("anyOf", ()):
            assert "anyOf" not in schemas.get(member.get("$ref", "").split("/")[-1], member)
        for child in iterate_subschemas(schema):
            assert not child.keys() & {"title", "default"}, name
            assert sum(m != {"type": "null"} for m in child.get("anyOf", ())) <= 1, name


def test_operation_ids_are_unique_verb_phrases(specification):
    ids = [operation["operationId"] for operation in list_operations(specification)]
    assert len(set(ids)) == len(ids)
    assert all(re.fullmatch(r"[a-z]+(_[a-z]+)+", name) for name in ids)


def test_the_docs_page_loads_nothing_from_another_host(http):
    page = http.get("/docs").text
    sources = re.findall(r'(?:src|href)="([^"]+)"', page)
    assert len(sources) == 3 and '"validatorUrl": null' in page
    for source in sources:
        assert source.startswith("swagger/") and http.get(source).is_success


def test_the_manual_lists_the_native_routes(specification):
    listed = re.findall(r"^\| `(\w+) (/v1\S+)`", (ROOT / "docs" / "api.md").read_text(), re.M)
    paths = specification["paths"]
    native = {(verb.upper(), path) for path in paths for verb in paths[path] if "/v1/" in path}
    assert set(listed) == native


def test_schemathesis_finds_no_server_error_and_no_mismatch(start_server, tmp_path):
    # Low limits keep what it may ask for small.
    server = start_server(max_answer_cells=10_000, max_grid_cells=200)
    server.http.post("/v1/models", json=DEMO).raise_for_status()
    checks = (
        "not_a_server_error,status_code_conformance,content_type_conformance,"
        "response_headers_conformance,response_schema_conformance"
    )
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"]
    options = ["--checks", checks, "--phases", "examples,fuzzing", "--max-examples", "2"]
    # Deleting "demo" would leave the other routes nothing to response from.
    options += ["--seed", "1", "--exclude-operation-id", "delete_model"]
    run = subprocess.run([*command, *options], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
