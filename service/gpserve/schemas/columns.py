"""The request and the report that describe a table's columns without training."""

from gpserve.schemas.base import JsonTable, ResponseSchema, Schema, build_example_config
from gpserve.schemas.summary import ColumnSummary


class ColumnsRequest(Schema):
    model_config = build_example_config(X={"rpm": [1450, 2900, None], "spare": [None, None, None]})

    X: JsonTable


class Columns(ResponseSchema):
    model_config = build_example_config(
        rows=3,
        columns=[{"name": "rpm", "type": "number", "missing": 1, "min": 1450, "max": 2900}],
        unusable={"spare": 'Column "spare" has no values.'},
        notes=[],
    )

    rows: int
    columns: list[ColumnSummary]
    """The columns that training can use, as it would read them."""
    unusable: dict[str, str]
    """Why training would leave out or reject each of the others."""
    sheets: list[str] | None = None
    """The names of a workbook's sheets; absent for any other table."""
