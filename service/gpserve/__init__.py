"""Gaussian-process regression as a service."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gpserve.errors import GPServeError

if TYPE_CHECKING:
    from gpserve.client import Client, File, Model
    from gpserve.client.regressor import GaussianProcessRegressor as GaussianProcessRegressor

# The regressor is omitted, because `import *` must work without scikit-learn.
__all__ = ["Client", "File", "GPServeError", "Model"]


def __getattr__(name: str) -> Any:
    """Import the client lazily, so that `gpserve --help` and worker processes start quickly."""
    if name == "GaussianProcessRegressor":
        return getattr(import_module("gpserve.client.regressor"), name)
    if name in __all__:
        return getattr(import_module("gpserve.client"), name)
    raise AttributeError(f"module 'gpserve' has no attribute {name!r}")
