"""The moments, quantiles and exceedance of each target, with intervals for the unknown function.

The values are those of the posterior mean on a large sample of inputs. Posterior paths are far
more expensive, so they are evaluated only where they can change a statistic.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from gpserve.analysis.bounds import check_names
from gpserve.analysis.budget import count_affordable, round_down_to_power_of_two
from gpserve.analysis.input_distributions import build_input_space
from gpserve.analysis.joint_posterior import (
    PATH_COUNT,
    approximate_moments,
    compute_interval,
    count_path_operations,
    reduce_neighbours,
    sample_error_paths,
)
from gpserve.analysis.propagation.input_sample import (
    SCRAMBLE_COUNT,
    InputSample,
    select_subsample,
)
from gpserve.analysis.propagation.statistics import (
    EXCEEDANCE,
    MEAN,
    QUANTILES,
    VARIANCE,
    OutputStatistics,
)
from gpserve.analysis.sample_size import select_sample_count
from gpserve.errors import InvalidInput
from gpserve.formatting import format_names, format_value
from gpserve.gp.arrays import Array, Indices
from gpserve.gp.progress import Progress, ignore_progress, scale_progress
from gpserve.model.model import Model, Target
from gpserve.schemas.analysis import PropagateOptions

# The budget of each of the three passes: means, variances and paths.
_OPERATION_BUDGET = 4e10
_MIN_DEFAULT_SAMPLES, _MAX_DEFAULT_SAMPLES = 2**14, 2**18
_MIN_VARIANCE_POINTS, _MAX_VARIANCE_POINTS = 2**12, 2**16
_MIN_PATH_POINTS, _MAX_PATH_POINTS = 256, 1024
_CHUNK_ROWS, _CHUNK_PATHS = 2**13, 32
# The cost of sorting one output, and of sorting one point of all paths.
_SORT_OPERATIONS, _PATH_SORT_OPERATIONS = 3e3, 5e5
# With fewer sampled points on one side of the threshold, the standard error is unreliable.
_MIN_TAIL_POINTS = 30
# Noise that was left out gets a note above this fraction of the output's variance.
_NOTED_NOISE_FRACTION = 0.01


@dataclass(frozen=True, eq=False)
class _Inputs:
    Z: Array
    """The scaled rows, shape (N, d)."""
    noise_scores: Array | None
    """A standard normal value for each row, if the output includes its noise."""

    def __getitem__(self, index: slice | Indices) -> _Inputs:
        scores = self.noise_scores
        return _Inputs(self.Z[index], None if scores is None else scores[index])

    def compute_outputs(self, target: Target, f: Array) -> Array:
        """Latent values (…, N) to E[y | f], or to noisy observations, in the user's units."""
        likelihood, scores = target.likelihood, self.noise_scores
        if likelihood.is_identity and scores is None:
            return f
        noise = target.posterior.predict_noise(self.Z)
        if scores is None:
            return likelihood.compute_expectation(f, noise)
        return likelihood.compute_expectation(f + np.sqrt(noise) * scores, 0.0)


