"""A kernel whose longitude and latitude are one position on a sphere.

With longitude λ and latitude φ in degrees, the position is R·(cos φ cos λ, cos φ sin λ, sin φ).
R = 180/π, so a short distance is in degrees of arc. The longitude's lengthscale applies to the
first two axes and the latitude's to the third, so k is unchanged by a rotation about the poles.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from gpserve.gp.arrays import Array, Indices
from gpserve.gp.kernels.additive import Additive
from gpserve.gp.kernels.base import FeatureMap, InputDerivatives, Kernel, Sphere
from gpserve.gp.kernels.combinations import Product, Sum
from gpserve.gp.kernels.fourier_features import evaluate_fourier_features
from gpserve.gp.kernels.linear import Linear
from gpserve.gp.kernels.separable import Separable
from gpserve.gp.kernels.stationary import Stationary

_RADIUS = 180 / np.pi
# The embedded points have the position's three axes first, and then all the features.
_AXIS_COUNT = 3


def _compute_phasors(degrees: Array) -> tuple[Array, Array]:
    """The cosines and the sines of angles (…, n)."""
    phase = np.ascontiguousarray(degrees / _RADIUS).reshape(-1, degrees.shape[-1])
    phasors = evaluate_fourier_features(phase, np.ones(phase.shape[1])).reshape(degrees.shape)
    return phasors.real, phasors.imag


def compute_positions(longitude: Array, latitude: Array) -> Array:
    """Angles (…, n) to positions on the sphere (3, …, n)."""
    (cos_lon, sin_lon), (cos_lat, sin_lat) = map(_compute_phasors, (longitude, latitude))
    return _RADIUS * np.array([cos_lat * cos_lon, cos_lat * sin_lon, sin_lat])


@dataclass(frozen=True, eq=False)
class Spherical(Kernel):
    planar: Stationary | Additive | Linear
    """The kernel that holds the parameters. It reads the longitude."""
    sphere: Sphere

    @property
    def columns(self) -> Indices:  # type: ignore[override]
        return self.planar.columns

    @property
    def parameters(self) -> Array:
        return self.planar.parameters

    def with_parameters(self, parameters: Array) -> Self:
        return replace(self, planar=self.planar.with_parameters(parameters))

    @property
    def amplitude(self) -> float:
        return self.planar.amplitude

    @property
    def smoothness(self) -> int:
        return self.planar.smoothness

    @property
    def is_local(self) -> bool:
        return self.planar.is_local

    def find_sphere(self) -> Sphere:
        return self.sphere

    def _build_embedded_kernel(self, planar: Stationary | Additive | Linear) -> Kernel:
        """`planar` on embedded points. The two equatorial axes always share one distance."""
        is_longitude = planar.columns == self.sphere.longitude
        pair, others = np.flatnonzero(is_longitude).repeat(2), np.flatnonzero(~is_longitude)
        is_latitude = planar.columns[others] == self.sphere.latitude
        columns = np.r_[0, 1, np.where(is_latitude, 2, planar.columns[others] + _AXIS_COUNT)]
        lengthscale = planar.lengthscale[np.r_[pair, others]]
        if isinstance(planar, Linear):
            polar_offset = _RADIUS * np.sin(planar.offset[others] / _RADIUS)
            offset = np.r_[0, 0, np.where(is_latitude, polar_offset, planar.offset[others])]
            return Linear(columns, planar.variance, lengthscale, offset)
        counts = planar.category_counts[np.r_[pair, others]]
        if not isinstance(planar, Separable | Additive):
            return replace(planar, columns=columns, category_counts=counts, lengthscale=lengthscale)
        variance = planar.variance[pair[0]] if isinstance(planar, Additive) else planar.variance
        equatorial = Stationary(planar.family, columns[:2], counts[:2], variance, lengthscale[:2])
        if not len(others):
            return equatorial
        rest = planar.family, columns[2:], counts[2:]
        if isinstance(planar, Additive):
            return Sum((equatorial, Additive(*rest, planar.variance[others], lengthscale[2:])))
        return Product((equatorial, Separable(*rest, 1.0, lengthscale[2:])))

    @cached_property
    def _embedded_kernel(self) -> Kernel:
        return self._build_embedded_kernel(self.planar)

    @cached_property
    def _parameter_sources(self) -> Indices:
        """The parameter index that each one of `_embedded_kernel` copies; −1 for a fixed 1."""
        # Parameter i is given the value i + 2, which is then read back from the embedded kernel.
        numbered = self.planar.with_parameters(np.arange(2.0, len(self.parameters) + 2))
        return self._build_embedded_kernel(numbered).parameters.astype(np.int64) - 2

    def _embed_points(self, X: Array) -> Array:
        """Shape (B, d, n) to (B, 3 + d, n)."""
        out = np.empty((len(X), _AXIS_COUNT + X.shape[1], X.shape[2]))
        positions = compute_positions(X[:, self.sphere.longitude], X[:, self.sphere.latitude])
        out[:, :_AXIS_COUNT], out[:, _AXIS_COUNT:] = positions.swapaxes(0, 1), X
        return out

    def _embed_rows(self, X: Array) -> Array:
        return np.asarray(self._embed_points(X.T[None])[0].T)

    def evaluate_matrix(self, Z: Array, X: Array) -> Array:
        return self._embedded_kernel.evaluate_matrix(self._embed_points(Z), self._embed_points(X))

    def evaluate_diagonal(self, Z: Array) -> Array | float:
        if isinstance(self.planar, Linear):
            return self._embedded_kernel.evaluate_diagonal(self._embed_points(Z))
        return self.amplitude

    def compute_parameter_gradients(self, Z: Array, X: Array, out: Array) -> Array:
        gradients = np.empty((len(self._parameter_sources), *out.shape[1:]))
        value = self._embedded_kernel.compute_parameter_gradients(
            self._embed_points(Z), self._embed_points(X), gradients
        )
        out[:] = 0.0
        for source, gradient in zip(self._parameter_sources, gradients, strict=True):
            if source >= 0:
                out[source] += gradient
        return value

    def differentiate_matrix(self, Z: Array, X: Array, direction: Array) -> InputDerivatives:
        z, x = self._embed_points(Z), self._embed_points(X)
        return self._apply_chain_rule(
            lambda step: self._embedded_kernel.differentiate_matrix(z, x, step),
            Z[..., None],
            direction,
        )

    def differentiate_diagonal(self, Z: Array, direction: Array) -> InputDerivatives:
        z = self._embed_points(Z)
        return self._apply_chain_rule(
            lambda step: self._embedded_kernel.differentiate_diagonal(z, step), Z, direction
        )

    def _apply_chain_rule(
        self, differentiate: Callable[[Array], InputDerivatives], Z: Array, direction: Array
    ) -> InputDerivatives:
        """Jᵀg and JᵀH J v + Σₖ gₖ·∇²pₖ v, from g and H on the embedded points p(z)."""
        embedded = differentiate(np.r_[np.zeros(_AXIS_COUNT), direction])
        columns, step = list(self.sphere), direction[list(self.sphere)]
        longitude, latitude = (Z[:, column] for column in columns)

        def differentiate_position(orders: Array) -> Array:
            """Differentiating a sinusoid advances it by 90°. The third axis has no longitude."""
            derivative = compute_positions(longitude + 90 * orders[0], latitude + 90 * orders[1])
            derivative[2] *= orders[0] == 0
            return np.asarray(derivative / _RADIUS ** orders.sum())

        unit = np.eye(2)
        jacobian = np.array([differentiate_position(orders) for orders in unit])
        position_gradient, gradient = np.split(embedded.gradient, [_AXIS_COUNT])
        product, curvature = embedded.hessian_product, np.zeros_like(jacobian)
        if step.any():
            # J v differs between points, so H J v is assembled from the columns of H.
            axes = np.eye(_AXIS_COUNT, len(embedded.direction))
            for axis, velocity in zip(axes, np.tensordot(step, jacobian, 1), strict=True):
                product += differentiate(axis).hessian_product * velocity
            hessians = np.array([[differentiate_position(a + b) for b in unit] for a in unit])
            curvature = np.tensordot(step, hessians, 1)
        position_product, product = np.split(product, [_AXIS_COUNT])
        gradient[columns] = np.sum(jacobian * position_gradient, axis=1)
        product[columns] = np.sum(jacobian * position_product + curvature * position_gradient, 1)
        return InputDerivatives(embedded.value, gradient, product, direction)

    def embed_inputs(self, X: Array) -> Array:
        return self._embedded_kernel.embed_inputs(self._embed_rows(X))

    def sample_features(self, rng: np.random.Generator, count: int) -> FeatureMap:
        features = self._embedded_kernel.sample_features(rng, count)
        return lambda X: features(self._embed_rows(X))


def compute_spherical_scales(scales: Array, X: Array, sphere: Sphere) -> Array:
    """`scales` (d,), with the standard deviations of the position's axes for the two angles."""
    variance = compute_positions(X[:, sphere.longitude], X[:, sphere.latitude]).var(axis=1)
    std, scales = np.sqrt([variance[0] + variance[1], variance[2]]), scales.copy()
    # Rounding leaves a constant angle a variance near 1e-28.
    scales[list(sphere)] = np.where(std > 1e-9, std, _RADIUS)
    return scales
