"""The posterior of a simulator's parameters, given field data."""

from dataclasses import replace
from itertools import cycle
from typing import Any

import numpy as np

from gpserve.analysis.bounds import check_names
from gpserve.analysis.budget import count_affordable
from gpserve.analysis.calibration.field_data import read_field_data
from gpserve.analysis.calibration.likelihood import FieldLikelihood, TargetTerm
from gpserve.analysis.calibration.terms import build_terms, get_noise_units
from gpserve.analysis.input_distributions import WeightedDimension, build_input_space
from gpserve.analysis.search_space import SearchSpace
from gpserve.errors import InvalidInput
from gpserve.formatting import format_names, format_value
from gpserve.gp.arrays import Array, Indices
from gpserve.gp.progress import Progress, ignore_progress, scale_progress
from gpserve.gp.solvers.fitc import FitcPosterior
from gpserve.model.model import Model
from gpserve.preprocessing.features import Feature
from gpserve.schemas.analysis import CalibrateOptions
from gpserve.tables import Table

_CHAIN_OPERATIONS = 3e11
_MIN_STEPS, _MAX_STEPS = 100, 1500
# The inducing points that replace a model with over twice as many inputs. Cost is quadratic in it.
_INDUCING_POINTS = 300
# The inducing points are the runs nearest to up to this many inputs, from this many prior draws.
_MAX_QUERIES, _PRIOR_DRAWS = 4096, 256
# A posterior whose median is beyond this quantile of a prior that is not uniform gets a note.
_PRIOR_TAIL = 0.005


