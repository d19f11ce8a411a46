"""Aliases and metadata over HTTP."""

import json

import httpx
import numpy as np
import pytest
import tritonclient.http as triton
import umbridge
from numpy.testing import assert_allclose

from tests.api.sample_models import CSV, FIXED, PLANE, POINTS, predict_reference
from tests.polling import wait_until

MEAN, _ = predict_reference(POINTS)


def train_versions(http, name):
    """Version k predicts k times the reference. `production` selects version 2 of 3."""
    for factor in (1, 2, 3):
        body = PLANE | {"name": name, "y": [factor * value for value in PLANE["y"]]}
        http.post("/v1/models", json=body).raise_for_status()
    return set_alias(http, name, "production", 2)


def set_alias(http, name, alias, version, **options):
    return http.put(f"/v1/models/{name}/aliases/{alias}", json={"version": version}, **options)


@pytest.fixture(scope="module")
def alias_reference(http):
    response = train_versions(http, "aliased")
    assert response.json() == {"name": "aliased", "alias": "production", "version": 2, "notes": []}
    return "aliased@production"


def test_an_alias_selects_its_version_in_the_native_api(http, alias_reference):
    for route in ("", "/data", "/residuals", "/export"):
        expected = http.get(f"/v1/models/aliased@2{route}").raise_for_status()
        assert http.get(f"/v1/models/{alias_reference}{route}").content == expected.content
        by_query = http.get(f"/v1/models/aliased{route}?version=production")
        assert by_query.content == expected.content
    path, body = f"/v1/models/{alias_reference}/predict", {"X": POINTS}
    assert_allclose(http.post(path, json=body).json()["mean"], 2 * MEAN, atol=1e-8)
    job_path = http.post(path, json=body, headers={"Prefer": "respond-async"}).headers["location"]
    wait_until(lambda: http.get(job_path).json()["status"] == "succeeded")
    assert_allclose(http.get(f"{job_path}/result").json()["mean"], 2 * MEAN, atol=1e-8)
    assert http.get(f"/v1/models/{alias_reference}/aliases").json()["aliases"] == {"production": 2}


def test_an_alias_selects_its_version_in_the_other_protocols(server, alias_reference):
    mean, _ = umbridge.HTTPModel(server.url, alias_reference)([POINTS[0]])
    assert_allclose(mean, 2 * MEAN[0], atol=1e-8)
    tensor = triton.InferInput("X", [3, 2], "FP64").set_data_from_numpy(np.array(POINTS))
    with triton.InferenceServerClient(server.url.removeprefix("http://")) as client:
        for name, version in ((alias_reference, ""), ("aliased", "production")):
            result = client.infer(name, [tensor], model_version=version)
            assert_allclose(result.as_numpy("mean"), 2 * MEAN, atol=1e-8)
            assert result.get_response()["model_version"] == "2"
    inputs = [{"name": "X", "shape": [3, 2], "datatype": "FP64", "data": POINTS}]
    body = {"model_version": "production", "inputs": inputs}
    assert server.http.post("/v2/models/aliased/versions/production/infer", json=body).is_success


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "message"),
    [
        ("GET", "aliased@prod", None, 404, 'Did you mean "production"'),
        ("GET", "aliased@production?version=1", None, 422, "Send only one"),
        ("DELETE", "aliased@2", None, 409, '"production"'),
        ("DELETE", "aliased@production", None, 409, '"production"'),
        ("DELETE", "aliased/aliases/absent", None, 404, 'no alias "absent"'),
        ("DELETE", "aliased@1/aliases/production", None, 422, 'Use "aliased"'),
        ("GET", "absent/aliases", None, 404, 'no model "absent"'),
        ("PUT", "absent/aliases/a", {"version": 1}, 404, 'no model "absent"'),
        ("PUT", "aliased/aliases/production", {"version": 9}, 404, "no version 9"),
        ("PUT", "aliased/aliases/production", {"version": True}, 422, "version is True"),
        ("PUT", "aliased/aliases/production", {"verison": 1}, 422, 'Did you mean "version"'),
        ("PUT", "aliased/aliases/3", {"version": 1}, 422, "must begin with a letter"),
    ],
)
def test_a_rejected_request_changes_nothing(
    http, alias_reference, method, path, body, status, message
):
    response = http.request(method, f"/v1/models/{path}", json=body)
    assert (response.status_code, message in response.json()["detail"]) == (status, True)
    assert http.get(f"/v1/models/{alias_reference}").json()["version"] == 2


