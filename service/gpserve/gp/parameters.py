"""Named hyperparameters: their bounds and priors, and which of them are learned.

All are positive, so the optimiser's unconstrained coordinates are their logarithms.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from gpserve.gp.arrays import TINY, Array, Indices
from gpserve.gp.kernels import Kernel, Sphere, Spherical, Stationary
from gpserve.gp.means import MeanFunction
from gpserve.gp.prior import JITTER, GPPrior

# A `variance` has the target's unit squared; a `factor` is a further variance in a product.
Role = Literal["variance", "factor", "lengthscale", "period", "alpha", "noise", "dispersion"]

# The largest ratio of a value to its unit. It binds only on degenerate data.
_MAX_RATIO = 1e30
# Within the range that a request accepts, so that a fitted kernel can be posted back.
_MIN_VALUE, _MAX_VALUE = 1e-99, 1e99
# Each further term of a sum starts at this fraction of the previous term's lengthscales, because
# terms that start equal stay equal.
_LENGTHSCALE_RATIO = 0.4


class NormalPrior(NamedTuple):
    """A normal prior on the unconstrained coordinates of a parameter's k values."""

    median: float
    """As a multiple of the parameter's unit."""
    variance: float
    """Of each value, apart from the common part."""
    common_variance: float = 0.0
    """The covariance of any two values, which shrinks them towards each other."""

    def compute_precision(self, size: int) -> Array:
        """(variance·I + common_variance·11ᵀ)⁻¹, shape (size, size)."""
        common = self.common_variance / (self.variance + size * self.common_variance)
        return (np.eye(size) - common) / self.variance


FLAT_PRIOR = NormalPrior(1.0, np.inf)
# These are weak: they matter only on tiny tables.
_DEFAULT_PRIORS = {
    "variance": NormalPrior(1.0, 36.0),
    "factor": NormalPrior(1.0, 16.0),
    "alpha": NormalPrior(1.0, 4.0),
    "noise": NormalPrior(float(np.exp(-4.0)), 16.0),
}


@dataclass(frozen=True, eq=False)
class ParameterSpec:
    """How one hyperparameter, with k values, is set. The default is to learn it freely."""

    role: Role
    unit: Array = field(default_factory=lambda: np.ones(1))
    """Its natural scale (k,). For a variance or the noise, a fraction of the target's variance."""
    initial: Array | None = None
    """The fixed value, or the starting value. A starting value disables the default prior."""
    fixed: bool = False
    shared: bool = False
    """Whether all k values move together."""
    lower: Array | float = 0.0
    upper: Array | float = np.inf
    prior: NormalPrior | None = None
    """Replaces the default prior of the role."""
    has_user_bounds: bool = False
    """Whether a request set `lower` or `upper`, so that reaching one is reported."""

    @classmethod
    def from_value(cls, role: Role, value: Array | float) -> Self:
        """A fixed parameter."""
        values = np.atleast_1d(np.asarray(value, np.float64))
        return cls(role, np.ones(len(values)), values, fixed=True)

    @property
    def size(self) -> int:
        return len(self.unit)

    @property
    def free_count(self) -> int:
        """How many coordinates the optimiser has for it."""
        return 0 if self.fixed else 1 if self.shared else self.size

    @property
    def has_user_start(self) -> bool:
        """Whether it is learned from a starting value with no prior, as a user gives it."""
        return not self.fixed and self.initial is not None and self.prior is None

    def get_prior(self) -> NormalPrior:
        if self.prior is not None:
            return self.prior
        if self.initial is not None:
            return FLAT_PRIOR
        if self.role == "lengthscale":
            # Distances between standardised rows grow as √k.
            return NormalPrior(2 * self.size**0.5, 3.0)
        return _DEFAULT_PRIORS.get(self.role, FLAT_PRIOR)


def start_from_values(specs: Sequence[ParameterSpec], values: Array) -> tuple[ParameterSpec, ...]:
    """The same parameters and priors, to be optimised from `values` (P,)."""
    by_spec = np.split(values, np.cumsum([spec.size for spec in specs])[:-1])
    return tuple(
        spec if spec.fixed else replace(spec, initial=start, prior=spec.get_prior())
        for spec, start in zip(specs, by_spec, strict=True)
    )


