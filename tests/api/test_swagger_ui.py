"""Every example of the specification succeeds, and Execute in /docs sends it unchanged."""

import json
import re
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

from playwright.sync_api import expect

from gpserve.api.app import get_specification
from tests.page.conftest import browser  # noqa: F401

NOT_EMPTY = re.compile(r"\S")
# These need a file from the user's disk, or the id of a job that exists.
WITHOUT_EXAMPLE = {"import_model", "get_job", "cancel_job", "get_job_result"}
# They do not affect which values Swagger UI fills in.
IGNORED_KEYS = {"name", "description", "minimum", "maximum", "minLength", "maxLength"}


class Example(NamedTuple):
    operation_id: str
    method: str
    path: str
    body: object
    query_defaults: dict
    input_kinds: frozenset
    """The distinct declarations of its parameters and of its body."""


def describe_input_kinds(method, operation):
    def drop_ignored_keys(fields):
        return {
            key: key if key == "enum" else value
            for key, value in fields.items()
            if key not in IGNORED_KEYS
        }

    parameters = json.dumps(operation.get("parameters", []))
    content = operation.get("requestBody", {}).get("content", {})
    body_kind = [method, {media_type: list(entry) for media_type, entry in content.items()}]
    kinds = [body_kind, *json.loads(parameters, object_hook=drop_ignored_keys)]
    return frozenset(map(json.dumps, kinds))


def list_examples():
    """In the order of the page, but with the model's deletion last."""
    examples = []
    for template, operations in get_specification()["paths"].items():
        for method, operation in operations.items():
            if (operation_id := operation["operationId"]) in WITHOUT_EXAMPLE:
                continue
            content = operation.get("requestBody", {}).get("content", {})
            body = content.get("application/json", {}).get("example")
            path = template.format(name="demo", version=1, id="", alias="production")
            defaults = {
                parameter["name"]: str(parameter["schema"]["default"])
                for parameter in operation.get("parameters", [])
                if "default" in parameter["schema"]
            }
            kinds = describe_input_kinds(method, operation)
            examples.append(Example(operation_id, method.upper(), path, body, defaults, kinds))
    return sorted(examples, key=lambda example: example.operation_id == "delete_model")


def select_covering_operations(examples):
    """A small set of operation ids that has every kind of input, by greedy set cover."""
    uncovered, selected = set().union(*(example.input_kinds for example in examples)), set()
    while uncovered:
        best = max(examples, key=lambda example: len(example.input_kinds & uncovered))
        uncovered -= best.input_kinds
        selected.add(best.operation_id)
    return selected


def execute_in_page(page, example):
    block = page.locator(f".opblock[id$='-{example.operation_id}']")
    block.locator(".opblock-summary-control").dispatch_event("click")
    # Swagger UI fills in the examples only after it has resolved the operation's schemas.
    if example.body:
        expect(block.locator("textarea")).to_have_value(NOT_EMPTY)
    for parameter, value in (("name", "demo"), ("alias", "production")):
        if value in example.path:
            expect(block.get_by_placeholder(parameter, exact=True)).to_have_value(value)
    with page.expect_response(lambda r: r.request.resource_type == "fetch") as event:
        block.locator("button.execute").click()
    block.locator(".opblock-summary-control").dispatch_event("click")
    return event.value


def test_every_example_succeeds_and_is_sent_unchanged(browser, start_server):  # noqa: F811
    server, page = start_server(), browser.new_page()
    page.set_default_timeout(60_000)
    page.goto(f"{server.url}/docs")
    page.add_style_tag(content=".responses-wrapper { display: none }")  # It is slow to lay out.
    examples = list_examples()
    assert len(examples) > 35
    # Swagger UI takes two seconds for each operation, so it runs each kind of input only once.
    selected = select_covering_operations(examples)
    for example in examples:
        if example.operation_id in selected:
            response = execute_in_page(page, example)
            request, url = response.request, urlsplit(response.url)
            assert (request.method, url.path) == (example.method, example.path)
            assert dict(parse_qsl(url.query, keep_blank_values=True)) == example.query_defaults
            assert request.post_data_json == example.body
            assert response.ok, (example.operation_id, response.text())
        else:
            response = server.http.request(example.method, example.path, json=example.body)
            assert response.is_success, (example.operation_id, response.text)
