"""The points of a query, and predictions at them that integrate over their missing values."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import special

from gpserve.formatting import format_names, pluralise
from gpserve.gp.arrays import TINY, Array, Indices
from gpserve.gp.kernels import InputDerivatives
from gpserve.gp.solvers import Posterior
from gpserve.model.model import Model
from gpserve.tables import Table

QueryResult = dict[str, Any]
_COMPLETION_COUNT = 32
# The latent variance takes a solve and differs little between completions, so only these give it.
_SOLVED_COMPLETIONS = [3, 12, 19, 28]
_NO_ROWS, _NO_VARIANCES = np.arange(0), np.empty(0)


@lru_cache(16)
def _get_completion_scores(feature_count: int) -> Array:
    """Shape (completions, 1, d): stratified, as are the first few, and the same in every call."""
    scores = special.ndtri((np.arange(_COMPLETION_COUNT) + 0.5) / _COMPLETION_COUNT)
    columns = np.repeat((scores / scores.std())[:, None, None], feature_count, axis=2)
    parts = columns[_SOLVED_COMPLETIONS], np.delete(columns, _SOLVED_COMPLETIONS, axis=0)
    rng = np.random.default_rng(0)
    return np.concatenate([rng.permuted(part, axis=0) for part in parts])


def _round_imputed_levels(model: Model, values: Array, completions: Array) -> Array:
    """A missing flag is one of its two levels, and does not get the variance between them."""
    columns, result = model.two_level_columns, completions.copy()
    low, high = (bound[columns] for bound in model.input_bounds)
    nearest = np.where(completions[..., columns] > (low + high) / 2, high, low)
    result[..., columns] = np.where(np.isnan(values[:, columns]), nearest, values[:, columns])
    return result


class MomentMatching(NamedTuple):
    """mean + scale·(f − imputed_mean) + extra_std·N(0, 1) has the moments over the completions."""

    imputed_mean: Array
    mean: Array
    scale: Array
    extra_std: Array


@dataclass(frozen=True, eq=False, slots=True)
class QueryPoints:
    model: Model
    values: Array
    """In the user's units, with NaN for missing values, shape (q, d)."""
    imputed: Array
    X: Array
    """Imputed and scaled: the inputs of the posteriors."""
    incomplete_rows: Indices
    imputation_variance: Array
    """Of each cell of `incomplete_rows`."""

    @classmethod
    def from_table(cls, model: Model, table: Table, notes: list[str]) -> Self:
        return cls.from_values(model, model.encoding.encode_table(table, notes), notes)

    @classmethod
    def from_values(cls, model: Model, values: Array, notes: list[str]) -> Self:
        if coordinates := model.scaling.coordinates:
            values = coordinates.to_input_convention(values)
        lower, upper = model.input_bounds
        inside = (values >= lower) & (values <= upper)
        completed = imputed = values
        rows, variance = _NO_ROWS, _NO_VARIANCES
        if np.count_nonzero(inside) < inside.size:
            missing, features = np.isnan(values), model.encoding.features
            outside = ~(inside | missing) & ~model.encoding.is_categorical
            if coordinates and (upper - lower)[coordinates.columns.longitude] > 180:
                # The training rows surround the polar axis, so every longitude is among them.
                outside[:, coordinates.columns.longitude] = False
            if count := np.count_nonzero(outside.any(axis=1)):
                names = (features[k].name for k in np.flatnonzero(outside.any(axis=0)))
                notes.append(
                    f"{pluralise(count, 'point')} outside the training range, in "
                    f"{format_names(names, 5)}."
                )
            if count := np.count_nonzero(missing):
                notes.append(
                    f"Filled {pluralise(count, 'missing cell')}; the variances include the "
                    "uncertainty of that."
                )
                rows = np.flatnonzero(missing.any(axis=1))
                imputed, variance = model.imputer.impute_rows(values)
                variance, completed = variance[rows], _round_imputed_levels(model, values, imputed)
        return cls(model, values, imputed, model.scaling.forward(completed), rows, variance)

    def predict_moments(
        self, posterior: Posterior, with_variance: bool = True
    ) -> tuple[Array, Array, Array]:
        """The mean of f, its variance and the noise; the last two only `with_variance`."""
        mean, latent = posterior.predict_moments(self.X, with_variance)
        noise = posterior.predict_noise(self.X) if with_variance else latent
        d = self.X.shape[1]
        batch_size = max(1, 2**20 // (_COMPLETION_COUNT * d))
        for start in range(0, len(self.incomplete_rows), batch_size):
            rows = self.incomplete_rows[start : start + batch_size]
            imputed = self.imputed[rows], self.imputation_variance[start : start + batch_size]
            completions = self.model.imputer.sample_completions(
                self.values[rows], _get_completion_scores(d), imputed
            )
            completions = _round_imputed_levels(self.model, self.values[rows], completions)
            X = self.model.scaling.forward(completions).reshape(-1, d)
            solved, others = np.split(X, [len(_SOLVED_COMPLETIONS) * len(rows)])
            means, latents = posterior.predict_moments(solved, with_variance)
            means = np.append(means, posterior.predict_mean(others)).reshape(_COMPLETION_COUNT, -1)
            mean[rows] = means.mean(axis=0)
            if with_variance:
                latent[rows] = latents.reshape(-1, len(rows)).mean(axis=0) + means.var(axis=0)
                noise[rows] = posterior.predict_noise(X).reshape(_COMPLETION_COUNT, -1).mean(axis=0)
        return mean, latent, noise

    def predict_noise(self, posterior: Posterior) -> Array:
        if len(self.incomplete_rows):
            return self.predict_moments(posterior)[2]
        return posterior.predict_noise(self.X)

    def match_moments(self, posterior: Posterior) -> MomentMatching:
        """For the incomplete rows: from f at the imputed point to f over the completions."""
        rows = self.incomplete_rows
        subset = replace(
            self,
            values=self.values[rows],
            imputed=self.imputed[rows],
            X=self.X[rows],
            incomplete_rows=np.arange(len(rows)),
        )
        mean, variance, _ = subset.predict_moments(posterior)
        imputed_mean, imputed_variance = posterior.predict_moments(subset.X)
        shared = np.minimum(imputed_variance, variance)
        scale = np.sqrt(shared / np.maximum(imputed_variance, TINY))
        return MomentMatching(imputed_mean, mean, scale, np.sqrt(variance - shared))

    def predict_covariance(self, posterior: Posterior) -> Array:
        covariance = posterior.predict_covariance(self.X)
        if len(rows := self.incomplete_rows):
            matching = self.match_moments(posterior)
            covariance[rows] *= matching.scale[:, None]
            covariance[:, rows] *= matching.scale
            covariance[rows, rows] += matching.extra_std**2
        return covariance

    def predict_derivatives(
        self, posterior: Posterior, direction: Array, with_variance: bool
    ) -> tuple[InputDerivatives, ...]:
        """`Posterior.predict_derivatives` at the imputed points, in the user's units."""
        scaling = self.model.scaling
        if not scaling:
            return posterior.predict_derivatives(self.X, direction, with_variance)
        if direction.any():
            # On the scaled features, each point has a direction of its own.
            directions = scaling.compute_derivatives(self.imputed)[0] * direction
            by_point = [
                posterior.predict_derivatives(x[None], scaled_direction, with_variance)
                for x, scaled_direction in zip(self.X, directions, strict=True)
            ]
            parts = tuple(map(InputDerivatives.from_parts, zip(*by_point, strict=True)))
        else:
            parts = posterior.predict_derivatives(self.X, direction, with_variance)
        return tuple(scaling.pull_back(part, self.imputed, direction) for part in parts)


def stack_targets(model: Model, parts: list[Array], axis: int = -1) -> Array:
    """The targets' arrays as one, with an axis for the targets unless the results are flat."""
    return np.ascontiguousarray(parts[0]) if model.encoding.flat else np.stack(parts, axis)
