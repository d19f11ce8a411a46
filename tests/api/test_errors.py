import pytest

from tests.api.sample_models import CSV

TRAIN = '{"X": [1, 2, 3], "y": [1, 2, 4], %s}'


def check_problem(response, status):
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    body = response.json()
    assert body.keys() == {"type", "title", "status", "detail"} and body["status"] == status
    return body["detail"]


@pytest.mark.parametrize(
    ("option", "expected_message"),
    [
        ('"kernal": "se"', 'Unknown key "kernal". Did you mean "kernel"?'),
        ('"kernel": "matern25"', 'Did you mean "matern52"?'),
        ('"kernel": "RBF"', 'Did you mean "se"?'),
        ('"kernel": {"type": "matern"}', "kernel.type is 'matern', but it should be one of"),
        ('"kernel": {"lengthscale": 1}', 'kernel has no "type"'),
        (
            '"kernel": {"type": "sum", "of": ["se", {"type": "rq", "alfa": 1}]}',
            'Unknown key "alfa" in kernel.of[1]. Did you mean "alpha"?',
        ),
        ('"kernel": {"type": "se", "lengthscale": [1, -2]}', "kernel.lengthscale[1] is -2, but"),
        ('"kernel": {"type": "se", "period": 1}', 'period belongs to type "periodic"'),
        ('"search": {"grid": {"nois": [1]}}', 'in search.grid. Did you mean "noise"?'),
        ('"noise": [1, NaN, 1]', "noise[1] is nan, but it should be a finite number"),
        ('"name": "../up"', "a name is up to 100 letters"),
        ('"seed": 1' + "0" * 400, "seed is 1000"),
    ],
)
def test_an_invalid_option_is_reported_with_a_hint(http, option, expected_message):
    assert expected_message in check_problem(http.post("/v1/models", content=TRAIN % option), 422)


@pytest.mark.parametrize(
    ("body", "expected_message"),
    [
        (b'{"X": [[1, 2], [3, NaN]]}', "X[1][1] is NaN, which is not a number. Send null"),
        (b'{"X": [[1, -Infinity]]}', "X[0][1] is -Infinity"),
        (b'{"X": {"a": [1], "b": [1e999]}}', 'X["b"][0] is Infinity'),
        (b'{"X": [[1, 2],]}', "line 1 column 15"),
        (b'{"X": [["\xff", 2]]}', "UTF-8"),
        (b'{"X": [["\\ud800", 2]]}', "not valid JSON"),
        (b'{"X": ' + b"[" * 100_000, "not valid JSON"),
        (b"[[1, 2]]", "should be a JSON object"),
        (b"", "X is missing"),
        (b'{"x": [[1, 2]]}', 'Did you mean "X"?'),
    ],
    ids=range(10),
)
def test_an_invalid_body_gives_a_descriptive_error(http, plane_model, body, expected_message):
    assert expected_message in check_problem(
        http.post(f"/v1/models/{plane_model}/predict", content=body), 422
    )


@pytest.mark.parametrize(
    ("query", "expected_message"),
    [
        ("levle=0.9", 'in the query string. Did you mean "level"?'),
        ("level=0.9&level=0.8", "given 2 times"),
        ("level=0.9", "differs between the query string and the body"),
        ("separator=tab", "is for a file"),
        ("outputs=%ff", "not UTF-8"),
    ],
)
def test_an_invalid_query_string_gives_a_descriptive_error(
    http, plane_model, query, expected_message
):
    response = http.post(
        f"/v1/models/{plane_model}/predict?{query}", json={"X": [1, 2], "level": 0.5}
    )
    assert expected_message in check_problem(response, 422)


def test_an_invalid_list_item_gives_one_error(http, plane_model):
    response = http.post(
        f"/v1/models/{plane_model}/predict", json={"X": [1, 2], "outputs": ["std"]}
    )
    detail = check_problem(response, 422)
    assert detail.startswith("outputs[0] is 'std'") and "outputs is" not in detail


def test_a_route_with_no_options_rejects_any(http):
    assert 'Unknown key "verbose"' in check_problem(http.get("/v1/jobs/0?verbose=1"), 422)


@pytest.mark.parametrize(
    ("request_", "status", "expected_message"),
    [
        ({"content": CSV.replace("\n", "")}, 415, "--data-binary"),
        ({"content": "data/runs.csv"}, 415, "a file's name"),
        ({"content": "'{X: [1]}'"}, 415, "single quotes"),
        ({"content": CSV, "headers": {"Content-Type": "application/json"}}, 422, "text/csv"),
        ({"content": "<a/>", "headers": {"Content-Type": "text/xml"}}, 415, "Content-Type"),
        ({"content": CSV, "headers": {"Content-Encoding": "gzip"}}, 415, "compressed"),
        ({"content": CSV, "headers": {"Content-Type": "multipart/form-data"}}, 422, "boundary"),
        ({"files": {"a": CSV.encode(), "b": CSV.encode()}}, 422, "has 2 files"),
    ],
)
def test_an_unparsable_body_gives_an_error_with_a_hint(http, request_, status, expected_message):
    assert expected_message in check_problem(http.post("/v1/models?target=y", **request_), status)


def test_unknown_paths_and_methods_return_problem_documents(http):
    assert 'Did you mean "/v1/models"?' in check_problem(http.get("/v1/model"), 404)
    assert "POST /v1/models?" in check_problem(http.post("/v1/train"), 404)
    assert "POST /v1/models/{name}/predict?" in check_problem(http.post("/predict"), 404)
    check_problem(http.get("/v1/models/..%2F..%2Fup"), 404)
    check_problem(http.get("/v1/models/nobody/export"), 404)
    check_problem(http.get("/v1/jobs/nothing"), 404)
    response = http.put("/v1/models/any")
    assert "not PUT" in check_problem(response, 405)
    assert response.headers["allow"] == "GET, DELETE"


def test_a_body_over_the_limit_is_rejected_declared_or_streamed(keyed_server):
    for content in (b" " * 100_001, iter([b" " * 60_000] * 3)):
        response = keyed_server.http.post("/v1/models/plane/predict", content=content)
        assert "100,000 bytes" in check_problem(response, 413)
    form = keyed_server.http.post("/v1/models", files={"file": b"1\n" * 60_000})
    assert "GPSERVE_MAX_BODY_BYTES" in check_problem(form, 413)
    at_limit = b'{"X": [1, 1]}'.ljust(100_000)
    assert keyed_server.http.post("/v1/models/plane/predict", content=at_limit).status_code == 200
