"""Work and memory stay within their limits when callers disconnect, stall or outlast the drain."""

import io
import json
from contextlib import ExitStack
from http.client import IncompleteRead

import numpy as np
import polars as pl
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.api.sample_models import PLANE, POINTS
from tests.polling import wait_until
from tests.servers import read_response

# About 10 MB as arrays, and 24 MB as JSON.
LARGE_RESULT = json.dumps({"X": [[1.0, 1.0]] * 1200, "quantiles": [0.25] * 1000}).encode()
PREDICT_PATH = "/v1/models/plane/predict"


def train_costly_model(server):
    X = np.random.default_rng(0).uniform(0, 2, (2000, 2))
    body = PLANE | {"name": "costly", "X": X.tolist(), "y": np.sin(X).sum(axis=1).tolist()}
    server.http.post("/v1/models", json=body).raise_for_status()


def open_costly_prediction(server):
    """Minutes of work, if nothing stops it."""
    points = np.random.default_rng(1).uniform(0, 2, (2, 1_000_000)).round(2)
    pl.DataFrame({"a": points[0], "b": points[1]}).write_parquet(file := io.BytesIO())
    return server.open_request("/v1/models/costly/predict?outputs=variance", file.getvalue())


def count_responses(server, status):
    families = text_string_to_metric_families(server.http.get("/metrics").text)
    return sum(
        sample.value
        for family in families
        for sample in family.samples
        if sample.name == "gpserve_requests_total" and sample.labels["status"] == str(status)
    )


@pytest.fixture(scope="module")
def small_server(start_server):
    """It has 16 MB for large bodies."""
    server = start_server(memory_bytes="256MB", transfer_timeout_seconds=3)
    server.http.post("/v1/models", json=PLANE | {"name": "plane"}).raise_for_status()
    return server


@pytest.fixture(scope="module")
def costly_server(start_server):
    server = start_server(drain_seconds=0.2)
    train_costly_model(server)
    return server


def test_large_predictions_starve_no_small_query_and_stop_when_abandoned(costly_server):
    with ExitStack() as stack:
        for _ in range(5):
            stack.enter_context(open_costly_prediction(costly_server))
        for route in ("predict", "sample") * 3:
            response = costly_server.http.post(f"/v1/models/costly/{route}", json={"X": POINTS * 9})
            assert response.status_code == 200
    wait_until(lambda: count_responses(costly_server, 499) == 5)


def test_requests_that_exceed_the_drain_timeout_return_503(costly_server):
    with (
        open_costly_prediction(costly_server) as computing,
        costly_server.open_request("/v1/models", b"{", length=100) as uploading,
    ):
        costly_server.http.get("/healthz")  # Both connections have been accepted by now.
        costly_server.process.terminate()
        for response in map(read_response, (computing, uploading)):
            assert (response.status, response.headers["retry-after"]) == (503, "5")
            assert json.load(response)["type"] == "/problems/unavailable"
    assert costly_server.process.wait(60) == 0


def test_an_unread_response_holds_its_memory_until_it_times_out(small_server):
    http = small_server.http
    with small_server.open_request(PREDICT_PATH, LARGE_RESULT) as connection:
        unread = read_response(connection)
        refused = http.post(PREDICT_PATH, content=LARGE_RESULT)
        assert (unread.status, refused.status_code) == (200, 429)
        assert http.post(PREDICT_PATH, json={"X": POINTS}).status_code == 200
        wait_until(lambda: http.post(PREDICT_PATH, content=LARGE_RESULT).status_code == 200)
        with pytest.raises((IncompleteRead, ConnectionError)):
            unread.read()


def test_a_stalled_upload_holds_its_memory_until_it_times_out(small_server):
    http, large_body = small_server.http, json.dumps({"X": POINTS}).encode().ljust(3_000_000)
    with (
        small_server.open_request(PREDICT_PATH, length=100) as empty,
        small_server.open_request(PREDICT_PATH, b" " * 30_000_000, 40_000_000) as partial,
    ):
        assert http.post(PREDICT_PATH, content=large_body).status_code == 429
        for response in map(read_response, (empty, partial)):
            assert response.status == 408
            assert "GPSERVE_TRANSFER_TIMEOUT_SECONDS" in json.load(response)["detail"]
    assert http.post(PREDICT_PATH, content=large_body).status_code == 200


def test_a_grid_over_the_work_limit_is_rejected_immediately(http):
    X = np.random.default_rng(0).random((1500, 2))
    search = {"grid": {"lengthscale": np.geomspace(0.01, 10, 10_000).tolist()}, "rounds": 10}
    body = {"X": X.tolist(), "y": X.sum(axis=1).tolist(), "search": search}
    for headers in ({}, {"Prefer": "respond-async"}):
        response = http.post("/v1/models", json=body, headers=headers)
        assert response.status_code == 413
        assert "search.grid" in response.text and "GPSERVE_MAX_WORK_SECONDS" in response.text
