"""The search for a target's transform and its outliers, each of which can mask the other."""

from dataclasses import dataclass, replace

import numpy as np

from gpserve.gp.arrays import Array, Indices
from gpserve.gp.likelihoods import Likelihood
from gpserve.model.selection import target_scale
from gpserve.model.selection.outliers import (
    Residuals,
    allows_outliers,
    confirm_outliers,
    find_outliers,
)
from gpserve.model.selection.trials import (
    SCALE_INPUTS,
    Subset,
    Trial,
    compute_step_penalty,
    select_subset,
    select_validation_rows,
)
from gpserve.model.target_fit import TargetData
from gpserve.schemas.training import TrainOptions


@dataclass(frozen=True, eq=False)
class ScaleChoice:
    trial: Trial
    """The best, on a subset without the outliers."""
    losses: dict[Trial, float]
    outliers: Indices
    noise_scale: Array | None
    """Of all rows, if there are outliers."""


def search_scales(
    data: TargetData, options: TrainOptions, likelihood: Likelihood | None = None
) -> ScaleChoice:
    """With a `likelihood`, only the outliers are searched for."""
    data = replace(data, y=target_scale.flush_rounding_errors(data.y))
    rows = select_subset(data.unique_rows[0], SCALE_INPUTS)
    sequences = [[likelihood]] if likelihood else target_scale.list_likelihoods(options, data.y)

    def compare_without(excluded: Indices) -> dict[Trial, float]:
        subset = Subset.from_target(data, options, np.setdiff1d(rows, excluded))
        losses = target_scale.compare_transforms(
            subset, sequences, compute_step_penalty(len(data.unique_rows[1]))
        )
        others = np.setdiff1d(select_validation_rows(data.unique_rows[0]), excluded)
        if len(losses) == 1 or not len(others):
            return losses
        X, y = data.X[others], data.y[others]
        return {
            trial: trial.compute_pooled_loss(X, y) + np.nan_to_num(loss - trial.loss)
            for trial, loss in losses.items()
        }

    losses = compare_without(rows[:0])
    best = target_scale.get_best_trial(losses)
    if not allows_outliers(options):
        return ScaleChoice(best, losses, rows[:0], None)

    def build_residuals(trial: Trial, fitted_rows: Indices) -> Residuals:
        return Residuals.from_fit(
            data.X, data.y, trial.likelihood, trial.pilot.posterior, fitted_rows
        )

    def search_outliers(trial: Trial) -> Indices:
        def refit_excluding_rows(excluded: Indices) -> Residuals:
            kept = np.setdiff1d(rows, excluded)
            subset = Subset.from_target(data, options, kept)
            return build_residuals(subset.run_trial(trial.likelihood), kept)

        return find_outliers(build_residuals(trial, rows), refit_excluding_rows)

    outliers, default = search_outliers(best), next(iter(losses))
    # A transform that scores best because it compresses an outlier also masks it.
    is_unconfirmed = not len(outliers) and best is not default
    if is_unconfirmed:
        outliers = search_outliers(default)
    without_outliers = ScaleChoice(best, losses, rows[:0], None)
    if not len(outliers):
        return without_outliers
    # The outliers may have decided the transform.
    rows = np.setdiff1d(rows, outliers)
    losses = compare_without(outliers)
    best = target_scale.get_best_trial(losses)
    residuals = build_residuals(best, rows)
    if is_unconfirmed and not len(outliers := confirm_outliers(residuals)):
        return without_outliers
    return ScaleChoice(best, losses, outliers, residuals.inflate_noise(data.known_noise, outliers))
