"""Keys, other sites, metrics, logs and the server's startup and shutdown."""

import json
import logging
import re
import socket
import stat
import sys
import time
from urllib.parse import urlsplit

import httpx
import pytest
import umbridge
from prometheus_client.parser import text_string_to_metric_families

from gpserve.api.app import get_specification
from gpserve.api.auth import Authenticator
from gpserve.api.logs import JsonFormatter
from gpserve.errors import Forbidden, GPServeError
from gpserve.operations.spec import Access
from gpserve.server import ensure_api_key, serve
from gpserve.settings import Settings
from tests.api.sample_models import PLANE, POINTS

PUBLIC_PATHS = {"/healthz", "/readyz", "/v2/health/live", "/v2/health/ready"}
MAIN_KEY_ROUTES = {
    "POST /v1/models",
    "POST /v1/models/import",
    "POST /v1/impute",
    "POST /v1/columns",
    "DELETE /v1/models/{name}",
    "POST /v1/models/{name}/observations",
    "GET /v1/models/{name}/data",
    "GET /v1/models/{name}/residuals",
    "GET /v1/models/{name}/export",
    "PUT /v1/models/{name}/aliases/{alias}",
    "DELETE /v1/models/{name}/aliases/{alias}",
}
PREDICT_KEY = {"Authorization": "Bearer predict-secret"}


def collect_statuses(keyed_server, authorization):
    statuses = {}
    for template, operations in get_specification()["paths"].items():
        path, headers = re.sub(r"{\w+}", "1", template), {"Authorization": authorization}
        for method in map(str.upper, operations):
            response = keyed_server.http.request(method, path, headers=headers)
            statuses[f"{method} {template}"] = response.status_code
    return statuses


@pytest.mark.parametrize("authorization", ["", "Bearer main-secre", "Basic !", "main-secret"])
def test_the_key_is_required_on_every_route_except_the_probes(keyed_server, authorization):
    statuses = collect_statuses(keyed_server, authorization)
    assert {route.split()[1] for route, status in statuses.items() if status != 401} == PUBLIC_PATHS


def test_the_docs_need_no_key_but_unknown_paths_do(keyed_server):
    with httpx.Client(base_url=keyed_server.url, trust_env=False) as anonymous:
        assert anonymous.get("/docs").is_success and anonymous.get("/openapi.json").is_success
        assert anonymous.get("/nothing").headers["www-authenticate"].startswith("Bearer")


def test_the_predict_key_only_queries(keyed_server):
    statuses = collect_statuses(keyed_server, "Bearer predict-secret")
    assert {route for route, status in statuses.items() if status == 403} == MAIN_KEY_ROUTES
    assert 401 not in statuses.values()
    started = keyed_server.http.get("/v1/models/plane/data", headers={"Prefer": "respond-async"})
    job = started.headers["location"]
    for method, path in (("GET", job), ("GET", f"{job}/result"), ("DELETE", job)):
        assert keyed_server.http.request(method, path, headers=PREDICT_KEY).status_code == 403


def test_the_key_may_be_the_password_in_a_url(keyed_server):
    url = keyed_server.url.replace("//", "//anyone:predict-secret@")
    assert umbridge.HTTPModel(url, "plane").get_input_sizes() == [2]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "http://localhost:9", "Host": "localhost:9"}, 200),
        ({"Host": "[::1]:9", "Sec-Fetch-Site": "same-origin"}, 200),
        ({"Origin": "http://localhost:10", "Host": "localhost:9"}, 403),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Origin": "http://other.example:9", "Host": "other.example:9"}, 403),
        ({"Host": "127.0.0.1.other.example"}, 403),
    ],
)
def test_a_server_without_a_key_serves_only_its_own_page(http, headers, status):
    for path in ("/v1/models", "/Info", "/v2"):
        assert http.get(path, headers=headers).status_code == status


def test_hosts_and_origins_can_be_allowed():
    authenticator = Authenticator(
        Settings(allowed_hosts="GP.example", allowed_origins="https://app.example")
    )
    headers = {b"host": b"gp.example:80", b"origin": b"https://app.example"}
    authenticator.authorise_headers(headers, Access.FULL)
    with pytest.raises(Forbidden):
        authenticator.authorise_headers(headers | {b"host": b"app.example"}, Access.FULL)


@pytest.mark.parametrize("settings", [{"host": "0.0.0.0"}, {"host": "::"}, {"predict_key": "p"}])
def test_a_key_is_generated_once_with_owner_only_permissions(tmp_path, settings):
    first, file = ensure_api_key(Settings(store=tmp_path / "store", **settings))
    assert first.api_key.get_secret_value() == file.read_text().strip()
    assert len(file.read_text()) > 40 and stat.S_IMODE(file.stat().st_mode) == 0o600
    assert (
        ensure_api_key(Settings(store=tmp_path / "store", **settings))[0].api_key == first.api_key
    )


