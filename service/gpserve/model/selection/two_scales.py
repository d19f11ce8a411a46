"""A second scale for clustered inputs, such as readings that share an offset within each night.

A kernel with one scale fits the close pairs within clusters, which are most of the evidence, and
is then overconfident at a new cluster.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.cluster import hierarchy

from gpserve.gp.arrays import Array, Indices
from gpserve.gp.distributions import apply_variance_floor, compute_normal_nll
from gpserve.gp.parameters import KernelCandidate, NormalPrior
from gpserve.gp.progress import ignore_progress
from gpserve.gp.solvers import Posterior
from gpserve.gp.solvers.folds import Folds
from gpserve.gp.solvers.neighbours import build_kd_tree, find_neighbours
from gpserve.gp.training.config import CandidateScore
from gpserve.model.rows import sample_rows
from gpserve.model.target_fit import TargetData, TargetFit, fit_target
from gpserve.schemas.kernels import Combination, Term
from gpserve.schemas.training import TrainOptions
from gpserve.specification.fit_config import build_fit_config
from gpserve.specification.kernels import KernelBuilder

# Clusters are sought among this many rows, at a quadratic cost.
_MAX_ROWS = 600
# With more numeric features, the inputs are too sparse for close pairs to dominate the fit.
_MAX_NUMERIC_FEATURES = 4
_MIN_CLUSTER_COUNT, _MIN_MEAN_CLUSTER_SIZE = 12, 3
# The typical gap between clusters, over that within them, as a volume in up to two dimensions.
# The long and the short gaps of random inputs have a ratio of 3 to 8.
_MIN_GAP_RATIO = 15.0
# The second term's lengthscale is at most this fraction of a short distance between two centres,
# so that adjacent clusters are nearly uncorrelated.
_MAX_LENGTHSCALE, _SHORT_DISTANCE_QUANTILE = 0.6, 0.25
# The gain in the log likelihood, in nats, that the second term needs.
_MIN_GAIN = 2.0
# Neighbouring clusters explain part of any variance that the second term gains, so it gains this
# multiple of what held-out clusters lack.
_SHORTFALL_FACTOR = 2.0
_NOTE = "The inputs are clustered, so the kernel has a second term for what a cluster shares."


def find_clusters(points: Array) -> Indices | None:
    """The single-linkage cluster of each of the points (n, e), or None without distinct ones."""
    n, linkage = len(points), hierarchy.linkage(points, "single")
    # Most gaps lie within clusters, and the long lower tail of their logs would decide the split.
    floor = max(np.median(linkage[:, 2]), 1e-6 * linkage[-1, 2]) or 1.0
    gaps = np.log(np.maximum(linkage[:, 2], floor))
    # Otsu's threshold splits the sorted gaps into those within and those between clusters.
    short_count = np.arange(1, n - 1)
    short_mean = np.cumsum(gaps)[:-1] / short_count
    separation = (gaps.sum() - short_mean * short_count) / (n - 1 - short_count) - short_mean
    split = int(np.argmax(separation**2 * short_count * (n - 1 - short_count)))
    cluster_count = n - short_count[split]
    is_distinct = separation[split] * min(points.shape[1], 2) > np.log(_MIN_GAP_RATIO)
    if not is_distinct or not _MIN_CLUSTER_COUNT <= cluster_count <= n / _MIN_MEAN_CLUSTER_SIZE:
        return None
    return np.asarray(hierarchy.fcluster(linkage, cluster_count, "maxclust") - 1, np.int64)


@dataclass(frozen=True, eq=False)
class _Clustering:
    columns: list[int]
    scales: Array
    centres: Array
    """Shape (k, len(columns)), over `scales`."""

    def predict_errors(self, posterior: Posterior, rows: Indices) -> tuple[Array, Array]:
        """The errors of `rows` and their variances, each without its whole cluster."""
        points = posterior.dataset.aggregated.X[:, self.columns] / self.scales
        folds = Folds(find_neighbours(build_kd_tree(self.centres), points, 1)[:, 0])
        mean, variance = posterior.predict_held_out(rows, folds)
        z = posterior.dataset.y[rows]
        return z - mean, apply_variance_floor(z, variance)

    def build_candidate(self, data: TargetData, min_variance: float) -> KernelCandidate:
        names = [data.features[column].name for column in self.columns]
        spec = Combination(type="sum", of=["matern52", Term(type="se", features=names, ard=False)])
        candidate = KernelBuilder(data.features, data.X).build_candidate(spec)
        distances = build_kd_tree(self.centres).query(self.centres, [2])[0]
        upper = _MAX_LENGTHSCALE * np.quantile(distances, _SHORT_DISTANCE_QUANTILE) * self.scales
        *specs, variance, lengthscale = candidate.parameters
        variance = replace(variance, lower=min_variance)
        prior = NormalPrior(1.0, 4.0)
        lengthscale = replace(lengthscale, unit=upper, initial=upper, upper=upper, prior=prior)
        return replace(candidate, name="two scales", parameters=(*specs, variance, lengthscale))


def _find_clustering(data: TargetData, rows: Indices) -> _Clustering | None:
    """In all numeric features together, or else in one of them."""
    X = data.X[rows]
    numeric = [k for k, f in enumerate(data.features) if f.type != "category" and np.ptp(X[:, k])]
    if not 0 < len(numeric) <= _MAX_NUMERIC_FEATURES:
        return None
    for columns in [numeric, *([k] for k in numeric if len(numeric) > 1)]:
        scales = X[:, columns].std(axis=0)
        points = X[:, columns] / scales
        if (labels := find_clusters(points)) is not None:
            centres = np.array([np.bincount(labels, x) / np.bincount(labels) for x in points.T]).T
            return _Clustering(columns, scales, centres)
    return None


def _fit_two_scales(
    data: TargetData,
    options: TrainOptions,
    fitted: TargetFit,
    clustering: _Clustering,
    min_variance: float,
) -> TargetFit:
    posterior, candidate = fitted.result.posterior, clustering.build_candidate(data, min_variance)
    config = replace(build_fit_config(options, data.features, data.X), candidates=(candidate,))
    # The outliers keep their extra noise, unless the rows' noise has other parts too.
    has_only_outliers = len(fitted.outliers) and not posterior.noise.surface and not data.incomplete
    noise_scale = posterior.dataset.noise_scale if has_only_outliers else None
    result = fit_target(data, fitted.likelihood, config, ignore_progress, None, noise_scale).result
    input_count = len(posterior.dataset.aggregated)
    scores = result.scores or (CandidateScore(candidate.name, input_count, result.log_likelihood),)
    result = replace(result, scores=(*fitted.result.scores, *scores))
    return replace(fitted, result=result, notes=(*fitted.notes, _NOTE))


def try_two_scales(data: TargetData, options: TrainOptions, fitted: TargetFit) -> TargetFit:
    """`fitted`, or a fit with a term for the clusters if held-out clusters show a need for it."""
    rows = np.setdiff1d(sample_rows(len(data.y), _MAX_ROWS), fitted.outliers)
    if len(rows) < _MIN_CLUSTER_COUNT * _MIN_MEAN_CLUSTER_SIZE:
        return fitted
    if (clustering := _find_clustering(data, rows)) is None:
        return fitted
    errors, variances = clustering.predict_errors(fitted.result.posterior, rows)
    if np.mean(errors**2 / variances) <= 1:
        return fitted
    other = _fit_two_scales(data, options, fitted, clustering, 0.0)
    # A smooth term cannot be constant within clusters that are wide for their gaps, and the
    # likelihood then shrinks it. Held-out clusters show how much variance it has to have.
    other_errors, other_variances = clustering.predict_errors(other.result.posterior, rows)
    if (shortfall := np.mean(other_errors**2 - other_variances)) > 0:
        variance = other.result.posterior.prior.kernel.parameters[-1 - len(clustering.columns)]
        min_variance = variance + _SHORTFALL_FACTOR * shortfall
        other = _fit_two_scales(data, options, fitted, clustering, min_variance)
    other_nll = compute_normal_nll(*clustering.predict_errors(other.result.posterior, rows))
    # The rows of a cluster share their error, so each cluster counts as one observation.
    held_out_gain = np.mean(compute_normal_nll(errors, variances) - other_nll) * len(
        clustering.centres
    )
    gain = other.result.log_likelihood - fitted.result.log_likelihood
    return other if max(gain, held_out_gain) > _MIN_GAIN and held_out_gain > 0 else fitted
