import httpx
import numpy as np
import pytest

from gpserve import Client


class RecordingTransport(httpx.HTTPTransport):
    """Records each exchange. Each of `interceptors` handles one request in place of the server."""

    def __init__(self):
        super().__init__()
        self.exchanges, self.interceptors = [], []

    def handle_request(self, request):
        send = super().handle_request
        response = self.interceptors.pop(0)(request, send) if self.interceptors else send(request)
        self.exchanges.append((request, response))
        return response

    def get_last_post_media_types(self):
        """Return the media types of the last POST request and of its response."""
        exchange = [pair for pair in self.exchanges if pair[0].method == "POST"][-1]
        return tuple(message.headers["content-type"] for message in exchange)


@pytest.fixture
def transport():
    return RecordingTransport()


@pytest.fixture
def client(server, transport):
    with Client(server.url, transport=transport) as connected:
        yield connected


@pytest.fixture
def training_data():
    rng = np.random.default_rng(0)
    X = rng.random((40, 2))
    return X, np.sin(3 * X[:, 0]) + X[:, 1] + 0.05 * rng.standard_normal(40)
