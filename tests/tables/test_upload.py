"""Workbooks and uncleaned tables, through a real server."""

import numpy as np
import pytest

from tests.tables.workbooks import write_workbook

RNG = np.random.default_rng(0)
INPUTS, QUERIES = RNG.random((80, 2)), 0.1 + 0.8 * RNG.random((50, 2))


def compute_target(X):
    return np.sin(4 * X[:, 0]) + X[:, 1] ** 2


def compute_rmse(http, name, queries):
    mean = http.post(f"/v1/models/{name}/predict", json={"X": queries.tolist()}).json()["mean"]
    return np.sqrt(np.mean((mean - compute_target(QUERIES)) ** 2))


@pytest.mark.parametrize("is_form", [True, False])
def test_workbook_gives_same_responses_as_csv(http, is_form):
    rows = [["a", "b", "y"], *np.c_[INPUTS, compute_target(INPUTS)][:15].round(3).tolist()]
    workbook = write_workbook({"Other": [["p", "q"], [1, 2]], "Runs": rows})
    text = "".join(",".join(map(str, row)) + "\n" for row in rows)
    upload = {"content": workbook, "headers": {"Content-Type": "application/octet-stream"}}
    upload = {"files": {"file": ("runs.xlsx", workbook)}} if is_form else upload
    options = {"name": "workbook", "target": "y", "sheet": "Runs"}
    assert http.post("/v1/models", params=options, **upload).status_code == 201
    for route in ("models/workbook/predict", "models/workbook/score", "impute", "columns"):
        response = http.post(f"/v1/{route}", params={"sheet": "2"}, **upload).raise_for_status()
        expected = http.post(f"/v1/{route}", files={"file": ("runs.csv", text)}).json()
        assert response.json() | {"sheets": None} == expected | {"sheets": None}


def test_sentinels_do_not_distort_predictions(http):
    X, y = INPUTS.copy(), compute_target(INPUTS)
    X[:4, 0] = y[4:8] = -9999
    request = {"name": "sentinels", "X": X.tolist(), "y": y.tolist()}
    http.post("/v1/models", json=request).raise_for_status()
    rows = {"X": [[-9999, 0.5], [0.5, 0.5]], "y": [1, -9999]}
    http.post("/v1/models/sentinels/observations", json=rows).raise_for_status()
    assert compute_rmse(http, "sentinels", QUERIES) < 0.05
    result = http.post("/v1/models/sentinels/predict", json={"X": [[-9999, 0.5], [None, 0.5]]})
    assert result.json()["mean"][0] == pytest.approx(result.json()["mean"][1])


def test_row_counter_does_not_distort_predictions(http):
    X = INPUTS[np.argsort(compute_target(INPUTS))]
    columns = {"id": list(range(1, 81)), "a": X[:, 0].tolist(), "b": X[:, 1].tolist()}
    request = {"name": "counter", "X": columns, "y": compute_target(X).tolist()}
    http.post("/v1/models", json=request).raise_for_status()
    assert compute_rmse(http, "counter", np.c_[np.arange(81, 131), QUERIES]) < 0.05
