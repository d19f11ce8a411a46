"""Translation between scikit-learn kernels and the service's `kernel` and `noise` options."""

from copy import deepcopy
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.gaussian_process import kernels

from gpserve.client.results import Array
from gpserve.schemas.summary import TargetSummary

KernelSpec = dict[str, Any]
_MATERN_TYPES = {0.5: "matern12", 1.5: "matern32", 2.5: "matern52", np.inf: "se"}
_STATIONARY_TYPES = {
    kernels.RBF: "se",
    kernels.Matern: None,
    kernels.RationalQuadratic: "rq",
    kernels.ExpSineSquared: "periodic",
}
# At this lengthscale all points are perfectly correlated, so "se" is a constant kernel.
_CONSTANT_LENGTHSCALE = 1e50
_SUPPORTED_KERNELS = (
    "RBF, Matern, RationalQuadratic, ExpSineSquared, DotProduct and ConstantKernel, their sums "
    "and products, and one WhiteKernel as a top-level summand"
)


class _Binding(NamedTuple):
    """`term[key]` corresponds to `getattr(kernel, attribute) ** power`."""

    term: KernelSpec
    key: str
    kernel: Any
    attribute: str
    power: int


class KernelTranslation:
    def __init__(
        self, kernel: Any, alpha: Any, X: Array, optimise: bool, use_initial_values: bool
    ) -> None:
        """Build `options`, the training options that are equivalent to `kernel` and `alpha`.

        If `optimise` is false, every hyperparameter is fixed. If `use_initial_values` is false,
        the service chooses the initial values in place of those in `kernel`.
        """
        self._kernel, self._alpha, self._feature_count = clone(kernel), alpha, X.shape[1]
        self._mean_feature_std = X.std(axis=0).mean()
        self._optimise, self._use_initial_values = optimise, use_initial_values
        self._bindings: list[_Binding] = []
        parts = _flatten_operands(self._kernel, kernels.Sum)
        self._white_kernel = next(
            (part for part in parts if type(part) is kernels.WhiteKernel), None
        )
        terms = [self._translate_kernel(part) for part in parts if part is not self._white_kernel]
        if not terms:
            raise ValueError("A WhiteKernel alone is only noise. Add it to a kernel such as RBF.")
        self._root_spec = _combine_specs("sum", terms)
        self.options = {"kernel": self._root_spec, "noise": self._translate_noise()}

    def build_fitted_kernel(self, target: TargetSummary) -> Any:
        """Return a copy of the kernel with the hyperparameters learned for `target`."""
        pairs = zip(
            _flatten_terms(self._root_spec), _flatten_terms(target.kernel.model_dump()), strict=True
        )
        fitted_terms = {id(requested): fitted for requested, fitted in pairs}
        for term, key, kernel, attribute, power in self._bindings:
            values = np.ravel(fitted_terms[id(term)][key]) ** (1 / power)
            is_anisotropic = np.size(getattr(kernel, attribute)) > 1
            setattr(kernel, attribute, values if is_anisotropic else float(values[0]))
        if self._white_kernel and isinstance(self.options["noise"], dict):
            self._white_kernel.noise_level = max(target.noise.variance - self._alpha, 0.0)
        return deepcopy(self._kernel)

    def _translate_noise(self) -> Any:
        if self._white_kernel is None:
            return self._alpha
        noise_level = self._translate_hyperparameter(self._white_kernel, "noise_level")
        if not isinstance(noise_level, dict):
            return noise_level + self._alpha
        if np.ndim(self._alpha):
            raise ValueError(
                "A WhiteKernel cannot be optimised together with an alpha for each row. Set "
                'noise_level_bounds="fixed", or pass a scalar alpha.'
            )
        return {key: value + self._alpha for key, value in noise_level.items()}

    def _translate_kernel(self, kernel: Any, scale: Any = None) -> KernelSpec:
        """`scale` is a ConstantKernel that becomes the variance of a stationary kernel."""
        kernel_type = type(kernel)  # not isinstance: a subclass may compute another function
        if kernel_type is kernels.Sum:
            return _combine_specs(
                "sum",
                [self._translate_kernel(part) for part in _flatten_operands(kernel, kernel_type)],
            )
        if kernel_type is kernels.Product:
            return self._translate_product(_flatten_operands(kernel, kernel_type))
        if kernel_type is kernels.ConstantKernel:
            return self._translate_constant(kernel, "constant_value")
        if kernel_type is kernels.DotProduct:
            linear = {"type": "linear", "variance": 1.0}
            offset = (
                [self._translate_constant(kernel, "sigma_0", power=2)] if kernel.sigma_0 else []
            )
            return _combine_specs("sum", [linear, *offset])
        term: KernelSpec = {"type": self._get_type_name(kernel), "variance": 1.0}
        if scale is not None:
            self._bind_hyperparameter(term, "variance", scale, "constant_value")
        # With `ard` off and a scalar `start`, the features share one unstandardised lengthscale.
        tied = np.size(kernel.length_scale) == 1 and self._feature_count > 1
        self._bind_hyperparameter(term, "lengthscale", kernel, "length_scale", tied=tied)
        if tied:
            term["ard"] = False
        if kernel_type is kernels.RationalQuadratic:
            self._bind_hyperparameter(term, "alpha", kernel, "alpha")
        if kernel_type is kernels.ExpSineSquared:
            self._bind_hyperparameter(term, "period", kernel, "periodicity")
        return term

    def _get_type_name(self, kernel: Any) -> str:
        kernel_type = type(kernel)
        if kernel_type is kernels.Matern and kernel.nu not in _MATERN_TYPES:
            raise ValueError(f"Matern has nu={kernel.nu}. Use 0.5, 1.5, 2.5 or inf.")
        if kernel_type is kernels.ExpSineSquared and self._feature_count > 1:
            raise ValueError(
                "ExpSineSquared is a valid covariance only on one feature, but X has "
                f'{self._feature_count}. Use kernel={{"type": "periodic"}}, which has a period '
                "per feature."
            )
        if kernel_type not in _STATIONARY_TYPES:
            raise ValueError(
                f"The kernel {kernel!r} cannot be translated. Supported: {_SUPPORTED_KERNELS}."
            )
        return _STATIONARY_TYPES[kernel_type] or _MATERN_TYPES[kernel.nu]

    def _translate_product(self, factors: list[Any]) -> KernelSpec:
        scales = [factor for factor in factors if type(factor) is kernels.ConstantKernel]
        specs = [
            self._translate_kernel(
                factor, scales.pop() if scales and type(factor) in _STATIONARY_TYPES else None
            )
            for factor in factors
            if type(factor) is not kernels.ConstantKernel
        ]
        return _combine_specs("product", [*map(self._translate_kernel, scales), *specs])

    def _translate_constant(self, kernel: Any, attribute: str, power: int = 1) -> KernelSpec:
        term = {"type": "se", "lengthscale": _CONSTANT_LENGTHSCALE}
        self._bind_hyperparameter(term, "variance", kernel, attribute, power)
        return term

    def _bind_hyperparameter(
        self,
        term: KernelSpec,
        key: str,
        kernel: Any,
        attribute: str,
        power: int = 1,
        tied: bool = False,
    ) -> None:
        term[key] = self._translate_hyperparameter(kernel, attribute, power, tied)
        if isinstance(term[key], dict):
            self._bindings.append(_Binding(term, key, kernel, attribute, power))

    def _translate_hyperparameter(
        self, kernel: Any, attribute: str, power: int = 1, tied: bool = False
    ) -> Any:
        value = np.squeeze(np.asarray(getattr(kernel, attribute), float)) ** power
        hyperparameter = getattr(kernel, f"hyperparameter_{attribute}")
        if hyperparameter.fixed or not self._optimise:
            return value
        low, high = np.clip(np.squeeze(hyperparameter.bounds).T ** float(power), 1e-100, 1e100)
        if not (self._use_initial_values or tied):
            return {"min": low, "max": high}
        start = np.clip(value if self._use_initial_values else self._mean_feature_std, low, high)
        return {"start": start, "min": low, "max": high}


def get_white_noise_variance(kernel: Any) -> float:
    """Return the total variance of the WhiteKernel summands of `kernel`."""
    parts = _flatten_operands(kernel, kernels.Sum)
    return float(sum(part.noise_level for part in parts if type(part) is kernels.WhiteKernel))


def _flatten_operands(kernel: Any, operator_type: type) -> list[Any]:
    if type(kernel) is not operator_type:
        return [kernel]
    left, right = attrgetter("k1", "k2")(kernel)
    return _flatten_operands(left, operator_type) + _flatten_operands(right, operator_type)


def _combine_specs(operator: str, parts: list[KernelSpec]) -> KernelSpec:
    return {"type": operator, "of": parts} if len(parts) > 1 else parts[0]


def _flatten_terms(spec: KernelSpec) -> list[KernelSpec]:
    return (
        [term for part in spec["of"] for term in _flatten_terms(part)] if "of" in spec else [spec]
    )
