"""Test functions X (n, d) → y (n,). Inputs lie in the unit cube unless bounds are given."""

import numpy as np

from benchmarks.data import Array


def _scale_to_bounds(X: Array, lower: list[float], upper: list[float]) -> Array:
    """Map the unit cube to [lower, upper], and transpose to shape (d, n)."""
    return (np.array(lower) + X * np.subtract(upper, lower)).T


def simulate_piston(X: Array) -> Array:
    """The cycle time of a piston, from 7 features."""
    mass, area, volume, spring, pressure, ambient, filling = _scale_to_bounds(
        X, [30, 0.005, 0.002, 1000, 90e3, 290, 340], [60, 0.02, 0.01, 5000, 110e3, 296, 360]
    )
    force = pressure * area + 19.62 * mass - spring * volume / area
    energy = pressure * volume * ambient / filling
    gas_volume = area / (2 * spring) * (np.sqrt(force**2 + 4 * spring * energy) - force)
    return 2 * np.pi * np.sqrt(mass / (spring + area**2 * energy / gas_volume**2))


def simulate_circuit(X: Array) -> Array:
    """The midpoint voltage of a push-pull amplifier, from 6 features."""
    base1, base2, feedback, collector1, collector2, gain = _scale_to_bounds(
        X, [50, 25, 0.5, 1.2, 0.25, 50], [150, 70, 3, 2.5, 1.2, 300]
    )
    bias, load = 12 * base2 / (base1 + base2), gain * (collector2 + 9)
    drive = (bias + 0.74) * load + 11.35 * feedback + 0.74 * feedback * load / collector1
    return drive / (load + feedback)


def simulate_robot_arm(X: Array) -> Array:
    """The reach of a planar arm, from its segments' lengths and then their angles."""
    lengths, angles = np.split(X, 2, axis=1)
    return np.abs(np.sum((0.5 + lengths) * np.exp(2j * np.cumsum(angles, axis=1)), axis=1))


def simulate_sinusoids(X: Array) -> Array:
    """Σⱼ j^−1.5 sin(4 xⱼ + 2 xⱼ₊₁), for any number of features."""
    return np.sin(4 * X + 2 * np.roll(X, -1, axis=1)) @ (1 / np.arange(1, X.shape[1] + 1) ** 1.5)


def simulate_branin(X: Array) -> Array:
    a, b = _scale_to_bounds(X, [-5, 0], [10, 15])
    residual = b - 5.1 * a**2 / (4 * np.pi**2) + 5 * a / np.pi - 6
    return residual**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(a) + 10


_HARTMANN_WEIGHTS = np.array([1.0, 1.2, 3.0, 3.2])
_HARTMANN_RATES = np.array(
    [
        [10, 3, 17, 3.5, 1.7, 8],
        [0.05, 10, 17, 0.1, 8, 14],
        [3, 3.5, 1.7, 10, 17, 8],
        [17, 8, 0.05, 10, 0.1, 14],
    ]
)
_HARTMANN_CENTRES = 1e-4 * np.array(
    [
        [1312, 1696, 5569, 124, 8283, 5886],
        [2329, 4135, 8307, 3736, 1004, 9991],
        [2348, 1451, 3522, 2883, 3047, 6650],
        [4047, 8828, 8732, 5743, 1091, 381],
    ]
)


def simulate_hartmann6(X: Array) -> Array:
    exponents = np.sum(_HARTMANN_RATES * (X[:, None] - _HARTMANN_CENTRES) ** 2, axis=2)
    return -np.exp(-exponents) @ _HARTMANN_WEIGHTS


def simulate_currin(X: Array) -> Array:
    a, b = X[:, 0], np.maximum(X[:, 1], 1e-9)
    ratio = np.polyval([2300, 1900, 2092, 60], a) / np.polyval([100, 500, 4, 20], a)
    return (1 - np.exp(-0.5 / b)) * ratio


def simulate_ishigami(X: Array) -> Array:
    """The Ishigami function with a = 7 and b = 0.1, on `ISHIGAMI_BOUNDS`."""
    return np.sin(X[:, 0]) * (1 + 0.1 * X[:, 2] ** 4) + 7 * np.sin(X[:, 1]) ** 2


ISHIGAMI_BOUNDS = {name: [-np.pi, np.pi] for name in ("x1", "x2", "x3")}
_V1, _V2, _V13 = (1 + 0.1 * np.pi**4 / 5) ** 2 / 2, 49 / 8, 0.01 * np.pi**8 * 8 / 225
# Row 0 has the first-order Sobol indices, and row 1 the total indices.
ISHIGAMI_INDICES = np.array([[_V1, _V2, 0], [_V1 + _V13, _V2, _V13]]) / (_V1 + _V2 + _V13)

OSCILLATOR_BOUNDS = {"time": [0, 2], "decay": [0.2, 2], "frequency": [1, 5]}


def simulate_oscillator(time: Array, decay: Array, frequency: Array) -> Array:
    """The displacement of a damped oscillator, on `OSCILLATOR_BOUNDS`."""
    return np.exp(-decay * time) * np.cos(frequency * time)
