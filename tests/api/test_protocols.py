"""UM-Bridge and KServe V2, through their own clients."""

import json

import numpy as np
import pytest
import tritonclient.http as triton
import umbridge
from numpy.testing import assert_allclose
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from tests.api.sample_models import PLANE, POINTS, compute_central_difference, predict_reference

POINT = np.array(POINTS[0])
MEAN, VARIANCE = predict_reference(POINTS)
RECORD = {"size": 1.0, "colour": "red", "gear": 8, "day": "2024-01-10"}


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(server.url.removeprefix("http://")) as opened:
        yield opened


def build_tensor(name, values, binary=True):
    values = np.asarray(values)
    tensor = triton.InferInput(name, list(values.shape), np_to_triton_dtype(values.dtype))
    return tensor.set_data_from_numpy(values, binary_data=binary)


def predict_record_mean(http, mixed_type_model):
    return http.post(f"/v1/models/{mixed_type_model}/predict", json={"X": [RECORD]}).json()["mean"]


def test_umbridge_evaluate_returns_mean_and_variance(server, two_target_model):
    model = umbridge.HTTPModel(server.url, f"{two_target_model}@1")
    assert (model.get_input_sizes(), model.get_output_sizes()) == ([2], [2, 2])
    mean, variance = model([POINTS[0]], {"level": 3})
    assert_allclose(mean, MEAN[0] * np.array([1, -2]), atol=1e-8)
    assert_allclose(variance, VARIANCE[0], atol=1e-8)
    assert model.get_output_sizes({"outputs": ["mean"]}) == [2]
    assert_allclose(model([POINTS[0]], {"outputs": ["mean"]}), [mean])


@pytest.mark.parametrize(("output", "scales"), [(0, [1, -2]), (1, [1, 1])])
def test_umbridge_derivatives_are_finite_differences(server, two_target_model, output, scales):
    def evaluate_reference(point):
        return predict_reference(point)[output][0]

    model = umbridge.HTTPModel(server.url, two_target_model)
    sens, vec, inputs = [0.7, 0.2], [0.3, -1.1], [POINTS[0]]
    gradient = compute_central_difference(evaluate_reference, POINT)
    hessian = compute_central_difference(
        lambda p: compute_central_difference(evaluate_reference, p, 1e-3), POINT, 1e-3
    )
    weight = np.dot(sens, scales)
    assert_allclose(model.gradient(output, 0, inputs, sens), weight * gradient, atol=1e-6)
    assert_allclose(
        model.apply_jacobian(output, 0, inputs, vec), np.dot(gradient @ vec, scales), 1e-5
    )
    product = model.apply_hessian(output, 0, 0, inputs, sens, vec)
    assert_allclose(product, weight * hessian @ vec, atol=1e-4)


def test_umbridge_takes_categories_and_dates_as_numbers(server, http, mixed_type_model):
    colours = http.get(f"/v1/models/{mixed_type_model}").json()["columns"][1]["categories"]
    model = umbridge.HTTPModel(server.url, mixed_type_model)
    days = float(np.datetime64(RECORD["day"]).astype(int))
    assert_allclose(
        model([[1.0, colours.index("red"), 8, days]])[0],
        predict_record_mean(http, mixed_type_model),
    )
    with pytest.raises(Exception, match=r'InvalidInput: "colour" is 0\.5'):
        model([[1.0, 0.5, 8, days]])


@pytest.mark.parametrize(
    ("path", "body", "kind"),
    [
        ("Evaluate", {"name": "nobody"}, "ModelNotFound"),
        ("Evaluate", {}, "InvalidInput"),
        ("Evaluate", {"name": "api-plane", "input": [[1, 2, 3]]}, "InvalidInput"),
        ("Evaluate", {"name": "api-plane", "input": [[1, 2], [1, 2]]}, "InvalidInput"),
        (
            "Gradient",
            {"name": "api-plane", "input": [[1, 2]], "outWrt": 2, "inWrt": 0, "sens": [1]},
            "InvalidInput",
        ),
    ],
)
def test_umbridge_errors_use_its_format(http, plane_model, path, body, kind):
    response = http.post(f"/{path}", content=json.dumps(body))
    assert response.status_code == 400
    assert response.json() == {
        "error": {"type": kind, "message": response.json()["error"]["message"]}
    }


def test_umbridge_offers_no_derivative_of_a_non_differentiable_kernel(server, http):
    http.post("/v1/models", json=PLANE | {"name": "api-rough", "kernel": "matern12"})
    model = umbridge.HTTPModel(server.url, "api-rough")
    assert model.supports_evaluate() and not model.supports_apply_hessian()
    response = http.post("/ApplyHessian", json={"name": "api-rough"})
    assert response.json()["error"]["type"] == "UnsupportedFeature"


