"""Curves and levels of fidelity, through the HTTP API and the protocols."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.model import test_components as curves
from tests.model import test_fidelity as levels


def post_json(http, path, **body):
    response = http.post(path, json=body)
    assert response.is_success, response.text
    return response.json()


@pytest.fixture(scope="module")
def curve_summary(http):
    return post_json(http, "/v1/models", name="curve", X=curves.X.tolist(), y=curves.Y.tolist())


@pytest.fixture(scope="module")
def top_level_mean(http):
    options = {"features": ["a", "level", "b"], "fidelity": "level", "kernel": "se"}
    X = levels.X[:, [0, 2, 1]].tolist()
    post_json(http, "/v1/models", name="levels", X=X, y=levels.Y.tolist(), **options)
    return post_json(http, "/v1/models/levels/predict", X=[[0.3, 1, 0.6]])["mean"]


def test_an_exported_curve_model_gives_equal_results_in_every_protocol(http, curve_summary):
    assert (curve_summary["target_model"], len(curve_summary["targets"])) == ("pca", 60)
    export = http.get("/v1/models/curve/export").content
    assert http.post("/v1/models/import?name=curve-copy", content=export).is_success
    point = [0.3, 0.6, 0.5]
    expected = post_json(http, "/v1/models/curve/predict", X=[point])["mean"]
    assert_allclose(expected, curves.simulate_curves(np.array([point])), 0, 0.02)
    bridged = post_json(http, "/Evaluate", name="curve-copy", input=[point])["output"][0]
    assert_allclose(bridged, expected[0], 0, 1e-7)


def test_calibration_to_a_curve_converges_on_the_true_parameters(http, curve_summary):
    expected = np.array([0.3, 0.6, 0.5])
    y = curves.simulate_curves(expected[None]) + np.random.default_rng(0).normal(0, 0.01, (1, 60))
    result = post_json(
        http, "/v1/models/curve/calibrate", y=y.tolist(), parameters=["x1", "x2", "x3"], seed=0
    )
    assert result["converged"]
    for value, interval in zip(expected, result["parameters"].values(), strict=True):
        assert interval["lower"] - 0.01 < value < interval["upper"] + 0.01 < value + 0.1


def test_a_file_or_a_tensor_without_the_level_means_the_highest(http, top_level_mean):
    headers = {"content-type": "text/csv", "accept": "application/json"}
    result = http.post("/v1/models/levels/predict", content="b,a\n0.6,0.3\n", headers=headers)
    assert_allclose(result.json()["mean"], top_level_mean)
    tensor = {"name": "X", "shape": [1, 2], "datatype": "FP64", "data": [0.3, 0.6]}
    outputs = post_json(http, "/v2/models/levels/infer", inputs=[tensor])["outputs"]
    assert_allclose(outputs[0]["data"], top_level_mean)


def test_umbridge_inputs_and_derivatives_omit_the_level(http, top_level_mean):
    short, full = ({"name": "levels", "input": [x]} for x in ([0.3, 0.6], [0.3, 1, 0.6]))
    assert_allclose(post_json(http, "/Evaluate", **short)["output"][0], top_level_mean)
    fields = {"outWrt": 0, "inWrt1": 0, "inWrt2": 0, "sens": [1.0]}
    actual = post_json(http, "/ApplyHessian", **short, **fields, vec=[1, 2])["output"]
    expected = post_json(http, "/ApplyHessian", **full, **fields, vec=[1, 0, 2])["output"]
    assert_allclose(actual, expected[::2])
    gradient = post_json(http, "/Gradient", **short, outWrt=0, inWrt=0, sens=[1.0])["output"]
    assert_allclose(
        gradient, [9 * np.cos(1.8) * np.cos(2.4) + 0.4, -6 * np.sin(1.8) * np.sin(2.4)], 0.03
    )


def test_suggest_proposes_runs_of_the_true_simulator_and_of_one_target(
    http, top_level_mean, curve_summary
):
    result = post_json(http, "/v1/models/levels/suggest", goal="minimize", seed=0)
    assert result["X"][0][1] == 1
    assert (levels.X[result["best_rows"], 2] == 1).all()
    # The curve starts at 1 + x1.
    result = post_json(http, "/v1/models/curve/suggest", goal="maximize", target="y1", seed=0)
    assert result["X"][0][0] > 0.95
