"""Splits, coordinates, exceedance, extrapolation and removal, over HTTP, the client and the CLI."""

import csv
import io

import numpy as np
import pytest
from numpy.testing import assert_allclose
from prometheus_client.parser import text_string_to_metric_families
from scipy import stats

from gpserve import Client
from gpserve.cli import run_command
from tests.gp.test_spherical import make_globe_data
from tests.polling import wait_until

X, Y = make_globe_data(80)
POINTS = [[-140, 10, 0.5], [220, 10, 0.5], [0, 0, 9]]


@pytest.fixture
def model(server):
    with Client(server.url) as client:
        yield client.train(X, Y, features=["lon", "lat", "depth"], noise="constant")


def read_counters(http):
    families = text_string_to_metric_families(http.get("/metrics").text)
    values = {sample.name: sample.value for family in families for sample in family.samples}
    return np.array([values[f"gpserve_{k}_points_total"] for k in ("checked", "extrapolation")])


def test_exceedance_and_extrapolation_agree_in_every_format(model, http):
    assert model.summary.coordinates == ["lon", "lat"]
    counters, options = read_counters(http), {"outputs": ["mean", "variance", "extrapolation"]}
    result = model.predict(POINTS, threshold=0.3, **options)
    assert result.mean[0] == result.mean[1]
    assert result.extrapolation.tolist() == [False, False, True]
    assert_allclose(result.exceedance, stats.norm.sf(0.3, result.mean, result.variance**0.5))
    body = {"X": POINTS, "threshold": 0.3, **options}
    text = http.post(
        f"/v1/models/{model.name}/predict", json=body, headers={"accept": "text/csv"}
    ).text
    rows = list(csv.DictReader(io.StringIO(text)))
    assert_allclose([float(row["exceedance"]) for row in rows], result.exceedance)
    assert [row["extrapolation"] for row in rows] == ["false", "false", "true"]
    tensor = {"name": "X", "datatype": "FP64", "shape": [3, 3], "data": POINTS}
    body = {"inputs": [tensor], "outputs": [{"name": "extrapolation"}]}
    (output,) = http.post(f"/v2/models/{model.name}/infer", json=body).json()["outputs"]
    assert (output["datatype"], output["data"]) == ("BOOL", [False, False, True])
    assert (read_counters(http) - counters).tolist() == [9, 3]


def test_splits_agree_between_the_client_and_the_command_line(model, server, tmp_path):
    output = tmp_path / "residuals.csv"
    for flags, options in (
        ("--split space --by lon,lat --folds 4", {"split": "space", "folds": 4}),
        ("--split time --by depth --horizon 0.2", {"split": "time", "by": "depth", "horizon": 0.2}),
    ):
        command = ["residuals", model.name, *flags.split(), "--url", server.url, "-o", str(output)]
        assert run_command(command) == 0
        table = np.genfromtxt(output, delimiter=",", names=True)
        expected = model.residuals(**options)
        assert len(set(expected.fold)) in (2, 4)
        assert_allclose(table["residual"], expected.residual)


def test_removed_rows_are_absent_from_the_new_version_only(model, server, http):
    path = f"/v1/models/{model.name}"
    model.observe([[10, 10, 0.5]], [1.0], refit=False)
    model.observe(remove=np.array([0, 80]))
    command = ["observe", model.name, "--remove", "0,1", "--url", server.url, "--quiet"]
    assert run_command(command) == 0
    imported = http.post("/v1/models/import", content=http.get(f"{path}/export").content).json()
    assert http.get(f"/v1/models/{imported['name']}/data").json()["y"] == Y[3:].tolist()
    assert http.get(f"{path}@2/data").json()["y"] == [*Y, 1.0]
    for body in ({"remove": [77]}, {"remove": [-1]}, {"remove": [True]}, {}):
        assert http.post(f"{path}/observations", json=body).status_code == 422
    assert http.get(path).json()["version"] == 4


def test_a_retried_removal_of_the_last_row_is_applied_once(model, http):
    path, headers = f"/v1/models/{model.name}/observations", {"idempotency-key": model.name}
    for _ in range(2):
        summary = http.post(path, json={"remove": [79]}, headers=headers).json()
        assert (summary["version"], summary["rows"]) == (2, 79)


def test_a_queued_removal_is_rejected_if_its_rows_were_renumbered(model, http):
    path, headers = f"/v1/models/{model.name}", {"prefer": "respond-async"}
    # Both removals are validated against version 1, while a slower job holds the model.
    X_new, y_new = make_globe_data(400, seed=1)
    bodies = [{"X": X_new.tolist(), "y": y_new.tolist()}, {"remove": [0]}, {"remove": [0]}]
    jobs = [http.post(f"{path}/observations", json=body, headers=headers) for body in bodies]
    urls, pending = [job.headers["location"] for job in jobs], {"queued", "running"}
    wait_until(lambda: pending.isdisjoint(http.get(url).json()["status"] for url in urls))
    assert http.get(f"{path}/data").json()["y"][:2] == Y[1:3].tolist()
    assert sum("renumbered" in http.get(url).text for url in urls) == 1


def test_exceedance_is_an_output_of_predict_and_kserve(model, http):
    expected = model.predict(POINTS, threshold=0.5).exceedance
    result = model.predict(POINTS, threshold=0.5, outputs=["exceedance"])
    assert result.mean is None
    assert_allclose(result.exceedance, expected)

    path = f"/v2/models/{model.name}/infer"
    body = {"inputs": [{"name": "X", "shape": [3, 3], "datatype": "FP64", "data": POINTS}]}
    output = http.post(path, json=body | {"parameters": {"threshold": 0.5}}).json()["outputs"][-1]
    assert output["name"] == "exceedance"
    assert_allclose(output["data"], expected)
    response = http.post(path, json=body | {"outputs": [{"name": "exceedance"}]})
    assert response.status_code == 400
    assert "needs a `threshold`" in response.json()["error"]
