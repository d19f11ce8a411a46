"""A kernel multiplied by a positive number."""

from dataclasses import replace
from typing import Any, cast

from gpserve.gp.kernels.autoregressive import Autoregressive
from gpserve.gp.kernels.base import Kernel
from gpserve.gp.kernels.combinations import Product, Sum
from gpserve.gp.kernels.spherical import Spherical


def scale_kernel(kernel: Kernel, factor: float) -> Kernel:
    """factor·k, as a kernel of the same structure."""
    if isinstance(kernel, Sum):
        return Sum(tuple(scale_kernel(part, factor) for part in kernel.parts))
    if isinstance(kernel, Product):
        return Product((scale_kernel(kernel.parts[0], factor), *kernel.parts[1:]))
    if isinstance(kernel, Autoregressive):
        parts = tuple(scale_kernel(part, factor) for part in kernel.parts)
        return replace(kernel, parts=parts, offset_variance=kernel.offset_variance * factor)
    term = cast(Any, kernel)
    if isinstance(kernel, Spherical):
        return cast(Kernel, replace(term, planar=scale_kernel(kernel.planar, factor)))
    return cast(Kernel, replace(term, variance=term.variance * factor))
