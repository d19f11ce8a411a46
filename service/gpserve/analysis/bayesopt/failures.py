"""Where a simulator fails, learned from the runs that have no result."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from gpserve.analysis.bayesopt.acquisition import AcquisitionFunction
from gpserve.analysis.bayesopt.feasibility import DiscreteFeasibility, LatentFeasibility
from gpserve.gp.arrays import Array
from gpserve.gp.dataset import Dataset
from gpserve.gp.likelihoods.bernoulli import Bernoulli
from gpserve.gp.solvers import Posterior
from gpserve.gp.solvers.exact import ExactPosterior
from gpserve.gp.training.laplace_fit import fit_classifier
from gpserve.model.model import Model
from gpserve.model.rows import sample_rows
from gpserve.specification.kernels import count_categories

# The classifier is fitted in every request, so it takes a random subset of a large table.
_MAX_CLASSIFIER_ROWS = 500
# Only the latest failures have an exclusion radius.
_MAX_EXCLUSIONS = 2000
# As a fraction of the distance to the nearest success.
_EXCLUSION_RADIUS = 0.5
# The noise of the interpolated log odds, as a fraction of the kernel's amplitude.
_INTERPOLATION_NOISE = 1e-6


def _build_boundary_probability(classifier: Posterior) -> AcquisitionFunction:
    """P(f > threshold), for log odds f that equal the classifier's mode at every run.

    The threshold is 0, or less if a run has succeeded at lower odds. Failures that are frequent
    but independent of the input then exclude no region.
    """
    data, prior = classifier.dataset.aggregated, classifier.prior
    mode = classifier.predict_mean(data.X)
    # Laplace's pseudo-observation of a success lies above the mode.
    threshold = float(mode[data.y > mode].min(initial=0.0))
    prior = replace(prior, noise_variance=_INTERPOLATION_NOISE * prior.kernel.amplitude)
    posterior = ExactPosterior.from_prior(prior, Dataset.from_rows(data.X, mode))
    return LatentFeasibility([posterior], threshold, np.inf)


@dataclass(frozen=True, eq=False)
class FailureModel:
    """A Bernoulli GP of success, and two means of avoiding a region that always fails.

    The classifier's probability stays near 0.1 inside such a region, while the expected improvement
    stays large there, because no run returns a result. So a run must also lie on the successful
    side of the decision boundary, and outside a ball around each failure. A ball reaches halfway to
    the nearest success, so it shrinks as successes approach a region's edge or a chance failure.
    """

    success_probability: AcquisitionFunction
    boundary_probability: AcquisitionFunction
    """The probability of the successful side of the decision boundary."""
    inverse_ranges: Array
    """Of the scaled features, shape (d,). They define the distance."""
    centres: Array
    radii: Array

    @classmethod
    def from_rows(cls, model: Model, has_failed: NDArray[np.bool_], seed: int) -> Self | None:
        """None if no row has failed."""
        if not has_failed.any():
            return None
        Z = model.scaling.forward(model.imputed_inputs)
        category_counts = count_categories(model.encoding.features)
        rows = sample_rows(len(Z), _MAX_CLASSIFIER_ROWS)
        labels = np.where(has_failed[rows], 0.0, 1.0)
        posterior = fit_classifier(Z[rows], labels, category_counts, seed)
        ranges = np.ptp(Z, axis=0)
        # The codes of two categories differ by at least the range of any other feature.
        inverse_ranges = 1 / np.where((category_counts > 0) | (ranges == 0), 1.0, ranges)
        centres = Z[has_failed][-_MAX_EXCLUSIONS:] * inverse_ranges
        distances = np.asarray(KDTree(Z[~has_failed] * inverse_ranges).query(centres)[0])
        # An input that has both failed and succeeded is not excluded.
        is_excluded = distances > 0
        return cls(
            DiscreteFeasibility([posterior], Bernoulli(), 1.0, 1.0),
            _build_boundary_probability(posterior),
            inverse_ranges,
            centres[is_excluded],
            _EXCLUSION_RADIUS * distances[is_excluded],
        )

    def compute_clearance(self, Z: Array) -> Array:
        """1 outside all balls, and inside one the distance from its centre over its radius."""
        relative_distances = cdist(Z * self.inverse_ranges, self.centres) / self.radii
        return np.asarray(relative_distances.min(axis=1, initial=1.0))
