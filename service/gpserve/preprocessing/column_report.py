"""A report of how training would read each column of a table."""

from typing import Any

from gpserve.errors import InvalidInput
from gpserve.preprocessing.type_inference import infer_features
from gpserve.tables import Table


def describe_table(X: Table) -> dict[str, Any]:
    """Reads each column separately, so that an error in one does not hide the others."""
    notes, columns, unusable = list(X.notes), [], {}
    for name in X.names:
        other_names, column_notes = [other for other in X.names if other != name], list[str]()
        try:
            (feature,), values = infer_features(
                X, None, other_names, (), column_notes, detect_sentinels=True
            )
        except InvalidInput as error:
            unusable[name] = column_notes[0] if column_notes else str(error)
        else:
            columns.append(feature.summarise_column(values[:, 0]).model_dump(exclude_none=True))
            notes += column_notes
    report = {"rows": len(X), "columns": columns, "unusable": unusable, "notes": notes}
    return report | ({"sheets": list(X.origin.sheets)} if X.origin.sheets else {})