@pytest.mark.parametrize("settings", [{}, {"host": "::1"}, {"host": "0.0.0.0", "no_auth": True}])
def test_no_key_is_generated_on_loopback_or_when_turned_off(tmp_path, settings):
    assert ensure_api_key(Settings(store=tmp_path, **settings))[0].api_key is None


def test_replicas_need_an_explicit_key():
    with pytest.raises(GPServeError, match="GPSERVE_API_KEY"):
        ensure_api_key(Settings(store="s3://bucket/prefix"))


def test_a_port_in_use_gives_a_descriptive_error(server, tmp_path):
    with pytest.raises(GPServeError, match=r"in use.*--port"):
        serve(Settings(port=urlsplit(server.url).port, store=tmp_path))


def send_on_new_connection(keyed_server, method, path, **more):
    """So that either worker may response."""
    return keyed_server.http.request(method, path, headers={"Connection": "close"}, **more)


def scrape_samples(keyed_server):
    text = send_on_new_connection(keyed_server, "GET", "/metrics").text
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


def test_metrics_are_summed_over_workers_and_contain_no_names(keyed_server):
    labels = {"method": "POST", "route": "/v1/models/{name}/predict", "status": "404"}

    def count_requests():
        return sum(s.value for s in scrape_samples(keyed_server) if s.labels == labels)

    before = count_requests()
    for k in range(40):
        send_on_new_connection(
            keyed_server, "POST", f"/v1/models/stray-{k}/predict", json={"X": [1]}
        )
        send_on_new_connection(keyed_server, "PATCH", f"/stray-{k}")
    assert {count_requests() - before for _ in range(6)} == {40}
    assert "stray" not in str(scrape_samples(keyed_server))
    assert (
        sum(
            s.value
            for s in scrape_samples(keyed_server)
            if s.name == "gpserve_resident_memory_bytes"
        )
        > 0
    )


def test_retraining_and_deletion_are_immediately_visible_to_every_worker(keyed_server):
    def collect_versions():
        path, body = "/v1/models/seen/predict", {"X": POINTS}
        responses = [
            send_on_new_connection(keyed_server, "POST", path, json=body) for _ in range(10)
        ]
        return {response.json().get("version") for response in responses}

    for version in (1, 2):
        keyed_server.http.post("/v1/models", json=PLANE | {"name": "seen"})
        assert collect_versions() == {version}
    keyed_server.http.delete("/v1/models/seen")
    assert collect_versions() == {None}


def test_logs_are_json_with_request_ids_and_without_keys_or_data(keyed_server):
    body, traced = {"X": [["private-cell", 1]]}, {"X-Request-Id": "trace-1"}
    response = keyed_server.http.post(
        "/v1/models/plane/predict?private-query", json=body, headers=traced
    )
    assert response.headers["x-request-id"] == "trace-1"
    replaced = keyed_server.http.post(
        "/v1/models/plane/predict", json=body, headers={"X-Request-Id": '"'}
    )
    assert re.fullmatch(r"[\w-]+", replaced.headers["x-request-id"])
    keyed_server.http.get("/healthz")  # a line follows its response
    lines = [json.loads(line) for line in keyed_server.read_log().splitlines()]
    (line,) = (line for line in lines if line.get("request_id") == "trace-1")
    assert (line["route"], line["status"]) == ("/v1/models/{name}/predict", 422)
    assert not re.search("secret|private", keyed_server.read_log())


def test_an_exception_is_logged_without_its_message():
    try:
        float("-".join(["private", "cell"]))
    except ValueError:
        record = logging.makeLogRecord({"msg": "failure", "exc_info": sys.exc_info()})
    line = JsonFormatter().format(record)
    assert json.loads(line)["error"] == "ValueError" and "private" not in line


def test_an_in_flight_request_completes_after_sigterm(start_server):
    server = start_server()
    server.http.post("/v1/models", json=PLANE | {"name": "plane"})
    body = json.dumps({"X": POINTS}).encode()
    address = ("127.0.0.1", urlsplit(server.url).port)
    with socket.create_connection(address) as connection:
        head = b"POST /v1/models/plane/predict HTTP/1.1\r\nHost: localhost\r\n"
        connection.sendall(head + b"Expect: 100-continue\r\nContent-Length: %d\r\n\r\n" % len(body))
        assert b"100 Continue" in connection.recv(100)
        server.process.terminate()
        with pytest.raises(ConnectionError):
            for _ in range(1000):
                socket.create_connection(address).close()
                time.sleep(0.02)
        connection.sendall(body)
        assert connection.recv(100).startswith(b"HTTP/1.1 200")
    assert server.process.wait(60) == 0
    assert {json.loads(line)["level"] for line in server.read_log().splitlines()} == {"info"}
