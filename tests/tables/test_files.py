import base64
import csv
import gzip
import io
from datetime import date
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from gpserve.errors import InvalidInput, TooLarge
from gpserve.preprocessing.encoding_inference import describe_columns
from gpserve.schemas.files import FileOptions
from gpserve.tables import CSV, PARQUET, TSV, read_file, write_file
from gpserve.tables.documents import get_original_cells

CLEAN = """day,site,depth,count
2024-01-31,Côte,1.5,1200
2024-02-01,Bay,,7
2024-03-15,Côte,-0.25,30
2024-03-16,Bay,4.0,
"""
EXPECTED = {
    "day": ["2024-01-31", "2024-02-01", "2024-03-15", "2024-03-16"],
    "site": ["Côte", "Bay", "Côte", "Bay"],
    "depth": [1.5, None, -0.25, 4.0],
    "count": [1200, 7, 30, None],
}
HEADER, BODY = CLEAN.split("\n", 1)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def read_values(data, media_type=CSV, **options):
    data = data.encode() if isinstance(data, str) else data
    encoding, X = describe_columns(read_file(data, media_type, FileOptions(**options)), None)
    return encoding.decode_matrix(X)


def write_parquet(**columns):
    file = io.BytesIO()
    pl.DataFrame(columns).write_parquet(file)
    return file.getvalue()


