"""Every part of a request is used or rejected, as standard clients and the RFCs expect."""

import json
import shutil
import socket
import struct
import subprocess

import pytest
from numpy.testing import assert_allclose

from gpserve.api.media_types import negotiate_response_type
from tests.api.sample_models import CSV, PLANE, POINTS, predict_reference
from tests.servers import read_response

MEAN = predict_reference(POINTS)[0]
BODY = json.dumps({"X": POINTS})
UPGRADE = "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABk\r\n"
JAVA_CLIENT = """
import java.net.URI;
import java.net.http.*;

class Predict {
    public static void main(String[] arguments) throws Exception {
        var client = HttpClient.newHttpClient();
        var request = HttpRequest.newBuilder(URI.create(arguments[0]))
            .POST(HttpRequest.BodyPublishers.ofString(arguments[1])).build();
        for (int i = 0; i < 2; i++) {
            System.out.println(client.send(request, HttpResponse.BodyHandlers.ofString()).body());
        }
    }
}
"""


def run_curl(url, body, *options):
    command = ["curl", "--silent", "--noproxy", "*", "--http2", *options, url, "-d", "@-"]
    return json.loads(subprocess.check_output(command, input=body, text=True))


@pytest.mark.parametrize("options", [(), ("-H", "Transfer-Encoding: chunked")])
def test_curl_offering_http2_keeps_its_body(server, plane_model, options):
    url = f"{server.url}/v1/models/{plane_model}"
    assert_allclose(run_curl(f"{url}/predict", BODY, *options)["mean"], MEAN, atol=1e-8)
    assert len(run_curl(f"{url}/suggest", '{"n": 3}', *options)["X"]) == 3
    large_body = BODY.ljust(2 * 2**20)  # curl adds "Expect: 100-continue" at this size.
    assert_allclose(run_curl(f"{url}/predict", large_body, *options)["mean"], MEAN, atol=1e-8)


@pytest.mark.skipif(not shutil.which("java"), reason="needs a JDK on PATH")
def test_the_default_java_client_predicts(server, plane_model, tmp_path):
    (tmp_path / "Predict.java").write_text(JAVA_CLIENT)
    command = ["java", "Predict.java", f"{server.url}/v1/models/{plane_model}/predict", BODY]
    lines = subprocess.check_output(command, cwd=tmp_path, text=True).splitlines()
    assert_allclose([json.loads(line)["mean"] for line in lines], [MEAN, MEAN], atol=1e-8)


@pytest.mark.parametrize("packet_size", [1, 50, 10_000])
def test_upgrade_requests_are_parsed_across_any_packet_boundaries(server, plane_model, packet_size):
    request = (
        f"POST /v1/models/{plane_model}/predict HTTP/1.1\r\nHost: localhost\r\n{UPGRADE}"
        f"Content-Length: {len(BODY)}\r\n\r\n{BODY}"
    ).encode()
    with socket.create_connection(("127.0.0.1", server.http.base_url.port), 120) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for _ in range(2):
            for start in range(0, len(request), packet_size):
                connection.sendall(request[start : start + packet_size])
            assert_allclose(json.load(read_response(connection))["mean"], MEAN, atol=1e-8)


def test_resetting_a_connection_with_pipelined_requests_logs_no_error(server, plane_model):
    path, log_length = f"/v1/models/{plane_model}/predict", len(server.read_log())
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(BODY)}\r\n\r\n"
    for _ in range(10):
        with socket.create_connection(("127.0.0.1", server.http.base_url.port), 120) as connection:
            # A linger time of 0 makes `close` send a reset.
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            connection.sendall(3 * (head + BODY).encode())
        assert_allclose(server.http.post(path, content=BODY).json()["mean"], MEAN, atol=1e-8)
    assert '"level":"error"' not in server.read_log()[log_length:]


def test_a_delete_with_a_body_deletes_nothing(http):
    for _ in range(2):
        http.post("/v1/models", json=PLANE | {"name": "api-delete"})
    for content in (b'{"version": 2}', iter([b"  ", b"version=2"])):
        response = http.request("DELETE", "/v1/models/api-delete", content=content)
        assert response.status_code == 422 and "?version=" in response.json()["detail"]
    assert http.get("/v1/models/api-delete").json()["version"] == 2
    assert http.request("DELETE", "/v1/models/api-delete?version=2", json={}).status_code == 204
    assert http.get("/v1/models/api-delete").json()["version"] == 1


@pytest.mark.parametrize("route", ["", "/residuals", "/data", "/export", "/versions"])
def test_a_get_with_a_body_is_rejected(http, plane_model, route):
    response = http.request("GET", f"/v1/models/{plane_model}{route}", json={"limit": 1})
    assert response.status_code == 422 and "takes no body" in response.json()["detail"]


