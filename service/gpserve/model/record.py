"""The two stored forms of a model."""

from dataclasses import dataclass
from typing import Any, Final

from numpy.typing import NDArray

FORMAT: Final = 2

# Cholesky factors and alphas: a cache that can always be recomputed from the record.
Factor = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Record:
    """Everything that defines a model, with no pickles."""

    document: dict[str, Any]
    """Plain JSON: `format`, `description`, the encoding, the options and the hyperparameters."""
    arrays: dict[str, NDArray[Any]]
    """Float64, C order. An append leaves each as it is, or adds rows at its end."""
