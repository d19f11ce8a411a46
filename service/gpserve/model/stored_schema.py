"""The JSON document of a stored model, and its migration from earlier formats.

Renaming or removing a field here changes the stored format. A new field needs a default.
"""

from typing import Annotated, Any, Literal

from pydantic import Field

from gpserve.preprocessing.stored_encoding import StoredEncoding
from gpserve.schemas.base import NonNegative, Positive, Schema
from gpserve.schemas.kernels import KernelObject
from gpserve.schemas.summary import Description
from gpserve.schemas.training import LikelihoodName, SolverName, TrainOptions


class StoredMean(Schema):
    kind: Literal["zero", "constant", "linear"]
    value: float
    slopes: list[float]
    origin: list[float]
    weight: list[Annotated[float, Field(ge=0)]]


class StoredNoiseSurface(Schema):
    kernel: KernelObject
    value: Annotated[float, Field(ge=-700, le=700)]


class StoredTarget(Schema):
    kernel: KernelObject
    mean: StoredMean
    noise_variance: NonNegative
    jitter: NonNegative
    default_noise_scale: NonNegative
    surface: StoredNoiseSurface | None = None
    aggregated_row_count: Annotated[int, Field(ge=1)]
    solver: SolverName
    solver_state: dict[str, float]
    likelihood: LikelihoodName
    likelihood_state: dict[str, Any]


class StoredLogFeature(Schema):
    column: Annotated[int, Field(ge=0)]
    offset: NonNegative
    knee: Positive


class StoredCoordinates(Schema):
    columns: tuple[int, int]
    centre: Annotated[float, Field(ge=-1000, le=1000)]
    input_centre: Annotated[float, Field(ge=-1000, le=1000)]
    is_spherical: bool


class StoredModel(Schema):
    format: Literal[2]
    description: Description
    """The summary as it is served. Nothing is computed from it."""
    encoding: StoredEncoding
    options: TrainOptions
    """The request, which a refit repeats."""
    fitted_row_count: Annotated[int, Field(ge=1)]
    log_features: list[StoredLogFeature] = Field(default_factory=list)
    coordinates: StoredCoordinates | None = None
    targets: list[StoredTarget]
    has_components: bool = False
    """Whether `targets` are the GPs of principal components."""


class _Format1Target(Schema):
    kernel: KernelObject
    mean: StoredMean
    level: NonNegative
    jitter: NonNegative
    typical: NonNegative
    surface: StoredNoiseSurface | None = None
    grouped: Annotated[int, Field(ge=1)]
    neighbours: Annotated[int, Field(ge=1)] | None = None
    correction: Positive
    locality: float

    def to_current_format(self, transform: str) -> StoredTarget:
        vecchia_state = {"variance_correction": self.correction, "variance_locality": self.locality}
        return StoredTarget(
            kernel=self.kernel,
            mean=self.mean,
            noise_variance=self.level,
            jitter=self.jitter,
            default_noise_scale=self.typical,
            surface=self.surface,
            aggregated_row_count=self.grouped,
            solver="vecchia" if self.neighbours else "exact",
            solver_state={"neighbours": self.neighbours, **vecchia_state}
            if self.neighbours
            else {},
            likelihood="gaussian",
            likelihood_state={"transform": transform, "latent_is_median": True},
        )


class _Format1Model(Schema):
    format: Literal[1]
    description: Description
    encoding: StoredEncoding
    options: TrainOptions
    learned: Annotated[int, Field(ge=1)]
    targets: list[_Format1Target]

    def to_current_format(self) -> StoredModel:
        options = self.options
        if options.kernel == "auto":
            # A refit then compares the same candidates as the training did.
            options = options.model_copy(update={"kernel": "stationary"})
        return StoredModel(
            format=2,
            description=self.description,
            encoding=self.encoding,
            options=options,
            fitted_row_count=self.learned,
            targets=[target.to_current_format(options.transform) for target in self.targets],
        )


def parse_document(document: dict[str, Any]) -> StoredModel:
    """A document of any released format, in the current one. Raises pydantic's ValidationError."""
    if document.get("format") == 1:
        return _Format1Model.model_validate(document).to_current_format()
    return StoredModel.model_validate(document)
