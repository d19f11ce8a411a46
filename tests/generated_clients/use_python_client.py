"""Trains, promotes and predicts through the client that openapi-python-client generated.

Arguments: the server's URL, and the request as JSON. Prints the predicted means as JSON.
"""

import json
import sys

from gpserve_client import AuthenticatedClient
from gpserve_client.api.native import predict_points, set_alias, train_model
from gpserve_client.models import (
    AliasRequest,
    Prediction,
    PredictRequest,
    Problem,
    Summary,
    TrainRequest,
)

url, inputs = sys.argv[1], json.loads(sys.argv[2])
with AuthenticatedClient(url, token="unused", httpx_args={"trust_env": False}) as client:
    summary = train_model.sync(client=client, body=TrainRequest.from_dict(inputs["training"]))
    assert isinstance(summary, Summary), summary
    set_alias.sync(summary.name, "production", client=client, body=AliasRequest(summary.version))
    request = PredictRequest(x=inputs["points"])
    prediction = predict_points.sync(f"{summary.name}@production", client=client, body=request)
    assert isinstance(prediction, Prediction), prediction
    problem = predict_points.sync("absent", client=client, body=request)
    assert isinstance(problem, Problem) and problem.status == 404, problem
    # The default model's summary has the most fields, and must be parsed too.
    flat = TrainRequest(x=[k / 3 for k in range(30)], y=[k % 7 + k / 9 for k in range(30)])
    automatic = train_model.sync(client=client, body=flat)
    assert isinstance(automatic, Summary), automatic
print(json.dumps(prediction.mean))
