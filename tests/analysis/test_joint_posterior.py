import numpy as np

from gpserve.analysis.joint_posterior import reduce_neighbours
from tests.analysis.helpers import train


def test_a_larger_sample_keeps_more_neighbours():
    rng = np.random.default_rng(0)
    X, points = rng.random((400, 2)), rng.random((200, 2))
    y = X.sum(axis=1) + rng.normal(0, 0.1, 400)
    kernel = {"type": "se", "lengthscale": 2.0, "variance": 1.0}
    model = train(X, y, kernel=kernel, noise=0.01, solver="vecchia", neighbours=100)
    posterior = model.targets[0].posterior
    coarse, fine = (reduce_neighbours(posterior, points, count) for count in (100, 10**6))
    assert coarse.conditioning_size < fine.conditioning_size == 100
    assert np.std(coarse.predict_mean(points) - posterior.predict_mean(points)) < 0.1 * y.std()
