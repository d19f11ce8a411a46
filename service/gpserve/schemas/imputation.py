"""The requests and the result of imputation."""

from typing import Annotated

from pydantic import Field

from gpserve.schemas.base import JsonTable, ResponseSchema, Schema, Seed, build_example_config
from gpserve.schemas.kernels import KernelChoice
from gpserve.schemas.training import Search


class ModelImputeOptions(Schema):
    n_samples: Annotated[int, Field(ge=0, le=10**9)] = 0
    """The number of completed tables to sample."""
    seed: Seed | None = None
    """The seed of the samples. If omitted, a random one is used and returned."""


class ModelImputeRequest(ModelImputeOptions):
    model_config = build_example_config(X=[[0.5], [None]])

    X: JsonTable


class ImputeOptions(ModelImputeOptions):
    kernel: KernelChoice = "auto"
    """A kernel's name, or an object with its `type` and hyperparameters."""
    search: Search | None = None
    """Search a grid of hyperparameters; `{}` selects the grid automatically."""
    features: list[str] | None = None
    """The names of the columns of plain rows; for named columns, the ones to use."""
    ignore: list[str] = Field(default_factory=list)
    """Columns to return unchanged, neither imputed nor used as predictors."""
    categorical: list[str] = Field(default_factory=list)
    """Numeric columns to treat as categories."""


class ImputeRequest(ImputeOptions):
    model_config = build_example_config(
        X=[[1.0, 2.1], [2.0, 3.9], [3.0, None], [4.0, 8.2], [5.0, 9.9]]
    )

    X: JsonTable


class Imputation(ResponseSchema):
    model_config = build_example_config(
        X=[[2.0, 3.9], [3.0, 6.0]], variance=[[0.0, 0.0], [0.0, 0.04]], notes=[]
    )

    X: JsonTable
    """The imputed table, in the layout of the request; a file is returned as columns."""
    variance: JsonTable
    """In the layout of `X`: 0 if observed, days² for a date, a category's error probability."""
    samples: list[JsonTable] | None = None
    """Sampled completions, each in the layout of `X`."""
    seed: int | None = None
