"""Conversion of an imputed table back to the layout of the caller's table."""

from dataclasses import replace
from typing import Any

import numpy as np

from gpserve.client.generated.results import Imputation
from gpserve.client.results import ArrayColumns
from gpserve.client.tables import Data, is_records, to_columns


def restore_layout(imputation: Imputation, original: Data) -> Imputation:
    """Undo the conversion to named columns that records, and unnamed rows in Parquet, undergo."""
    columns, as_records = to_columns(original), is_records(original)
    if columns is None or not isinstance(imputation.X, dict) or (columns.names and not as_records):
        return imputation

    def convert_table(table: ArrayColumns) -> Any:
        if as_records:
            rows = zip(*(cells.tolist() for cells in table.values()), strict=True)
            return [dict(zip(table, row, strict=True)) for row in rows]
        matrix = np.column_stack(list(table.values()))
        return matrix.ravel() if columns.flat else matrix

    samples: Any = imputation.samples
    if samples:
        samples = list(map(convert_table, samples))
        samples = samples if as_records else np.stack(samples)
    variance: Any = imputation.variance
    return replace(
        imputation, X=convert_table(imputation.X), variance=convert_table(variance), samples=samples
    )
