"""Numeric data sets and their train/test splits."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

Array = NDArray[np.float64]
_SIMULATED_TEST_ROWS = 1000


@dataclass(frozen=True)
class Split:
    """Training rows X (n, d) and y (n,), and test rows X_test (q, d) and y_test (q,)."""

    name: str
    X: Array
    y: Array
    X_test: Array
    y_test: Array

    @property
    def label(self) -> str:
        return f"{self.name}, {len(self.y):,} rows"

    def limit_rows(self, row_count: int | None, test_row_count: int | None = None) -> "Split":
        """Keep the first `row_count` training rows and the first `test_row_count` test rows."""
        train, test = slice(row_count), slice(test_row_count)
        return Split(self.name, self.X[train], self.y[train], self.X_test[test], self.y_test[test])


def read_frame(directory: Path, name: str) -> pl.DataFrame:
    """Read `directory/name.csv`, inferring column types from all rows."""
    return pl.read_csv(directory / f"{name}.csv", infer_schema_length=None)


def read_matrix(directory: Path, name: str) -> Array:
    """Read a numeric CSV file whose last column is the target."""
    return read_frame(directory, name).cast(pl.Float64).to_numpy(order="c")


def load_split(
    directory: Path,
    name: str,
    seed: int = 0,
    row_count: int | None = None,
    keep_duplicates: bool = False,
) -> Split:
    """Hold out a random fifth, and train on at most `row_count` of the other rows."""
    table = read_matrix(directory, name)
    if not keep_duplicates:
        table = table[np.sort(np.unique(table, axis=0, return_index=True)[1])]
    table = table[np.random.default_rng(seed).permutation(len(table))]
    test_count = len(table) // 5
    return build_split(name, table[test_count:][:row_count], table[:test_count])


def load_published_split(directory: Path, name: str) -> Split:
    """Load a data set that is published as NAME_train.csv and NAME_test.csv."""
    train, test = (read_matrix(directory, f"{name}_{part}") for part in ("train", "test"))
    return build_split(name, train, test)


def simulate_split(
    simulator: Callable[[Array], Array],
    row_count: int,
    feature_count: int,
    noise: float,
    seed: int = 0,
) -> Split:
    """Sample `simulator` on the unit cube, with Gaussian noise of std `noise` × std(y)."""
    rng = np.random.default_rng(seed)
    X = rng.random((_SIMULATED_TEST_ROWS + row_count, feature_count))
    y = simulator(X)
    table = np.column_stack([X, y + noise * y.std() * rng.standard_normal(len(y))])
    name = simulator.__name__.removeprefix("simulate_")
    return build_split(name, table[_SIMULATED_TEST_ROWS:], table[:_SIMULATED_TEST_ROWS])


def standardise_split(split: Split) -> Split:
    """Standardise every column by the training rows' mean and std; drop constant features."""
    train = np.column_stack([split.X, split.y])
    test = np.column_stack([split.X_test, split.y_test])
    varies = np.ptp(train, axis=0) > 0
    mean, std = train.mean(axis=0)[varies], train.std(axis=0)[varies]
    return build_split(split.name, *((rows[:, varies] - mean) / std for rows in (train, test)))


def build_split(name: str, train: Array, test: Array) -> Split:
    """Build a split from two matrices whose last column is the target."""
    parts = train[:, :-1], train[:, -1], test[:, :-1], test[:, -1]
    return Split(name, *map(np.ascontiguousarray, parts))
