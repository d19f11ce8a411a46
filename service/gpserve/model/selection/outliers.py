"""Finding gross errors in a target, which then get extra noise of their own.

As in relevance pursuit (Ament et al., 2024), the model stays Gaussian. A row is an outlier if its
held-out residual is implausible under a Student-t distribution that is fitted to the other rows'
residuals, so a heavy tail that recurs is kept. It must also be large relative to the residuals of
the nearest neighbours, so steps, peaks and noisy regions are kept.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from gpserve.formatting import pluralise
from gpserve.gp.arrays import TINY, Array, Indices
from gpserve.gp.likelihoods import Likelihood
from gpserve.gp.solvers import Posterior
from gpserve.gp.solvers.neighbours import build_kd_tree, find_neighbours
from gpserve.model.rows import sample_rows
from gpserve.schemas.training import TrainOptions

# In robust standard deviations: no smaller residual is an outlier.
MIN_SCORE = 5.0
# The accepted probability of flagging some row of a table whose residuals follow the fitted tail.
_FALSE_ALARM_RATE = 0.02
_TAIL_DEGREES = np.array([1.0, 1.5, 2, 3, 4, 6, 10, 30])
# A fit that includes an outlier is assumed to raise the threshold by at most this factor.
_MASKING_FACTOR = 2.0
# Values this many times further from the median than all others can distort the whole fit.
_DOMINANCE_RATIO = 3.0
# More rows than this fraction are a part of the distribution.
_MAX_FRACTION = 0.15
# The median of |N(0, 1)|.
_MEDIAN_ABSOLUTE_NORMAL = 0.6745
# The local scale is the larger of those of these many nearest neighbours.
_NEIGHBOUR_COUNTS = (4, 12)
# Below this fraction of the target's variance, the noise is that of a deterministic simulator.
_MAX_NOISELESS_FRACTION = 1e-4
# A large table is screened on this many random rows, and on as many with extreme targets.
_MAX_SCREENED_ROWS = 20_000
# Each refit without the candidates can unmask smaller outliers.
_MAX_REFITS = 3


def allows_outliers(options: TrainOptions) -> bool:
    return options.outliers == "auto" and options.noise != 0


def describe_outliers(outliers: Indices) -> list[str]:
    """A note, if there are any."""
    note = (
        f"Gave little weight to {pluralise(len(outliers), 'outlier')}, listed in `outliers`. "
        'To fit them like other rows, set outliers to "keep".'
    )
    return [note] if len(outliers) else []


def is_noiseless(posterior: Posterior, target_variance: float | None = None) -> bool:
    if target_variance is None:
        target_variance = float(posterior.dataset.y.var())
    noise = posterior.prior.noise_variance * np.median(posterior.dataset.noise_scale)
    return bool(noise < _MAX_NOISELESS_FRACTION * target_variance)


@dataclass(frozen=True, eq=False)
class Residuals:
    """The residuals of any of a target's rows, under a fit to some of them."""

    X: Array
    z: Array
    """The target on the scale of the fit."""
    posterior: Posterior
    fitted_rows: Indices
    """The rows that `posterior` is conditioned on, in ascending order."""

    @classmethod
    def from_fit(
        cls, X: Array, y: Array, likelihood: Likelihood, posterior: Posterior, fitted_rows: Indices
    ) -> Self:
        return cls(X, likelihood.to_latent(y), posterior, fitted_rows)

    def compute_held_out_errors(
        self, rows: Indices, with_variance: bool = False
    ) -> tuple[Array, Array]:
        """Held-out residuals, and with `with_variance` their variances."""
        position = np.searchsorted(self.fitted_rows, rows).clip(max=len(self.fitted_rows) - 1)
        is_fitted, (mean, variance) = self.fitted_rows[position] == rows, np.ones((2, len(rows)))
        if is_fitted.any():
            mean[is_fitted], variance[is_fitted] = self.posterior.predict_held_out(
                position[is_fitted]
            )
        if not is_fitted.all():
            X = self.X[rows[~is_fitted]]
            mean[~is_fitted], latent = self.posterior.predict_moments(X, with_variance)
            if with_variance:
                variance[~is_fitted] = latent + self.posterior.predict_noise(X)
        return self.z[rows] - mean, variance

    def find_candidates(self) -> tuple[Indices, Array, Array]:
        """Rows with large residuals, their scores, and the scores of a sample of the other rows."""
        rows = sample = sample_rows(len(self.z), _MAX_SCREENED_ROWS)
        if len(rows) < len(self.z):
            deviation = np.abs(self.z - np.median(self.z[rows]))
            rows = np.union1d(rows, np.argpartition(-deviation, len(rows))[: len(rows)])
        magnitude = np.abs(self.compute_held_out_errors(rows)[0])
        in_sample = np.isin(rows, sample)
        scale = np.median(magnitude[in_sample]) / _MEDIAN_ABSOLUTE_NORMAL + TINY
        scores = magnitude / scale
        large = np.flatnonzero(scores > MIN_SCORE)
        if np.count_nonzero(in_sample[large]) > _MAX_FRACTION * len(sample):
            large = large[:0]
        if len(large):
            # A row far from the others has a large predictive variance, which explains it.
            variance = self.compute_held_out_errors(rows[large], with_variance=True)[1]
            median_variance = np.median(
                self.compute_held_out_errors(self.fitted_rows, with_variance=True)[1]
            )
            scores[large] /= np.sqrt(np.maximum(variance / median_variance, 1.0))
            large = large[scores[large] > MIN_SCORE]
        in_sample[large] = False
        return rows[large], scores[large], scores[in_sample]

    def find_dominant_rows(self) -> Indices:
        """Fitted rows with extreme targets that the other rows do not predict.

        A small table fits such a row as a narrow peak. That spreads its error over the residuals
        of its neighbours, which then resemble a heavy tail, so `find_candidates` can miss it.
        """
        z = self.z[self.fitted_rows]
        deviations = np.abs(z - np.median(z))
        order = np.argsort(-deviations)
        largest = deviations[order[: int(_MAX_FRACTION * len(z)) + 1]]
        gaps = np.flatnonzero(largest[:-1] > _DOMINANCE_RATIO * largest[1:])
        if not len(gaps) or not np.median(deviations):
            return order[:0]
        extreme, others = np.split(order, [gaps[-1] + 1])
        if is_noiseless(self.posterior, float(z[others].var())):
            return order[:0]
        rows = self.fitted_rows[extreme]
        return rows[np.abs(self.compute_held_out_errors(rows)[0]) > deviations[extreme] / 2]

    def compute_local_scores(self, rows: Indices) -> Array:
        """The residuals of `rows`, over the robust standard deviation of their neighbours'."""
        points = self.posterior.prior.kernel.embed_inputs(self.X)
        count = min(_NEIGHBOUR_COUNTS[-1] + 1, len(points))
        neighbours = find_neighbours(build_kd_tree(points), points[rows], count)
        order = np.argsort(neighbours == rows[:, None], axis=1, kind="stable")[:, :-1]
        neighbours = np.take_along_axis(neighbours, order, axis=1)
        magnitude = np.abs(self.compute_held_out_errors(neighbours.ravel())[0]).reshape(
            neighbours.shape
        )
        medians = np.max([np.median(magnitude[:, :k], axis=1) for k in _NEIGHBOUR_COUNTS], axis=0)
        return np.asarray(
            np.abs(self.compute_held_out_errors(rows)[0])
            * _MEDIAN_ABSOLUTE_NORMAL
            / (medians + TINY)
        )

    def inflate_noise(self, known_noise: Array | None, outliers: Indices) -> Array:
        """All rows' noise scales, with each outlier's squared residual added to its variance."""
        noise_scale = np.ones(len(self.z)) if known_noise is None else known_noise.copy()
        errors = self.compute_held_out_errors(outliers)[0]
        noise_scale[outliers] += errors**2 / self.posterior.prior.noise_variance
        return noise_scale


