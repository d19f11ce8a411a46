import io
import json
import time
from functools import partial

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from gpserve.api.json_codec import MAX_INLINE_BYTES
from tests.api.sample_models import CSV, FIXED, PLANE, POINTS, X, predict_reference, y

PARQUET = "application/vnd.apache.parquet"
MEAN, VARIANCE = predict_reference(POINTS)


def convert_to_parquet(text):
    pl.read_csv(text.encode()).write_parquet(file := io.BytesIO())
    return file.getvalue()


def request_prediction(http, name, **query):
    return http.post(f"/v1/models/{name}/predict", json={"X": POINTS}, params=query).json()


def wait_for_job(http, location):
    while (job := http.get(location).json())["status"] in ("queued", "running"):
        time.sleep(0.02)
    return job


def test_a_prediction_matches_the_dense_formula(http, plane_model):
    response = request_prediction(http, plane_model)
    assert response.keys() >= {"mean", "variance", "latent_variance", "lower", "upper", "notes"}
    assert_allclose(response["mean"], MEAN, atol=1e-8)
    assert_allclose(response["variance"], VARIANCE, atol=1e-8)
    assert response["version"] == 1


@pytest.mark.parametrize(
    ("content", "media_type"),
    [
        (CSV, "text/csv"),
        (CSV, "TEXT/CSV; charset=utf-8; header=present"),
        (CSV.encode("utf-16"), "text/csv; charset=utf-16"),
        (CSV.replace(",", "\t"), "text/tab-separated-values"),
        (CSV, "application/x-www-form-urlencoded"),
        (CSV, None),
        (convert_to_parquet(CSV), PARQUET),
        (convert_to_parquet(CSV), "application/octet-stream"),
    ],
    ids=range(8),
)
def test_a_file_trains_the_same_model_as_json(http, content, media_type):
    headers = {"Content-Type": media_type} if media_type else {}
    trained = http.post(f"/v1/models?name=api-file&{FIXED}", content=content, headers=headers)
    assert trained.status_code == 201, trained.text
    assert http.get(trained.headers["location"]).json() == trained.json()
    assert_allclose(request_prediction(http, "api-file")["mean"], MEAN, atol=1e-8)


@pytest.mark.parametrize(
    "file",
    [("a.csv", CSV, "application/vnd.ms-excel"), ("blob", convert_to_parquet(CSV))],
    ids=range(2),
)
def test_a_form_contains_a_file_and_options(http, file):
    fields = {"target": "y", "kernel": json.dumps(PLANE["kernel"]), "noise": "0.01", "mean": "zero"}
    trained = http.post("/v1/models?name=api-form", files={"file": file}, data=fields)
    assert trained.status_code == 201, trained.text
    assert_allclose(request_prediction(http, "api-form")["mean"], MEAN, atol=1e-8)


@pytest.mark.parametrize("media_type", ["", "application/x-www-form-urlencoded", "text/plain"])
def test_json_needs_no_content_type(http, plane_model, media_type):
    body = "\ufeff \n" + json.dumps({"X": POINTS})
    headers = {"Content-Type": media_type} if media_type else {}
    response = http.post(f"/v1/models/{plane_model}/predict", content=body, headers=headers)
    assert_allclose(response.json()["mean"], MEAN, atol=1e-8)


@pytest.mark.parametrize(
    ("accept", "read"),
    [
        ("text/csv", pl.read_csv),
        ("text/tab-separated-values", lambda data: pl.read_csv(data, separator="\t")),
        (f"application/json;q=0.5, {PARQUET}", pl.read_parquet),
    ],
)
def test_accept_selects_the_response_format(http, plane_model, accept, read):
    body = {"X": [*POINTS, [9, 9]], "quantiles": [0.5]}
    response = http.post(f"/v1/models/{plane_model}/predict", json=body, headers={"Accept": accept})
    table = read(response.content)
    assert_allclose(table["mean"][:3], MEAN, atol=1e-8)
    assert_allclose(table["quantile_0.5"][:3], MEAN, atol=1e-8)
    assert response.headers["gpserve-version"] == "1"
    notes = http.post(f"/v1/models/{plane_model}/predict", json=body).json()["notes"]
    assert json.loads(response.headers["gpserve-notes"]) == notes != []