def propagate_uncertainty(
    model: Model, options: PropagateOptions, progress: Progress = ignore_progress
) -> dict[str, Any]:
    notes: list[str] = []
    names, targets = _select_targets(model, options, notes)
    estimators = [
        OutputStatistics(np.array(options.quantiles), _get_threshold(options, name))
        for name in names
    ]
    space, rng = build_input_space(model, options, notes), np.random.default_rng(options.seed)
    operations = _count_operations(model, len(targets), "mean") + _SORT_OPERATIONS * len(targets)
    default_count = count_affordable(
        _OPERATION_BUDGET, operations, _MIN_DEFAULT_SAMPLES, _MAX_DEFAULT_SAMPLES
    )
    sample_count = select_sample_count(space, options.n_samples, default_count, len(targets))
    progress("sampling the inputs", 0)
    k = len(space.free_columns)
    sample = InputSample.from_sobol(sample_count, max(k + options.noise, 1), rng)
    scores = special.ndtri(sample.points[:, -1].clip(1e-15, 1 - 1e-15)) if options.noise else None
    inputs = _Inputs(model.scaling.forward(space.from_unit(sample.points[:, :k])), scores)

    outputs = _predict_outputs(targets, inputs, scale_progress(progress, 0.05, 0.4))
    by_target = []
    for estimator, values in zip(estimators, outputs, strict=True):
        progress("computing the statistics", 0.4)
        by_target.append(estimator.estimate_statistics(values, sample))
    estimates, standard_errors = np.swapaxes(by_target, 0, 1)
    step = scale_progress(progress, 0.4, 1)
    errors = _sample_model_errors(
        model, targets, estimators, inputs, sample, outputs, estimates, step, rng
    )

    # Under a transform, the expected output is not the output at the posterior mean.
    shift = errors[:, :, MEAN].mean(axis=1)
    errors += standard_errors[:, None] * rng.standard_t(SCRAMBLE_COUNT - 1, errors.shape[1:])
    lower, upper = estimates + compute_interval(errors.swapaxes(0, 1), options.level)
    estimates[:, MEAN] += shift
    # The axes are (value, lower, upper), targets and statistics.
    results = np.stack([estimates, np.minimum(lower, estimates), np.maximum(upper, estimates)])
    if options.threshold is not None:
        notes += _widen_rare_exceedance(results, outputs, estimators, names, options.level)
    if not options.noise:
        notes += _describe_noise(targets, names, inputs[:_MIN_PATH_POINTS], estimates[:, VARIANCE])
    results[..., VARIANCE] = np.maximum(results[..., VARIANCE], 0)
    results[..., EXCEEDANCE] = np.clip(results[..., EXCEEDANCE], 0, 1)
    return _format_result(results, names, options) | {"n_samples": sample_count, "notes": notes}


def _select_targets(
    model: Model, options: PropagateOptions, notes: list[str]
) -> tuple[list[str], list[Target]]:
    by_name = dict(zip(model.encoding.targets, model.targets, strict=True))
    names = list(dict.fromkeys(options.targets or by_name))
    check_names(names, model.encoding.targets, "targets")
    if isinstance(options.threshold, dict):
        check_names(options.threshold, names, "threshold")
    if discrete := [name for name in names if not by_name[name].likelihood.is_conjugate]:
        if options.noise:
            raise InvalidInput(
                f"`noise` is true, which adds Gaussian noise, but {format_value(discrete[0])} has "
                f'likelihood "{by_name[discrete[0]].likelihood.name}". Leave `noise` out to '
                'propagate its probability or rate, or train with likelihood "gaussian".'
            )
        notes.append(
            f"The output of {format_names(discrete, 5)} is the probability of the positive class "
            "or the expected count."
        )
    return names, [by_name[name] for name in names]


def _get_threshold(options: PropagateOptions, target: str) -> float:
    threshold = options.threshold
    if not isinstance(threshold, dict):
        return np.inf if threshold is None else threshold
    if target not in threshold:
        raise InvalidInput(
            f"`threshold` lacks {format_value(target)}. Give a value for each target, or select "
            "some with `targets`."
        )
    return threshold[target]


def _count_operations(model: Model, target_count: int, output: str) -> float:
    """For one point. Targets that share components cost the same however many are selected."""
    fraction = 1 if model.components else target_count / len(model.targets)
    return fraction * model.count_operations(1, (output,))


def _predict_outputs(targets: list[Target], inputs: _Inputs, progress: Progress) -> Array:
    """At the posterior mean, shape (targets, N)."""
    outputs = np.empty((len(targets), len(inputs.Z)))
    posteriors = [reduce_neighbours(each.posterior, inputs.Z, len(inputs.Z)) for each in targets]
    for start in range(0, len(inputs.Z), _CHUNK_ROWS):
        progress("evaluating the samples", start / len(inputs.Z))
        chunk = inputs[rows := slice(start, start + _CHUNK_ROWS)]
        for values, target, posterior in zip(outputs, targets, posteriors, strict=True):
            values[rows] = chunk.compute_outputs(target, posterior.predict_mean(chunk.Z))
    return outputs


