"""A user's description of a kernel, to and from the kernels of `gpserve.gp`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gpserve.errors import InvalidInput, did_you_mean
from gpserve.gp.arrays import Array, Indices, compute_feature_scales
from gpserve.gp.kernels import (
    FAMILIES,
    Additive,
    Autoregressive,
    Curvature,
    Kernel,
    Linear,
    Periodic,
    Product,
    Separable,
    Sphere,
    Spherical,
    Stationary,
    Sum,
)
from gpserve.gp.kernels.periodogram import find_dominant_period
from gpserve.gp.kernels.spherical import compute_spherical_scales
from gpserve.gp.parameters import KernelCandidate, ParameterSpec, Role
from gpserve.preprocessing.features import Feature
from gpserve.schemas.base import SMALLEST
from gpserve.schemas.kernels import (
    AutoregressiveKernel,
    Combination,
    Hyperparameter,
    KernelSpec,
    Learned,
    Term,
)

_ONE = np.ones(1)


def count_categories(features: Sequence[Feature]) -> Indices:
    """How many categories each feature has; 0 for a number or a date."""
    return np.array([len(feature.categories) for feature in features], np.int64)


def build_parameter_spec(
    spec: Hyperparameter | None, role: Role, unit: Array, path: str
) -> ParameterSpec:
    def broadcast_values(given: float | list[float], name: str) -> Array:
        if isinstance(given, list) and len(given) not in (1, len(unit)):
            expected = (
                f"one number or {len(unit)}, one per feature" if len(unit) > 1 else "one number"
            )
            raise InvalidInput(f"{name} has {len(given)} values, but takes {expected}.")
        return np.full(len(unit), given, np.float64)

    if spec is None:
        return ParameterSpec(role, unit)
    if not isinstance(spec, Learned):
        return ParameterSpec(role, unit, broadcast_values(spec, path), fixed=True)
    low = broadcast_values(spec.min or 0.0, f"{path}.min")
    high = broadcast_values(spec.max or np.inf, f"{path}.max")
    start = None if spec.start is None else broadcast_values(spec.start, f"{path}.start")
    if np.any(low > high) or (start is not None and np.any((start < low) | (start > high))):
        raise InvalidInput(
            f"{path} has min {spec.min}, start {spec.start} and max {spec.max}, "
            "but they must rise in that order."
        )
    has_bounds = bool(spec.min or spec.max)
    return ParameterSpec(role, unit, start, lower=low, upper=high, has_user_bounds=has_bounds)


def _has_learned_scale(spec: KernelSpec) -> bool:
    """Whether the kernel as a whole can be multiplied by learning."""
    if isinstance(spec, AutoregressiveKernel):
        return False
    if isinstance(spec, Combination):
        return (all if spec.type == "sum" else any)(map(_has_learned_scale, spec.of))
    return isinstance(spec, str) or spec.variance is None or isinstance(spec.variance, Learned)


@dataclass(frozen=True)
class KernelBuilder:
    """Builds kernel candidates for one table."""

    features: Sequence[Feature]
    X: Array | None = None
    """The training inputs, which give each feature its unit. Without them that is 1."""
    y: Array | None = None
    level_column: int | None = None
    """The fidelity feature, which the kernel of one level does not read."""

    @cached_property
    def _category_counts(self) -> Indices:
        return count_categories(self.features)

    @cached_property
    def _feature_scales(self) -> Array:
        return (
            np.ones(len(self.features))
            if self.X is None
            else compute_feature_scales(self.X, self._category_counts)
        )

    def build_candidate(
        self, spec: KernelSpec, path: str = "kernel", role: Role = "variance"
    ) -> KernelCandidate:
        if isinstance(spec, str):
            spec = Term(type=spec)
        if isinstance(spec, Term):
            prefix = "separable " if spec.separable else "additive " if spec.additive else ""
            name = prefix + spec.type
            return KernelCandidate(name, *self._build_term(spec, path, role))
        if isinstance(spec, AutoregressiveKernel):
            return self._build_autoregressive(spec, path, role)
        # Only one factor of a product carries the target's unit, and the others' variance is 1.
        scaled_index = next((i for i, part in enumerate(spec.of) if _has_learned_scale(part)), 0)
        parts = []
        for i, part in enumerate(spec.of):
            part_role = role if spec.type == "sum" or i == scaled_index else "factor"
            candidate = self.build_candidate(part, f"{path}.of[{i}]", part_role)
            first, *rest = candidate.parameters
            if part_role != role and not isinstance(part, Combination) and _omits_variance(part):
                candidate = replace(
                    candidate,
                    parameters=(ParameterSpec.from_value(first.role, np.ones(first.size)), *rest),
                )
            parts.append(candidate)
        kernel = (Sum if spec.type == "sum" else Product)(tuple(part.kernel for part in parts))
        return KernelCandidate(
            spec.type, kernel, tuple(parameter for part in parts for parameter in part.parameters)
        )

    def _build_autoregressive(
        self, spec: AutoregressiveKernel, path: str, role: Role
    ) -> KernelCandidate:
        (column,) = self._find_named_columns([spec.feature], f"{path}.feature", "a fidelity")
        builder = replace(self, level_column=column)
        parts = [
            builder.build_candidate(part, f"{path}.of[{i}]", role) for i, part in enumerate(spec.of)
        ]
        levels, rho, offsets = map(np.array, (spec.levels, spec.rho, spec.offset_variance))
        kernel = Autoregressive(tuple(part.kernel for part in parts), column, levels, rho, offsets)
        parameters = (
            *(parameter for part in parts for parameter in part.parameters),
            ParameterSpec.from_value("factor", np.abs(rho)),
            ParameterSpec.from_value(role, offsets),
        )
        return KernelCandidate(spec.type, kernel, parameters)

    def build_kernel(self, spec: KernelSpec) -> Kernel:
        """The kernel with each hyperparameter at its given value, or else at 1."""
        candidate = self.build_candidate(spec)
        values = [
            np.clip(np.ones(len(parameter.unit)), parameter.lower, parameter.upper)
            if parameter.initial is None
            else parameter.initial
            for parameter in candidate.parameters
        ]
        return candidate.kernel.with_parameters(np.concatenate(values))

    def _find_columns(self, spec: Term, path: str) -> Indices:
        numeric = spec.type not in FAMILIES
        if spec.features is None:
            columns = np.flatnonzero((self._category_counts == 0) | (not numeric))
            columns = np.delete(columns, columns == self.level_column)
            if not len(columns):
                raise InvalidInput(f'{path} is "{spec.type}", which needs a numeric feature.')
            return columns
        numeric_reader = f'"{spec.type}"' if numeric else None
        return np.array(
            self._find_named_columns(spec.features, f"{path}.features", numeric_reader), np.int64
        )

    def _find_named_columns(
        self, requested: Sequence[str], path: str, numeric_reader: str | None
    ) -> list[int]:
        """`numeric_reader` names what reads the features, if that takes no category."""
        names = [feature.name for feature in self.features]
        folded = {name.casefold(): i for i, name in enumerate(names)}
        indices: list[int] = []
        for name in requested:
            column = names.index(name) if name in names else folded.get(name.casefold())
            if column is None:
                raise InvalidInput(
                    f'{path} has "{name}", which is not a feature '
                    f"({', '.join(names[:20])}).{did_you_mean(name, names)}"
                )
            if column in indices:
                raise InvalidInput(f'{path} has "{name}" twice. Name each once.')
            if numeric_reader and self._category_counts[column]:
                raise InvalidInput(
                    f'{path} has the category "{name}", but {numeric_reader} takes only '
                    "numbers and dates. Multiply by a second kernel on the category."
                )
            indices.append(column)
        return indices

    def _find_sphere(self, spec: Term, path: str) -> Sphere | None:
        if spec.sphere:
            return Sphere(*self._find_named_columns(spec.sphere, f"{path}.sphere", "a sphere"))
        roles = [feature.coordinate for feature in self.features]
        if spec.type in ("periodic", "curvature") or not any(roles):
            return None
        return Sphere(*map(roles.index, Sphere._fields))

    def _build_term(
        self, spec: Term, path: str, role: Role
    ) -> tuple[Kernel, tuple[ParameterSpec, ...]]:
        columns, sphere = self._find_columns(spec, path), self._find_sphere(spec, path)
        # A function of the latitude alone is already continuous on the sphere.
        sphere = sphere if sphere and sphere.longitude in columns else None
        scales = self._feature_scales
        if sphere and self.X is not None:
            scales = compute_spherical_scales(scales, self.X, sphere)
        unit = scales[columns]
        if spec.isotropic and (is_number := self._category_counts[columns] == 0).any():
            unit[is_number] = np.sqrt(np.mean(unit[is_number] ** 2))
        kernel, parameters = self._build_planar_term(spec, path, role, columns, unit)
        if sphere and isinstance(kernel, Stationary | Additive | Linear):
            kernel = Spherical(kernel, sphere)
        return kernel, parameters

    def _build_planar_term(
        self, spec: Term, path: str, role: Role, columns: Indices, unit: Array
    ) -> tuple[Kernel, tuple[ParameterSpec, ...]]:
        ones = np.ones(len(columns))
        variance_unit = ones if spec.additive else _ONE
        variance = build_parameter_spec(spec.variance, role, variance_unit, f"{path}.variance")
        scale = ones / 2 if spec.type == "periodic" else unit
        lengthscale = build_parameter_spec(
            spec.lengthscale, "lengthscale", scale, f"{path}.lengthscale"
        )
        lengthscale = replace(lengthscale, shared=spec.ard is False or bool(spec.isotropic))
        if spec.type == "periodic":
            period = build_parameter_spec(spec.period, "period", unit, f"{path}.period")
            if period.initial is None and self.X is not None and self.y is not None:
                low, high = period.lower * ones, period.upper * ones
                ranges = zip(self.X.T[columns], low, high, strict=True)
                periods = (
                    find_dominant_period(x, self.y, lower, upper) for x, lower, upper in ranges
                )
                period = replace(period, initial=np.fromiter(periods, np.float64))
            return Periodic(columns, 1.0, ones, ones), (variance, lengthscale, period)
        if spec.type in ("linear", "curvature"):
            # A fixed variance multiplies plain x·x′; a learned one, the standardised features.
            is_unscaled = variance.fixed or self.X is None
            offset = 0 * ones if is_unscaled or self.X is None else self.X[:, columns].mean(axis=0)
            if spec.offset is not None:
                if len(spec.offset) != len(columns):
                    raise InvalidInput(
                        f"{path}.offset has {len(spec.offset)} values, but takes {len(columns)}."
                    )
                offset = np.array(spec.offset, np.float64)
            if spec.lengthscale is None and not spec.ard:
                lengthscale = ParameterSpec.from_value("lengthscale", ones if is_unscaled else unit)
            basis_class = Linear if spec.type == "linear" else Curvature
            return basis_class(columns, 1.0, ones, offset), (variance, lengthscale)
        if spec.additive:
            kernel = Additive(spec.type, columns, self._category_counts[columns], ones, unit)
            return kernel, (variance, lengthscale)
        parameters = [variance, lengthscale]
        if has_alpha := FAMILIES[spec.type].alpha_gradient is not None:
            parameters.append(build_parameter_spec(spec.alpha, "alpha", _ONE, f"{path}.alpha"))
        alpha = 1.0 if has_alpha else None
        kernel_class = Separable if spec.separable else Stationary
        counts = self._category_counts[columns]
        return kernel_class(spec.type, columns, counts, 1.0, unit, alpha), tuple(parameters)


def _omits_variance(spec: str | Term) -> bool:
    return isinstance(spec, str) or spec.variance is None


def describe_kernel(kernel: Kernel, names: Sequence[str]) -> Term | Combination:
    """The description that, posted back, gives this very kernel."""
    if isinstance(kernel, Sum | Product):
        parts = [describe_kernel(part, names) for part in kernel.parts]
        return Combination(type="sum" if isinstance(kernel, Sum) else "product", of=[*parts])
    if isinstance(kernel, Autoregressive):
        return AutoregressiveKernel(
            type="autoregressive",
            of=[describe_kernel(part, names) for part in kernel.parts],
            feature=names[kernel.column],
            levels=kernel.levels.tolist(),
            rho=kernel.rho.tolist(),
            offset_variance=np.maximum(kernel.offset_variance, SMALLEST).tolist(),
        )
    if isinstance(kernel, Spherical):
        sphere = [names[column] for column in kernel.sphere]
        return describe_kernel(kernel.planar, names).model_copy(update={"sphere": sphere})
    feature_names = [names[column] for column in kernel.columns]
    fields: dict[str, object]
    match kernel:
        case Additive():
            fields = {"type": kernel.family, "additive": True}
        case Separable():
            fields = {"type": kernel.family, "separable": True}
        case Stationary():
            fields = {"type": kernel.family, "alpha": kernel.alpha}
        case Periodic():
            fields = {"type": "periodic", "period": kernel.period.tolist()}
        case Curvature():
            fields = {"type": "curvature", "offset": kernel.offset.tolist()}
        case Linear():
            fields = {"type": "linear", "offset": kernel.offset.tolist()}
        case _:
            raise TypeError(f"{type(kernel).__name__} has no description.")
    return Term.model_validate(
        {
            **{key: value for key, value in fields.items() if value is not None},
            **({} if feature_names == list(names) else {"features": feature_names}),
            "variance": np.maximum(kernel.variance, SMALLEST).tolist(),
            "lengthscale": kernel.lengthscale.tolist(),
        }
    )
