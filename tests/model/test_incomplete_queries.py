"""Every output includes the same variance from a query's missing features."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.model.calls import make_sine_data, predict, sample, train

POINTS = np.array([[0.3, np.nan], [0.31, 0.5], [np.nan, np.nan], [np.nan, 0.9]])


@pytest.fixture(scope="module")
def model():
    return train(*make_sine_data(150), kernel="se", noise="constant")


def test_variance_includes_that_of_the_missing_feature(model):
    missing_term = np.sin(4 * make_sine_data(150)[0][:, 1])
    result = predict(model, POINTS[:1])
    assert result["mean"] == pytest.approx([np.sin(1.2) + missing_term.mean()], abs=0.2)
    assert result["latent_variance"] == pytest.approx([missing_term.var()], rel=0.4)


def test_covariance_diagonal_matches_the_variances(model):
    result = predict(model, POINTS, "covariance", "latent_variance")
    assert_allclose(result["covariance"].diagonal(), result["latent_variance"])
    assert np.linalg.eigvalsh(result["covariance"]).min() > 0


def test_draws_have_the_predicted_moments(model):
    result, draws = predict(model, POINTS), sample(model, POINTS, 20_000, noise=True)
    assert_allclose(draws.mean(axis=0), result["mean"], 0, 0.03)
    assert_allclose(draws.var(axis=0), result["variance"], 0.05)


def test_a_point_does_not_depend_on_its_batch(model):
    batched, paths = predict(model, POINTS), sample(model, POINTS, 2, pathwise=True)
    for i, point in enumerate(POINTS):
        assert_allclose(predict(model, point)["variance"], batched["variance"][i], 1e-8)
        assert_allclose(sample(model, point, 2, pathwise=True)[:, 0], paths[:, i], 1e-8)