def _compute_threshold(scores: Array, row_count: int) -> float:
    """The score that `row_count` draws rarely exceed, under the best Student-t fit to `scores`."""
    degrees = _TAIL_DEGREES[:, None]
    scales = np.median(scores) / special.stdtrit(degrees, 0.75) + TINY
    log_density = -(degrees + 1) / 2 * np.log1p((scores / scales) ** 2 / degrees)
    log_density -= np.log(scales * np.sqrt(degrees)) + special.betaln(degrees / 2, 0.5)
    best = log_density.sum(axis=1).argmax()
    quantile = -special.stdtrit(_TAIL_DEGREES[best], _FALSE_ALARM_RATE / 2 / row_count)
    return max(MIN_SCORE, float(scales[best, 0] * quantile))


def confirm_outliers(residuals: Residuals) -> Indices:
    rows, scores, other_scores = residuals.find_candidates()
    is_outlier, is_isolated = np.ones(len(rows), bool), None
    # Each row that is accepted makes the tail heavier, which may explain further rows.
    while is_outlier.any():
        threshold = _compute_threshold(
            np.append(other_scores, scores[~is_outlier]), len(residuals.z)
        )
        remaining = is_outlier & (scores > threshold)
        if remaining.any() and is_isolated is None:
            is_isolated = np.zeros(len(rows), bool)
            is_isolated[remaining] = residuals.compute_local_scores(rows[remaining]) > MIN_SCORE / 2
        remaining &= False if is_isolated is None else is_isolated
        if np.array_equal(remaining, is_outlier):
            break
        is_outlier = remaining
    return rows[is_outlier]


def find_outliers(
    residuals: Residuals, refit_excluding_rows: Callable[[Indices], Residuals]
) -> Indices:
    """The outlying rows.

    Large errors mask smaller ones, so the candidates are left out and the rest is fitted again.
    """
    excluded = np.arange(0)
    for _ in range(_MAX_REFITS):
        candidates, scores, other_scores = residuals.find_candidates()
        threshold = _compute_threshold(other_scores, len(residuals.z)) / _MASKING_FACTOR
        if not np.isin(candidates[scores > threshold], residuals.fitted_rows).any():
            candidates = residuals.find_dominant_rows()
            if not len(candidates):
                break
        excluded = np.union1d(excluded, candidates)
        residuals = refit_excluding_rows(excluded)
    return excluded[:0] if is_noiseless(residuals.posterior) else confirm_outliers(residuals)
