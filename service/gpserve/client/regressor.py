"""A drop-in replacement for scikit-learn's GaussianProcessRegressor, on an in-process service."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

try:
    from sklearn import gaussian_process
except ModuleNotFoundError as error:
    raise ImportError(
        "The regressor requires scikit-learn: pip install 'gpserve[sklearn]'."
    ) from error
from sklearn.exceptions import NotFittedError
from sklearn.gaussian_process.kernels import Kernel
from sklearn.utils import check_random_state
from sklearn.utils.validation import validate_data

from gpserve.client.kernel_translation import KernelTranslation, get_white_noise_variance
from gpserve.client.model import Model
from gpserve.client.owned import OwnedModel, get_shared_client
from gpserve.client.results import Array
from gpserve.errors import InvalidInput
from gpserve.schemas.kernels import Combination, Term
from gpserve.schemas.queries import Output

_DEFAULT_ALPHA = 1e-10


class GaussianProcessRegressor(gaussian_process.GaussianProcessRegressor):  # type: ignore[misc]
    """Accepts the parameters of scikit-learn's class. A scikit-learn kernel gives the same model.

    With no kernel, or with one in the service's format, the mean is learned, and so is the noise
    unless `alpha` is set. `options` are further options of `Client.train`.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **gaussian_process.GaussianProcessRegressor._parameter_constraints,
        "kernel": [None, Kernel, str, Mapping, Term, Combination],
        "options": [None, Mapping],
    }

    def __init__(
        self,
        kernel: Any = None,
        *,
        alpha: ArrayLike = _DEFAULT_ALPHA,
        optimizer: Any = "fmin_l_bfgs_b",
        n_restarts_optimizer: int = 0,
        normalize_y: bool = False,
        copy_X_train: bool = True,
        n_targets: int | None = None,
        random_state: Any = None,
        n_jobs: int | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(
            kernel,
            alpha=alpha,
            optimizer=optimizer,
            n_restarts_optimizer=n_restarts_optimizer,
            normalize_y=normalize_y,
            copy_X_train=copy_X_train,
            n_targets=n_targets,
            random_state=random_state,
            n_jobs=n_jobs,
        )
        self.options = options

    def fit(self, X: Any, y: Any) -> Self:
        self._validate_params()
        self._reject_conflicting_parameters()
        X, y = validate_data(self, X, y, multi_output=True, y_numeric=True, dtype=np.float64)
        y = np.asarray(y, np.float64)
        target_count = y.reshape(len(y), -1).shape[1]
        if self.n_targets not in (None, target_count):
            raise ValueError(f"y has {target_count} targets, but n_targets is {self.n_targets}.")
        shift, scale = np.zeros(target_count), np.ones(target_count)
        if self.normalize_y:
            shift, scale = y.mean(axis=0), np.where(np.ptp(y, axis=0), y.std(axis=0), 1.0)
        y = (y - shift) / scale
        fit_kernel = self._fit_sklearn_kernel if self._has_sklearn_kernel else self._fit_own_kernel
        with _raise_as_value_error():
            owned, kernels = fit_kernel(X, y.ravel() if target_count == 1 else y)
        self._owned, self._y_train_mean, self._y_train_std = owned, shift, scale
        self._white = np.array([get_white_noise_variance(kernel) for kernel in kernels])
        self.X_train_, self.y_train_ = X.copy() if self.copy_X_train else X, y
        self.summary_ = owned.model.summary
        self.kernel_ = kernels[0] if target_count == 1 else kernels
        self.log_marginal_likelihood_value_ = _sum_log_marginal_likelihoods(owned)
        return self

    @property
    def model_(self) -> Model:
        """The service's model. It is deleted when this estimator is refitted or collected."""
        return self._owned.model

    def predict(self, X: Any, return_std: bool = False, return_cov: bool = False) -> Any:
        """The variance includes learned noise and that of a WhiteKernel, but never `alpha`."""
        if not hasattr(self, "_owned"):
            return self._create_prior_estimator().predict(X, return_std, return_cov)
        if return_std and return_cov:
            raise RuntimeError("At most one of return_std or return_cov can be requested.")
        outputs: list[Output] = ["mean"]
        outputs += ["variance", "latent_variance"] if return_std or return_cov else []
        outputs += ["covariance"] if return_cov else []
        X = validate_data(self, X, reset=False, dtype=np.float64)
        with _raise_as_value_error():
            prediction = self.model_.predict(X, outputs=outputs)
        mean = prediction.mean * self._y_train_std + self._y_train_mean
        if not (return_std or return_cov):
            return mean
        variance = prediction.variance if self._learns_noise else prediction.latent_variance
        variance = variance + self._white
        if return_std:
            return mean, np.sqrt(variance) * self._y_train_std
        diagonal = np.arange(len(X))
        prediction.covariance[diagonal, diagonal] = variance
        return mean, prediction.covariance * self._y_train_std**2

    def sample_y(self, X: Any, n_samples: int = 1, random_state: Any = 0) -> Array:
        """Draw with the covariance that `predict` returns; shape (n[, targets], n_samples)."""
        if not hasattr(self, "_owned"):
            return np.asarray(self._create_prior_estimator().sample_y(X, n_samples, random_state))
        X = validate_data(self, X, reset=False, dtype=np.float64)
        rng = check_random_state(random_state)
        # The default dtype is 32 bits wide on Windows.
        seed = rng.randint(2**31, dtype=np.int64)
        with _raise_as_value_error():
            result = self.model_.sample(X, n_samples=n_samples, seed=seed, noise=self._learns_noise)
        samples = result.samples
        if self._white.any():
            samples = samples + np.sqrt(self._white) * rng.standard_normal(samples.shape)
        return np.asarray(np.moveaxis(samples * self._y_train_std + self._y_train_mean, 0, -1))

    def log_marginal_likelihood(
        self, theta: Any = None, eval_gradient: bool = False, clone_kernel: bool = True
    ) -> Any:
        if theta is not None and not isinstance(self.kernel_, Kernel):
            raise ValueError("theta requires a scikit-learn kernel and one target. Omit it.")
        return super().log_marginal_likelihood(theta, eval_gradient, clone_kernel)

    @property
    def _has_sklearn_kernel(self) -> bool:
        return isinstance(self.kernel, Kernel)

    @property
    def _has_default_alpha(self) -> bool:
        return bool(np.ndim(self.alpha) == 0 and self.alpha == _DEFAULT_ALPHA)

    @property
    def _learns_noise(self) -> bool:
        """Whether the service learns the noise, which the predictive variance then includes."""
        return self._has_default_alpha and not self._has_sklearn_kernel

    def _reject_conflicting_parameters(self) -> None:
        """Raise ValueError where one parameter would override another."""
        options = self.options or {}
        if "kernel" in options and self.kernel is not None:
            raise ValueError('kernel and options["kernel"] are both set. Set only one.')
        if "noise" in options and (
            not self._has_default_alpha or get_white_noise_variance(self.kernel)
        ):
            raise ValueError('options["noise"] would override alpha or the WhiteKernel. Omit it.')
        if callable(self.optimizer) and not isinstance(self.kernel, Kernel | None):
            raise ValueError(
                f"A callable optimizer requires a scikit-learn kernel, but kernel={self.kernel!r}."
            )

    def _fit_own_kernel(self, X: Array, y: Array) -> tuple[OwnedModel, list[Any]]:
        """Fit a kernel in the service's format. Return the model and each target's kernel."""
        noise = None if self._learns_noise else self._squeeze_alpha()
        # The service's "auto" may also transform, drop or reweight data, which a pipeline
        # does not expect of an estimator. Only `options` can request that.
        kernel = "stationary" if self.kernel in (None, "auto") else self.kernel
        owned = self._train_model(X, y, kernel=kernel, noise=noise)
        return owned, [target.kernel for target in owned.model.summary.targets]

    def _fit_sklearn_kernel(self, X: Array, y: Array) -> tuple[OwnedModel, list[Any]]:
        """Fit from each set of initial values. Return the best model and each target's kernel."""
        kernel, optimise = self.kernel, self.optimizer is not None
        if callable(self.optimizer):
            kernel, optimise = self._run_custom_optimizer(X, y), False
        fits = []
        for use_initial_values in (
            [True, False] if optimise and self.n_restarts_optimizer else [True]
        ):
            translation = KernelTranslation(
                kernel, self._squeeze_alpha(), X, optimise, use_initial_values
            )
            owned = self._train_model(X, y, **translation.options, mean="zero", duplicates="keep")
            targets = owned.model.summary.targets
            fits.append((owned, list(map(translation.build_fitted_kernel, targets))))
        return max(fits, key=lambda fit: _sum_log_marginal_likelihoods(fit[0]))

    def _run_custom_optimizer(self, X: Array, y: Array) -> Kernel:
        """Return the kernel that `optimizer` finds on scikit-learn's objective, as it expects."""
        parameters = self.get_params(deep=False) | {"normalize_y": False}  # `y` is normalised
        del parameters["options"]
        return gaussian_process.GaussianProcessRegressor(**parameters).fit(X, y).kernel_

    def _train_model(self, X: Array, y: Array, **defaults: Any) -> OwnedModel:
        return OwnedModel(get_shared_client().train(X, y, **{**defaults, **(self.options or {})}))

    def _squeeze_alpha(self) -> Any:
        """Return `alpha` as a float, or as an array of shape (n,)."""
        return np.squeeze(self.alpha).astype(float)[()]

    def _create_prior_estimator(self) -> Any:
        """Before `fit` there is no linear system to solve, so scikit-learn evaluates the prior."""
        if not isinstance(self.kernel, Kernel | None):
            raise NotFittedError("Call fit first, or use Client.prior for this kernel's prior.")
        return gaussian_process.GaussianProcessRegressor(self.kernel, n_targets=self.n_targets)


def _sum_log_marginal_likelihoods(owned: OwnedModel) -> float:
    return sum(target.log_marginal_likelihood for target in owned.model.summary.targets)


@contextmanager
def _raise_as_value_error() -> Iterator[None]:
    """scikit-learn's convention for invalid input is ValueError."""
    try:
        yield
    except InvalidInput as error:
        raise ValueError(str(error)) from error
