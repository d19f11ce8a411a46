"""The extra variance of a GP whose form was chosen on a small design of a simulator."""

from gpserve.gp.kernels import Kernel

# Student's t has no variance for 2 degrees of freedom or fewer.
_MIN_RESIDUAL_DOF = 4.0
# The limit of the second factor for the squared exponential.
_MAX_ANALYTIC_INFLATION = 1.5


def compute_design_inflation(parameter_count: float, input_count: int, kernel: Kernel) -> float:
    """The factor (n + p)/(n − p) × ν/(ν − 2), with ν = n − p, on the variance of a kernel.

    The first term is the optimism of p fitted parameters, and the second the variance of Student's
    t, since the kernel's variance is estimated too. The squared exponential gets the factor twice,
    because its variance falls faster than its error wherever the function is not analytic at its
    lengthscale. Without these, the 95% intervals of the `curves` benchmark cover under 90%.
    """
    residual_dof = max(input_count - parameter_count, _MIN_RESIDUAL_DOF)
    factor = (residual_dof + 2 * parameter_count) / (residual_dof - 2)
    is_analytic = getattr(kernel, "family", None) == "se"
    return factor * min(factor, _MAX_ANALYTIC_INFLATION) if is_analytic else factor