def calibrate_parameters(
    model: Model,
    X: Table | None,
    y: Table | None,
    options: CalibrateOptions,
    progress: Progress = ignore_progress,
) -> dict[str, Any]:
    from gpserve.analysis.calibration import sampler

    notes: list[str] = []
    space, columns = _build_prior_space(model, options, notes)
    field_data = read_field_data(model, X, y, options, notes)
    terms = build_terms(model, field_data, options, notes)
    parameter_count, rng = len(columns), np.random.default_rng(options.seed)
    noise_count = len({term.noise_coordinate for term in terms} - {None})
    k = parameter_count + noise_count + 2 * options.discrepancy
    posteriors = [posterior for term in terms for posterior in term.posteriors]
    is_large = not all(FitcPosterior.is_small(each, _INDUCING_POINTS) for each in posteriors)

    likelihood = FieldLikelihood(space, columns, model.scaling, terms)
    U = rng.random((_PRIOR_DRAWS, k))
    likelihood = _attach_surrogates(likelihood, U, _INDUCING_POINTS // 2, rng)
    step = scale_progress(progress, 0, 0.25 if is_large else 0.5)
    U = sampler.temper_ensemble(likelihood, k, rng, step, parameter_count == 1)
    if is_large:
        # The first pass only located the runs that matter.
        likelihood = _attach_surrogates(likelihood, U, _INDUCING_POINTS, rng)
        U = sampler.temper_ensemble(
            likelihood, k, rng, scale_progress(progress, 0.25, 0.5), parameter_count == 1
        )
        likelihood = _attach_surrogates(likelihood, U, _INDUCING_POINTS, rng)
        notes.append("The model is large, so a sparse GP on the runs near the posterior was used.")
    step_operations = len(U) / 2 * likelihood.count_operations()
    max_steps = count_affordable(_CHAIN_OPERATIONS, step_operations, _MIN_STEPS, _MAX_STEPS)
    chains = sampler.sample_until_converged(
        likelihood, U, parameter_count, max_steps, rng, scale_progress(progress, 0.5, 1)
    )

    r_hat = float(chains.r_hat[:parameter_count].max())
    has_converged = chains.has_converged(parameter_count)
    if not has_converged:
        notes.append(
            f"The chains have not converged (r_hat is {r_hat:.3g}, and should be under "
            f"{sampler.MAX_CONVERGED_R_HAT}), so the intervals are approximate. Narrow `bounds`, "
            "give `noise`, or calibrate fewer parameters."
        )
    U = rng.permutation(chains.points.reshape(-1, k))
    notes += _describe_truncation(space, U[:, :parameter_count])
    units = get_noise_units(model, options)
    by_target = {
        model.encoding.targets[field.target_index]: (term, float(units[field.target_index]))
        for field, term in zip(field_data, cycle(terms))
    }
    return _summarise_draws(space, by_target, U, options) | {
        "converged": has_converged,
        "r_hat": r_hat,
        "effective_samples": int(chains.effective_sample_size[:parameter_count].min()),
        "notes": notes,
    }


def _build_prior_space(
    model: Model, options: CalibrateOptions, notes: list[str]
) -> tuple[SearchSpace, Indices]:
    """The support of the parameters' prior, and their columns among the features."""
    names = list(dict.fromkeys(options.parameters))
    check_names(names, model.encoding.names, "parameters")
    check_names(options.distributions, names, "distributions")
    columns = np.array([model.encoding.names.index(name) for name in names])
    all_dimensions = build_input_space(model, options, notes).dimensions
    dimensions = tuple(all_dimensions[column] for column in columns)
    for dimension in dimensions:
        name = format_value(dimension.feature.name)
        if dimension.is_categorical:
            raise InvalidInput(
                f"`parameters` has {name}, which is a category, but a parameter must be a number "
                "or a date. Give its value in X, and calibrate the others."
            )
        if dimension.lower == dimension.upper:
            raise InvalidInput(
                f"The parameter {name} has equal lower and upper bounds. Widen its `bounds`, or "
                "give its value in X."
            )
    return SearchSpace(dimensions), columns


def _attach_surrogates(
    likelihood: FieldLikelihood,
    U: Array,
    inducing_count: int,
    rng: np.random.Generator,
) -> FieldLikelihood:
    """With sparse surrogates that are most accurate at the inputs of the unit-cube points U."""
    surrogates = []
    for term in likelihood.terms:
        points = U[: _MAX_QUERIES // len(term.joint_inputs)]
        queries = np.concatenate(likelihood.build_inputs(term.joint_inputs, points))
        size = _INDUCING_POINTS
        if not all(FitcPosterior.is_small(each, size) for each in term.posteriors):
            queries, size = rng.permutation(queries), inducing_count
        surrogates.append([FitcPosterior.from_posterior(p, queries, size) for p in term.posteriors])
    return replace(likelihood, surrogates=surrogates)


def _describe_truncation(space: SearchSpace, U: Array) -> list[str]:
    """A note for the parameters whose draws U are concentrated at a bound."""
    distance_to_bound = np.where(np.median(U, axis=0) < 0.5, U, 1 - U)
    q20, q50, q70 = np.quantile(distance_to_bound, [0.2, 0.5, 0.7], axis=0)
    # The fifth of the draws next to the bound is denser than the fifth beyond the median.
    is_truncated = (q50 < 0.25) & (q20 < q70 - q50)
    is_truncated &= [
        not isinstance(dimension, WeightedDimension) or median < _PRIOR_TAIL
        for dimension, median in zip(space.dimensions, q50, strict=True)
    ]
    if not is_truncated.any():
        return []
    names = format_names(space.names[i] for i in np.flatnonzero(is_truncated))
    return [
        f"The posterior of {names} is concentrated at a bound or in a tail of its prior. The true "
        "value may be outside `bounds`, or the prior too narrow."
    ]


def _summarise_draws(
    space: SearchSpace,
    terms: dict[str, tuple[TargetTerm, float]],
    U: Array,
    options: CalibrateOptions,
) -> dict[str, Any]:
    def summarise_marginal(feature: Feature, draws: Array) -> dict[str, Any]:
        levels = 0.5, (1 - options.level) / 2, (1 + options.level) / 2
        values = feature.decode_values(np.append(draws.mean(), np.quantile(draws, levels)))
        return dict(zip(("mean", "median", "lower", "upper"), values, strict=True))

    features = [dimension.feature for dimension in space.dimensions]
    parameters = list(zip(features, space.from_unit(U[:, : len(features)]).T, strict=True))
    variance = Feature("variance", "number")
    return {
        "parameters": {f.name: summarise_marginal(f, draws) for f, draws in parameters},
        "samples": {
            f.name: f.decode_values(np.resize(d, options.n_samples)) for f, d in parameters
        },
        "noise": {
            name: summarise_marginal(variance, unit * term.get_noise_variance(U))
            for name, (term, unit) in terms.items()
            if options.noise is None
        },
        "discrepancy": {
            name: summarise_marginal(variance, unit * term.get_discrepancy_variance(U))
            for name, (term, unit) in terms.items()
            if options.discrepancy
        },
    }
