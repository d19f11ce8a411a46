"""The summary of a model's columns and targets."""

from typing import Any

import numpy as np

from gpserve.gp.arrays import Array, Indices
from gpserve.gp.means import MeanFunction
from gpserve.gp.training.config import FitResult, GridScores
from gpserve.model.feature_scaling import FeatureScaling
from gpserve.model.held_out import score_loo
from gpserve.model.model import Target
from gpserve.model.relevance import compute_relevance
from gpserve.model.target_fit import TargetFit
from gpserve.preprocessing.encoding import Encoding, Rows
from gpserve.preprocessing.targets import Classes
from gpserve.schemas.summary import (
    Candidate,
    ColumnSummary,
    LeaveOneOut,
    LikelihoodSummary,
    MeanSummary,
    NoiseSummary,
    SearchRound,
    SearchSummary,
    TargetSummary,
)
from gpserve.schemas.training import Grid, TrainOptions
from gpserve.specification.fit_config import has_known_noise
from gpserve.specification.kernels import describe_kernel

# How many inputs give the median and the range of a heteroskedastic noise.
_NOISE_INPUTS = 1000


def summarise_columns(
    encoding: Encoding, rows: Rows, scaling: FeatureScaling
) -> list[ColumnSummary]:
    columns = encoding.summarise_columns(rows.X)
    for column, offset in zip(scaling.columns, scaling.offsets.tolist(), strict=True):
        update = {"transform": "log", "transform_offset": offset or None}
        columns[column] = columns[column].model_copy(update=update)
    return columns


def _summarise_likelihood(target: Target, classes: Classes | None) -> LikelihoodSummary:
    name, dispersion = target.likelihood.name, target.likelihood.to_state().get("dispersion")
    labels = list(classes or (0, 1)) if name == "bernoulli" else None
    return LikelihoodSummary.model_validate(
        {"type": name, "classes": labels, "dispersion": dispersion}
    )


def _summarise_noise(target: Target, options: TrainOptions) -> NoiseSummary:
    posterior = target.posterior
    if not target.likelihood.is_conjugate:
        return NoiseSummary(type="none", variance=0.0)
    if posterior.noise.surface:
        noise = posterior.predict_noise(posterior.dataset.aggregated.X[:_NOISE_INPUTS])
        median = float(np.median(noise))
        return NoiseSummary(
            type="heteroskedastic", variance=median, min=noise.min(), max=noise.max()
        )
    if has_known_noise(options):
        noise, median = posterior.dataset.noise_scale, posterior.noise.default_scale
        return NoiseSummary(type="known", variance=median, min=noise.min(), max=noise.max())
    return NoiseSummary(type="constant", variance=posterior.prior.noise_variance)


def _summarise_mean(mean: MeanFunction, encoding: Encoding) -> MeanSummary:
    if mean.kind != "linear":
        return MeanSummary(type=mean.kind, value=mean.value)
    slopes = zip(encoding.features, mean.slopes.tolist(), strict=True)
    return MeanSummary(
        type="linear",
        value=mean.value - float(mean.slopes @ mean.origin),
        slopes={feature.name: slope for feature, slope in slopes if feature.type != "category"},
    )


def _summarise_grid(grid: GridScores, with_kernel: bool) -> SearchRound:
    axes: dict[str, Any] = {role: axis.tolist() for role, axis in grid.axes.items()}
    if with_kernel := with_kernel or not axes:
        axes["kernel"] = [name.removeprefix("separable ") for name in grid.kernels]
    scores: Any = grid.scores if with_kernel else grid.scores[0]
    nested = np.where(np.isfinite(scores), scores, np.array(None)).tolist()
    return SearchRound(grid=Grid(**axes, standardised=grid.standardised), scores=nested)


def _list_candidates(result: FitResult, noise: NoiseSummary) -> list[Candidate]:
    homoskedastic = "constant" if noise.type == "heteroskedastic" else noise.type
    chosen = result.kernel, result.posterior.noise.surface is not None
    return [
        Candidate(
            kernel=score.kernel,
            noise="heteroskedastic" if score.heteroskedastic else homoskedastic,
            rows=score.input_count,
            log_marginal_likelihood=score.log_likelihood,
            chosen=(score.kernel, score.heteroskedastic) == chosen,
        )
        for score in result.scores
    ]


def _find_top_level_rows(encoding: Encoding, rows: Rows, y: Array) -> Indices | None:
    """Among the rows that have the target y: those of the true simulator, if there are levels."""
    if not encoding.fidelity or len(encoding.fidelity.levels) == 1:
        return None
    levels = rows.X[~np.isnan(y), encoding.fidelity_column]
    return np.flatnonzero(levels == levels.max())


def summarise_posterior(
    index: int,
    target: Target,
    encoding: Encoding,
    rows: Rows,
    options: TrainOptions,
    loo: LeaveOneOut | None = None,
) -> dict[str, Any]:
    """The fields of target `index` that change when rows are appended. A given `loo` is kept."""
    y = rows.y[:, index]
    return {
        "noise": _summarise_noise(target, options),
        "mean": _summarise_mean(target.posterior.prior.mean, encoding),
        "loo": loo or score_loo(target, y[~np.isnan(y)], _find_top_level_rows(encoding, rows, y)),
    }


def summarise_target(
    index: int,
    target: Target,
    fitted: TargetFit,
    encoding: Encoding,
    rows: Rows,
    options: TrainOptions,
) -> TargetSummary:
    result, posterior, state = fitted.result, target.posterior, target.likelihood.to_state()
    fields = summarise_posterior(index, target, encoding, rows, options)
    if len(result.scores) > 1:
        fields["candidates"] = _list_candidates(result, fields["noise"])
    if options.search:
        is_unspecified = options.kernel in ("auto", "stationary")
        with_kernel = is_unspecified or bool((options.search.grid or Grid()).kernel)
        rounds = [_summarise_grid(grid, with_kernel) for grid in result.grid_scores]
        fields["search"] = SearchSummary(score=options.search.score, rounds=rounds)
    relevance = compute_relevance(posterior).round(6).tolist()
    return TargetSummary.model_validate(
        {
            "name": encoding.targets[index],
            "solver": posterior.solver_name,
            "kernel": describe_kernel(posterior.prior.kernel, encoding.names),
            "likelihood": _summarise_likelihood(target, encoding.target_classes[index]),
            "transform": state.get("transform", "none"),
            "transform_limit": state.get("transform_limit"),
            "outliers": np.flatnonzero(~np.isnan(rows.y[:, index]))[fitted.outliers].tolist(),
            "log_marginal_likelihood": result.log_likelihood,
            "relevance": dict(zip(encoding.names, relevance, strict=True)),
            **posterior.describe_solver(),
            **fields,
            **fitted.summary_fields,
        }
    )
