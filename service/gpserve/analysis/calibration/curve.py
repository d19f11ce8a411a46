"""Field observations of a curve, reduced to the span of the model's principal components.

At input i, y = offset + g(xᵢ) @ loadings + noise. A QR decomposition of the whitened loadings
reduces its t cells to at most m values z = H·g + N(0, σ²I), and a sum of squares that informs σ².
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from gpserve.analysis.calibration.field_data import FieldData
from gpserve.analysis.calibration.pooling import pool_observations
from gpserve.gp.arrays import Array, Indices
from gpserve.gp.dataset import AggregatedData, Dataset, find_unique_rows
from gpserve.model.components.components import PrincipalComponents

# The order of the matrix that each evaluation of the likelihood factorises, if inputs are pooled.
_MAX_PROJECTED_VALUES = 96


@dataclass(frozen=True, eq=False)
class CurveProjection:
    """From the m components at N inputs in q groups, to P projected values."""

    data: AggregatedData
    """The P values, each with the centroid of its group and a noise scale of 1."""
    inputs: Array
    """Shape (N, d)."""
    centroids: Array
    """Shape (q, d)."""
    group: Indices
    """Of each value, shape (P,)."""
    H: Array
    """The weights of the components at the centroid, shape (P, m)."""
    mean_weights: Array
    """The weights of the r fitted components at the inputs, shape (r, N, P)."""

    @classmethod
    def from_field_data(
        cls,
        components: PrincipalComponents,
        field_data: Sequence[FieldData],
        noise_units: Array,
        is_categorical: NDArray[np.bool_],
    ) -> Self:
        """The noise variance of target k is σ²·noise_units[k] times its rows' noise scale."""
        loadings, r = components.loadings, components.component_count
        m = len(loadings)
        targets = np.concatenate([np.full(len(f.data), f.target_index) for f in field_data])
        cells = sum((field.data for field in field_data[1:]), field_data[0].data)
        input_index, first_rows = find_unique_rows(cells.X)
        std = np.sqrt(cells.noise_scale * noise_units[targets])
        residuals = cells.y - components.offset[targets]
        reduced = []
        for rows in np.split(np.argsort(input_index), np.cumsum(np.bincount(input_index))[:-1]):
            system = np.column_stack([loadings.T[targets[rows]], residuals[rows]])
            reduced.append(np.linalg.qr(system / std[rows, None], "r"))
        sum_squares = sum(np.sum(R[m:, m] ** 2) for R in reduced)
        sum_squares += np.sum(cells.sum_squares / noise_units[targets])
        reduced = [R[:m] for R in reduced]

        X = cells.X[first_rows]
        max_groups = max(1, _MAX_PROJECTED_VALUES // max(map(len, reduced)))
        points = Dataset.from_rows(X, np.zeros(len(X)), None, (np.arange(len(X)),) * 2).aggregated
        pooled, pooling = pool_observations(points, is_categorical, max_groups)
        input_group = pooling.weights.argmax(axis=1) if pooling else np.arange(len(X))
        blocks, mean_weights = [], []
        for group in range(len(pooled)):
            members = np.flatnonzero(input_group == group)
            stacked = np.vstack([reduced[i] for i in members])
            Q = np.linalg.qr(stacked[:, :m])[0]
            blocks.append(Q.T @ stacked)
            weights = np.zeros((r, len(X), Q.shape[1]))
            parts = np.split(Q, np.cumsum([len(reduced[i]) for i in members])[:-1])
            for i, part in zip(members, parts, strict=True):
                weights[:, i] = reduced[i][:, :r].T @ part
            mean_weights.append(weights)
        system = np.vstack(blocks)
        value_group = np.repeat(np.arange(len(blocks)), list(map(len, blocks)))
        # The cells outside the span act as replicates, which are spread evenly over the values.
        ones, spare_count = np.ones(len(system)), cells.counts.sum() - sum(map(len, reduced))
        data = AggregatedData(
            pooled.X[value_group],
            system[:, m],
            ones,
            counts=ones + spare_count / len(ones),
            sum_squares=ones * sum_squares / len(ones),
            log_determinant=0 * ones,
        )
        return cls(data, X, pooled.X, value_group, system[:, :m], np.concatenate(mean_weights, 2))

    def project_covariance(self, covariance: Array, components: slice) -> Array:
        """Of the values (…, P, P), if these components each have `covariance` (…, q, q)."""
        H = self.H[:, components]
        if len(self.centroids) > 1:
            covariance = covariance[..., self.group[:, None], self.group]
        return np.asarray(covariance * (H @ H.T))
