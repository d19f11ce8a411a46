"""The training data and the error messages number the rows of a file as a spreadsheet does."""

# Row 1 is a title and row 3 the header. Row 5 has no target, and row 6 is empty.
CSV = "Trials\n\nx,y\n1,2\n2,\n\n3,-4\n4,5\n4,6\n"


def train_on_file(http, **options):
    parameters = {"name": "file-rows", "target": "y", **options}
    return http.post("/v1/models", params=parameters, files={"file": ("trials.csv", CSV)})


def test_file_row_numbers_are_preserved_by_dropped_rows_appends_and_export(http):
    assert train_on_file(http).status_code == 201
    assert http.get("/v1/models/file-rows/data").json()["file_row"] == [4, 5, 7, 8, 9]
    http.post("/v1/models/file-rows/observations", json={"X": [5], "y": [7]}).raise_for_status()
    exported = http.get("/v1/models/file-rows/export").content
    http.post("/v1/models/import?name=file-rows-copy", content=exported).raise_for_status()
    data = http.get("/v1/models/file-rows-copy/data").json()
    assert (data["row"], data["file_row"]) == ([0, 1, 2, 3, 4, 5], [4, 5, 7, 8, 9, 0])


def test_error_messages_use_file_row_numbers(http):
    assert "-4 in row 7," in train_on_file(http, transform="log").json()["detail"]
    assert "Rows 8, 9 " in train_on_file(http, noise=0).json()["detail"]


def test_known_category_is_not_classified_as_summary_row(http):
    X = {"grade": ["Good", "Poor", "Average"] * 3, "age": list(range(9))}
    body = {"name": "grades", "X": X, "y": [3, 1, 2, 4, 1, 3, 5, 2, 3], "kernel": "se"}
    http.post("/v1/models", json=body).raise_for_status()
    query = "grade,age\nGood,2\nPoor,2\naverage,2\n"
    for content in (query, query + "Total,4\n"):
        assert len(http.post("/v1/models/grades/predict", content=content).json()["mean"]) == 3
