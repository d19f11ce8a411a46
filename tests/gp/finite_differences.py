"""Central differences, as the reference for analytic derivatives."""

import numpy as np
from numpy.testing import assert_allclose

from gpserve.model.queries import compute_hessian_product
from tests.model.calls import predict, to_table

STEP = 1e-5


def differentiate_in_logs(function, values):
    steps = STEP * np.eye(len(values))
    return np.array(
        [(function(values * np.exp(s)) - function(values * np.exp(-s))) / (2 * STEP) for s in steps]
    )


def assert_input_derivatives(model, points, direction, step, rtol, atol):
    """Check gradients, and Hessian products along `direction` at 10 times the tolerances."""

    def differentiate_output(output, axis):
        forward, backward = (
            predict(model, points + h * axis, output)[output] for h in (step, -step)
        )
        return (forward - backward) / (2 * step)

    axes, products = (
        np.eye(len(direction)),
        compute_hessian_product(model, to_table(points), direction),
    )
    for value, gradient in (("mean", "gradient"), ("variance", "variance_gradient")):
        expected = np.column_stack([differentiate_output(value, axis) for axis in axes])
        assert_allclose(predict(model, points, gradient)[gradient], expected, rtol, atol)
        expected = differentiate_output(gradient, direction)
        assert_allclose(products[value][:, 0], expected, 10 * rtol, 10 * atol)
