"""Small training sets, and what the dense formula predicts from the first."""

import numpy as np

_rng = np.random.default_rng(0)
X = _rng.uniform(0, 2, (20, 2)).round(3)
y = (np.sin(2 * X[:, 0]) + X[:, 1]).round(3)
LENGTHSCALE, VARIANCE, NOISE = np.array([0.8, 1.5]), 2.0, 0.01
PLANE = {
    "X": X.tolist(),
    "y": y.tolist(),
    "features": ["a", "b"],
    "kernel": {"type": "se", "lengthscale": LENGTHSCALE.tolist(), "variance": VARIANCE},
    "noise": NOISE,
    "mean": "zero",
}
CSV = "a,b,y\n" + "".join(f"{a},{b},{c}\n" for (a, b), c in zip(X, y, strict=True))
FIXED = "target=y&kernel.type=se&kernel.lengthscale=0.8,1.5&kernel.variance=2&noise=0.01&mean=zero"
POINTS = [[0.5, 1.0], [1.25, 0.75], [1.5, 1.5]]

MIXED = {
    "X": {
        "size": [k / 10 for k in range(24)],
        "colour": ["red", "green", "blue"] * 8,
        "gear": [4, 8] * 12,
        "day": [f"2024-01-{1 + 7 * k % 24:02}" for k in range(24)],
    },
    "y": [k / 10 + k % 3 + k % 2 + (7 * k % 24) / 20 for k in range(24)],
    "categorical": ["gear"],
    "kernel": "se",
    "noise": 0.01,
}


def _evaluate_kernel(A, B):
    return VARIANCE * np.exp(-0.5 * (((A[:, None] - B[None]) / LENGTHSCALE) ** 2).sum(axis=2))


def predict_reference(points):
    """The mean and the variance of a new observation."""
    cross = _evaluate_kernel(np.atleast_2d(points), X)
    weights = np.linalg.solve(_evaluate_kernel(X, X) + NOISE * np.eye(len(X)), cross.T).T
    return weights @ y, VARIANCE + NOISE - (weights * cross).sum(axis=1)


def compute_central_difference(function, point, step=1e-4):
    """One row for each coordinate of the point."""
    offsets = step * np.eye(len(point))
    return np.array([(function(point + m) - function(point - m)) / (2 * step) for m in offsets])
