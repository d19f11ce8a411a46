"""Covariance functions."""

from gpserve.gp.kernels.additive import Additive
from gpserve.gp.kernels.autoregressive import Autoregressive
from gpserve.gp.kernels.base import InputDerivatives, Kernel, Sphere
from gpserve.gp.kernels.combinations import Product, Sum
from gpserve.gp.kernels.curvature import Curvature
from gpserve.gp.kernels.families import FAMILIES
from gpserve.gp.kernels.linear import Linear
from gpserve.gp.kernels.periodic import Periodic
from gpserve.gp.kernels.separable import Separable
from gpserve.gp.kernels.spherical import Spherical
from gpserve.gp.kernels.stationary import Stationary

__all__ = [
    "FAMILIES",
    "Additive",
    "Autoregressive",
    "Curvature",
    "InputDerivatives",
    "Kernel",
    "Linear",
    "Periodic",
    "Product",
    "Separable",
    "Sphere",
    "Spherical",
    "Stationary",
    "Sum",
]
