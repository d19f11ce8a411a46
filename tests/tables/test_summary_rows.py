import pytest

from gpserve.schemas.files import FileOptions
from gpserve.tables import CSV, read_file

NORTH = "site,rain,yield\nN,10,5.1\nN,12,6.25\nN,11,7\n"
SOUTH = "S,9,4\nS,15,8.5\n"
NUMERIC = "a,b,c\n1,7,100\n2,9,300\n4,8,600\n"


@pytest.mark.parametrize(
    ("text", "expected_rows"),
    [
        (NORTH + "Total,33,18.35\n" + SOUTH + "Total,24,12.5\n", [2, 3, 4, 6, 7]),
        (
            NORTH + "N Total,,18.35\n" + SOUTH + "S Total,,12.5\nGrand Total,,30.85\n",
            [2, 3, 4, 6, 7],
        ),
        (NORTH + "Total,,19\n" + SOUTH + "Total,,14\n", [2, 3, 4, 6, 7]),
        (NORTH + SOUTH + "Mean,11.4,6.2\n", [2, 3, 4, 5, 6]),
        (NORTH + "Mean,11,6.12\nMax,12,7\nSD,1,0.96\n", [2, 3, 4]),
        (NORTH + "Max,,7\n", [2, 3, 4]),
        (NORTH + "SD,,0.96\n", [2, 3, 4]),
        (NORTH + "Total,1,2\n", [2, 3, 4]),
        (NORTH + ",,18.35\n", [2, 3, 4]),
        (NUMERIC + ",,1000\n", [2, 3, 4]),
        (NUMERIC + "Mean,8,333\n", [2, 3, 4]),
        (NUMERIC.replace(",", ";") + "Summe;24;1.000,0\n", [2, 3, 4]),
    ],
)
def test_summary_rows_are_omitted_with_note(text, expected_rows):
    table = read_file(text.encode(), CSV, FileOptions())
    assert table.origin.row_numbers.tolist() == expected_rows
    assert len(table) == len(expected_rows)
    assert "summary row" in table.notes[0]


@pytest.mark.parametrize(
    "text",
    [
        NORTH + "average,20,1\n",
        NORTH + "average,11,6.1\n" + SOUTH + "average,3,3\n",
        NORTH + "Total Recall,3,4\n",
        NORTH + "Max,12,7\n",
        NORTH + "Max,,5.5\n",
        NORTH + "SD,14,\n",
        NUMERIC + ",,999\n",
        "a,b\n1,-1\n2,1\n3,1\n,1\n",
        "a,b\n1,1\n2,2\n,3\n",
        "depth,x\n1,5\n2,6\nmax,7\n1,4\n2,5\nmax,8\n",
        "pooling,x\nmax,1\nmean,2\nsum,3\n",
    ],
)
def test_observations_are_kept(text):
    table = read_file(text.encode(), CSV, FileOptions())
    assert (len(table), table.notes) == (text.count("\n") - 1, ())
