"""Errors, retries and jobs, against a real server with injected network failures."""

import pickle
import time
from types import SimpleNamespace

import httpx
import numpy as np
import pytest

from gpserve import Client, errors
from gpserve.client import TimedOut, Unreachable, connection
from tests.polling import wait_until


@pytest.fixture
def sleep_durations(monkeypatch):
    """Records the client's sleep durations, and shortens each sleep."""
    durations = []

    def record_sleep(seconds):
        durations.append(seconds)
        time.sleep(0.01)

    monkeypatch.setattr(
        connection, "time", SimpleNamespace(sleep=record_sleep, monotonic=time.monotonic)
    )
    return durations


def drop_response(error):
    def intercept_request(request, send):
        send(request).read()
        raise error("lost")

    return intercept_request


def mock_response(status, **headers):
    return lambda *_: httpx.Response(status, headers=headers, text="<html>")


def test_service_errors_are_raised_as_exceptions(client, training_data):
    with pytest.raises(errors.InvalidInput, match='Did you mean "kernel"') as raised:
        client.train(*training_data, kernal="se")
    assert pickle.loads(pickle.dumps(raised.value)).status == 422
    with pytest.raises(errors.InvalidInput, match="log"):  # from a job
        client.train(training_data[0], -training_data[1], transform="log", progress=lambda *_: None)


@pytest.mark.parametrize("error", [httpx.ReadError, httpx.RemoteProtocolError, httpx.ReadTimeout])
def test_write_is_applied_once_when_response_is_lost(
    client, transport, training_data, sleep_durations, error
):
    X, y = training_data
    transport.interceptors = [drop_response(error)]
    model = client.train(X[:30], y[:30], kernel="se")
    transport.interceptors = [drop_response(error)]
    model.observe(X[30:], y[30:])
    assert [entry.rows for entry in model.versions()] == [30, 40]


def test_retries_honour_retry_after(client, transport, sleep_durations):
    transport.interceptors = [mock_response(429, **{"retry-after": "7"}), mock_response(502)]
    assert client.prior([0.0]).covariance == 1
    assert sleep_durations[0] >= 7 > sleep_durations[1]
    transport.interceptors = [mock_response(503)] * 4
    with pytest.raises(errors.Unavailable, match="503"):
        client.models()


@pytest.mark.parametrize(
    ("interceptor", "error_type"),
    [
        (mock_response(500), errors.GPServeError),
        (mock_response(200, **{"content-type": "text/html"}), errors.GPServeError),
        (mock_response(504), TimedOut),
        (drop_response(httpx.ReadTimeout), TimedOut),
        (mock_response(301, location="/elsewhere"), errors.GPServeError),
    ],
)
def test_other_failures_are_not_retried(
    client, transport, sleep_durations, interceptor, error_type
):
    transport.interceptors = [interceptor]
    with pytest.raises(error_type):
        client.prior([0.0])
    assert not sleep_durations


def test_connection_error_names_url_without_password(sleep_durations):
    def refuse_connection(request):
        raise httpx.ConnectError("refused")

    with pytest.raises(Unreachable, match=r"reach http://localhost:9: refused"):
        Client(
            "http://u:secret@localhost:9", transport=httpx.MockTransport(refuse_connection)
        ).models()
    assert len(sleep_durations) == 3


def test_api_key_defaults_to_environment_variable(monkeypatch):
    def echo_authorization(request):
        return httpx.Response(
            401, json={"status": 401, "title": "", "detail": get_authorization(request)}
        )

    def get_authorization(request):
        return request.headers.get("authorization", "none")

    monkeypatch.setenv("GPSERVE_API_KEY", "set\n")
    for api_key, expected in ((None, "Bearer set"), ("own", "Bearer own"), ("", "none")):
        with pytest.raises(errors.Unauthorized, match=f"^{expected}$"):
            Client("localhost", api_key, transport=httpx.MockTransport(echo_authorization)).models()


def test_only_large_training_runs_as_job(client, transport, training_data):
    client.train(*training_data, kernel="se")
    assert [response.status_code for _, response in transport.exchanges] == [201]
    X = np.arange(4000.0) % 50
    assert client.train(X, np.sin(X), kernel="se", duplicates="keep").summary.rows == 4000
    assert transport.exchanges[1][1].status_code == 202


def test_job_continues_after_connection_failure(client, transport, training_data, sleep_durations):
    transport.interceptors = [lambda request, send: send(request), *[mock_response(502)] * 4]
    with pytest.raises(Unreachable, match="may still be running") as raised:
        client.train(*training_data, kernel="se", progress=lambda *_: None)
    job_id = str(raised.value).split("Job ")[1].split()[0]
    wait_until(lambda: client.job(job_id).ended)
    assert client.cancel(job_id).result["rows"] == 40


def test_progress_is_reported_and_interrupt_cancels_job(client, http, transport, training_data):
    fractions = []
    client.train(*training_data, progress=lambda stage, fraction: fractions.append(fraction))
    assert fractions == sorted(fractions) and fractions[-1] == 1

    def raise_interrupt(*_):
        raise KeyboardInterrupt

    X = np.random.default_rng(0).random((3000, 3))
    with pytest.raises(KeyboardInterrupt):
        client.train(X, X.sum(axis=1), name="client-interrupted", progress=raise_interrupt)
    assert http.get(transport.exchanges[-1][0].url.path).json()["status"] == "cancelled"
    assert http.get("/v1/models/client-interrupted").status_code == 404
