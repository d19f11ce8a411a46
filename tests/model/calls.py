"""The model layer, called with arrays and plain options as the HTTP routes call it."""

import numpy as np

from gpserve.model import observations, queries, serialisation, training
from gpserve.schemas import queries as schemas
from gpserve.schemas.training import ObservationOptions, TrainOptions
from gpserve.tables import from_json


def to_json(value):
    """As JSON would carry it: lists for arrays, and null for NaN."""
    if isinstance(value, dict):
        return {key: to_json(cells) for key, cells in value.items()}
    if isinstance(value, np.ndarray):
        return np.where(value != value, None, value).tolist()
    return value


def to_table(value, field="X"):
    return None if value is None else from_json(to_json(value), field)


def train(X, y=None, **options):
    return training.train(to_table(X), to_table(y, "y"), TrainOptions(**to_json(options)))


def add_observations(model, X, y=None, **options):
    options = ObservationOptions(**to_json(options))
    return observations.add_observations(model, to_table(X), to_table(y, "y"), options)


def predict(model, X, *outputs, **options):
    options |= {"outputs": outputs} if outputs else {}
    return queries.predict(model, to_table(X), schemas.PredictOptions(**to_json(options)))


def sample(model, X, n_samples=1, seed=0, **options):
    options = schemas.SampleOptions(n_samples=n_samples, seed=seed, **options)
    return queries.sample(model, to_table(X), options)["samples"]


def sample_prior(X, **options):
    return queries.sample_prior(to_table(X), schemas.PriorOptions(**options))


def score(model, X, y=None, **options):
    options = schemas.ScoreOptions(**to_json(options))
    return queries.score(model, to_table(X), to_table(y, "y"), options)["targets"][0]


def compute_residuals(model, **options):
    return queries.compute_residuals(model, schemas.ResidualOptions(**options))


def get_summary(model, target=0):
    return model.description.targets[target].model_dump(exclude_none=True)


def get_notes(model):
    return " ".join(model.description.notes)


def reload_model(model):
    """From its record alone, as after an import."""
    return serialisation.from_record(serialisation.to_record(model), None)


def make_sine_data(row_count, feature_count=2, noise=0.1, seed=0):
    """X in the unit cube and y = Σ sin(4x) + noise, which may be a function of X."""
    rng = np.random.default_rng(seed)
    X = rng.random((row_count, feature_count))
    std = noise(X) if callable(noise) else noise
    return X, np.sin(4 * X).sum(axis=1) + std * rng.standard_normal(row_count)
