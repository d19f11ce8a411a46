"""The GP libraries, each as a function that fits X (n, d) and y (n,) and returns a predictor."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from benchmarks.data import Array

Predictor = Callable[[Array], tuple[Array, Array]]
"""X (q, d) → the mean (q,) and the variance (q,) of a new observation."""


@dataclass(frozen=True)
class Peer:
    name: str
    package: str
    fit: Callable[[Array, Array], Predictor]
    is_gaussian: bool = True
    """Whether the likelihood is Gaussian, so that the target can be standardised."""


def _build_sklearn_kernel(feature_count: int) -> Any:
    from sklearn.gaussian_process.kernels import ConstantKernel, Matern

    return ConstantKernel() * Matern(np.ones(feature_count), nu=2.5)


def build_sklearn_regressor(feature_count: int) -> Any:
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import WhiteKernel

    return GaussianProcessRegressor(_build_sklearn_kernel(feature_count) + WhiteKernel())


def _fit_sklearn(X: Array, y: Array) -> Predictor:
    model = build_sklearn_regressor(X.shape[1]).fit(X, y)

    def predict_moments(X_new: Array) -> tuple[Array, Array]:
        mean, std = model.predict(X_new, return_std=True)
        return mean, std**2

    return predict_moments


def _fit_sklearn_classifier(X: Array, y: Array) -> Predictor:
    from sklearn.gaussian_process import GaussianProcessClassifier

    model = GaussianProcessClassifier(_build_sklearn_kernel(X.shape[1])).fit(X, y)

    def predict_moments(X_new: Array) -> tuple[Array, Array]:
        probability = model.predict_proba(X_new)[:, 1]
        return probability, probability * (1 - probability)

    return predict_moments


def _fit_gpboost(
    X: Array,
    y: Array,
    smoothness: float = 2.5,
    approximation: str = "none",
    likelihood: str = "gaussian",
) -> Predictor:
    import gpboost

    model = gpboost.GPModel(
        likelihood=likelihood,
        gp_coords=X,
        cov_function="matern_ard" if X.shape[1] > 1 else "matern",
        cov_fct_shape=smoothness,
        gp_approx=approximation,
    )

    def build_intercept(row_count: int) -> Array | None:
        # A Gaussian target is centred already.
        return None if likelihood == "gaussian" else np.ones((row_count, 1))

    model.fit(y=y, X=build_intercept(len(y)))

    def predict_moments(X_new: Array) -> tuple[Array, Array]:
        prediction = model.predict(
            gp_coords_pred=X_new, X_pred=build_intercept(len(X_new)), predict_var=True
        )
        return prediction["mu"], prediction["var"]

    return predict_moments


def _fit_libkriging(X: Array, y: Array) -> Predictor:
    import pylibkriging

    model = pylibkriging.Kriging("matern5_2", "nugget")
    model.fit(y, np.asfortranarray(X))

    def predict_moments(X_new: Array) -> tuple[Array, Array]:
        mean, std, *_ = model.predict(np.asfortranarray(X_new))
        return mean.ravel(), std.ravel() ** 2

    return predict_moments


def fit_single_task_gp(X: Array, y: Array, **options: Any) -> Any:
    import torch
    from botorch.fit import fit_gpytorch_mll
    from botorch.models import SingleTaskGP
    from gpytorch.mlls import ExactMarginalLogLikelihood

    model = SingleTaskGP(torch.tensor(X), torch.tensor(y)[:, None], **options)
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    return model


def _fit_botorch(X: Array, y: Array) -> Predictor:
    import torch
    from botorch.models.transforms import Normalize

    torch.manual_seed(0)
    model = fit_single_task_gp(X, y, input_transform=Normalize(X.shape[1]))

    def predict_moments(X_new: Array) -> tuple[Array, Array]:
        with torch.no_grad():
            posterior = model.posterior(torch.tensor(X_new), observation_noise=True)
            return posterior.mean.numpy().ravel(), posterior.variance.numpy().ravel()

    return predict_moments


def _fit_hetgpy(X: Array, y: Array) -> Predictor:
    from hetgpy import hetGP

    model = hetGP()
    model.mleHetGP(X, y, covtype="Matern5_2")

    def predict_moments(X_new: Array) -> tuple[Array, Array]:
        prediction = model.predict(X_new)
        return prediction["mean"], prediction["sd2"] + prediction["nugs"]

    return predict_moments


def build_vecchia_peer(smoothness: float = 2.5, likelihood: str = "gaussian") -> Peer:
    options = {"smoothness": smoothness, "approximation": "vecchia", "likelihood": likelihood}
    fit = partial(_fit_gpboost, **options)
    return Peer("GPBoost's Vecchia", "gpboost", fit, is_gaussian=likelihood == "gaussian")


SKLEARN = Peer("scikit-learn", "scikit-learn", _fit_sklearn)
GPBOOST = Peer("GPBoost", "gpboost", _fit_gpboost)
LIBKRIGING = Peer("libKriging", "pylibkriging", _fit_libkriging)
BOTORCH = Peer("BoTorch", "botorch", _fit_botorch)
HETGPY = Peer("hetGPy", "hetgpy", _fit_hetgpy)
CONSTANT_NOISE_PEERS = SKLEARN, GPBOOST, LIBKRIGING, BOTORCH
CLASSIFIER_PEERS = (
    Peer("scikit-learn", "scikit-learn", _fit_sklearn_classifier, is_gaussian=False),
    Peer("GPBoost", "gpboost", partial(_fit_gpboost, likelihood="bernoulli_logit"), False),
)
