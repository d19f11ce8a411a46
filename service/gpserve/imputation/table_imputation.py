"""Imputes a table, and returns it in the cell types and the layout of the request."""

import secrets
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpserve.formatting import pluralise
from gpserve.gp.progress import Progress, ignore_progress
from gpserve.imputation.column_regressor import is_automatic
from gpserve.imputation.imputer import Imputer
from gpserve.imputation.outliers import Mask
from gpserve.preprocessing.encoding import Encoding
from gpserve.preprocessing.encoding_inference import apply_feature_names
from gpserve.preprocessing.features import Feature
from gpserve.preprocessing.type_inference import infer_features
from gpserve.schemas.imputation import ImputeOptions, ModelImputeOptions
from gpserve.schemas.training import FitOptions
from gpserve.tables import Table, from_json
from gpserve.tables.documents import get_original_cells, to_original_layout
from gpserve.tables.table import Floats

_MAX_NAMED_OUTLIERS = 10


def impute_table(
    X: Table, options: ImputeOptions, progress: Progress = ignore_progress
) -> dict[str, Any]:
    """Impute each column of a table from the others."""
    notes = list(X.notes)
    X, selected = apply_feature_names(X, options.features)
    fit_options = FitOptions(kernel=options.kernel, search=options.search)
    features, values = infer_features(
        X,
        selected,
        options.ignore,
        options.categorical,
        notes,
        detect_sentinels=is_automatic(fit_options),
    )
    imputer = Imputer(values, features, fit_options)
    return _build_result(imputer, Encoding(features, (), True), X, values, options, notes, progress)


def impute_model_features(
    imputer: Imputer, encoding: Encoding, X: Table, options: ModelImputeOptions
) -> dict[str, Any]:
    """Impute a model's features from its training rows. Other columns are returned unchanged."""
    notes: list[str] = []
    X = encoding.align_columns(X)
    return _build_result(
        imputer, encoding, X, encoding.encode_table(X, notes), options, notes, ignore_progress
    )


def flatten_to_columns(result: dict[str, Any]) -> dict[str, list[Any]]:
    """A result as one table: its columns, then the variances and samples of the imputed ones."""
    columns = _to_named_columns(result["X"])
    variances = {
        name: cells for name, cells in _to_named_columns(result["variance"]).items() if any(cells)
    }
    added = {f"{name}_variance": cells for name, cells in variances.items()}
    for k, sample in enumerate(map(_to_named_columns, result.get("samples", ())), 1):
        added |= {f"{name}_sample_{k}": sample[name] for name in variances}
    for name, cells in added.items():
        while name in columns:
            name += "_"
        columns[name] = cells
    return columns


def _to_named_columns(value: Any) -> dict[str, list[Any]]:
    if isinstance(value, dict):
        return dict(value)
    table = from_json(value)
    return {name: get_original_cells(table, j) for j, name in enumerate(table.names)}


def _build_result(
    imputer: Imputer,
    encoding: Encoding,
    X: Table,
    values: Floats,
    options: ModelImputeOptions,
    notes: list[str],
    progress: Progress,
) -> dict[str, Any]:
    column_indices, is_missing = encoding.find_feature_indices(X), np.isnan(values)
    original = [get_original_cells(X, j) for j in range(len(X.names))]

    def build_table(imputed: Floats) -> Any:
        columns = list(original)
        for k, (feature, j) in enumerate(zip(encoding.features, column_indices, strict=True)):
            if len(rows := np.flatnonzero(is_missing[:, k])):
                columns[j] = _replace_missing_cells(
                    original[j], rows.tolist(), feature, imputed[rows, k], values[:, k]
                )
        return to_original_layout(X, columns)

    if not is_missing.any():
        notes.append("The table has no missing values to impute.")
    means, variances = imputer.impute_rows(values, progress)
    if is_missing.any():
        notes += _describe_outliers(imputer.find_outliers(values), encoding.features)
    variance_columns = np.zeros((len(original), len(X)))
    variance_columns[column_indices] = variances.T
    result = {
        "X": build_table(means),
        "variance": to_original_layout(X, variance_columns.tolist()),
        "notes": notes,
    }
    if options.n_samples:
        seed = secrets.randbits(32) if options.seed is None else options.seed
        normals = np.random.default_rng(seed).standard_normal((options.n_samples, *values.shape))
        draws = imputer.sample_completions(values, normals, (means, variances))
        result |= {"samples": list(map(build_table, draws)), "seed": seed}
    return result


def _describe_outliers(is_outlier: Mask, features: Sequence[Feature]) -> list[str]:
    """A note that names the first few cells that the imputer ignored, if there are any."""
    rows, columns = np.nonzero(is_outlier)
    if not len(rows):
        return []
    cells = zip(rows[:_MAX_NAMED_OUTLIERS], columns.tolist(), strict=False)
    names = ", ".join(f'"{features[j].name}" at row index {row}' for row, j in cells)
    ellipsis = ", …" if len(rows) > _MAX_NAMED_OUTLIERS else ""
    return [
        f"{pluralise(len(rows), 'outlier')} returned unchanged, but not used for imputation: "
        f"{names}{ellipsis}."
    ]


def _replace_missing_cells(
    original: list[Any], rows: Sequence[int], feature: Feature, imputed: Floats, encoded: Floats
) -> list[Any]:
    """`original` with `rows` imputed in the column's own type: whole days, or Booleans."""
    if feature.type == "date" and not np.nansum(encoded % 1):
        imputed = imputed.round()
    cells, column = feature.decode_values(imputed), list(original)
    if feature.type == "number" and (booleans := _find_boolean_spellings(original)):
        cells = [booleans.get(cell >= 0.5, cell >= 0.5) for cell in cells]
    for row, cell in zip(rows, cells, strict=True):
        column[row] = cell
    return column


def _find_boolean_spellings(original: list[Any]) -> dict[bool, Any]:
    """The column's spellings of true and false; empty if it is not Boolean."""
    spellings = {str(cell).strip().lower(): cell for cell in original[:1000]}
    return {word == "true": spellings[word] for word in ("true", "false") if word in spellings}