def test_a_numpy_archive_matches_the_json_response(http, two_target_model):
    path, body = f"/v1/models/{two_target_model}/sample", {"X": POINTS, "n_samples": 4, "seed": 1}
    file = http.post(path, json=body, headers={"Accept": "application/x-npz, application/json"})
    archive = np.load(io.BytesIO(file.content))
    rebuilt = json.loads(archive["json"].tobytes()) | {"samples": archive["samples"].tolist()}
    assert rebuilt == http.post(path, json=body).json()


def test_columns_of_several_targets_match_the_json_response(http, two_target_model):
    def request_csv_and_json(route, **body):
        path, body = f"/v1/models/{two_target_model}/{route}", {"X": POINTS, **body}
        file = http.post(path, json=body, headers={"Accept": "text/csv"}).content
        return pl.read_csv(file), http.post(path, json=body).json()

    table, response = request_csv_and_json(
        "predict", outputs=["mean", "gradient", "covariance"], quantiles=[0.1, 0.9]
    )
    assert_allclose(table["mean_down"], -2 * MEAN, atol=1e-8)
    assert_allclose(table["gradient_down_a"], np.array(response["gradient"])[:, 1, 0])
    assert_allclose(table["covariance_3_up"], np.array(response["covariance"])[:, 2, 0])
    assert_allclose(table["quantile_0.1_down"], np.array(response["quantiles"])[0, :, 1])
    table, response = request_csv_and_json("sample", n_samples=4, seed=1)
    assert_allclose(table["sample_4_up"], np.array(response["samples"])[3, :, 0])
    table, response = request_csv_and_json("score", y=[[1, 2], [2, 1], [0, 0]])
    assert table.to_dicts() == response["targets"]


def test_training_rows_and_residuals_are_returned_as_files(http, plane_model):
    def request_csv(route):
        file = http.get(f"/v1/models/{plane_model}/{route}", headers={"Accept": "text/csv"})
        return pl.read_csv(file.content)

    assert request_csv("data").equals(pl.read_csv(CSV.encode()))
    assert_allclose(request_csv("residuals?folds=4")["y"], y)
    assert http.get(f"/v1/models/{plane_model}/data").json()["X"]["b"] == X[:, 1].tolist()


def test_a_file_with_missing_values_is_imputed(http):
    incomplete = "a,b\n" + "".join(f"{k},{'' if k == 5 else 2 * k}\n" for k in range(12))
    response = http.post("/v1/impute", content=incomplete, headers={"Accept": "text/csv"})
    assert_allclose(pl.read_csv(response.content)["b"], 2 * np.arange(12), atol=0.1)


def test_the_prior_needs_no_model(http):
    response = http.post("/v1/prior", json={"X": [0, 1], "kernel": "se"}).json()
    assert_allclose(response["covariance"], [[1, np.exp(-0.5)], [np.exp(-0.5), 1]])
    assert response["version"] is None


def test_versions_are_pinned_listed_and_deleted(http):
    http.post("/v1/models", json=PLANE | {"name": "api-versions"})
    added = http.post("/v1/models/api-versions/observations", json={"X": POINTS, "y": [5, 5, 5]})
    assert (added.status_code, added.json()["version"], added.json()["rows"]) == (201, 2, 23)
    assert request_prediction(http, "api-versions")["version"] == 2
    assert request_prediction(http, "api-versions@1") == request_prediction(
        http, "api-versions", version=1
    )
    assert_allclose(request_prediction(http, "api-versions@1")["mean"], MEAN, atol=1e-8)
    assert request_prediction(http, "api-versions@1", version=2)["status"] == 422
    listed = http.get("/v1/models/api-versions/versions").json()["versions"]
    assert [entry["rows"] for entry in listed] == [20, 23]
    page = http.get("/v1/models", params={"after": "api-version", "limit": 1}).json()
    assert [entry["name"] for entry in page["models"]] == ["api-versions"]

    assert http.delete("/v1/models/api-versions?version=2").status_code == 204
    assert request_prediction(http, "api-versions")["version"] == 1
    assert http.delete("/v1/models/api-versions").status_code == 204
    assert http.get("/v1/models/api-versions").status_code == 404


def test_a_misspelt_version_deletes_nothing(http, plane_model):
    for query in ("vesion=1", "version=", "version=1st", "version=0"):
        assert http.delete(f"/v1/models/{plane_model}?{query}").status_code == 422
    assert http.delete(f"/v1/models/{plane_model}?version=one").status_code == 404  # no such alias
    assert http.get(f"/v1/models/{plane_model}").status_code == 200


