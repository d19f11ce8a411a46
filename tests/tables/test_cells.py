from datetime import date, datetime, timedelta

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpserve.errors import InvalidInput
from gpserve.preprocessing.encoding_inference import describe_columns
from gpserve.preprocessing.type_inference import infer_features
from gpserve.schemas.files import FileOptions
from gpserve.tables import CSV, from_json, read_file
from gpserve.tables.dates import contains_dates, read_dates, write_dates
from gpserve.tables.numbers import read_numbers
from tests.preprocessing.helpers import reload_encoding


def read_column(cells, **options):
    text = "a;b\n" + "".join(f"{cell};1\n" for cell in cells)
    return read_file(text.encode(), CSV, FileOptions(**options))


def count_days(*parts):
    return (datetime(*parts) - datetime(1970, 1, 1)) / timedelta(days=1)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,5", "2"], [1.5, 2]),
        (["1.234,5", "1.234"], [1234.5, 1234]),
        (["1,234.5", "1,234"], [1234.5, 1234]),
        (["1 234,5", "1\u202f234", "1'000"], [1234.5, 1234, 1000]),
        (["1,000,000", "12,34,567"], [1e6, 1234567]),
        (["$1,200.50", "-$3", "4 $", "5"], [1200.5, -3, 4, 5]),
        (["15%", "0.5 %", "0"], [0.15, 0.005, 0]),
        (["(3.5)", "−2", "1.5-", "+1", "３"], [-3.5, -2, -1.5, 1, 3]),
        (["1,5E-3", ",5"], [0.0015, 0.5]),
        (["TRUE", "false"], [1, 0]),
        (["1", "NA", "?", "-", "", "None", "#N/A"], [1, *[np.nan] * 6]),
    ],
)
def test_formatted_numbers_are_parsed(cells, expected):
    np.testing.assert_array_equal(read_numbers(read_column(cells), 0), expected)


@pytest.mark.parametrize(
    ("cell", "point", "comma"), [("1.234", 1.234, 1234), ("1,234", 1234, 1.234)]
)
def test_ambiguous_decimal_mark_requires_option(cell, point, comma):
    with pytest.raises(InvalidInput, match=rf'Row 3 of column "a" is "{cell}".*`decimal`'):
        read_numbers(read_column(["7", cell]), 0)
    assert read_numbers(read_column([cell], decimal="."), 0)[0] == point
    assert read_numbers(read_column([cell], decimal=","), 0)[0] == comma


def test_decimal_mark_is_inferred_from_another_column():
    table = read_file(b"a;b\n1.234;0,5\n", CSV, FileOptions())
    assert read_numbers(table, 0)[0] == 1234


@pytest.mark.parametrize("typo", ["1.2.3", "2,5", "1O", "inf", "1e999", "#DIV/0!"])
def test_error_names_invalid_number_beyond_sample_rows(typo):
    with pytest.raises(InvalidInput, match='Row 502 of column "a" is '):
        read_numbers(read_column(["1.5"] * 500 + [typo]), 0)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(
    st.lists(st.dates(date(1970, 1, 1), date(2030, 1, 1)), max_size=4),
    st.sampled_from(
        [
            *("%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y"),
            *("%d %b %Y", "%d-%b-%y", "%B %d, %Y", "%A, %d %B %Y", "%G-W%V-%u", "%m/%d/%y"),
        ]
    ),
)
def test_common_date_formats_round_trip(dates, pattern):
    dates = [*dates, date(1999, 12, 31)]
    table = read_column(day.strftime(pattern) for day in dates)
    assert contains_dates(table, 0)
    assert write_dates(read_dates(table, 0)[0]) == [day.isoformat() for day in dates]


@pytest.mark.parametrize(
    ("cell", "moment"),
    [
        ("2024-03-31T12:30:15.5Z", (2024, 3, 31, 12, 30, 15, 500_000)),
        ("2024-03-31 12:30:00+02:00", (2024, 3, 31, 10, 30)),
        ("2024-03-31 23:00", (2024, 3, 31, 23)),
        ("3/31/2024 12:05 AM", (2024, 3, 31, 0, 5)),
        ("Sept 1st, 2024 1:05 pm", (2024, 9, 1, 13, 5)),
        ("2015-W17", (2015, 4, 20)),
        ("2024-03", (2024, 3, 1)),
        ("March 2024", (2024, 3, 1)),
        ("Jan-24", (2024, 1, 1)),
        ("2018Q1", (2018, 1, 1)),
        ("2018-Q3", (2018, 7, 1)),
        ("Q4 2018", (2018, 10, 1)),
        ("2018M02", (2018, 2, 1)),
    ],
)
def test_times_zones_weeks_and_months_are_parsed(cell, moment):
    for table in (read_column([cell]), from_json([cell])):
        assert read_dates(table, 0)[0][0] == pytest.approx(count_days(*moment), abs=1e-9)


