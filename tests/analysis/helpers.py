"""Small models of known functions, and the analyses called with plain values."""

from functools import cache

import numpy as np

from gpserve import analysis
from gpserve.gp.progress import ignore_progress
from gpserve.model import queries, training
from gpserve.schemas import analysis as schemas
from gpserve.schemas.optimisation import DesignOptions, SuggestOptions
from gpserve.schemas.queries import PredictOptions
from gpserve.schemas.training import TrainOptions
from gpserve.tables import from_json


def to_table(value, field="X"):
    if isinstance(value, dict):
        return from_json({key: np.asarray(cells).tolist() for key, cells in value.items()}, field)
    if isinstance(value, np.ndarray):
        value = value.tolist()
    return None if value is None else from_json(value, field)


def train(X, y, **options):
    return training.train(to_table(X), to_table(y, "y"), TrainOptions(**options))


def predict(model, X, *outputs):
    return queries.predict(model, to_table(X), PredictOptions(outputs=outputs))


def create_design(bounds, **options):
    return analysis.create_design(DesignOptions(bounds=bounds, **options))["X"]


def design_unit_cube(n, d, seed=0):
    return create_design({f"x{j + 1}": [0, 1] for j in range(d)}, n=n, seed=seed)


def suggest(model, progress=ignore_progress, **options):
    return analysis.suggest_runs(model, SuggestOptions(**options), progress)


def compute_sensitivity(model, progress=ignore_progress, **options):
    return analysis.compute_sensitivity(model, schemas.SensitivityOptions(**options), progress)


def propagate(model, progress=ignore_progress, **options):
    options = schemas.PropagateOptions(**{"n_samples": 2**14} | options)
    return analysis.propagate_uncertainty(model, options, progress)


def calibrate(model, X, y, progress=ignore_progress, **options):
    options = schemas.CalibrateOptions(**options)
    return analysis.calibrate_parameters(model, to_table(X), to_table(y, "y"), options, progress)


def evaluate_quadratic(X):
    """Positive, with its minimum at (0.3, 0.6)."""
    return 1 + 4 * (X[:, 0] - 0.3) ** 2 + 2 * (X[:, 1] - 0.6) ** 2


SQUARE = {"x1": [0, 1], "x2": [0, 1]}
MODEL_KINDS = {
    "plain": {},
    "vecchia": {"solver": "vecchia", "neighbours": 30},
    "heteroskedastic": {"noise": "heteroskedastic"},
    "log": {"transform": "log"},
    "sqrt": {"transform": "sqrt", "mean": "linear"},
    "composite": {"kernel": {"type": "sum", "of": ["se", "linear"]}},
}


@cache
def train_quadratic_model(kind):
    X, rng = design_unit_cube(120, 2), np.random.default_rng(0)
    y = evaluate_quadratic(X) + rng.normal(0, 0.002 + 0.01 * X[:, 0])
    return train(X, y, **{"kernel": "se", "noise": "constant"} | MODEL_KINDS[kind])


@cache
def train_mixed_model():
    """The minimum is for "green", at size 0.4, on the first day."""
    bounds = {
        "size": [0, 1],
        "colour": ["red", "green", "blue"],
        "day": ["2024-01-01", "2024-01-31"],
    }
    size, colour, day = zip(*create_design(bounds, n=60), strict=True)
    offset = [{"red": 1.0, "green": 0.0, "blue": 0.5}[name] for name in colour]
    y = 4 * (np.array(size) - 0.4) ** 2 + offset + [int(d[-2:]) / 30 for d in day]
    return train({"size": size, "colour": colour, "day": day}, y, kernel="se", noise="constant")


@cache
def train_two_target_model():
    X = design_unit_cube(30, 2)
    y = {"sum": X[:, 0] + 2 * X[:, 1], "difference": 1000 * (X[:, 0] - X[:, 1])}
    return train(X, y, kernel="se", noise="constant")


RATE_BOUNDS = {"rate": [1e-4, 1e2], "load": [0, 1]}


def evaluate_rate_response(X):
    """Quadratic in log₁₀ of the rate, with its minimum at (1e-3, 0.5)."""
    return (np.log10(X[:, 0]) + 3) ** 2 / 4 + 4 * (X[:, 1] - 0.5) ** 2


@cache
def train_rate_model():
    X = create_design(RATE_BOUNDS, n=40, log_features=["rate"])
    options = {"kernel": "se", "noise": "constant", "log_features": ["rate"]}
    return train(X, evaluate_rate_response(X), features=list(RATE_BOUNDS), **options)
