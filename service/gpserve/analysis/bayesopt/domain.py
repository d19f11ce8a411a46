"""The rows that may be suggested, and the order of preference that precedes any acquisition."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpserve.analysis.bayesopt.failures import FailureModel
from gpserve.analysis.polytope import Polytope
from gpserve.analysis.search_space import SearchSpace
from gpserve.gp.arrays import Array
from gpserve.model.feature_scaling import FeatureScaling


@dataclass(frozen=True, eq=False)
class Domain:
    """Rows X are in the user's units."""

    space: SearchSpace
    scaling: FeatureScaling
    polytope: Polytope | None
    failures: FailureModel | None

    def sample_rows(self, U: Array, rng: np.random.Generator) -> Array:
        """Uniform points of the unit cube, to uniform rows that meet the linear constraints."""
        X = self.space.from_unit(U)
        return self.polytope.resample_rows(X, rng) if self.polytope else X

    def project_points(self, U: Array) -> Array:
        """Points of the unit cube, to nearby rows that meet the linear constraints."""
        X = self.space.from_unit(U)
        return self.polytope.project_rows(X) if self.polytope else X

    def contains_rows(self, X: Array) -> NDArray[np.bool_]:
        is_inside = self.space.contains_rows(X)
        return is_inside & self.polytope.system.contains_rows(X) if self.polytope else is_inside

    def compute_clearance(self, X: Array, batch: Array, batch_size: int) -> Array:
        """1 for a row that keeps its distance from failed runs and from `batch`, 0 for a repeat.

        A row with more clearance is always preferred, whatever its acquisition value.
        """
        clearance = self.space.compute_separation(X, batch, batch_size)
        if self.failures:
            return np.minimum(clearance, self.failures.compute_clearance(self.scaling.forward(X)))
        return clearance
