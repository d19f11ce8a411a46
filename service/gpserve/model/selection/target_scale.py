"""The transform of the target."""

import numpy as np

from gpserve.gp.arrays import Array
from gpserve.gp.likelihoods import Likelihood, load_likelihood
from gpserve.model.selection.trials import Subset, Trial
from gpserve.schemas.training import TrainOptions
from gpserve.specification.fit_config import has_known_noise
from gpserve.specification.likelihoods import build_requested_likelihood

# In nats: a transform is one more fitted choice, and the best of several.
_TRANSFORM_PENALTY = 3.0
# Over a smaller ratio of maximum to minimum, every transform is nearly linear.
_MIN_RANGE_RATIO = 1.25
# Zero matters to a target whose minimum is within this many standard deviations of it.
_FLOOR_DISTANCE = 3.0
# An automatic `log` continues linearly above this multiple of the largest target.
_LOG_LIMIT_RATIO = 10.0
# Relative to the largest target: values below the first are rounding errors of 0, unless others
# lie below the second, as those of a target that spans many decades do.
_ROUNDING_ERROR, _MIN_NONZERO = 1e-12, 1e-6
# These first rows show whether the target has the three distinct values that a transform needs.
_SCREENED_ROWS = 1000
_TRANSFORM_NOTES = {
    "nonnegative": "The target is never negative, so predictions are not either.",
    "logit": "The target is modelled as a proportion, on the logit scale.",
}


def allows_auto_transform(options: TrainOptions) -> bool:
    """Whether the request allows an automatic transform. A given noise has the target's unit."""
    return (
        options.transform == "auto"
        and isinstance(options.noise, str)
        and not has_known_noise(options)
    )


def build_transformed_likelihood(transform: str, y: Array) -> Likelihood:
    limit = _LOG_LIMIT_RATIO * float(y.max()) if transform == "log" else None
    return load_likelihood("gaussian", {"transform": transform, "transform_limit": limit})


def get_transform_name(likelihood: Likelihood) -> str:
    return str(likelihood.to_state().get("transform", "none"))


def describe_transform(options: TrainOptions, likelihood: Likelihood) -> list[str]:
    """A note, if a transform was chosen automatically."""
    name = get_transform_name(likelihood)
    if options.transform != "auto" or name == "none":
        return []
    default = f'The target is modelled on the "{name}" scale, which predicts it better.'
    return [_TRANSFORM_NOTES.get(name, default)]


def flush_rounding_errors(y: Array) -> Array:
    """y with 0 for values such as cos(π/2), whose Jacobian would decide for a log or a root."""
    relative = np.abs(y) / (np.abs(y).max() or 1.0)
    is_tiny = (relative < _ROUNDING_ERROR) & (y > 0)
    is_small = (relative >= _ROUNDING_ERROR) & (relative < _MIN_NONZERO)
    return y if is_small.any() else np.where(is_tiny, 0.0, y)


def list_likelihoods(options: TrainOptions, y: Array) -> list[list[Likelihood]]:
    """Sequences of ever stronger transforms that are valid for all of y. The default is first."""
    low, high = y.min(), y.max()
    if not allows_auto_transform(options) or low < 0 or len(np.unique(y[:_SCREENED_ROWS])) < 3:
        is_floored = allows_auto_transform(options) and low == 0 < high
        default = build_transformed_likelihood("nonnegative", y) if is_floored else None
        return [[default or build_requested_likelihood(options)]]
    names = [["nonnegative" if low < _FLOOR_DISTANCE * y.std() else "none"]]
    if high > _MIN_RANGE_RATIO * low:
        is_count = bool(np.all(y == np.rint(y)))
        names[0] += ["sqrt", "cbrt", *(["log"] if low > 0 else ["log1p"] * is_count)]
    # Below one half, the logit is nearly the logarithm.
    if low > 0 and 0.5 < high < 1:
        names.append(["logit"])
    return [[build_transformed_likelihood(name, y) for name in sequence] for sequence in names]


def compare_transforms(
    subset: Subset, sequences: list[list[Likelihood]], step_penalty: float
) -> dict[Trial, float]:
    """Each trial with its penalised loss. A sequence ends where the loss stops falling."""
    default = subset.run_trial(sequences[0][0])
    losses = {default: default.loss}
    for sequence in (sequences[0][1:], *sequences[1:]):
        previous = default
        for step, likelihood in enumerate(sequence, 1):
            trial = subset.run_trial(likelihood, previous)
            losses[trial] = trial.loss + _TRANSFORM_PENALTY + step * step_penalty
            if not trial.loss < previous.loss:
                break
            previous = trial
    return losses


def get_best_trial(losses: dict[Trial, float]) -> Trial:
    return min(losses, key=losses.__getitem__)
