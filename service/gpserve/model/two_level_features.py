"""Numeric features that take only two values, such as flags and the factors of a design."""

from collections.abc import Sequence

import numpy as np

from gpserve.gp.arrays import Array, Indices
from gpserve.preprocessing.features import Feature

# These first rows rule out most columns of a large table.
_SCREENED_ROWS = 64


def find_two_level_columns(X: Array, features: Sequence[Feature]) -> Indices:
    return np.array(
        [
            column
            for column, (feature, x) in enumerate(zip(features, X.T, strict=True))
            if feature.type == "number"
            and len(np.unique(x[:_SCREENED_ROWS])) <= 2
            and len(np.unique(x)) == 2
        ],
        np.int64,
    )