@dataclass(frozen=True, eq=False)
class KernelCandidate:
    """A kernel to be fitted, with specifications that cover `kernel.parameters` in order."""

    name: str
    kernel: Kernel
    parameters: tuple[ParameterSpec, ...]

    @classmethod
    def from_family(
        cls, family: str, scales: Array, category_counts: Indices, sphere: Sphere | None = None
    ) -> Self:
        """A stationary kernel with a learned variance and a learned lengthscale per feature."""
        kernel = Stationary(family, np.arange(len(scales)), category_counts, 1.0, scales)
        parameters = ParameterSpec("variance"), ParameterSpec("lengthscale", scales)
        return cls(family, Spherical(kernel, sphere) if sphere else kernel, parameters)


class StartingPoint(NamedTuple):
    """Where the optimiser starts, for parameters that have no `initial` value."""

    lengthscale: float | None
    """In multiples of √k units. None is a few times the spacing of the inputs."""
    noise: float
    """As a fraction of the target's variance."""


LONG_START = StartingPoint(1.0, 0.1)
SHORT_START = StartingPoint(None, 0.05)
LOW_NOISE_START = StartingPoint(0.6, 1e-4)


@dataclass(frozen=True, eq=False)
class ParameterSpace:
    """The P values of a kernel and a likelihood, and the F free coordinates that move them."""

    candidate: KernelCandidate
    likelihood_parameters: Mapping[str, ParameterSpec]
    """By name, such as "noise". Their values follow the kernel's."""
    mean: MeanFunction
    target_variance: float
    min_variance_fraction: float = 1 / _MAX_RATIO
    """The lower bound of a kernel's variance, over `target_variance`."""
    jitter_fraction: float = JITTER
    """The jitter, over the kernel's amplitude."""

    @cached_property
    def specs(self) -> tuple[ParameterSpec, ...]:
        return (*self.candidate.parameters, *self.likelihood_parameters.values())

    @cached_property
    def slices(self) -> list[slice]:
        """The position of each of `specs` among the P values."""
        ends = np.cumsum([spec.size for spec in self.specs]).tolist()
        return [slice(end - spec.size, end) for spec, end in zip(self.specs, ends, strict=True)]

    @cached_property
    def kernel_slice(self) -> slice:
        return slice(sum(spec.size for spec in self.candidate.parameters))

    @cached_property
    def indices(self) -> dict[str, int]:
        """The index of each of the likelihood's parameters among the P values."""
        slices = self.slices[len(self.candidate.parameters) :]
        return {
            name: indices.start
            for name, indices in zip(self.likelihood_parameters, slices, strict=True)
        }

    @property
    def free_count(self) -> int:
        return sum(spec.free_count for spec in self.specs)

    @cached_property
    def has_user_start(self) -> bool:
        return any(spec.has_user_start for spec in self.specs)

    @property
    def has_user_bounds(self) -> bool:
        return any(spec.has_user_bounds for spec in self.specs)

    def _broadcast_by_spec(self, values: list[Array | float]) -> Array:
        """One number or array for each of `specs`, as P values."""
        result = np.empty(self.slices[-1].stop)
        for indices, value in zip(self.slices, values, strict=True):
            result[indices] = value
        return result

    def mask_roles(self, *roles: Role) -> NDArray[np.bool_]:
        return self._broadcast_by_spec([spec.role in roles for spec in self.specs]) > 0

    @cached_property
    def is_variance(self) -> NDArray[np.bool_]:
        return self.mask_roles("variance")

    @cached_property
    def scale_exponents(self) -> Array:
        """1 for the values that are multiplied by c when K is, and 0 for the others."""
        return self.mask_roles("variance", "noise").astype(np.float64)

    @cached_property
    def is_scalable(self) -> bool:
        """Whether K + noise may be multiplied as a whole, so that its scale can be profiled out."""
        return "noise" in self.indices and all(
            not spec.fixed or not np.any(spec.initial)
            for spec in self.specs
            if spec.role in ("variance", "noise")
        )

    @cached_property
    def tie_matrix(self) -> Array:
        """Shape (P, F): 1 where a free coordinate moves a value."""
        ties, column = np.zeros((self.slices[-1].stop, self.free_count)), 0
        for spec, indices in zip(self.specs, self.slices, strict=True):
            if count := spec.free_count:
                ties[indices, column : column + count] = np.eye(count)
                column += count
        return ties

    @cached_property
    def is_learned(self) -> NDArray[np.bool_]:
        return np.asarray(self.tie_matrix.any(axis=1))

    @cached_property
    def units(self) -> Array:
        units = self._broadcast_by_spec([spec.unit for spec in self.specs])
        return units * self.target_variance**self.scale_exponents

    def to_log_scale(self, values: Array) -> Array:
        """A fixed noise variance may be 0, and its coordinate is never used."""
        return np.log(np.maximum(values, TINY))

    def apply_step(self, values: Array, step: Array) -> Array:
        """The values (P,) after a step (F,) in the free coordinates, within their bounds."""
        moved = np.exp(self.to_log_scale(values) + self.tie_matrix @ step)
        return self.clip_to_bounds(np.where(self.is_learned, moved, values))

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        lower = self._broadcast_by_spec([spec.lower for spec in self.specs])
        upper = self._broadcast_by_spec([spec.upper for spec in self.specs])
        min_ratio = np.where(self.is_variance, self.min_variance_fraction, 1 / _MAX_RATIO)
        smallest = np.maximum(self.units * min_ratio, _MIN_VALUE)
        largest = np.minimum(self.units * _MAX_RATIO, _MAX_VALUE)
        return (
            np.minimum(np.maximum(lower, smallest), upper),
            np.maximum(np.minimum(upper, largest), lower),
        )

    def clip_to_bounds(self, values: Array) -> Array:
        return np.where(self.is_learned, np.clip(values, *self.bounds), values)

    def clip_scale(self, scale: float, values: Array) -> float:
        """The factor on K nearest to `scale` that keeps its learned variances within bounds."""
        scaled = self.scale_exponents * self.is_learned * values > 0
        lower, upper = (bound[scaled] / values[scaled] for bound in self.bounds)
        return float(min(max(scale, lower.max()), upper.min()))

    def build_start(self, start: StartingPoint, input_count: int) -> Array:
        values: list[Array | float] = []
        term_count, lengthscale_count = int(self.is_variance.sum()), 0
        for spec in self.specs:
            k = spec.size
            if spec.initial is not None:
                values.append(spec.initial)
            elif spec.role == "lengthscale":
                short = min(0.25 * k**0.5, 7 * input_count ** (-1 / k))
                multiple = short if start.lengthscale is None else start.lengthscale * k**0.5
                values.append(spec.unit * multiple * _LENGTHSCALE_RATIO**lengthscale_count)
                lengthscale_count += term_count > 1
            elif spec.role == "variance":
                values.append(spec.unit * (self.target_variance / term_count))
            elif spec.role == "noise":
                values.append(spec.unit * (self.target_variance * start.noise))
            else:
                values.append(spec.unit)
        return self.clip_to_bounds(self._broadcast_by_spec(values))

    @cached_property
    def normal_prior(self) -> tuple[Array, Array]:
        """The mean (P,) and the precision (P, P) of the prior on the unconstrained coordinates."""
        priors = [spec.get_prior() for spec in self.specs]
        precision = np.zeros((len(self.units),) * 2)
        for spec, indices, prior in zip(self.specs, self.slices, priors, strict=True):
            # A shared value has its prior once, and not k times.
            precision[indices, indices] = prior.compute_precision(spec.size) / (
                spec.size**spec.shared
            )
        contrast = np.eye(len(self.units))
        if self.is_scalable:
            # The priors are then on ratios to the first variance, and leave the scale free.
            contrast[:, self.is_variance.argmax()] -= self.scale_exponents
        medians = self.units * self._broadcast_by_spec([prior.median for prior in priors])
        return self.to_log_scale(medians), contrast.T @ precision @ contrast

    def compute_log_prior(self, values: Array) -> tuple[float, Array]:
        """The log prior, up to a constant, and its gradient (P,) in the coordinates."""
        mean, precision = self.normal_prior
        distance = np.where(values != 0, self.to_log_scale(values) - mean, 0.0)
        gradient = -precision @ distance
        return float(gradient @ distance) / 2, gradient

    def build_prior(self, values: Array) -> GPPrior:
        kernel = self.candidate.kernel.with_parameters(values[self.kernel_slice])
        # If the user fixed every hyperparameter, jitter is added only when factorisation fails.
        jitter = self.jitter_fraction * kernel.amplitude if self.free_count else 0.0
        # Without a noise parameter, each row's noise scale is its noise variance.
        noise = float(values[self.indices["noise"]]) if "noise" in self.indices else 1.0
        return GPPrior(kernel, self.mean, noise, jitter)
