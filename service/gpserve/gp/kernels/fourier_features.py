"""Random Fourier features of a stationary kernel."""

import math
from typing import Any, cast

import numpy as np
from numba.core import types

from gpserve.gp.arrays import Array, compile_function, input_array, output_array
from gpserve.gp.kernels.families import Family

# Taylor coefficients, the highest degree first. They reach rounding error for angles up to π/2.
_SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(9, -1, -1))
_COSINE = tuple((-1) ** k / math.factorial(2 * k) for k in range(10, -1, -1))
_TAIL_POWER = 3
# In inverse lengthscales. A heavy-tailed spectrum could otherwise give an infinite frequency.
_MAX_FREQUENCY = 1e7


def sample_frequencies(
    family: Family, alpha: float, groups: list[int], count: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Frequencies (dimensions, count) and amplitudes (count,) of sinusoids with unit mean square.

    The kernel is a product of radial factors, and `groups` holds the dimension of each. Posterior
    variance lies in the rare high frequencies, so those are importance-sampled: in one group of
    each sinusoid, the tail probability is t³ for stratified t.
    """
    frequencies, density = [], np.zeros(count)
    for k, dimensions in enumerate(groups):
        t = (rng.permutation(count) + rng.uniform(0.05, 0.95, count)) / count
        tail = np.where(np.arange(count) % len(groups) == k, t**_TAIL_POWER, t)
        directions = rng.standard_normal((dimensions, count))
        directions /= np.linalg.norm(directions, axis=0)
        radius = np.minimum(family.sample_radius(tail, dimensions, alpha, rng), _MAX_FREQUENCY)
        frequencies.append(directions * radius)
        density += tail ** (1 / _TAIL_POWER - 1) / _TAIL_POWER
    return np.vstack(frequencies), np.sqrt(len(groups) / density)


@compile_function(input_array(2), input_array(1), output_array(2, cast(Any, types.complex128)))
def _evaluate_series(phase: Array, amplitude: Array, out: Any) -> None:
    for i in range(len(phase)):
        for j in range(len(amplitude)):
            turns = phase[i, j] * (0.5 / math.pi)
            half_angle = (turns - np.rint(turns)) * math.pi
            sine = cosine = 0.0
            for coefficient in _SINE:
                sine = sine * half_angle * half_angle + coefficient
            for coefficient in _COSINE:
                cosine = cosine * half_angle * half_angle + coefficient
            sine *= half_angle
            out[i, j] = complex(
                amplitude[j] * (1 - 2 * sine * sine), amplitude[j] * 2 * sine * cosine
            )


def evaluate_fourier_features(phase: Array, amplitude: Array) -> Any:
    """amplitude·exp(i·phase), by a vectorised series in the half angle: 10× NumPy's speed."""
    out = np.empty(phase.shape, np.complex128)
    _evaluate_series(phase, amplitude, out)
    return out
