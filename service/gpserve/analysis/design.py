"""Space-filling designs, for the runs that precede any model."""

import re
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist, pdist

from gpserve.analysis.bounds import check_names, parse_dimension
from gpserve.analysis.polytope import Polytope
from gpserve.analysis.quasi_random import sample_latin_hypercube
from gpserve.analysis.search_space import Dimension, SearchSpace
from gpserve.errors import InvalidInput
from gpserve.formatting import format_label, format_value
from gpserve.gp.arrays import Array
from gpserve.model.feature_scaling import FeatureScaling
from gpserve.preprocessing.features import Feature
from gpserve.schemas.optimisation import DesignOptions

_RUNS_PER_FEATURE = 10
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_NUMERAL = re.compile(r"[-+]?\d*\.?\d+([eE][-+]?\d+)?")
# The maximin design is the best of up to this many, within this many operations. Drawing one costs
# about as much as the distances to `_SAMPLING_OVERHEAD` further runs.
_MAX_ATTEMPTS, _MAXIMIN_OPERATIONS, _SAMPLING_OVERHEAD = 32, 10**7, 3000
# Under linear constraints, each run of a design of up to this size is the best of several draws.
_MAX_BEST_CANDIDATE_RUNS, _DRAWS_PER_RUN = 1000, 16


def get_design_size(options: DesignOptions) -> int:
    return options.n or _RUNS_PER_FEATURE * len(options.bounds)


def create_design(options: DesignOptions) -> dict[str, Any]:
    space, rng = _build_design_space(options), np.random.default_rng(options.seed)
    polytope = Polytope.from_constraints(options.linear_constraints, space)
    U = _sample_maximin_hypercube(get_design_size(options), len(space.free_columns), rng)
    X = space.from_unit(U)
    if polytope:
        X = _constrain_design(X, space, polytope, rng)
    return space.format_runs(X, [])


def _constrain_design(
    X: Array, space: SearchSpace, polytope: Polytope, rng: np.random.Generator
) -> Array:
    """X with its constrained features drawn from the polytope. The others keep their strata.

    Each run is the farthest from the earlier ones among several draws: Mitchell's best candidate.
    """
    draw_count = _DRAWS_PER_RUN if len(X) <= _MAX_BEST_CANDIDATE_RUNS else 1
    draws = polytope.resample_rows(np.repeat(X, draw_count, axis=0), rng)
    if draw_count == 1:
        return draws
    U, chosen = space.to_unit(draws), [0]
    for start in range(draw_count, len(U), draw_count):
        distances = cdist(U[start : start + draw_count], U[chosen]).min(axis=1)
        chosen.append(start + int(distances.argmax()))
    return draws[chosen]


def _sample_maximin_hypercube(n: int, k: int, rng: np.random.Generator) -> Array:
    """Of several Latin hypercubes (n, k), the one whose closest two runs are farthest apart.

    Only a small design has runs that are close by chance, so a large one takes a single attempt.
    """
    operations = n * k * (n + _SAMPLING_OVERHEAD)
    attempt_count = min(_MAX_ATTEMPTS, _MAXIMIN_OPERATIONS // operations) if n > 1 and k else 0
    if attempt_count < 2:
        return sample_latin_hypercube(n, k, rng)
    attempts = (sample_latin_hypercube(n, k, rng) for _ in range(attempt_count))
    return max(attempts, key=lambda U: pdist(U).min())


def _build_design_space(options: DesignOptions) -> SearchSpace:
    for option in ("integers", "categorical", "log_features"):
        check_names(getattr(options, option), list(options.bounds), option)
    space = SearchSpace(tuple(_infer_dimension(name, options) for name in options.bounds))
    columns = [j for j, name in enumerate(space.names) if name in options.log_features]
    for dimension in (space.dimensions[j] for j in columns):
        if dimension.feature.type != "number" or dimension.lower <= 0:
            name = dimension.feature.name
            raise InvalidInput(
                f"`log_features` has {format_value(name)}, whose bounds are "
                f"{format_value(options.bounds[name])}, but a logarithm needs a range of numbers "
                "above 0. Change the bounds, or leave it out of the list."
            )
    lower_corner = np.array([[dimension.lower for dimension in space.dimensions]], np.float64)
    return space.apply_scaling(FeatureScaling.from_data(lower_corner, columns))


def _infer_dimension(name: str, options: DesignOptions) -> Dimension:
    """Without a model, the entry in `bounds` determines the feature's type."""
    entry, is_categorical = options.bounds[name], name in options.categorical
    description = f"bounds[{format_value(name)}] is {format_value(entry)}"
    is_numeric = all(isinstance(value, float) for value in entry)
    if is_numeric and not is_categorical:
        return parse_dimension(Feature(name, "number"), entry, name in options.integers)
    if not is_numeric and any(isinstance(value, float) for value in entry):
        raise InvalidInput(
            f"{description}, which mixes numbers and text. Send [low, high] as numbers, or "
            "categories as text."
        )
    if len(entry) == 2 and not is_categorical:
        if all(_ISO_DATE.match(str(value)) for value in entry):
            return parse_dimension(Feature(name, "date"), entry, False).restrict_to_days()
        if all(_NUMERAL.fullmatch(str(value)) for value in entry):
            raise InvalidInput(
                f"{description}, two numbers written as text. Drop the quotes for a range, or "
                "name it in `categorical` for two choices."
            )
    categories = tuple(dict.fromkeys(map(format_label, entry)))
    feature = Feature(name, "category", categories, coded=is_numeric)
    return Dimension.from_categories(feature, np.arange(float(len(categories))))
