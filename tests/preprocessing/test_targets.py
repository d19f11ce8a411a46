import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpserve.errors import InvalidInput
from gpserve.preprocessing.encoding_inference import infer_encoding
from gpserve.schemas.files import FileOptions
from gpserve.schemas.training import TrainOptions
from gpserve.tables import PARQUET, read_file, write_file
from tests.preprocessing.helpers import build_table, infer_json_encoding, reload_encoding


def encode_targets(encoding, y):
    X = build_table([[0]] * len(y))
    return encoding.encode_rows(X, build_table(y, "y"), []).y[:, 0]


@pytest.mark.parametrize(
    "classes",
    [
        (False, True),
        ("false", "true"),
        ("No", "Yes"),
        ("fail", "PASS"),
        ("timeout", "ok"),
        ("not default", "default"),
        ("cat", "dog"),
    ],
)
def test_two_labels_are_encoded_as_zero_and_one(classes):
    negative, positive = classes
    y = [positive, negative, None, positive]
    encoding, rows, _ = infer_json_encoding([1, 2, 3, 4], y)
    encoding = reload_encoding(encoding)
    assert encoding.target_classes == (classes,)
    assert_array_equal(rows.y[:, 0], [1, 0, np.nan, 1])
    assert_array_equal(encode_targets(encoding, y), rows.y[:, 0])
    assert encoding.decode_target(0, rows.y[:, 0]) == y


def test_numeric_targets_have_no_classes():
    y = {"flag": [0, 1], "text": ["0", "1"], "label": ["b", "a"]}
    encoding = infer_json_encoding([1, 2], y)[0]
    assert encoding.target_classes == (None, None, ("a", "b"))
    assert encoding.select_targets(["label"]).target_classes == (("a", "b"),)


def test_booleans_in_files_are_booleans():
    assert infer_json_encoding("x,y\n1,TRUE\n2,FALSE\n", target="y")[0].target_classes == (
        (False, True),
    )
    data = write_file({"x": [1, 2], "y": [True, True]}, PARQUET)
    table = read_file(data, PARQUET, FileOptions())
    encoding, rows = infer_encoding(table, None, TrainOptions(target="y"), [])
    assert (encoding.target_classes, rows.y.tolist()) == (((False, True),), [[1], [1]])


def test_spellings_and_missing_markers_are_not_third_labels():
    text = "x,y\n1,yes\n2,Yes \n3,no\n4,yes\n5,-\n6,None\n7,None\n8,NA\n"
    encoding, rows, _ = infer_json_encoding(text, target="y")
    assert_array_equal(rows.y[:, 0], [1, 1, 0, 1, *[np.nan] * 4])
    assert_array_equal(encode_targets(encoding, ["NO", "yes."]), [0, 1])
    assert_array_equal(encode_targets(encoding, [1, 0]), [1, 0])


@pytest.mark.parametrize(
    ("label", "classes"),
    [("fail", ("fail", "pass")), ("Yes", ("no", "Yes")), ("red", ("not red", "red"))],
)
def test_single_label_gets_its_opposite(label, classes):
    assert infer_json_encoding([1, 2], [label, label])[0].target_classes == (classes,)


def test_error_names_row_of_third_label():
    with pytest.raises(InvalidInput, match=r'Row 2 of column "y" is "maybe".*more than two'):
        infer_json_encoding("x,y\n0,maybe\n1,yes\n2,no\n3,yes\n4,no\n", target="y")
    encoding = infer_json_encoding([1, 2], [True, False])[0]
    for y in ([True, "maybe"], [1, 2]):
        with pytest.raises(InvalidInput, match=r"y\[1\] is .*more than two classes"):
            encode_targets(encoding, y)


def test_word_in_numeric_target_is_error():
    with pytest.raises(InvalidInput, match=r'y\[2\] is "failed", but "y" holds numbers'):
        infer_json_encoding([1, 2, 3], [1, 1, "failed"])
