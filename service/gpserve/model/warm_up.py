"""Runs every one-time initialisation before the first request."""

import numpy as np

from gpserve.model import queries
from gpserve.model.serialisation import from_record, to_factor, to_record
from gpserve.model.training import train
from gpserve.schemas.queries import PredictOptions
from gpserve.schemas.training import TrainOptions
from gpserve.tables import from_array


def warm_up() -> None:
    """Importing this compiles or loads all compiled code; a tiny fit then runs the rest once."""
    X = from_array(np.linspace(0, 1, 24)[:, None])
    y = from_array(np.sin(np.arange(24.0))[:, None])
    model = train(X, y, TrainOptions())
    queries.predict(from_record(to_record(model), to_factor(model)), X, PredictOptions())