def _sample_model_errors(
    model: Model,
    targets: list[Target],
    estimators: list[OutputStatistics],
    inputs: _Inputs,
    sample: InputSample,
    outputs: Array,
    estimates: Array,
    progress: Progress,
    rng: np.random.Generator,
) -> Array:
    """The statistics of antithetic paths minus `estimates`, shape (targets, paths, statistics)."""
    operations = _count_operations(model, len(targets), "variance")
    count = count_affordable(
        _OPERATION_BUDGET, operations, _MIN_VARIANCE_POINTS, _MAX_VARIANCE_POINTS
    )
    candidates = inputs[: round_down_to_power_of_two(count)]
    weights = sample.weights[: len(candidates.Z)]
    importance = np.zeros(len(weights))
    for t, target in enumerate(targets):
        progress("locating the contours", 0.4 * t / len(targets))
        mean, variance = approximate_moments(target.posterior, candidates.Z)
        ends = candidates.compute_outputs(target, mean + [[-1], [1]] * np.sqrt(variance))
        values, std = outputs[t, : len(weights)], np.ptp(ends, axis=0) / 2
        importance += estimators[t].compute_importance(values, std, weights, estimates[t])

    components = model.components
    sampled = components.posteriors if components else [target.posterior for target in targets]
    operations = sum(map(count_path_operations, sampled)) + _PATH_SORT_OPERATIONS * len(targets)
    count = count_affordable(_OPERATION_BUDGET, 2 * operations, _MIN_PATH_POINTS, _MAX_PATH_POINTS)
    selected, probabilities = select_subsample(importance, count, rng)
    subsample_weights = weights[selected] / probabilities / weights.sum()
    nominal = np.flatnonzero(sample.is_nominal)[: round_down_to_power_of_two(count)]
    subsample, seed, errors = inputs[np.append(nominal, selected)], int(rng.integers(2**53)), []
    for t, target in enumerate(targets):
        progress("evaluating posterior paths", 0.4 + 0.6 * t / len(targets))
        paths = sample_error_paths(target.posterior, seed, PATH_COUNT)(subsample.Z)
        f = np.vstack([np.zeros(len(subsample.Z)), paths, -paths])
        f += target.posterior.predict_mean(subsample.Z)
        chunks = np.array_split(f, len(f) // _CHUNK_PATHS)
        y = np.vstack([subsample.compute_outputs(target, chunk) for chunk in chunks])
        at_nominal, at_selected = np.hsplit(y, [len(nominal)])
        errors.append(
            estimators[t].compute_errors(at_nominal, at_selected, subsample_weights, estimates[t])
        )
    return np.array(errors)


def _widen_rare_exceedance(
    results: Array,
    outputs: Array,
    estimators: list[OutputStatistics],
    names: list[str],
    confidence_level: float,
) -> list[str]:
    """Add the binomial bound for an event that no nominal point showed, and return a note."""
    sample_count = outputs.shape[1]
    above = np.sum(outputs > [[estimator.threshold] for estimator in estimators], axis=1)
    is_rare = np.minimum(above, sample_count - above) < _MIN_TAIL_POINTS
    if not (is_rare := is_rare & (np.ptp(outputs, axis=1) > 0)).any():
        return []
    resolution = -np.log((1 - confidence_level) / 2) / (sample_count / 2)
    results[1:, is_rare, EXCEEDANCE] += [[-resolution], [resolution]]
    rare_names = format_names([names[t] for t in np.flatnonzero(is_rare)], 5)
    return [
        f"Under {_MIN_TAIL_POINTS} of the {sample_count:,} samples of {rare_names} lie on one side "
        "of `threshold`, so the exceedance is only bounded. Raise `n_samples`."
    ]


def _describe_noise(
    targets: list[Target], names: list[str], inputs: _Inputs, variances: Array
) -> list[str]:
    noisy = []
    for name, target, variance in zip(names, targets, variances, strict=True):
        posterior, likelihood = target.posterior, target.likelihood
        if likelihood.is_conjugate:
            moments = posterior.predict_mean(inputs.Z), posterior.predict_noise(inputs.Z)
            noise = np.median(likelihood.compute_moments(*moments)[1])
            noisy += [name] if noise > _NOTED_NOISE_FRACTION * variance else []
    message = f"The noise of {format_names(noisy, 5)} was left out. Set `noise` to include it."
    return [message] if noisy else []


def _format_result(results: Array, names: list[str], options: PropagateOptions) -> dict[str, Any]:
    def format_estimate(statistic: int | slice) -> dict[str, Any]:
        values = np.moveaxis(results[..., statistic], 1, -1)
        cells = (values[..., 0] if len(names) == 1 else values).tolist()
        return dict(zip(("value", "lower", "upper"), cells, strict=True))

    return {
        "targets": names,
        "mean": format_estimate(MEAN),
        "variance": format_estimate(VARIANCE),
        "quantile_levels": list(options.quantiles),
        "quantiles": format_estimate(QUANTILES),
        "exceedance": None if options.threshold is None else format_estimate(EXCEEDANCE),
    }
