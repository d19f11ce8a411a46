"""Between a model of the user's targets and the model of their components' scores."""

from dataclasses import replace

import numpy as np

from gpserve.gp.arrays import Array
from gpserve.gp.kernels.scaling import scale_kernel
from gpserve.model.components.basis import Basis
from gpserve.model.components.components import PrincipalComponents
from gpserve.model.components.truncation import Truncation
from gpserve.model.held_out import predict_held_out
from gpserve.model.model import Model, Target
from gpserve.model.relevance import compute_combined_relevance
from gpserve.model.rows import sample_rows
from gpserve.preprocessing.encoding import Encoding, Rows
from gpserve.schemas.summary import LeaveOneOut, MeanSummary, NoiseSummary, TargetSummary
from gpserve.schemas.training import TrainOptions
from gpserve.specification.fit_config import is_automatic
from gpserve.specification.kernels import describe_kernel
from gpserve.specification.likelihoods import build_requested_likelihood

# New rows need a new basis if their mean squared residual is this many times the expected one.
_MAX_RESIDUAL_RATIO = 25.0


def build_score_options(options: TrainOptions) -> TrainOptions:
    """Scores are plain Gaussian targets. A transform applies before the projection."""
    changes = {"transform": "none", "transform_limit": None, "likelihood": "gaussian"}
    kernel = "stationary" if is_automatic(options) else options.kernel
    return options.model_copy(update=changes | {"kernel": kernel, "target_model": "independent"})


def build_score_encoding(encoding: Encoding, start: int, stop: int) -> Encoding:
    """For the components with the indices range(start, stop)."""
    names = tuple(f"component {j + 1}" for j in range(start, stop))
    return replace(encoding, targets=names, flat=False, target_classes=(), target_sentinels=())


def project_new_rows(components: PrincipalComponents, rows: Rows) -> Rows:
    """`rows`, which start with the model's own, with scores in place of the targets."""
    stored = components.score_model.rows.y
    new = components.basis.project_rows(components.likelihood.to_latent(rows.y[len(stored) :]))
    return replace(rows, y=np.vstack([stored, new]))


def is_outside_basis(components: PrincipalComponents, y: Array) -> bool:
    """Whether the new rows y (q, t) have shapes that the components cannot represent."""
    basis, Y = components.basis, components.likelihood.to_latent(y)
    residuals = Y - basis.offset - basis.estimate_scores(Y)[0] @ basis.loadings
    expected = components.variance_weights[:, -1] + components.truncation.noise
    excess = (residuals**2 - _MAX_RESIDUAL_RATIO * expected) / basis.scale**2
    return bool(np.nansum(excess) > 1e-20 * basis.variances[0])


def score_view_loo(target: Target, y: Array) -> LeaveOneOut:
    """For a target's column y (n,). Any sample of rows is the same for every target."""
    is_observed = ~np.isnan(y)
    sample = sample_rows(len(y), target.posterior.max_loo_rows)
    sample = (
        sample[is_observed[sample]] if is_observed[sample].any() else is_observed.argmax()[None]
    )
    rows = (np.cumsum(is_observed) - 1)[sample]
    scored_count = len(rows) if len(rows) < is_observed.sum() else None
    rows = rows[target.posterior.find_predictable_rows(rows)]
    scores = predict_held_out(target, rows).compute_scores(y[is_observed][rows])
    return LeaveOneOut.model_validate({**scores, "rows": scored_count})


def _summarise_means(components: PrincipalComponents) -> list[MeanSummary]:
    means = [summary.mean for summary in components.score_model.description.targets]
    names, loadings = list(means[0].slopes or ()), components.basis.loadings
    values = components.offset + [mean.value for mean in means] @ loadings
    slopes = loadings.T @ [list((mean.slopes or {}).values()) for mean in means]
    if not names:
        return [MeanSummary(type="constant", value=value) for value in values.tolist()]
    return [
        MeanSummary(type="linear", value=value, slopes=dict(zip(names, row, strict=True)))
        for value, row in zip(values.tolist(), slopes.tolist(), strict=True)
    ]


def _summarise_noise(components: PrincipalComponents) -> list[NoiseSummary]:
    noises = [summary.noise for summary in components.score_model.description.targets]
    if noises[0].type == "known":
        return [noises[0]] * len(components)
    table = [[n.variance, n.min or n.variance, n.max or n.variance] for n in noises]
    combined = components.variance_weights[:, :-1] @ table + components.truncation.noise[:, None]
    return [
        NoiseSummary(type="heteroskedastic", variance=variance, min=lower, max=upper)
        if lower < upper
        else NoiseSummary(type="constant", variance=variance)
        for variance, lower, upper in combined.tolist()
    ]


def _summarise_targets(components: PrincipalComponents, encoding: Encoding) -> list[TargetSummary]:
    """The kernel and the solver are those of the component that contributes most to the target."""
    basis, fitted = components.basis, components.score_model.description.targets
    posteriors, state = components.posteriors[: len(fitted)], components.likelihood.to_state()
    relevance = compute_combined_relevance(posteriors, basis.loadings).round(6).tolist()
    means, noises = _summarise_means(components), _summarise_noise(components)
    log_likelihood = sum(summary.log_marginal_likelihood for summary in fitted) / len(components)

    def summarise_view(k: int, target: Target) -> TargetSummary:
        weights, y = components.variance_weights[k, :-1], components.y[:, k]
        j = int(np.argmax(weights * basis.variances))
        kernel = posteriors[j].prior.kernel
        kernel = scale_kernel(kernel, max(float(weights[j]), 1e-95 / kernel.amplitude))
        fields = {
            "name": encoding.targets[k],
            "kernel": describe_kernel(kernel, encoding.names),
            "noise": noises[k],
            "mean": means[k],
            "transform": state.get("transform", "none"),
            "transform_limit": state.get("transform_limit"),
            "log_marginal_likelihood": log_likelihood,
            "loo": score_view_loo(target, y),
            "relevance": dict(zip(encoding.names, relevance[k], strict=True)),
        }
        return fitted[j].model_copy(update=fields | {"candidates": None, "search": None})

    return [summarise_view(k, target) for k, target in enumerate(components)]


def assemble_model(
    components: PrincipalComponents, encoding: Encoding, rows: Rows, options: TrainOptions
) -> Model:
    """The model of the user's targets, with the notes of `components.score_model`."""
    score_model, basis = components.score_model, components.basis
    total_variance = basis.variances.sum() + basis.residual_variance
    fields = {
        "target_model": "pca",
        "targets": _summarise_targets(components, encoding),
        "components": score_model.description.targets,
        "explained_variance": (basis.variances / (total_variance or 1.0)).tolist(),
    }
    description = score_model.description.model_copy(update=fields)
    changes = {"encoding": encoding, "options": options, "rows": rows, "targets": components}
    return replace(score_model, description=description, **changes)  # type: ignore[arg-type]


def restore_components(model: Model, scores: Array, basis: Basis, truncation: Truncation) -> Model:
    """`model` as it was read from a record: its `targets` are still the GPs of the scores."""
    fields = {"target_model": "independent", "components": None, "explained_variance": None}
    score_model = replace(
        model,
        encoding=build_score_encoding(model.encoding, 0, len(model.targets)),
        options=build_score_options(model.options),
        rows=replace(model.rows, y=scores),
        description=model.description.model_copy(
            update=fields | {"targets": model.description.components}
        ),
    )
    likelihood = build_requested_likelihood(model.options)
    components = PrincipalComponents(score_model, basis, truncation, likelihood, model.rows.y)
    return replace(model, targets=components)
