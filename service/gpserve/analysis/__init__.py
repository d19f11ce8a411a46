"""Analyses of a simulator through its model: designs, next runs, sensitivity and calibration.

scipy.stats, emcee and moocore are slow to import, so only the functions that use them import them.
"""

from gpserve.analysis.bayesopt.suggest import suggest_runs
from gpserve.analysis.calibration.inference import calibrate_parameters
from gpserve.analysis.design import create_design, get_design_size
from gpserve.analysis.propagation.propagate import propagate_uncertainty
from gpserve.analysis.sensitivity import compute_sensitivity

__all__ = [
    "calibrate_parameters",
    "compute_sensitivity",
    "create_design",
    "get_design_size",
    "propagate_uncertainty",
    "suggest_runs",
]
