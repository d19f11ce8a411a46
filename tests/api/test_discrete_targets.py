"""Classes and counts through a server: the client, files, exports and both protocols."""

import numpy as np
import pytest
import umbridge
from numpy.testing import assert_allclose

from gpserve import Client
from tests.documentation import extract_examples

RNG = np.random.default_rng(0)
X = RNG.random((60, 2))
LABELS = np.where(X[:, 0] + 0.2 * RNG.standard_normal(60) > 0.5, "pass", "fail").tolist()
TARGETS = {"bernoulli": LABELS, "poisson": RNG.poisson(np.exp(2 * X[:, 0])).tolist()}
POINTS = [[0.1, 0.5], [0.9, 0.5]]


@pytest.fixture(scope="module")
def client(server):
    with Client(server.url) as connected:
        yield connected


@pytest.fixture(scope="module")
def models(client):
    return {
        name: client.train(X, y, name=f"discrete-{name}", likelihood=name)
        for name, y in TARGETS.items()
    }


def test_labels_are_summarised_scored_and_returned(models, http):
    model = models["bernoulli"]
    assert model.summary.targets[0].likelihood.classes == ["fail", "pass"]
    prediction, scores = model.predict(POINTS), model.score(X, LABELS).targets[0]
    assert prediction.upper[0] < 0.5 < prediction.lower[1]
    assert scores.accuracy > 0.75 and scores.brier < 0.2
    data = model.data()
    assert list(data.labels["y"]) == LABELS
    assert_allclose(data.y, np.array(LABELS) == "pass")
    csv = http.get(f"/v1/models/{model.name}/data", headers={"Accept": "text/csv"}).text
    assert [line.rpartition(",")[2] for line in csv.splitlines()[1:]] == LABELS


def test_third_label_is_rejected_with_its_row(models, http):
    body = {"X": POINTS, "y": ["pass", "maybe"]}
    response = http.post("/v1/models/discrete-bernoulli/observations", json=body)
    assert response.status_code == 422
    assert all(part in response.json()["detail"] for part in ("y[1]", "maybe", "two classes"))


@pytest.mark.parametrize("name", TARGETS)
def test_appended_model_round_trips_through_an_export(models, client, name):
    copy = client.import_model(models[name].export(), name=f"discrete-copy-{name}")
    appended = copy.observe(X[:2], TARGETS[name][:2], refit=False)
    restored = client.import_model(appended.export(), name=f"discrete-restored-{name}")
    assert restored.summary.rows == 62
    assert_allclose(restored.predict(POINTS).mean, appended.predict(POINTS).mean, rtol=1e-9)


@pytest.mark.parametrize("name", TARGETS)
def test_protocols_return_the_results_of_predict(models, server, http, name):
    model = models[name]
    expected = model.predict(POINTS, outputs=["mean", "variance", "gradient"])
    bridge = umbridge.HTTPModel(server.url, model.name)
    assert_allclose(np.ravel(bridge([POINTS[0]])), [expected.mean[0], expected.variance[0]])
    assert_allclose(bridge.gradient(0, 0, [POINTS[0]], [1.0]), expected.gradient[0])
    tensor = {"name": "X", "datatype": "FP64", "shape": [2, 2], "data": POINTS}
    outputs = http.post(f"/v2/models/{model.name}/infer", json={"inputs": [tensor]}).json()
    mean = next(output for output in outputs["outputs"] if output["name"] == "mean")
    assert_allclose(mean["data"], expected.mean)


def test_documented_example_runs(capsys):
    exec(extract_examples("counts.md", "python"), {})
    assert "['fail', 'pass']" in capsys.readouterr().out
