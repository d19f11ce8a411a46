"""An oracle that shares nothing with the service: the dense formulas, written for clarity."""

import numpy as np
from scipy import stats

CORRELATIONS = {
    "se": lambda r, _: np.exp(-(r**2) / 2),
    "matern12": lambda r, _: np.exp(-r),
    "matern32": lambda r, _: (1 + 3**0.5 * r) * np.exp(-(3**0.5) * r),
    "matern52": lambda r, _: (1 + 5**0.5 * r + 5 * r**2 / 3) * np.exp(-(5**0.5) * r),
    "rq": lambda r, alpha: (1 + r**2 / (2 * alpha)) ** -alpha,
}


def build_term(type, **hyperparameters):
    return {"type": type, "lengthscale": [0.5, 0.8], "variance": 1.7} | hyperparameters


# One of every kind on two features, with all hyperparameters fixed.
KERNELS = {
    **{name: build_term(name) for name in CORRELATIONS},
    "separable": build_term("matern32", separable=True),
    "additive": build_term("matern52", additive=True, variance=[1.7, 0.4]),
    "rq": build_term("rq", alpha=1.3),
    "periodic": build_term("periodic", period=[1.3, 2.1], lengthscale=[0.9, 1.4]),
    "curvature": build_term("curvature", offset=[0.4, 0.6]),
    "linear": {"type": "linear", "variance": 0.8},
}
_PERIODIC = build_term("periodic", features=["x2"], lengthscale=1.1, period=0.7, variance=0.6)
KERNELS |= {
    "sum": {"type": "sum", "of": [build_term("matern52"), _PERIODIC, KERNELS["linear"]]},
    "product": {"type": "product", "of": [build_term("se"), _PERIODIC]},
    "autoregressive": {
        "type": "autoregressive",
        "of": [
            build_term(name, features=["x1"], lengthscale=scale, variance=variance)
            for name, scale, variance in (
                ("se", 0.5, 1.7),
                ("matern52", 0.8, 0.4),
                ("se", 0.3, 0.2),
            )
        ],
        "feature": "x2",
        "levels": [0.35, 0.7, 1.0],
        "rho": [1.3, -0.6],
        "offset_variance": [0.5, 0.9],
    },
    "nested": {
        "type": "product",
        "of": [{"type": "sum", "of": [KERNELS["rq"], KERNELS["linear"]]}, build_term("matern52")],
    },
}


def compute_covariance(kernel, A, B):
    """Of a kernel as the API describes it, on features named x1, x2, …"""
    if kernel["type"] == "autoregressive":
        return compute_autoregressive_covariance(kernel, A, B)
    if "of" in kernel:
        parts = [compute_covariance(part, A, B) for part in kernel["of"]]
        return np.sum(parts, axis=0) if kernel["type"] == "sum" else np.prod(parts, axis=0)
    columns = [int(name[1:]) - 1 for name in kernel.get("features", [])] or slice(None)
    A, B, scale = A[:, columns], B[:, columns], np.array(kernel.get("lengthscale", 1.0))
    if kernel["type"] == "curvature":
        A, B = (np.maximum(1 - ((Z - kernel["offset"]) / scale) ** 2, -3) for Z in (A, B))
        return kernel["variance"] * A @ (0.5 + 0.5 * np.eye(A.shape[1])) @ B.T
    if kernel["type"] == "linear":
        A, B = ((Z - kernel.get("offset", 0.0)) / scale for Z in (A, B))
        return kernel["variance"] * A @ B.T
    difference = A[:, None] - B
    if kernel["type"] == "periodic":
        sines = np.sin(np.pi * difference / kernel["period"]) / scale
        return kernel["variance"] * np.exp(-2 * np.sum(sines**2, axis=-1))
    scaled = difference / scale
    if kernel.get("additive"):
        return CORRELATIONS[kernel["type"]](np.abs(scaled), None) @ kernel["variance"]
    r = np.abs(scaled) if kernel.get("separable") else np.linalg.norm(scaled, 2, -1, keepdims=True)
    return kernel["variance"] * CORRELATIONS[kernel["type"]](r, kernel.get("alpha")).prod(axis=-1)


def compute_autoregressive_covariance(kernel, A, B):
    """By the recursion itself: each level multiplies by rho, and then adds its own GP."""
    column, K = int(kernel["feature"][1:]) - 1, compute_covariance(kernel["of"][0], A, B)
    steps = kernel["levels"], kernel["of"][1:], kernel["rho"], kernel["offset_variance"]
    for below, part, rho, offset in zip(*steps, strict=False):
        a, b = A[:, column] > below, B[:, column] > below
        K = K * np.outer(np.where(a, rho, 1), np.where(b, rho, 1))
        K += np.outer(a, b) * (compute_covariance(part, A, B) + offset)
    return K


class ReferenceGP:
    """Unaggregated rows, and the mean's coefficients by generalised least squares."""

    def __init__(self, X, y, kernel, noise, mean="constant"):
        self.X, self.kernel = X, kernel
        self.basis_size = {"zero": 0, "constant": 1, "linear": 1 + X.shape[1]}[mean]
        self.K = compute_covariance(kernel, X, X) + np.eye(len(X)) * noise
        H = self.evaluate_basis(X)
        weighted = np.linalg.solve(self.K, H)
        self.coefficients = np.linalg.solve(H.T @ weighted, weighted.T @ y)
        self.residual = y - H @ self.coefficients

    def evaluate_basis(self, X):
        return np.column_stack([np.ones(len(X)), X])[:, : self.basis_size]

    @property
    def log_likelihood(self):
        return stats.multivariate_normal(cov=self.K).logpdf(self.residual)

    def predict(self, Z):
        """The mean and the covariance of the function."""
        k = compute_covariance(self.kernel, self.X, Z)
        weights = np.linalg.solve(self.K, k)
        mean = self.evaluate_basis(Z) @ self.coefficients + weights.T @ self.residual
        joint = compute_covariance(self.kernel, Z, Z) - k.T @ weights
        if self.basis_size > 1:  # A linear mean is uncertain too: Rasmussen and Williams, (2.42).
            H = self.evaluate_basis(self.X)
            R = self.evaluate_basis(Z) - weights.T @ H
            joint += R @ np.linalg.solve(H.T @ np.linalg.solve(self.K, H), R.T)
        return mean, joint


def predict_by_refitting(X, y, fold, kernel, noise, mean="constant"):
    """Each row's mean and variance, from a model of the other folds."""
    noise = np.broadcast_to(noise, len(y))
    means, variances = np.empty((2, len(y)))
    for held_out in np.unique(fold)[:, None] == fold:
        means[held_out], joint = ReferenceGP(
            X[~held_out], y[~held_out], kernel, noise[~held_out], mean
        ).predict(X[held_out])
        variances[held_out] = joint.diagonal() + noise[held_out]
    return means, variances