def test_ambiguous_day_and_month_require_option():
    with pytest.raises(InvalidInput, match=r"Row 3 .* 2024-04-03 or 2024-03-04.*`date_format`"):
        read_dates(read_column(["01/01/2024", "03/04/2024"]), 0)
    for option, month in (("dmy", 4), ("mdy", 3), ("%d/%m/%Y", 4), ("%m/%d/%Y", 3)):
        values = read_dates(read_column(["03/04/2024"], date_format=option), 0).days
        assert values[0] == count_days(2024, month, 7 - month)


def test_leading_two_digit_year_is_ambiguous():
    with pytest.raises(InvalidInput, match='"ymd"'):
        read_dates(read_column(["24-03-01", "24-03-02", "24-03-20"]), 0)
    assert read_dates(read_column(["01-03-24", "20-03-24"]), 0)[1] == "dmy"


@pytest.mark.parametrize("cells", [["31/01/2024", "01/31/2024"], ["2024-01-31", "2024-02-30"]])
def test_error_names_invalid_date(cells):
    with pytest.raises(InvalidInput, match=r"Row \d .* holds dates"):
        read_dates(read_column(cells), 0)


@pytest.mark.parametrize("pattern", ["DD/MM/YYYY", "%Q", "%", "%H"])
def test_invalid_date_format_is_rejected(pattern):
    with pytest.raises(InvalidInput, match=r"date_format|holds dates"):
        read_dates(read_column(["x"], date_format=pattern), 0)


@pytest.mark.parametrize(
    "cells",
    [
        ["1.5", "2.25"],
        ["May", "June"],
        ["10-20", "20-30"],
        ["2024.12"],
        ["Jan-30", "Jan-31", "Feb-01", "Feb-02"],
        ["Q1", "Q2"],
    ],
)
def test_date_like_text_is_not_detected_as_dates(cells):
    assert not contains_dates(read_column(cells), 0)


@pytest.mark.parametrize("cells", [["15%", "20"], ["20", "15%"], ["$15", "€20"], ["$15", "20%"]])
def test_error_names_cells_with_mixed_units(cells):
    with pytest.raises(InvalidInput) as error:
        read_numbers(read_column(cells), 0)
    assert f'Row 3 of column "a" is "{cells[1]}", but row 2 has "{cells[0]}"' in str(error.value)


def test_conflicting_decimal_marks_make_grouped_numbers_ambiguous():
    data = b"weight;mpg;power\n3.504;18,0;130.0\n3.693;15,5;165.0\n"
    with pytest.raises(InvalidInput, match=r'Row 2 of column "weight" is "3.504".*`decimal`'):
        read_numbers(read_file(data, CSV, FileOptions()), 0)
    table = read_file(data, CSV, FileOptions(decimal=","))
    assert [read_numbers(table, j)[0] for j in range(3)] == [3504, 18, 130]


@pytest.mark.parametrize(
    ("pattern", "options"),
    [("%d/%m/%y", {}), ("%b-%y", {}), ("%d-%b-%y", {}), ("%y%m%d", {"date_format": "%y%m%d"})],
)
@pytest.mark.parametrize("years", [range(1940, 1987), range(1955, 2025), range(1995, 2035)])
def test_two_digit_years_form_one_range(years, pattern, options):
    dates = [date(year, 1 + year % 12, 28 if "%d" in pattern else 1) for year in years]
    table, notes = read_column((day.strftime(pattern) for day in dates), **options), []
    (feature,), values = infer_features(table, ["a"], (), (), notes)
    assert feature.decode_values(values[:, 0]) == [day.isoformat() for day in dates]
    assert f"two-digit years, and was read as {dates[0]} to {dates[-1]}" in notes[0]


def test_queries_use_century_of_training_data():
    encoding, _ = describe_columns(from_json([f"31/01/{year}" for year in range(40, 87)]), None)
    encoding = reload_encoding(encoding)
    values = encoding.encode_table(from_json(["01/02/39", "01/02/05", "01/02/2050"]), [])
    assert write_dates(values[:, 0]) == ["1939-02-01", "2005-02-01", "2050-02-01"]


@pytest.mark.parametrize(
    "cells",
    [
        [f"{date(2023 + k // 12, 1 + k % 12, 1):%b-%y}" for k in range(24)],
        [f"{2018 + k // 4}Q{1 + k % 4}" for k in range(24)],
    ],
)
def test_months_and_quarters_are_date_features(cells):
    encoding, values = describe_columns(read_column(cells), None)
    assert encoding.features[0].type == "date"
    assert (np.diff(values[:, 0]) >= 28).all()
