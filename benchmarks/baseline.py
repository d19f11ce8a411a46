"""The serving baseline: scikit-learn's GP behind a conventional FastAPI application."""

import numpy as np
from fastapi import FastAPI
from pydantic import BaseModel

from benchmarks.peers.gaussian_processes import build_sklearn_regressor

app = FastAPI()


class PredictRequest(BaseModel):
    X: list[list[float]]


class FitRequest(PredictRequest):
    y: list[float]


class Prediction(BaseModel):
    mean: list[float]
    std: list[float]


@app.post("/empty")
async def handle_empty_request() -> None:
    """Do no work, so that a request measures only the HTTP stack."""


@app.post("/fit")
def fit_model(request: FitRequest) -> None:
    # The cost of a prediction does not depend on the hyperparameters, so they are not optimised.
    regressor = build_sklearn_regressor(len(request.X[0])).set_params(optimizer=None)
    app.state.model = regressor.fit(np.array(request.X), np.array(request.y))


@app.post("/predict")
def predict_points(request: PredictRequest) -> Prediction:
    mean, std = app.state.model.predict(np.array(request.X), return_std=True)
    return Prediction(mean=mean.tolist(), std=std.tolist())
