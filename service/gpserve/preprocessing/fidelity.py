"""The feature that holds a simulator's level, and its default in a query."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpserve.errors import InvalidInput
from gpserve.formatting import format_value
from gpserve.preprocessing.features import Feature, find_feature
from gpserve.schemas.kernels import MAX_FIDELITY_LEVELS
from gpserve.schemas.training import TrainOptions
from gpserve.tables.names import has_column
from gpserve.tables.table import Floats, Table


@dataclass(frozen=True)
class Fidelity:
    name: str
    levels: tuple[float, ...]
    """Ascending. The last is the true simulator, and is alone if the fidelity is continuous."""

    def add_default_column(self, X: Table) -> Table:
        """A named table, with a column of the highest level unless it has the feature."""
        if self.name in X.names or has_column(X, self.name):
            return X
        column = np.full(len(X), self.levels[-1])
        cells = (
            (*X.cells, column) if isinstance(X.cells, tuple) else np.column_stack([X.cells, column])
        )
        return replace(X, names=(*X.names, self.name), cells=cells)

    def resolve_levels(self, matrix: Floats, column: int, X: Table) -> Floats:
        """The encoded rows of X, with each missing level as the highest. The input is unchanged."""
        values, highest = matrix[:, column], self.levels[-1]
        if (values == highest).all():
            return matrix
        matrix, values = matrix.copy(), np.where(np.isnan(values), highest, values)
        # A level such as 0.1 may have passed through float32.
        matches = np.isclose(values[:, None], self.levels, rtol=1e-7, atol=0)
        nearest = np.take(self.levels, np.abs(values[:, None] - self.levels).argmin(axis=1))
        is_level, is_discrete = matches.any(axis=1), len(self.levels) > 1
        if not (is_valid := is_level if is_discrete else is_level | (values < highest)).all():
            row, listed = int(is_valid.argmin()), ", ".join(f"{level:g}" for level in self.levels)
            raise InvalidInput(
                f"The fidelity {format_value(self.name)} is {values[row]:g} in "
                f"{X.describe_row(row)}, but it must be {'one of' if is_discrete else 'at most'} "
                f"{listed}. Leave it out to mean {highest:g}, or train a new model to add a level."
            )
        matrix[:, column] = np.where(is_level, nearest, values)
        return matrix


def infer_fidelity(
    features: Sequence[Feature], matrix: Floats, X: Table, options: TrainOptions, notes: list[str]
) -> Fidelity | None:
    """From the option `fidelity` and the training table X, which `matrix` (n, d) encodes."""
    if (name := options.fidelity) is None:
        return None
    subject = f"fidelity is {format_value(name)}"
    column = find_feature(features, name, subject)
    if (kind := features[column].type) != "number":
        raise InvalidInput(f"{subject}, which is a {kind}. Number the levels, from coarse to fine.")
    if len(features) == 1:
        raise InvalidInput(f"{subject}, which is the only feature. Add the simulator's inputs.")
    roles = {
        "time": [options.time],
        "log_features": options.log_features,
        "coordinates": options.coordinates,
    }
    if other := next((option for option, named in roles.items() if name in (named or ())), None):
        raise InvalidInput(f"{subject}, which is also in {other}. Remove it from one of them.")
    if options.search:
        raise InvalidInput(
            "search tries one kernel's hyperparameters, but fidelity needs a kernel for each "
            "level. Leave search out."
        )
    if np.isnan(values := matrix[:, column]).any():
        row = X.describe_row(int(np.isnan(values).argmax()))
        raise InvalidInput(
            f"{subject}, which is missing in {row}. Give every training row's level."
        )
    if len(levels := np.unique(values)) > MAX_FIDELITY_LEVELS:
        notes.append(
            f"The fidelity {format_value(name)} has over {MAX_FIDELITY_LEVELS} values, so it is "
            "modelled as a continuous feature."
        )
        levels = levels[-1:]
    return Fidelity(name, tuple(levels.tolist()))
