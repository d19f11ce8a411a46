"""Removing rows from a trained model."""

from dataclasses import replace

import numpy as np

from gpserve.errors import InvalidInput
from gpserve.gp.arrays import Indices
from gpserve.model.model import Model
from gpserve.model.rows import select_rows
from gpserve.preprocessing.encoding import Encoding, Rows


def _validate_indices(model: Model, remove: list[int]) -> Indices:
    row_count = len(model.rows.y)
    if max(remove, default=0) >= row_count:
        raise InvalidInput(
            f"remove has {max(remove)}, but the model's rows are numbered from 0 to "
            f"{row_count - 1}. Use the `row` values of its `data`."
        )
    return np.array(remove, np.int64)


def read_removed_rows(model: Model, remove: list[int]) -> bytes:
    """The values of the rows that `remove` names, to tell whether two versions agree on them."""
    rows = select_rows(model.rows, _validate_indices(model, remove))
    return rows.X.tobytes() + rows.y.tobytes()


def find_kept_rows(model: Model, remove: list[int]) -> Indices:
    return np.delete(np.arange(len(model.rows.y)), _validate_indices(model, remove))


def renumber_outliers(model: Model, kept: Indices) -> Model:
    """The model as a source of choices for a fit to the rows `kept`, which indexes them anew."""
    targets = [
        summary.model_copy(
            update={"outliers": np.flatnonzero(np.isin(kept, summary.outliers)).tolist()}
        )
        for summary in model.description.targets
    ]
    return replace(model, description=model.description.model_copy(update={"targets": targets}))


def check_remaining_rows(encoding: Encoding, rows: Rows) -> None:
    """Reject a removal that leaves a feature or a target without any value."""
    is_empty = np.isnan(np.hstack([rows.X, rows.y])).all(axis=0)
    if is_empty.any():
        name = (*encoding.names, *encoding.targets)[is_empty.argmax()]
        subject = f'no value of "{name}"' if len(rows.y) else "no rows"
        raise InvalidInput(f"remove leaves {subject}. Keep some rows, or send new ones with it.")


def drop_unused_categories(encoding: Encoding, rows: Rows) -> tuple[Encoding, Rows]:
    """A category whose rows were all removed becomes an unseen one again."""
    features, X = list(encoding.features), rows.X.copy()
    for column, feature in enumerate(features):
        if feature.type == "category":
            is_observed = ~np.isnan(X[:, column])
            used, X[is_observed, column] = np.unique(X[is_observed, column], return_inverse=True)
            categories = tuple(feature.categories[int(code)] for code in used)
            features[column] = replace(feature, categories=categories)
    return replace(encoding, features=tuple(features)), replace(rows, X=X)
