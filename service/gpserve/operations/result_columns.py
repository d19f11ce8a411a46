"""Conversions of results to table columns that several operations share."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from gpserve.errors import InvalidInput
from gpserve.operations.spec import Result

# The width of a spreadsheet.
MAX_RESULT_COLUMNS = 16_384

type Columns = Mapping[str, object]
# The labels along one axis of an array. None numbers them from 1.
type Axis = Sequence[str | float] | None


class AxisLabels(NamedTuple):
    """The labels along the axes of a result, as far as they are known."""

    features: Sequence[str] = ()
    targets: Sequence[str] = ()
    quantiles: Axis = None

    @property
    def target_axis(self) -> Sequence[str]:
        """Empty for a single target, whose name is left out of column names."""
        return self.targets if len(self.targets) > 1 else ()


def get_field[T](result: Result, key: str, expected_type: type[T]) -> T:
    value = result[key]
    assert isinstance(value, expected_type)
    return value


def expand_to_columns(prefix: str, values: object, *axes: Axis) -> Columns:
    """One column for each entry of `values[row]`, named by `prefix` and its labels on `axes`."""
    array = np.asarray(values)
    matrix = array.reshape(len(array), -1)
    if matrix.shape[1] > MAX_RESULT_COLUMNS:
        raise InvalidInput(
            f"The table would have {matrix.shape[1]:,} columns, over the limit of "
            f"{MAX_RESULT_COLUMNS:,}. Ask for JSON."
        )
    labels = [range(1, array.shape[1] + 1) if axis is None else axis for axis in axes]
    names = product([prefix], *(axis for axis in labels if axis))
    return {"_".join(map(str, name)): matrix[:, j] for j, name in enumerate(names)}


def tabulate_points(result: Result, labels: AxisLabels) -> Columns:
    """One row for each point: predictions, samples and residuals."""
    columns: dict[str, object] = {}
    targets = labels.target_axis
    for key, values in result.items():
        if key in ("version", "notes", "seed", "X") or values is None:
            continue
        if key in ("row", "fold", "extrapolation"):
            columns[key] = values
        elif key in ("samples", "quantiles"):
            axis = labels.quantiles if key == "quantiles" else None
            by_point = np.asarray(values).swapaxes(0, 1)
            columns |= expand_to_columns(key.removesuffix("s"), by_point, axis, targets)
        elif key == "covariance":
            columns |= expand_to_columns(key, values, None, targets)
        elif key.endswith("gradient"):
            columns |= expand_to_columns(key, values, targets, labels.features)
        else:
            columns |= expand_to_columns(key, values, targets)
    return columns
