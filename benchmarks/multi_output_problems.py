"""Simulators with a coarse and a fine version, and a simulator whose output is a curve."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.stats import qmc

from benchmarks.data import Array
from benchmarks.simulators import simulate_currin

CURVE_TIMES = np.linspace(0, 1, 200)
_BOREHOLE_LOWER = np.array([0.05, 100, 63_070, 990, 63.1, 700, 1120, 9855])
_BOREHOLE_UPPER = np.array([0.15, 50_000, 115_600, 1110, 116, 820, 1680, 12_045])


def simulate_curves(U: Array) -> Array:
    """A damped oscillation (n, 200) for each amplitude, decay and frequency in the unit cube."""
    amplitude, decay, frequency = U.T[:, :, None]
    envelope = (1 + amplitude) * np.exp(-(1 + 2 * decay) * CURVE_TIMES)
    return envelope * np.cos((6 + 4 * frequency) * CURVE_TIMES)


def simulate_borehole(U: Array, is_fine: bool) -> Array:
    """The flow of water through a borehole."""
    rw, r, tu, hu, tl, hl, length, kw = qmc.scale(U, _BOREHOLE_LOWER, _BOREHOLE_UPPER).T
    factor, constant = (2 * np.pi, 1.0) if is_fine else (5.0, 1.5)
    log_ratio = np.log(r / rw)
    resistance = constant + 2 * length * tu / (log_ratio * rw**2 * kw) + tu / tl
    return factor * tu * (hu - hl) / (log_ratio * resistance)


def simulate_two_level_currin(U: Array, is_fine: bool) -> Array:
    """The coarse version averages the fine one over four nearby points."""
    shifts = [(0, 0)] if is_fine else [(a, b) for a in (-0.05, 0.05) for b in (-0.05, 0.05)]
    return np.mean([simulate_currin(U + shift) for shift in shifts], axis=0)


def simulate_park(U: Array, is_fine: bool) -> Array:
    a, b, c, d = U.T
    fine = (np.sqrt(a**2 + (b + c**2) * d) - a) / 2 + (a + 3 * d) * np.exp(1 + np.sin(c))
    return fine if is_fine else (1 + np.sin(a) / 10) * fine - 2 * a + b**2 + c**2 + 0.5


@dataclass(frozen=True)
class FidelityProblem:
    name: str
    simulate: Callable[[Array, bool], Array]
    feature_count: int
    coarse_count: int
    fine_count: int

    def design_runs(self, seed: int) -> tuple[Array, Array]:
        """The coarse and the fine inputs, each a Latin hypercube. They are nested, as MFK needs."""
        engine = qmc.LatinHypercube(self.feature_count, seed=seed)
        fine = engine.random(self.fine_count)
        return np.vstack([engine.random(self.coarse_count - self.fine_count), fine]), fine


FIDELITY_PROBLEMS = (
    FidelityProblem("Borehole", simulate_borehole, 8, 80, 8),
    FidelityProblem("Currin", simulate_two_level_currin, 2, 40, 8),
    FidelityProblem("Park", simulate_park, 4, 50, 10),
)