@pytest.mark.parametrize(
    ("path", "status", "expected_message"),
    [
        ("/v1/models?limit=1&limit=2", 422, "given 2 times"),
        ("/v1/models?limit=0", 422, "it should be at least 1"),
        ("/v1/models?limt=1", 422, "Did you mean"),
        ("/v1/models/api-plane?name=other", 422, "Unknown key"),
        ("/v1/models/api-plane/versions?version=1", 422, "Unknown key"),
        ("/v1/models/api-plane@1/versions", 200, "Listed every version"),
        ("/Info?verbose=1", 400, "Unknown key"),
        ("/v2/models/api-plane?version=1", 400, "Unknown key"),
    ],
)
def test_no_part_of_a_url_is_silently_ignored(http, plane_model, path, status, expected_message):
    response = http.get(path)
    assert response.status_code == status and expected_message in response.text


@pytest.mark.parametrize("path", ["/healthz", "/readyz", "/v2/health/live", "/v2/health/ready"])
def test_probes_accept_a_cache_busting_query(http, path):
    response = http.get(f"{path}?ts=1")
    assert (response.status_code, response.json()) == (200, http.get(path).json())


@pytest.mark.parametrize(
    ("accept", "expected"),
    [
        ("", "application/json"),
        ("text/csv;q=0.1, */*", "application/json"),
        ("text/csv;q=0.1, application/*;q=0.2", "application/json"),
        ("*/*, text/csv", "text/csv"),
        ("text/*", "text/csv"),
        ("text/*, text/csv;q=0", "text/tab-separated-values"),
        ("application/json;q=0, */*;q=0.1", "text/csv"),
        ("application/x-npz, application/json", "application/x-npz"),
        ("application/x-parquet, */*;q=0.8", "application/vnd.apache.parquet"),
        ("text/html, application/xml;q=0.9, */*;q=0.8", "application/json"),
        ("text/csv;q=0", "application/json"),
        ("text/csv;q=high", "application/json"),
    ],
)
def test_accept_follows_quality_and_specificity(accept, expected):
    assert negotiate_response_type(accept.encode()) == expected


@pytest.mark.parametrize(
    ("headers", "status", "media_type"),
    [
        ([("Prefer", "respond-async"), ("Prefer", "wait=10")], 202, "application/json"),
        ([("Prefer", "wait=10"), ("Prefer", "Respond-Async; a=b")], 202, "application/json"),
        ([("Prefer", "no-respond-async")], 200, "application/json"),
        ([("Accept", "text/csv"), ("Accept", "application/json;q=0.5")], 200, "text/csv"),
        ([("Accept", "text/csv;q=0.1, */*")], 200, "application/json"),
    ],
)
def test_repeated_headers_form_one_list(http, plane_model, headers, status, media_type):
    response = http.post(f"/v1/models/{plane_model}/predict", content=BODY, headers=headers)
    assert response.status_code == status
    assert response.headers["content-type"].startswith(media_type)


def test_a_wildcard_allows_every_origin(start_server):
    http, origin = start_server(allowed_origins="*").http, {"Origin": "https://app.example"}
    preflight = origin | {"Access-Control-Request-Method": "POST"}
    assert http.options("/v1/models", headers=preflight).status_code == 200
    assert http.post("/v1/models", json=PLANE | {"name": "m"}, headers=origin).status_code == 201
    for name, status in (("m", 200), ("nobody", 404)):
        response = http.post(f"/v1/models/{name}/predict", content=BODY, headers=origin)
        assert response.status_code == status
        assert response.headers["access-control-allow-origin"] == "*"


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/models/api-plane/predict", BODY),
        ("/v1/models/api-plane@1/predict?outputs=mean", CSV),
        ("/v1/models/api-plane/predict", '{"X": [[1, 2, 3]]}'),
        ("/v1/models/nobody/predict", BODY),
        ("/Evaluate", '{"name": "api-plane", "input": [[1, 2]]}'),
        ("/Evaluate", '{"name": "nobody"}'),
        ("/v2/models/api-plane/versions/1/infer", '{"inputs": []}'),
        (
            "/v2/models/api-plane/infer",
            '{"inputs": [{"name": "X", "shape": [1, 2], "datatype": "FP64", "data": [1, 2]}]}',
        ),
    ],
    ids=range(8),
)
def test_the_fast_path_responds_as_the_routers_do(server, http, plane_model, path, body):
    def send_request(**headers):
        response = http.post(path, content=body, headers={"X-Request-Id": "a", **headers})
        del response.headers["date"]
        return response.status_code, dict(response.headers), response.content

    # A request with an Origin never takes the fast path.
    assert send_request() == send_request(Origin=server.url)
