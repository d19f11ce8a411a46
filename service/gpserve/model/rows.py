"""Which of a table's rows a model learns from."""

import numpy as np
from numpy.typing import NDArray

from gpserve.errors import InvalidInput
from gpserve.formatting import pluralise
from gpserve.gp.arrays import Array, Indices
from gpserve.gp.likelihoods import Likelihood
from gpserve.preprocessing.duplicates import find_duplicate_rows, may_repeat_input
from gpserve.preprocessing.encoding import Encoding, Rows
from gpserve.schemas.training import TrainOptions
from gpserve.specification.likelihoods import (
    build_requested_likelihood,
    check_likelihood_options,
    resolve_likelihood,
)

# Variances are this squared, and must stay well within the bounds of a hyperparameter.
_MAX_SCALE = 1e45


def broadcast_noise(noise: float | list[float], row_count: int) -> Array:
    """Known noise variances, shape (row_count,)."""
    if isinstance(noise, list) and len(noise) != row_count:
        raise InvalidInput(
            f"noise has {pluralise(len(noise), 'value')}, but X has {pluralise(row_count, 'row')}. "
            "Send one variance for each row, or a single number."
        )
    return np.full(row_count, noise, np.float64)


def sample_rows(row_count: int, limit: int | None) -> Indices:
    """At most `limit` of range(row_count), in order: random, but the same in every call."""
    if limit is None or limit >= row_count:
        return np.arange(row_count)
    return np.sort(np.random.default_rng(0).choice(row_count, limit, replace=False))


def select_rows(rows: Rows, index: NDArray[np.bool_] | Indices | slice) -> Rows:
    noise = None if rows.noise is None else rows.noise[index]
    file_rows = None if rows.file_rows is None else rows.file_rows[index]
    return Rows(rows.X[index], rows.y[index], noise, file_rows)


def find_labelled_rows(rows: Rows) -> NDArray[np.bool_]:
    """The rows that have any target. The others are failed runs, which only `suggest` uses."""
    return np.asarray(~np.isnan(rows.y).all(axis=1))


def select_labelled(rows: Rows) -> slice | NDArray[np.bool_]:
    """An index of the rows that have any target, which makes no copy if all do."""
    has_target = find_labelled_rows(rows)
    return slice(None) if has_target.all() else has_target


def concatenate_rows(first: Rows, second: Rows) -> Rows:
    noise = file_rows = None
    if first.noise is not None and second.noise is not None:
        noise = np.concatenate([first.noise, second.noise])
    if first.file_rows is not None or second.file_rows is not None:
        file_rows = np.concatenate(
            [np.zeros(len(r.y)) if r.file_rows is None else r.file_rows for r in (first, second)]
        )
    return Rows(np.vstack([first.X, second.X]), np.vstack([first.y, second.y]), noise, file_rows)


def get_row_numbers(rows: Rows, stored_count: int = 0) -> Indices:
    """For messages: each row's number in its file, or else its index in its request."""
    indices = np.arange(len(rows.y))
    indices[stored_count:] -= stored_count
    if rows.file_rows is None:
        return indices
    return np.where(rows.file_rows > 0, rows.file_rows, indices).astype(np.int64)


def check_support(likelihood: Likelihood, y: Array, name: str, row_numbers: Indices) -> None:
    """Reject a target value that is impossible under the likelihood."""
    if invalid := likelihood.find_invalid(y):
        index, rule = invalid
        raise InvalidInput(f'"{name}" is {y[index]:.15g} in row {row_numbers[index]}, but {rule}')


def _check_scale(y: Array, name: str) -> None:
    magnitude, span = np.nanmax(np.abs(y)), np.nanmax(y) - np.nanmin(y)
    if magnitude > _MAX_SCALE or 0 < (span or magnitude) < 1 / _MAX_SCALE:
        is_magnitude = magnitude > _MAX_SCALE or not span
        extent = f"reaches {magnitude:.3g}" if is_magnitude else f"spans only {span:.3g}"
        raise InvalidInput(
            f'The target "{name}" {extent}, but its scale must lie between {1 / _MAX_SCALE:g} and '
            f'{_MAX_SCALE:g}. Send it in another unit, or use transform "log".'
        )


def filter_training_rows(
    rows: Rows,
    encoding: Encoding,
    options: TrainOptions,
    notes: list[str],
    stored_count: int = 0,
) -> Rows:
    """Without duplicates and empty rows. The first `stored_count` rows all stay."""
    likelihood = build_requested_likelihood(options)
    policy = options.duplicates
    for name, y, classes in zip(encoding.targets, rows.y.T, encoding.target_classes, strict=True):
        resolved = resolve_likelihood(options, y, classes)
        check_likelihood_options(options, resolved, name, classes)
        if policy == "auto" and resolved not in (None, "gaussian") and len(encoding.targets) == 1:
            # Equal classes or counts at one input are the evidence for its probability or rate.
            policy = "keep"
        check_support(likelihood, y, name, get_row_numbers(rows, stored_count))
        if np.isnan(y).all():
            raise InvalidInput(f'The target "{name}" is missing in every row. Send some values.')
        _check_scale(likelihood.to_latent(y), name)
    has_target = find_labelled_rows(rows)
    is_empty = ~has_target
    is_empty[~has_target] = np.isnan(rows.X[~has_target]).all(axis=1)
    if count := np.count_nonzero(~(has_target | is_empty)[stored_count:]):
        notes.append(
            f"Kept {pluralise(count, 'row')} with no target. The fit does not use such a row, and "
            "suggest takes it as a failed run."
        )
    indices = get_row_numbers(rows)
    if is_empty.any():
        notes.append(f"Left out {pluralise(is_empty.sum(), 'row')} with no target and no feature.")
        rows, indices = select_rows(rows, ~is_empty), indices[~is_empty]
    if stored_count and not may_repeat_input(rows.X, stored_count):
        return rows
    noiseless = np.full(len(indices), options.noise == 0) if rows.noise is None else rows.noise == 0
    # A failure that recurs is evidence that it is systematic, so it is never a duplicate.
    labelled, duplicate = select_labelled(rows), np.zeros(len(indices), bool)
    duplicate[labelled] = find_duplicate_rows(
        rows.X[labelled], rows.y[labelled], noiseless[labelled], policy, indices[labelled]
    )
    duplicate[:stored_count] = False
    if duplicate.any():
        note = f"Left out {pluralise(duplicate.sum(), 'duplicate row')}, to count each once."
        hint = ' Set duplicates to "keep" if they are true replicates.'
        notes.append(note if noiseless[duplicate].all() else note + hint)
        rows = select_rows(rows, ~duplicate)
    return rows