VARIANTS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": EUROPEAN,
    "thousands": EUROPEAN.replace("1200", "1.200"),
    "quoted thousands": CLEAN.replace("1200", '"1,200"'),
    "title": "Survey, spring\n\n" + CLEAN,
    "padded title": "Survey,,,\n,,,\n" + CLEAN,
    "separator line": "sep=;\n" + EUROPEAN,
    "comments": "# made by a, b, c\n" + CLEAN,
    "many comments": '# Mauna Loa, "monthly, means\n#\n' * 150 + CLEAN,
    "comment as wide as the table": "# by a, b, c, d\n" + CLEAN,
    "long title": "Instrument log\n" * 60 + CLEAN,
    "metadata": "Station,Bay,north\nOperator,Kim,day\n" + CLEAN,
    "padded remark": CLEAN + ",,,\nSource: our survey,,,\n",
    "units": f"{HEADER}\n,,m,-\n{BODY}",
    "units that are all dashes": f"{HEADER}\n,,-,-\n{BODY}",
    "empty rows": CLEAN.replace("7\n", "7\n\n,,,\n  \n") + ",,,\n\n",
    "empty first row": f"{HEADER}\n\n{BODY}",
    "totals": CLEAN + "Total,,5.25,1237\n\nSource: our survey\n",
    "spaces": CLEAN.replace(",", " , "),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "spaces before quotes": CLEAN.replace(",Bay", ', "Bay"'),
    "separator at the end": CLEAN.replace("\n", ",\n"),
    "separator at the end of data": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "separator at the end of the header": f"{HEADER},\n{BODY}",
    "empty first column": "".join(f",{line}\n" for line in CLEAN.splitlines()),
    "row labels": "".join(f"{i or ''},{line}\n" for i, line in enumerate(CLEAN.splitlines())),
    "marks": CLEAN.replace(",,", ",NA,").replace(",\n", ",?\n"),
    "decomposed accent": CLEAN.replace("Côte,-", "co\u0302te,-"),
    "mixed dates": CLEAN.replace("2024-01-31", "31/01/2024").replace("2024-02-01", "1 Feb 2024"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_file_variants_give_same_values(variant):
    assert read_values(VARIANTS[variant]) == EXPECTED


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_encoding_is_detected(encoding):
    assert read_values(CLEAN.encode(encoding)) == EXPECTED
    assert read_values(CLEAN.encode(encoding), encoding=encoding) == EXPECTED


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16"])
def test_short_western_european_files_are_decoded(encoding):
    for word in ["Größe", "Åre", "Tromsø", "São", "año", "µg/L", "°C", "m²", "œuf", "“Þór”", "€"]:
        assert read_values(f"{word};y\n1;2\n".encode(encoding)) == {word: [1], "y": [2]}


def test_encoding_is_detected_from_last_row():
    text = "site,x\n" + "Bay,1.5\n" * 40_000 + "Côte,2\n"
    assert read_values(text.encode("cp1252"))["site"][-1] == "Côte"


def test_encoding_option_overrides_detection():
    data = "город,y\n1,2\n".encode("cp1251")
    assert "`encoding`" in read_file(data, CSV, FileOptions()).notes[0]
    assert list(read_values(data, encoding="cp1251")) == ["город", "y"]
    with pytest.raises(InvalidInput, match=r"Row 1 .* not utf-8.*`encoding`"):
        read_values(data, encoding="utf-8")


@pytest.mark.parametrize(
    "data", [b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(range(256)), gzip.compress(CLEAN.encode())]
)
def test_binary_file_is_rejected(data):
    with pytest.raises(InvalidInput, match="This is not a text file"):
        read_values(data)


@pytest.mark.parametrize("encoding", ["zlib", "punycode", "unicode_escape", "none", "\0"])
def test_encoding_option_accepts_only_character_sets(encoding):
    with pytest.raises(ValidationError, match="character set"):
        FileOptions(encoding=encoding)


def test_options_override_detected_layout():
    assert read_values("a,b,c,d\n" + CLEAN, skip_rows=1) == EXPECTED
    assert read_values(CLEAN.replace(",,", ",-999,"), missing=["-999"]) == EXPECTED
    assert read_values("  a   b\n  1  2.5\n", separator="space") == {"a": [1], "b": [2.5]}
    assert read_values("2020,2021\n1,2\n", header=True) == {"2020": [1], "2021": [2]}
    assert read_values("a\nb\n", header=False) == {"x1": ["a", "b"]}
    assert read_values("zone\nNA\nEU\n", missing=[""]) == {"zone": ["NA", "EU"]}


def test_headerless_file_keeps_all_rows():
    assert list(read_values(BODY).values()) == list(EXPECTED.values())
    assert read_values("1,,\n2,3,4\n5,6,7\n")["x1"] == [1, 2, 5]


def test_ambiguous_markers_can_be_categories():
    text = "strand,damage,sex\n+,None,f\n-,Some,-\n"
    assert read_values(text) == {
        "strand": ["+", "-"],
        "damage": ["None", "Some"],
        "sex": ["f", None],
    }


def test_category_named_total_is_kept():
    assert read_values("kind,x\ntotal,1\npart,2\ntotal,3\n")["x"] == [1, 2, 3]
    assert read_values("grade,x\npoor,1\ngood,2\naverage,3\n")["x"] == [1, 2, 3]


def test_header_with_unnamed_first_column_is_not_title():
    assert read_values(",y\n0,1.5\n1,2.5\n") == {"y": [1.5, 2.5]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "2024-04-01,Bay,1,5,3\n", "Row 6 has 5 cells, but the table has 4"),
        (CLEAN + BODY * 50 + "2024-04-01,Bay,1,5,3\n", "Row 206 has 5 cells"),
        (CLEAN.replace("Bay,,", "Bay,"), "Row 3 has 3 cells"),
        ('a,b\n"x\ny",1\n2,3,4\n', "Row 3 has 3 cells"),
        ('"a\nb",c\n1,2\n3,4\n5,x\n', 'Row 4 of column "c"'),
        (
            "Title\n\n" + CLEAN.replace("7\n", "7\n\n").replace("4.0", "4..0"),
            'Row 8 of column "depth"',
        ),
        ("a,a\n1,2\n", 'two columns named "a"'),
        ('a,b\n1,"x\n2,y\n3,z\n', "quote"),
        (HEADER, "no rows"),
        (" \n", "empty"),
        ("PK\x03\x04", "workbook"),
    ],
)
def test_error_names_row_and_cause(text, message):
    with pytest.raises(InvalidInput, match=message):
        read_values(text)


def test_unmatched_quote_is_rejected():
    with pytest.raises(InvalidInput, match="unmatched quote"):
        read_values('size,x\n5" pipe,1\n"a, ""b""\nc",2\n')


def test_doubled_quotes_inside_cells_are_parsed():
    assert read_values('x,size\n1,"a, ""b""\nc"\n') == {"x": [1], "size": ['a, "b"\nc']}


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([*'12a.,,;" \t\r-/é', "\n", "\n", "NA", "2024-01-0"]), max_size=24))
def test_arbitrary_text_is_read_or_rejected(pieces):
    try:
        columns = read_values("".join(pieces))
    except InvalidInput as error:
        assert str(error).endswith((".", "?"))
    else:
        assert len(set(map(len, columns.values()))) == 1