def test_an_export_is_imported_as_a_body_or_a_form(http, plane_model):
    file = http.get(f"/v1/models/{plane_model}/export")
    assert file.headers["content-disposition"] == f'attachment; filename="{plane_model}-1.gpserve"'
    for upload in ({"content": file.content}, {"files": {"file": file.content}}):
        assert http.post("/v1/models/import?name=api-copy", **upload).status_code == 201
        assert_allclose(request_prediction(http, "api-copy")["mean"], MEAN, atol=1e-8)


def test_a_write_with_an_idempotency_key_is_applied_once(http):
    def send_upload(key, text=CSV):
        path = f"/v1/models?name=api-once&{FIXED}"
        # Each upload has a new boundary, which must not make it another request.
        return http.post(path, files={"file": ("a.csv", text)}, headers={"Idempotency-Key": key})

    assert [send_upload(key).json()["version"] for key in ("a", "a", "b", "a")] == [1, 1, 2, 1]
    conflicting = send_upload("a", CSV + "1,1,1\n")
    assert conflicting.status_code == 422
    assert "Idempotency-Key" in conflicting.json()["detail"]
    assert http.get("/v1/models/api-once").json()["version"] == 2


def test_a_job_result_equals_the_synchronous_response(http):
    async_headers = {"Prefer": "wait=0, respond-async"}
    started = http.post("/v1/models", json=PLANE | {"name": "api-job"}, headers=async_headers)
    assert started.status_code == 202
    assert wait_for_job(http, started.headers["location"])["result"]["rows"] == 20

    location = http.post(
        "/v1/models/api-job/predict", json={"X": POINTS}, headers=async_headers
    ).headers["location"]
    assert wait_for_job(http, location)["status"] == "succeeded"
    assert http.get(f"{location}/result").json() == request_prediction(http, "api-job")
    file = http.get(f"{location}/result", headers={"Accept": "text/csv"})
    assert_allclose(pl.read_csv(file.content)["mean"], MEAN, atol=1e-8)
    assert http.delete(location).json()["status"] == "succeeded"


@pytest.mark.parametrize(
    ("route", "body"),
    [
        ("predict", {"X": POINTS, "quantiles": [0.2], "outputs": ["covariance", "gradient"]}),
        ("sample", {"X": POINTS, "n_samples": 3, "seed": 1}),
        ("residuals?folds=3", None),
    ],
)
@pytest.mark.parametrize("accept", ["application/json", "application/x-npz"])
def test_a_job_keeps_arrays_of_any_layout_and_type(http, two_target_model, route, body, accept):
    def parse_content(response):
        if accept.endswith("json"):
            return response.json()
        return {k: (v.dtype, v.tolist()) for k, v in np.load(io.BytesIO(response.content)).items()}

    send_request = partial(
        http.request, "POST" if body else "GET", f"/v1/models/{two_target_model}/{route}", json=body
    )
    location = send_request(headers={"Prefer": "respond-async"}).headers["location"]
    assert wait_for_job(http, location)["status"] == "succeeded"
    result = http.get(f"{location}/result", headers={"Accept": accept})
    assert parse_content(result) == parse_content(send_request(headers={"Accept": accept}))


def test_a_failed_job_gives_its_error(http):
    body = {"X": [1, 1, 2], "y": [1, 2, 3], "noise": 0}
    started = http.post("/v1/models", json=body, headers={"Prefer": "respond-async"})
    assert wait_for_job(http, started.headers["location"])["status"] == "failed"
    result = http.get(started.headers["location"] + "/result")
    assert result.json() == http.post("/v1/models", json=body).json()
    assert result.status_code == 422


def test_large_json_is_read_and_written_without_loss(http, plane_model):
    points = np.random.default_rng(1).uniform(0, 2, (110_000, 2))
    response = http.post(f"/v1/models/{plane_model}/predict", json={"X": points.tolist()})
    assert int(response.request.headers["content-length"]) > MAX_INLINE_BYTES
    assert_allclose(response.json()["mean"], predict_reference(points)[0], atol=1e-8)
    invalid = json.dumps({"X": [*points.tolist(), [1, float("nan")]]})
    assert "X[110000][1]" in http.post(f"/v1/models/{plane_model}/predict", content=invalid).text