def test_an_append_extends_the_aliased_version_and_leaves_the_alias(http):
    train_versions(http, "aliased-append")
    path = "/v1/models/aliased-append"
    summary = http.post(f"{path}@production/observations", json={"X": [[1, 1]], "y": [4]}).json()
    notes = " ".join(summary["notes"])
    assert "It extends version 2" in notes and '"production" has not moved' in notes
    assert http.get(f"{path}/data").json()["y"][0] == 2 * PLANE["y"][0]
    assert http.get(f"{path}@production").json()["version"] == 2
    for _ in range(2):
        response = http.delete(f"{path}/aliases/production", headers={"Idempotency-Key": "alias"})
        assert response.status_code == 204
    assert http.delete(f"{path}@2").status_code == 204


def test_all_workers_resolve_a_moved_alias_immediately(keyed_server):
    train_versions(keyed_server.http, "promoted")
    headers = {"Authorization": "Bearer predict-secret", "Connection": "close"}
    worker_ids = set()
    with httpx.Client(base_url=keyed_server.url, headers=headers, trust_env=False) as caller:
        assert set_alias(caller, "promoted", "production", 1).status_code == 403
        assert caller.delete("/v1/models/promoted/aliases/production").status_code == 403

        def promote_and_query():
            for version in (1, 3, 2):
                set_alias(keyed_server.http, "promoted", "production", version).raise_for_status()
                for _ in range(8):
                    response = caller.post("/v1/models/promoted@production/predict", json=body)
                    assert_allclose(response.json()["mean"], version * MEAN[0], atol=1e-8)
                    worker_ids.add(response.headers["x-request-id"].partition("-")[0])
            return len(worker_ids) == 2

        body = {"X": POINTS[:1]}
        wait_until(promote_and_query)


def test_metadata_is_listed_and_preserved_by_appends_and_export(http):
    metadata = {"git.commit": "0123", "owner": "Zoë <b>"}
    query = f"name=labelled&{FIXED}&" + str(
        httpx.QueryParams({f"metadata.{key}": value for key, value in metadata.items()})
    )
    assert http.post(f"/v1/models?{query}", content=CSV).json()["metadata"] == metadata
    for refit in (False, True):
        body = {"X": [[1, 1]], "y": [2], "refit": refit}
        assert (
            http.post("/v1/models/labelled/observations", json=body).json()["metadata"] == metadata
        )
    exported = http.get("/v1/models/labelled/export").content
    assert http.post("/v1/models/import?name=labelled", content=exported).is_success
    entries = http.get("/v1/models?after=labelle&limit=1").json()["models"]
    assert [(entry["version"], entry["metadata"]) for entry in entries] == [(4, metadata)]
    assert http.post("/v1/models", json=PLANE | {"name": "labelled"}).json()["metadata"] == {}
    versions = http.get("/v1/models/labelled/versions").json()["versions"]
    assert [entry["metadata"] for entry in versions] == [metadata] * 4 + [{}]


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ({"run": 3}, "metadata.run is 3"),
        ({"run": "x" * 1001}, "at most 1000 characters"),
        ({"k" * 101: ""}, "at most 100 characters"),
        (dict.fromkeys(map(str, range(65)), ""), "at most 64 items"),
    ],
)
def test_metadata_over_a_limit_is_rejected(http, metadata, message):
    response = http.post("/v1/models", content=json.dumps(PLANE | {"metadata": metadata}))
    assert response.status_code == 422 and message in response.json()["detail"]
