"""A target that is 0 up to rounding error does not decide the automatic transform."""

import numpy as np

from tests.model.calls import train

X = np.random.default_rng(0).random((30, 2))


def test_a_rounding_error_gets_the_transform_of_an_exact_zero():
    inputs = np.vstack([X, [[1, 0.2], [1, 0.5], [1, 0.9]]])
    y = np.cos(np.pi / 2 * inputs[:, 0]) * (1 + np.sin(9 * inputs[:, 1]) ** 2)
    assert 0 < y.min() < 1e-15
    rounded, exact = (train(inputs, values).description.targets[0] for values in (y, y.round(12)))
    assert rounded.transform == exact.transform
    assert rounded.loo.rmse < 1.1 * exact.loo.rmse


def test_a_target_that_spans_many_decades_keeps_its_logarithm():
    assert train(X, 10 ** (-15 * X[:, 0] - X[:, 1])).description.targets[0].transform == "log"
