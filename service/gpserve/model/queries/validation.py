"""A model against data: a test set, or its own rows left out."""

import numpy as np
from numpy.typing import NDArray

from gpserve.errors import InvalidInput
from gpserve.formatting import pluralise
from gpserve.gp.arrays import Array
from gpserve.gp.dataset import Dataset
from gpserve.gp.solvers.folds import Folds
from gpserve.model.held_out import predict_held_out
from gpserve.model.model import Model
from gpserve.model.queries.points import QueryPoints, QueryResult, stack_targets
from gpserve.model.queries.splits import Split, split_rows
from gpserve.model.rows import (
    broadcast_noise,
    check_support,
    find_labelled_rows,
    get_row_numbers,
    sample_rows,
)
from gpserve.schemas.queries import ResidualOptions, RowOptions, ScoreOptions
from gpserve.specification.likelihoods import build_requested_likelihood, check_query_noise
from gpserve.tables import Table


def score(model: Model, X: Table, y: Table | None, options: ScoreOptions) -> QueryResult:
    notes: list[str] = []
    rows = model.encoding.encode_rows(X, y, notes)
    known = rows.noise if options.noise is None else broadcast_noise(options.noise, len(rows.y))
    points, results = QueryPoints.from_values(model, rows.X, notes), []
    for name, target, column in zip(model.encoding.targets, model.targets, rows.y.T, strict=True):
        likelihood = target.likelihood
        required = (
            build_requested_likelihood(model.options) if likelihood.is_conjugate else likelihood
        )
        check_support(required, column, name, get_row_numbers(rows))
        if known is not None:
            check_query_noise(likelihood, name)
        if not (observed := ~np.isnan(column)).any():
            raise InvalidInput(f'"{name}" is missing in every row, so there is nothing to score.')
        if not observed.all():
            notes.append(f'Left out {pluralise(np.sum(~observed), "row")} without "{name}".')
        mean, latent, noise = points.predict_moments(target.posterior)
        noise = (noise if known is None else known)[observed]
        distribution = likelihood.predict_distribution(mean[observed], latent[observed], noise)
        actual = column[observed]
        errors, is_constant = actual - distribution.mean, np.ptp(actual) <= 1e-150
        results.append(
            {
                "name": name,
                **distribution.compute_scores(actual, options.level),
                "mae": float(np.abs(errors).mean()),
                "r2": None if is_constant else float(1 - np.mean(errors**2) / actual.var()),
                "crps": float(distribution.compute_crps(actual).mean()),
            }
        )
    return {"targets": results, "notes": notes}


def _build_folds(
    dataset: Dataset, observed: NDArray[np.bool_], split: Split | None, fold_count: int | None
) -> Folds | None:
    """Of the unique inputs of a target with the rows `observed`. None is leave-one-out."""
    input_count = len(dataset.aggregated)
    if split is None:
        return Folds.from_count(input_count, fold_count) if fold_count else None
    labels = np.empty(input_count, np.int64)
    labels[dataset.input_index] = split.labels[observed]
    return Folds(labels, split.is_sequential)


def compute_residuals(model: Model, options: ResidualOptions) -> QueryResult:
    split, rows = split_rows(model, options), np.flatnonzero(find_labelled_rows(model.rows))
    if split and split.is_sequential:
        rows = rows[split.labels[rows] > 0]
    rows = rows[sample_rows(len(rows), options.limit)]
    fold, means, variances = rows.copy(), list[Array](), list[Array]()
    # In reverse, so that a row reports the fold of the first target that it has.
    for target, column in zip(model.targets[::-1], model.rows.y.T[::-1], strict=True):
        observed, dataset = ~np.isnan(column), target.posterior.dataset
        target_rows = (np.cumsum(observed) - 1)[rows[observed[rows]]]
        folds = _build_folds(dataset, observed, split, options.folds)
        moments = np.full((2, len(rows)), np.nan)
        if len(target_rows):
            held_out = predict_held_out(target, target_rows, folds)
            is_valid = target.posterior.find_predictable_rows(target_rows, folds)
            moments[:, observed[rows]] = np.where(
                is_valid, (held_out.mean, held_out.variance), np.nan
            )
        if folds:
            fold[observed[rows]] = folds.labels[dataset.input_index[target_rows]]
        means.insert(0, moments[0])
        variances.insert(0, moments[1])
    y, mean = stack_targets(model, list(model.rows.y[rows].T)), stack_targets(model, means)
    is_forecast = split and split.is_sequential
    return {
        **({"X": model.encoding.decode_matrix(model.rows.X[rows])} if is_forecast else {}),
        "row": rows,
        "fold": split.labels[rows] if split else fold,
        "y": y,
        "mean": mean,
        "variance": stack_targets(model, variances),
        "residual": y - mean,
        "notes": list(split.notes) if split else [],
    }


def get_training_data(model: Model, options: RowOptions) -> QueryResult:
    rows = sample_rows(len(model.imputed_inputs), options.limit)
    y = stack_targets(model, list(model.rows.y[rows].T))
    result = {
        "row": rows,
        "X": model.encoding.decode_matrix(model.rows.X[rows]),
        "y": y,
        "notes": [],
    }
    encoding = model.encoding
    labels = {
        name: encoding.decode_target(k, model.rows.y[rows, k])
        for k, name in enumerate(encoding.targets)
        if encoding.target_classes[k] and not model.targets[k].likelihood.is_conjugate
    }
    if labels:
        result["labels"] = labels
    if model.rows.file_rows is not None:
        result["file_row"] = model.rows.file_rows[rows].astype(np.int64)
    return result
