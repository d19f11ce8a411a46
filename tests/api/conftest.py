"""Models that the tests of the protocols share, and a server with keys."""

import numpy as np
import pytest

from tests.api.sample_models import MIXED, PLANE
from tests.servers import Server


@pytest.fixture(scope="session")
def plane_model(http):
    """Two features, one target, fixed hyperparameters."""
    http.post("/v1/models", json={"name": "api-plane", **PLANE}).raise_for_status()
    return "api-plane"


@pytest.fixture(scope="session")
def two_target_model(http):
    """As `plane_model`, with a second target that is −2 times the first."""
    y = np.outer(PLANE["y"], [1, -2]).tolist()
    body = PLANE | {"name": "api-pair", "y": y, "target": ["up", "down"]}
    http.post("/v1/models", json=body).raise_for_status()
    return "api-pair"


@pytest.fixture(scope="session")
def mixed_type_model(http):
    """A number, a category of text, a numeric code and a date."""
    http.post("/v1/models", json={"name": "api-mixed", **MIXED}).raise_for_status()
    return "api-mixed"


@pytest.fixture(scope="session")
def keyed_server(tmp_path_factory):
    """Two workers with both keys, a small body limit and every request logged."""
    running = Server(
        tmp_path_factory.mktemp("keyed"),
        api_key="main-secret",
        predict_key="predict-secret",
        workers=2,
        job_workers=1,
        max_body_bytes=100_000,
        log_level="debug",
    ).wait_until_ready()
    running.http.post("/v1/models", json={"name": "plane", **PLANE}).raise_for_status()
    yield running
    assert running.stop() == 0
