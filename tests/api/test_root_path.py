"""GPSERVE_ROOT_PATH, behind a real nginx that strips the prefix or forwards it."""

import asyncio
from types import SimpleNamespace

import httpx
import pytest
import tritonclient.http as triton
import umbridge
from numpy.testing import assert_allclose
from playwright.sync_api import expect

from gpserve import Client
from gpserve.api.root_path import RootPathMiddleware
from tests.api.sample_models import PLANE, POINTS, predict_reference
from tests.nginx import run_proxy
from tests.page.conftest import browser, open_page  # noqa: F401
from tests.polling import wait_until

PREFIX = "/tools/gp"
MEAN, _ = predict_reference(POINTS)


@pytest.mark.parametrize(
    ("prefix", "path", "expected"),
    [
        ("/gp", "/gp/v1/models", "/v1/models"),
        ("/gp", "/gpv1/models", "/gpv1/models"),
        ("/v1", "/v1/models", "/v1/models"),
        ("/v1", "/v1/v1/models", "/v1/models"),
        ("/v2", "/v2", "/v2"),
        ("/v2", "/v2/", "/"),
    ],
)
def test_a_prefix_may_equal_the_start_of_a_route(prefix, path, expected):
    received_paths = []

    async def record_path(scope, *_):
        received_paths.append(scope["path"])

    middleware = RootPathMiddleware(record_path, prefix, ["/", "/v1/models", "/v2"])
    asyncio.run(middleware({"path": path}, None, None))
    assert received_paths == [expected]


@pytest.fixture(scope="module")
def prefixed_server(start_server):
    server = start_server(root_path=f"{PREFIX}/", job_workers=1)
    server.http.post("/v1/models", json={"name": "plane", **PLANE}).raise_for_status()
    return server


@pytest.fixture(scope="module", params=[True, False], ids=["stripped", "forwarded"])
def proxy_url(request, prefixed_server, tmp_path_factory):
    directory = tmp_path_factory.mktemp("nginx")
    with run_proxy(directory, PREFIX, prefixed_server.url, request.param) as url:
        yield url


def test_the_bare_prefix_redirects_to_the_page(prefixed_server):
    response = prefixed_server.http.get(f"{PREFIX}?a=1")
    assert (response.status_code, response.headers["location"]) == (308, f"{PREFIX}/?a=1")


def test_locations_and_servers_resolve_through_the_proxy(proxy_url):
    with httpx.Client(base_url=proxy_url, trust_env=False, timeout=120) as http:
        created = http.post("/v1/models", json=PLANE)
        assert http.get(created.url.join(created.headers["location"])).json() == created.json()
        accepted = http.post("/v1/models", json=PLANE, headers={"Prefer": "respond-async"})
        job_url = accepted.url.join(accepted.headers["location"])
        wait_until(lambda: http.get(job_url).json()["status"] == "succeeded")
        assert http.get("/openapi.json").json()["servers"] == [{"url": PREFIX}]
        assert f"{PREFIX}/docs lists" in http.get("/v1/nothing").json()["detail"]
        assert http.get("/v2/models/absent").json().keys() == {"error"}
        assert 'route="/v1/models"' in http.get("/metrics").text


def test_the_clients_of_all_protocols_work_through_the_proxy(proxy_url):
    with Client(proxy_url) as client:
        model = client.train(**PLANE, progress=lambda *_: None)
        assert_allclose(model.predict(POINTS).mean, MEAN, atol=1e-8)
    assert_allclose(umbridge.HTTPModel(proxy_url, "plane")([POINTS[0]])[0], MEAN[0], atol=1e-8)
    with triton.InferenceServerClient(proxy_url.removeprefix("http://")) as client:
        assert client.get_model_metadata("plane")["versions"] == ["1"]


def test_the_page_and_the_docs_work_through_the_proxy(proxy_url, open_page):  # noqa: F811
    with open_page(SimpleNamespace(url=proxy_url), "#plane") as page_object:
        curve = page_object.get_trace("Prediction", "Mean")
        assert len(curve["y"]) > 50
        page = page_object.page
        page.goto(f"{proxy_url}/docs")
        block = page.locator(".opblock[id$='-list_models']")
        block.locator(".opblock-summary-control").click()
        expect(block.get_by_placeholder("limit")).to_be_visible()
        with page.expect_response(lambda response: "/v1/models" in response.url) as event:
            block.locator("button.execute").click()
        assert event.value.url.startswith(f"{proxy_url}/v1/models")
        assert "plane" in [entry["name"] for entry in event.value.json()["models"]]
