"""The prior covariance and prior samples of a kernel."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpserve.errors import InvalidInput
from tests.gp.reference_gp import KERNELS, compute_covariance
from tests.model.calls import make_sine_data, sample_prior

X = make_sine_data(6)[0]


@pytest.mark.parametrize("name", KERNELS)
def test_the_draws_have_the_kernels_covariance(name):
    expected = compute_covariance(KERNELS[name], X, X) + 0.1 * np.eye(6)
    result = sample_prior(X, kernel=KERNELS[name], noise=0.1, n_samples=20_000, seed=0)
    assert_allclose(result["covariance"], expected, 0, 1e-12)
    assert_allclose(result["samples"].T @ result["samples"] / 2e4, expected, 0, expected.max() / 25)


def test_omitted_hyperparameters_default_to_one():
    assert_allclose(sample_prior([0, 2], kernel="se")["covariance"][0], [1, np.exp(-2)])


def test_the_returned_seed_repeats_the_draws():
    first = sample_prior(X)
    assert_array_equal(sample_prior(X, seed=first["seed"])["samples"], first["samples"])


def test_a_missing_value_is_rejected():
    with pytest.raises(InvalidInput, match=r'"x2" is missing in X\[1]'):
        sample_prior([[0, 1], [1, None], [2, 3]])