def test_v2_describes_the_server_and_a_model(client, two_target_model):
    assert client.is_server_live() and client.is_server_ready()
    assert client.get_server_metadata()["extensions"] == ["binary_tensor_data"]
    assert client.is_model_ready(two_target_model, "1") and not client.is_model_ready(
        two_target_model, "2"
    )
    metadata = client.get_model_metadata(two_target_model)
    assert (metadata["versions"], metadata["inputs"][0]["shape"]) == (["1"], [-1, 2])
    outputs = [triton.InferRequestedOutput(output["name"]) for output in metadata["outputs"]]
    result = client.infer(two_target_model, [build_tensor("X", POINTS)], outputs=outputs)
    for output in metadata["outputs"]:
        shape = [len(POINTS) if size < 0 else size for size in output["shape"]]
        assert list(result.as_numpy(output["name"]).shape) == shape


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_v2_infer_returns_requested_outputs(client, plane_model, binary, dtype):
    outputs = [triton.InferRequestedOutput("variance", binary), triton.InferRequestedOutput("mean")]
    inputs = [build_tensor("any", np.array(POINTS, dtype), binary)]
    result = client.infer(plane_model, inputs, "1", outputs, request_id="r1")
    assert_allclose(result.as_numpy("mean"), MEAN, atol=1e-8)
    assert_allclose(result.as_numpy("variance"), VARIANCE, atol=1e-8)
    assert result.as_numpy("lower") is None
    assert (result.get_response()["id"], result.get_response()["model_version"]) == ("r1", "1")


def test_v2_takes_a_level_and_a_large_batch(client, plane_model):
    points = np.random.default_rng(0).uniform(0, 2, (270_000, 2))
    result = client.infer(
        f"{plane_model}@1", [build_tensor("X", points)], parameters={"level": 0.6826894921}
    )
    mean, variance = predict_reference(points)
    assert_allclose(result.as_numpy("upper"), mean + np.sqrt(variance), atol=1e-7)


@pytest.mark.parametrize("binary", [True, False])
def test_v2_takes_a_tensor_for_each_feature(client, http, mixed_type_model, binary):
    inputs = [
        build_tensor(name, np.array([value], object if isinstance(value, str) else None), binary)
        for name, value in reversed(RECORD.items())
    ]
    assert_allclose(
        client.infer(mixed_type_model, inputs).as_numpy("mean"),
        predict_record_mean(http, mixed_type_model),
    )


def test_v2_reads_a_number_like_a_year_as_days(client, http, mixed_type_model):
    def infer_mean(day):
        inputs = [
            build_tensor(name, np.array([value], object if isinstance(value, str) else None))
            for name, value in (RECORD | {"day": day}).items()
        ]
        return client.infer(mixed_type_model, inputs).as_numpy("mean")

    assert infer_mean(1961) == infer_mean("1975-05-16")


def test_v2_errors_reach_its_client(client, plane_model):
    with pytest.raises(InferenceServerException, match=r"\[404\].*nobody"):
        client.infer("nobody", [build_tensor("X", POINTS)])
    with pytest.raises(InferenceServerException, match=r"\[400\].*X\[0\]\[1\] is Infinity"):
        client.infer(plane_model, [build_tensor("X", [[1, np.inf]])])
    with pytest.raises(InferenceServerException, match='Did you mean "mean"'):
        client.infer(
            plane_model, [build_tensor("X", POINTS)], outputs=[triton.InferRequestedOutput("meen")]
        )


@pytest.mark.parametrize(
    ("fields", "binary", "expected_message"),
    [
        ({"data": [1, 2, 3]}, b"", "has 3 values"),
        ({"data": [[1], [2]]}, b"", "does not fit its shape"),
        ({"parameters": {"binary_data_size": 16}}, bytes(8), "only 8 follow"),
        ({"parameters": {"binary_data_size": 16}}, bytes(24), "8 bytes follow"),
        ({"parameters": {"binary_data_size": 12}}, bytes(12), "has 1.5 values"),
        ({"parameters": {"binary_data_size": 5}, "datatype": "BYTES"}, b"\x09\0\0\0a", "truncated"),
    ],
)
def test_v2_rejects_an_inconsistent_tensor(http, plane_model, fields, binary, expected_message):
    header = json.dumps({"inputs": [{"name": "X", "shape": [1, 2], "datatype": "FP64"} | fields]})
    length = {"Inference-Header-Content-Length": str(len(header))}
    response = http.post(
        f"/v2/models/{plane_model}/infer", content=header.encode() + binary, headers=length
    )
    assert response.status_code == 400 and expected_message in response.json()["error"]


def build_kserve_body(model_name, **fields):
    """What `kserve.InferRequest.to_rest` returns."""
    data = np.ravel(POINTS).tolist()
    tensor = {"name": "input-0", "shape": [3, 2], "datatype": "FP64", "data": data}
    return {"id": "r1", "model_name": model_name, "inputs": [tensor], **fields}


def test_v2_accepts_the_body_of_the_kserve_client(http, plane_model):
    body = build_kserve_body(plane_model, outputs=[{"name": "mean"}])
    response = http.post(f"/v2/models/{plane_model}/infer", json=body).json()
    assert_allclose(response["outputs"][0]["data"], MEAN, atol=1e-8)
    assert "parameters" not in response


@pytest.mark.parametrize("fields", [{"model_name": "other"}, {"model_version": "2"}])
def test_v2_rejects_a_body_that_contradicts_the_path(http, plane_model, fields):
    response = http.post(
        f"/v2/models/{plane_model}/infer", json=build_kserve_body(plane_model) | fields
    )
    assert response.status_code == 400 and min(fields) in response.json()["error"]


def test_v2_accepts_unknown_parameters_and_names_them(http, plane_model):
    outputs = [{"name": "mean", "parameters": {"classification": 2}}]
    body = build_kserve_body(plane_model, parameters={"levle": 0.5, "priority": 1}, outputs=outputs)
    body["inputs"][0]["parameters"] = {"unit": "m"}
    response = http.post(f"/v2/models/{plane_model}/infer", json=body).json()
    assert_allclose(response["outputs"][0]["data"], MEAN, atol=1e-8)
    assert '"levle", "unit", "classification"' in response["parameters"]["notes"]
