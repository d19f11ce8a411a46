"""How a user describes a kernel. A fitted kernel is reported in the same form."""

from typing import Annotated, Any, Literal, Self

from pydantic import Discriminator, Field, Tag, model_validator

from gpserve.schemas.base import NonNegative, Number, Positive, Schema

KernelType = Literal[
    "se", "matern12", "matern32", "matern52", "rq", "periodic", "linear", "curvature"
]

MAX_FIDELITY_LEVELS = 8

_TYPES_BY_FIELD = {"period": ["periodic"], "alpha": ["rq"], "offset": ["linear", "curvature"]}


def get_json_type(value: Any) -> str:
    """The tag of a union's member, so that a validation error refers to that member only."""
    if isinstance(value, str):
        return "text"
    if isinstance(value, list):
        return "list"
    return "object" if isinstance(value, dict | Schema) else "number"


TaggedNumber = Annotated[Positive, Tag("number")]
TaggedList = Annotated[list[Positive], Tag("list"), Field(min_length=1)]
PerFeature = Annotated[TaggedNumber | TaggedList, Discriminator(get_json_type)]
LowerBound = Annotated[
    Annotated[NonNegative, Tag("number")] | TaggedList, Discriminator(get_json_type)
]


class Learned(Schema):
    """A hyperparameter that is learned from `start`, within `min` and `max`."""

    start: PerFeature | None = None
    min: LowerBound | None = None
    max: PerFeature | None = None


TaggedLearned = Annotated[Learned, Tag("object")]
Hyperparameter = Annotated[TaggedNumber | TaggedList | TaggedLearned, Discriminator(get_json_type)]


class Term(Schema):
    """One kernel. A hyperparameter given as a number is fixed; one left out is learned."""

    type: KernelType
    lengthscale: Hyperparameter | None = None
    """In each feature's own unit (days for a date); for `periodic` and categories it has none."""
    variance: Hyperparameter | None = None
    """In the target's unit squared, after any transform."""
    ard: bool | None = None
    """Whether to learn a lengthscale per feature (the default) or one for all, standardised."""
    separable: bool | None = None
    """For a Matérn: multiply one kernel per feature, instead of taking one distance over all."""
    additive: bool | None = None
    """For a Matérn: sum one kernel per feature, each with its own `variance`."""
    isotropic: bool | None = None
    """Learn one lengthscale in the features' common unit, as for projected coordinates."""
    sphere: Annotated[list[str], Field(min_length=2, max_length=2)] | None = None
    """The longitude and the latitude, in degrees, that this kernel reads as a position on a
    sphere. By default the model's `coordinates`, unless they cover only a small region."""
    features: Annotated[list[str], Field(min_length=1)] | None = None
    """The features that this kernel reads; all of them by default."""
    period: Hyperparameter | None = None
    """For `periodic`, in each feature's own unit."""
    alpha: Hyperparameter | None = None
    """For `rq`."""
    offset: list[Number] | None = None
    """For `linear`: the origin of each feature. For `curvature`: the vertex of each parabola."""

    @model_validator(mode="after")
    def _check_fields_match_type(self) -> Self:
        for field, types in _TYPES_BY_FIELD.items():
            if getattr(self, field) is not None and self.type not in types:
                raise ValueError(f'{field} belongs to type "{types[0]}", not "{self.type}"')
        for field in ("separable", "additive"):
            if getattr(self, field) and not self.type.startswith("matern"):
                raise ValueError(f'{field} belongs to the Matérn types, not "{self.type}"')
        if self.separable and self.additive:
            raise ValueError("separable and additive exclude each other")
        if self.isotropic and self.ard:
            raise ValueError("isotropic and ard exclude each other")
        if self.type in ("periodic", "curvature") and (self.sphere or self.isotropic):
            raise ValueError(f'sphere and isotropic do not apply to type "{self.type}"')
        return self


class Combination(Schema):
    """The sum or product of kernels."""

    type: Literal["sum", "product"]
    of: Annotated[list[KernelSpec], Field(min_length=1)]


class AutoregressiveKernel(Combination):
    """Levels of fidelity: each is `rho` × the level below, plus an offset and a GP of its own.

    `of` has the kernel of each level's own GP. The option `fidelity` learns all of this.
    """

    type: Literal["autoregressive"]  # type: ignore[assignment]
    feature: str
    """The feature that holds the level."""
    levels: Annotated[list[Number], Field(min_length=2, max_length=MAX_FIDELITY_LEVELS)]
    """Its values, in ascending order."""
    rho: list[Number]
    """For each level but the lowest: the factor on the level below."""
    offset_variance: list[Positive]
    """For each level but the lowest: the prior variance of its offset."""

    @model_validator(mode="after")
    def _check_levels(self) -> Self:
        if sorted(set(self.levels)) != self.levels:
            raise ValueError("levels must be distinct and in ascending order")
        count = len(self.levels)
        for field, expected in (("of", count), ("rho", count - 1), ("offset_variance", count - 1)):
            if (actual := len(getattr(self, field))) != expected:
                raise ValueError(f"{field} has {actual} values, but {count} levels need {expected}")
        return self


KernelObject = Annotated[Term | Combination | AutoregressiveKernel, Field(discriminator="type")]
KernelSpec = Annotated[
    Annotated[KernelType, Tag("text")] | Annotated[KernelObject, Tag("object")],
    Discriminator(get_json_type),
]
KernelChoice = Annotated[
    Annotated[Literal["auto", "stationary", KernelType], Tag("text")]
    | Annotated[KernelObject, Tag("object")],
    Discriminator(get_json_type),
]
Combination.model_rebuild()
AutoregressiveKernel.model_rebuild()
