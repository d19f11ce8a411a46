"""Longitude and latitude: finding the two features, and giving each position one longitude."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gpserve.errors import InvalidInput
from gpserve.formatting import format_value
from gpserve.gp.arrays import Array
from gpserve.gp.kernels import Sphere
from gpserve.preprocessing.features import Feature, find_feature
from gpserve.schemas.training import TrainOptions
from gpserve.specification.fit_config import is_automatic

_ROLES = ("longitude", "latitude")
_KEYWORDS = ({"lon", "long", "lng", "longitude"}, {"lat", "latitude"})
# Longitudes run from −180, from 0, or from another meridian that keeps an ocean contiguous.
_VALID_RANGES = ((-360, 540), (-90, 90))
# A map is planar if that changes no ratio of two distances between its rows by a larger factor.
_MAX_PLANAR_DISTORTION = 1.1
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+")


@dataclass(frozen=True)
class Coordinates:
    columns: Sphere
    centre: float
    """The middle of the shortest arc that holds every training longitude."""
    input_centre: float
    """The middle of their range as they were sent, which identifies the user's convention."""
    is_spherical: bool
    """Whether kernels use the sphere. A small region keeps the cheaper planar kernels."""

    @classmethod
    def from_data(cls, X: Array, columns: Sphere) -> Self:
        longitude, latitude = X[:, columns.longitude], X[:, columns.latitude]
        angles = np.sort(longitude % 360)
        gaps = np.diff(angles, prepend=angles[-1] - 360)
        span, input_centre = 360 - gaps.max(), (longitude.min() + longitude.max()) / 2
        centre = angles[gaps.argmax()] + span / 2
        centre -= 360 * np.round((centre - input_centre) / 360)
        # A degree of longitude shrinks as cos(latitude), and a chord is shorter than its arc.
        widths = np.cos(np.radians(latitude))
        is_planar = widths.max() <= _MAX_PLANAR_DISTORTION * widths.min() * np.sinc(span / 360)
        return cls(columns, float(centre), float(input_centre), not is_planar)

    def get_names(self, feature_names: Sequence[str]) -> list[str]:
        return [feature_names[column] for column in self.columns]

    def to_contiguous(self, X: Array) -> Array:
        """Rows (…, d) with longitudes that jump only in the widest gap of the training rows."""
        return self._wrap_longitudes(X, self.centre)

    def to_input_convention(self, X: Array) -> Array:
        return self._wrap_longitudes(X, self.input_centre)

    def _wrap_longitudes(self, X: Array, centre: float) -> Array:
        """Into centre ± 180. A longitude that is there already keeps its exact value."""
        turns = np.rint((X[..., self.columns.longitude] - centre) / 360)
        if not turns.any():
            return X
        X = X.copy()
        X[..., self.columns.longitude] -= 360 * turns
        return X


def mark_coordinates(
    features: tuple[Feature, ...], coordinates: Coordinates | None
) -> tuple[Feature, ...]:
    """The features with their roles on the sphere, for `KernelBuilder`."""
    if not (coordinates and coordinates.is_spherical):
        return features
    roles = dict(zip(coordinates.columns, _ROLES, strict=True))
    return tuple(replace(f, coordinate=roles.get(k)) for k, f in enumerate(features))


def find_coordinates(
    features: Sequence[Feature], X: Array, options: TrainOptions
) -> Coordinates | None:
    """Those that `coordinates` names, or under `auto` the only pair with conventional names."""
    if options.coordinates:
        return Coordinates.from_data(X, check_named_coordinates(features, X, options))
    if options.coordinates is not None or not is_automatic(options):
        return None
    longitudes, latitudes = (_match_names(features, words) for words in _KEYWORDS)
    pairs = [Sphere(i, j) for i, stem in longitudes for j, other in latitudes if stem == other]
    if len(pairs) != 1 or _describe_invalid_columns(features, X, pairs[0], options):
        return None
    return Coordinates.from_data(X, pairs[0])


def check_named_coordinates(features: Sequence[Feature], X: Array, options: TrainOptions) -> Sphere:
    """The columns that `coordinates` names, if the rows X hold degrees in them."""
    columns = _find_named_columns(features, options.coordinates or ())
    if message := _describe_invalid_columns(features, X, columns, options):
        raise InvalidInput(message)
    return columns


def _match_names(features: Sequence[Feature], keywords: set[str]) -> list[tuple[int, list[str]]]:
    """The columns whose name has one of the `keywords`, each with the name's other words."""
    names = ([word.lower() for word in _WORD.findall(feature.name)] for feature in features)
    return [
        (column, [word for word in words if word not in keywords])
        for column, words in enumerate(names)
        if not keywords.isdisjoint(words)
    ]


def _find_named_columns(features: Sequence[Feature], requested: Sequence[str]) -> Sphere:
    if len(requested) != 2 or requested[0] == requested[1]:
        raise InvalidInput(
            f"coordinates is {format_value(list(requested))}, but takes two different features, "
            "[longitude, latitude], or [] for none."
        )
    return Sphere(
        *(find_feature(features, n, f"coordinates has {format_value(n)}") for n in requested)
    )


def _describe_invalid_columns(
    features: Sequence[Feature], X: Array, columns: Sphere, options: TrainOptions
) -> str | None:
    """Why these columns cannot be a longitude and a latitude, if they cannot."""
    for role, column, (low, high) in zip(_ROLES, columns, _VALID_RANGES, strict=True):
        feature, values = features[column], X[:, column]
        subject = f"coordinates has {format_value(feature.name)} as the {role}"
        if feature.type != "number":
            return f"{subject}, but it is a {feature.type}. Name a number in degrees."
        if feature.name == options.time or feature.name in (options.log_features or ()):
            return f"{subject}, but it is also in time or log_features. Remove it from one."
        if len(invalid := values[(values < low) | (values > high)]):
            return (
                f"{subject}, with the value {invalid[0]:g}, but a {role} is in degrees from {low} "
                f"to {high}. The order is [longitude, latitude]. For projected coordinates, leave "
                "coordinates out and set kernel.isotropic."
            )
    return None
