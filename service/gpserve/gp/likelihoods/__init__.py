"""Likelihoods p(y | f). Each is a module with `from_state`, named in `LikelihoodName`."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

from gpserve.gp.likelihoods.base import Likelihood

__all__ = ["Likelihood", "load_likelihood"]


def load_likelihood(name: str, state: Mapping[str, Any]) -> Likelihood:
    """The likelihood of the module `name`, with the parameters that its `to_state` gave."""
    likelihood: Likelihood = import_module(f"{__name__}.{name}").from_state(state)
    return likelihood