def test_parquet_types_are_converted():
    data = write_parquet(
        day=[date.fromisoformat(day) for day in EXPECTED["day"]],
        site=pl.Series(EXPECTED["site"], dtype=pl.Categorical),
        depth=[Decimal("1.5"), None, Decimal("-0.25"), Decimal(4)],
        count=pl.Series([1200, 7, 30, np.nan], dtype=pl.Float32, strict=False),
    )
    assert read_values(data, PARQUET) == EXPECTED
    with pytest.raises(InvalidInput, match="not Parquet"):
        read_values(data[:-9], PARQUET)
    with pytest.raises(InvalidInput, match='Column "a" is of the type List'):
        read_values(write_parquet(a=[[1]]), PARQUET)


@pytest.mark.parametrize("media_type", [CSV, PARQUET])
def test_cell_limit_is_enforced(media_type):
    data = write_file({"a": np.zeros(1000), "b": np.zeros(1000)}, media_type)
    assert len(read_file(data, media_type, FileOptions(), max_cells=2000)) == 1000
    with pytest.raises(TooLarge, match="1,000 rows of 2 columns"):
        read_file(data, media_type, FileOptions(), max_cells=1999)


@pytest.mark.parametrize("media_type", [CSV, TSV, PARQUET])
def test_written_file_round_trips(media_type):
    assert read_values(write_file(EXPECTED, media_type), media_type) == EXPECTED
    values = np.random.default_rng(0).normal(size=50) * 1e-7
    columns = {"^a.*$": values, "*": [1] * 49 + [2.5]}
    assert read_values(write_file(columns, media_type), media_type) == {
        k: list(v) for k, v in columns.items()
    }


def test_formulas_are_escaped():
    cells = ["=1+1", "+cmd", "-2+3", "@SUM(A1)", "\t=1", " =1", "-3.5", "a=b"]
    written = write_file({"=name": cells, "x": [-1.0] * 8}, CSV).decode()
    header, *rows = csv.reader(io.StringIO(written))
    assert header == ["'=name", "x"]
    assert [row[0] for row in rows] == [*("'" + cell for cell in cells[:6]), "-3.5", "a=b"]
    assert rows[0][1] == "-1.0"


def test_units_above_incomplete_first_row_are_skipped():
    assert read_values("a,b\n,mm\n1,\n2,5\n") == {"a": [1, 2], "b": [None, 5]}


def test_commented_header_names_columns():
    assert read_values("# run 7\n# x,y\n1,2\n3,4\n") == {"# x": [1, 3], "y": [2, 4]}
    assert read_values("#rgb,y\n#f00,2\n#f00,4\n") == {"#rgb": ["#f00", "#f00"], "y": [2, 4]}


def test_pandas_index_in_parquet_is_omitted():
    data = write_parquet(x=[1.5, 2.5], __index_level_0__=[3, 8])
    assert read_values(data, PARQUET) == {"x": [1.5, 2.5]}


def test_missing_option_applies_to_parquet():
    data = write_parquet(x=[-1.0, 2.5], n=[3, -1], kind=["a", "?"])
    expected = {"x": [None, 2.5], "n": [3, None], "kind": ["a", None]}
    assert read_values(data, PARQUET, missing=["-1", "?"]) == expected


def test_unused_nested_parquet_columns_are_accepted():
    data = write_parquet(x=[1.5], tags=[[1, 2]], blob=[b"\xff"])
    table = read_file(data, PARQUET, FileOptions())
    assert describe_columns(table, ["x"])[1].tolist() == [[1.5]]
    assert [get_original_cells(table, j) for j in (1, 2)] == [["[1,2]"], ["ff"]]


def test_parquet_with_fixed_utc_offset_is_read():
    # Polars cannot write such a zone, so it replaces a name of equal length in the Arrow schema.
    data = write_parquet(t=pl.Series([86_400_000]).cast(pl.Datetime("ms", "Israel")))
    schema = pl.read_parquet_metadata(io.BytesIO(data))["ARROW:schema"].encode()
    patched = base64.b64encode(base64.b64decode(schema).replace(b"Israel", b"+05:30"))
    assert patched != schema
    assert read_values(data.replace(schema, patched), PARQUET) == {"t": ["1970-01-02"]}
