"""Predictions of training rows that are held out, and the leave-one-out scores of a summary."""

from dataclasses import replace

import numpy as np

from gpserve.gp.arrays import TINY, Array, Indices
from gpserve.gp.distributions import PredictiveDistribution
from gpserve.gp.solvers import Posterior
from gpserve.gp.solvers.folds import Folds
from gpserve.model.model import Target
from gpserve.model.rows import sample_rows
from gpserve.schemas.summary import LeaveOneOut

# The screen predicts up to this many rows from this many neighbours, at a few microseconds each.
_MAX_SCREENED_ROWS, _SCREEN_NEIGHBOURS = 40_000, 12
_STRATUM_COUNT = 5
# The sample shrinks to fit this many operations, which is about a tenth of training on a large
# table, but not below this many rows.
_MAX_SAMPLE_OPERATIONS, _MIN_SAMPLE_ROWS = 1.5e9, 150
# Appends renew a sampled estimate each time that the rows have grown by this factor.
_RESAMPLE_GROWTH = 1.01


def select_loo_rows(posterior: Posterior) -> Indices:
    """A simple random sample of as many rows as leave-one-out can afford."""
    return sample_rows(len(posterior.dataset.y), posterior.max_loo_rows)


def predict_held_out(
    target: Target, rows: Indices, folds: Folds | None = None
) -> PredictiveDistribution:
    """The distribution of each of these rows of the target, given the other rows or folds."""
    mean, variance = target.posterior.predict_held_out(rows, folds)
    if not target.likelihood.is_conjugate:
        variance = np.maximum(variance - target.posterior.dataset.noise_scale[rows], 0.0)
    return target.likelihood.predict_distribution(mean, variance, 0.0)


def score_loo(target: Target, y: Array, rows: Indices | None = None) -> LeaveOneOut:
    """Over these of the target's rows y (n,), by default all, or a sample if that is costly."""
    rows, max_count = np.arange(len(y)) if rows is None else rows, target.posterior.max_loo_rows
    rows = rows[target.posterior.find_predictable_rows(rows)]
    if max_count is None or len(rows) <= max_count:
        return LeaveOneOut.model_validate(predict_held_out(target, rows).compute_scores(y[rows]))
    affordable_count = int(_MAX_SAMPLE_OPERATIONS / target.posterior.count_loo_operations())
    sample_size = min(max_count, max(affordable_count, _MIN_SAMPLE_ROWS))
    return _estimate_loo(target, y, rows, sample_size // _STRATUM_COUNT)


def reuse_loo(loo: LeaveOneOut, old_row_count: int, new_row_count: int) -> LeaveOneOut | None:
    """`loo`, if it is from a sample and the added rows are few compared with its sampling error."""
    old_step, new_step = np.log([old_row_count, new_row_count]) // np.log(_RESAMPLE_GROWTH)
    return loo if loo.rows is not None and old_step == new_step else None


def _compute_losses(distribution: PredictiveDistribution, y: Array) -> Array:
    """The squared error, the NLL and whether the 95% interval covers y: shape (3, q)."""
    lower, upper = distribution.compute_interval(0.95)
    # The clip keeps variances finite where a model without noise is certain and wrong.
    nll = np.minimum(distribution.compute_nll(y), 1e100)
    return np.array([(y - distribution.mean) ** 2, nll, (lower <= y) & (y <= upper)])


def _estimate_loo(target: Target, y: Array, rows: Indices, stratum_sample: int) -> LeaveOneOut:
    """Double sampling, in which a cheap screen defines the strata and is a control variate.

    A few rows can hold most of the squared error, and a simple random sample usually misses them.
    """
    screened = rows[sample_rows(len(rows), _MAX_SCREENED_ROWS)]
    screen = replace(target, posterior=target.posterior.limit_neighbours(_SCREEN_NEIGHBOURS))
    proxy = _compute_losses(predict_held_out(screen, screened), y[screened])
    ends = np.geomspace(stratum_sample, len(screened), _STRATUM_COUNT).astype(np.int64)
    strata = np.split(np.argsort(-proxy[0]), ends[:-1])
    sizes, scores, losses, controls = np.array([*map(len, strata)]), [], [], []
    for stratum in strata:
        sample = stratum[sample_rows(len(stratum), stratum_sample)]
        distribution, actual = predict_held_out(target, screened[sample]), y[screened[sample]]
        scores.append(distribution.compute_scores(actual))
        losses.append(_compute_losses(distribution, actual))
        controls.append(proxy[:, sample] - proxy[:, stratum].mean(axis=1, keepdims=True))
    means, variances = _estimate_means(losses, controls, sizes, len(rows))
    rmse, errors = max(means[0], 0.0) ** 0.5, np.sqrt(variances)
    # A likelihood's further scores, such as `brier`, are plain stratified means.
    fields = {
        name: np.average([stratum_scores[name] for stratum_scores in scores], 0, sizes)
        for name in scores[0]
    }
    return LeaveOneOut.model_validate(
        {
            **fields,
            "rmse": rmse,
            "nll": means[1],
            "coverage": np.clip(means[2], 0, 1),
            "rows": sum(sample.shape[1] for sample in losses),
            "rmse_standard_error": errors[0] / (2 * rmse or 1.0),
            "nll_standard_error": errors[1],
            "coverage_standard_error": errors[2],
        }
    )


def _estimate_means(
    samples: list[Array], controls: list[Array], sizes: Indices, population_size: int
) -> tuple[Array, Array]:
    """The combined regression estimator of k means, and its variances: shapes (k,).

    Each stratum has a sample (k, n) and its controls (k, n), whose mean over the stratum is 0.
    The strata, of `sizes` rows, are themselves a random sample of `population_size` rows.
    """
    weights, counts = sizes / sizes.sum(), np.array([sample.shape[1] for sample in samples])
    variance_weights = weights**2 * (1 / counts - 1 / sizes)

    def pool_covariances(first: list[Array], second: list[Array]) -> Array:
        centred = (a - a.mean(axis=1, keepdims=True) for a in first)
        covariances = [np.vecdot(a, b) for a, b in zip(centred, second, strict=True)]
        return np.asarray((variance_weights / np.maximum(counts - 1, 1)) @ covariances)

    slope = pool_covariances(controls, samples) / (pool_covariances(controls, controls) + TINY)
    slope = np.clip(slope, 0, 1)[:, None]
    adjusted = [sample - slope * control for sample, control in zip(samples, controls, strict=True)]
    means = weights @ [sample.mean(axis=1) for sample in adjusted]
    population_variance = weights @ [np.mean((sample.T - means) ** 2, axis=0) for sample in samples]
    screen_variance = population_variance * (1 / sizes.sum() - 1 / population_size)
    return means, np.maximum(pool_covariances(adjusted, adjusted), 0.0) + screen_variance
