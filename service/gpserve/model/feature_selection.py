"""Removing the features that cross-validation shows to be irrelevant."""

from collections.abc import Callable

import numpy as np

from gpserve.errors import InvalidInput
from gpserve.gp.arrays import Array
from gpserve.gp.distributions import apply_variance_floor
from gpserve.model.held_out import predict_held_out, select_loo_rows
from gpserve.model.model import Model
from gpserve.model.relevance import compute_noise_relevance
from gpserve.schemas.kernels import Term

# A feature with a larger fraction of the mean's variation is kept without a trial.
_MAX_RELEVANCE = 0.05
# An increase of the mean loss is accepted below the first value and rejected above the second.
_SQUARED_ERROR_TOLERANCE, _NLL_TOLERANCE = (0.02, 0.2), (0.01, 0.15)

_Losses = tuple[Array, Array]


def _compute_loo_losses(model: Model) -> list[_Losses]:
    """For each target, the squared error and the NLL of rows that are left out one at a time."""
    losses = []
    for target, column in zip(model.targets, model.rows.y.T, strict=True):
        rows = select_loo_rows(target.posterior)
        y, distribution = column[~np.isnan(column)][rows], predict_held_out(target, rows)
        squared_error = apply_variance_floor(y, (y - distribution.mean) ** 2)
        losses.append((squared_error, distribution.compute_nll(y)))
    return losses


def _is_negligible(increase: Array, tolerance: tuple[float, float]) -> bool:
    """Within two standard errors, since the full model's score is the more optimistic one."""
    return bool(increase.mean() <= np.clip(2 * increase.std() / len(increase) ** 0.5, *tolerance))


def _is_no_worse(new: _Losses, old: _Losses) -> bool:
    """The NLL protects a feature that affects only the noise."""
    squared_error, nll = (new[0] - old[0]) / old[0].mean(), new[1] - old[1]
    return _is_negligible(squared_error, _SQUARED_ERROR_TOLERANCE) and _is_negligible(
        nll, _NLL_TOLERANCE
    )


def remove_irrelevant_features(model: Model, refit: Callable[[list[int]], Model]) -> Model:
    """Bisect for the number of least relevant features to remove. `refit` takes the others."""
    kernel = model.options.kernel
    if not isinstance(kernel, str) and (
        not isinstance(kernel, Term) or kernel.features or isinstance(kernel.lengthscale, list)
    ):
        raise InvalidInput(
            "select changes the features, but kernel is tied to them. Name a kernel by its type, "
            "or use ignore."
        )
    relevance = np.max([list(t.relevance.values()) for t in model.description.targets], axis=0)
    noise = np.max(
        [compute_noise_relevance(t.posterior) for t in model.fitted_model.targets], axis=0
    )
    required_names = [
        *(model.options.log_features or []),
        model.options.time,
        model.options.fidelity,
    ]
    required_names += model.description.coordinates or []
    relevance[[name in required_names for name in model.encoding.names]] = 1.0
    order = np.lexsort((relevance + noise, relevance >= _MAX_RELEVANCE))
    full_losses = _compute_loo_losses(model)
    candidates = order[: min(int(np.sum(relevance < _MAX_RELEVANCE)), len(order) - 1)].tolist()
    removed: list[int] = []
    is_first_pass = True
    while candidates:
        accepted, rejected = 0, len(candidates) + 1
        while accepted + 1 < rejected:
            count = (accepted + rejected) // 2
            trial = refit(sorted(set(range(len(order))) - {*removed, *candidates[:count]}))
            if all(map(_is_no_worse, _compute_loo_losses(trial), full_losses, strict=True)):
                model, accepted = trial, count
            else:
                rejected = count
        if not accepted and not is_first_pass:
            break
        # A feature of low relevance may be needed to impute another. Keep it, and try the rest.
        removed += candidates[:accepted]
        candidates, is_first_pass = candidates[rejected:], False
    return model
