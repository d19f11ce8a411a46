"""The arrays that a record holds for principal components, apart from the GPs of their scores."""

from collections.abc import Callable

import numpy as np

from gpserve.errors import InvalidInput
from gpserve.gp.arrays import Array
from gpserve.model.components.assembly import restore_components
from gpserve.model.components.basis import Basis
from gpserve.model.components.components import PrincipalComponents
from gpserve.model.components.truncation import MAX_TRUNCATION_RANK, Truncation
from gpserve.model.model import Model


def serialise_components(components: PrincipalComponents) -> dict[str, Array]:
    basis, truncation = components.basis, components.truncation
    return {
        "scores": components.score_model.rows.y,
        "directions": basis.directions,
        "score-variances": np.append(basis.variances, basis.residual_variance),
        "target-moments": np.array([basis.offset, basis.scale, truncation.noise]),
        "truncation": truncation.loadings,
    }


def read_components(model: Model, scores: Array, read_array: Callable[..., Array]) -> Model:
    """`model.targets` are the GPs of `scores`. `read_array(name, *shape)` checks an array."""
    count, target_count = len(model.targets), len(model.encoding.targets)
    offset, scale, noise = read_array("target-moments", 3, target_count)
    variances = read_array("score-variances", count + 1)
    loadings = read_array("truncation", None, target_count)
    if (
        scale.min() <= 0
        or min(noise.min(), variances.min()) < 0
        or len(loadings) > MAX_TRUNCATION_RANK
    ):
        raise InvalidInput(
            "The model's record is not valid: the scales, the variances or the truncation error "
            "of its principal components are out of range. Export the model again."
        )
    directions = read_array("directions", count, target_count)
    basis = Basis(offset, scale, directions, variances[:-1], float(variances[-1]))
    return restore_components(model, scores, basis, Truncation(loadings, noise))
