import io
import zipfile
from datetime import date, datetime, time

import pytest

from gpserve.errors import InvalidInput, TooLarge
from gpserve.preprocessing.column_report import describe_table
from gpserve.preprocessing.encoding_inference import describe_columns
from gpserve.schemas.files import FileOptions
from gpserve.tables import CSV, XLSX, read_file
from tests.tables.workbooks import write_workbook

ROWS = [
    ["day", "site", "depth", "ok"],
    [date(2024, 1, 31), 'Côte, "N"', 1.234, True],
    [date(2024, 2, 1), "Bay", None, False],
    [date(2024, 3, 15), "Bay", 1.234567890123e-20, True],
]
EXPECTED = {
    "day": ["2024-01-31", "2024-02-01", "2024-03-15"],
    "site": ['Côte, "N"', "Bay", "Bay"],
    "depth": [1.234, None, 1.234567890123e-20],
    "ok": [1, 0, 1],
}


def read_values(data, media_type=XLSX, **options):
    encoding, X = describe_columns(read_file(data, media_type, FileOptions(**options)), None)
    return encoding.decode_matrix(X)


@pytest.mark.parametrize("options", [{}, {"date_1904": True}, {"first_row": 3, "first_column": 2}])
def test_cell_types_are_read(options):
    assert read_values(write_workbook({"Data": ROWS}, **options)) == EXPECTED


def test_media_type_and_text_options_do_not_change_typed_cells():
    assert read_values(write_workbook({"Data": ROWS}), CSV, date_format="mdy") == EXPECTED
    data = write_workbook({"Data": [["a", "b"], [1.234, "1,5"], [2, "1.234"]]})
    assert read_values(data, decimal=",") == {"a": [1.234, 2], "b": [1.5, 1234]}


def test_times_are_read():
    rows = [["at", "start"], [datetime(2024, 1, 2, 3, 4, 5), time(1, 2)]]
    assert read_values(write_workbook({"Data": rows})) == {
        "at": ["2024-01-02T03:04:05"],
        "start": [3720],
    }


def test_serial_numbers_are_dates_only_under_date_name():
    rows = [["Start date", "price", "date"], [45382, 45382, 2024], [45383.5, 45383, 2025]]
    assert read_values(write_workbook({"Data": rows})) == {
        "Start date": ["2024-03-31T00:00:00", "2024-04-01T12:00:00"],
        "price": [45382, 45383],
        "date": [2024, 2025],
    }


def test_title_total_and_remark_are_skipped():
    rows = [["Survey"], [], *ROWS, ["Total", None, 1.234], [], ["Source: our survey"]]
    assert read_values(write_workbook({"Data": rows})) == EXPECTED


def test_error_names_sheet_row():
    rows = [["a\nb", "c"], [1, 2], [], [2, 3], [3, "#DIV/0!"]]
    with pytest.raises(InvalidInput, match='Row 7 of column "c" is "#DIV/0!"'):
        read_values(write_workbook({"Data": rows}, first_row=2))


def test_sheet_option_selects_by_name_or_position():
    sheets = {"Read me": [["About"], ["Pump trials"]], "Data": ROWS, "2024": [["x"], [5]]}
    data = write_workbook(sheets)
    assert read_values(data) == read_values(data, sheet="data") == EXPECTED
    assert read_values(data, sheet="2024") == read_values(data, sheet=3) == {"x": [5]}
    report = describe_table(read_file(data, XLSX, FileOptions()))
    assert report["sheets"] == list(sheets)
    assert 'Read the sheet "Data"' in report["notes"][0]
    with pytest.raises(InvalidInput, match='Did you mean "Data"'):
        read_values(data, sheet="Dta")
    with pytest.raises(InvalidInput, match=r"not an \.xlsx workbook"):
        read_values(b"a\n1\n", CSV, sheet="Data")


def test_damaged_and_empty_workbooks_are_rejected():
    with pytest.raises(InvalidInput, match="damaged"):
        read_values(write_workbook({"Data": ROWS})[:-100])
    with pytest.raises(InvalidInput, match="empty"):
        read_values(write_workbook({"Data": []}))


def test_highly_compressed_workbook_is_rejected():
    file = io.BytesIO(write_workbook({"Data": ROWS}))
    with zipfile.ZipFile(file, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/padding.xml", b" " * 10**7)
    with pytest.raises(TooLarge, match="100 times its own size"):
        read_values(file.getvalue())


def test_cell_limit_counts_empty_area():
    data = write_workbook({"Data": ROWS})
    assert len(read_file(data, XLSX, FileOptions(), max_cells=16)) == 3
    with pytest.raises(TooLarge, match="15 cells"):
        read_file(data, XLSX, FileOptions(), max_cells=15)
    with pytest.raises(TooLarge, match="5,000,000 cells"):
        read_values(write_workbook({"Data": [[1]]}, first_row=10_000, first_column=16_000))


def test_repeated_shared_string_counts_towards_limit():
    with pytest.raises(TooLarge, match="characters"):
        read_values(write_workbook({"Data": [["x" * 30_000] * 10] * 500}))
