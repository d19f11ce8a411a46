from contextlib import AsyncExitStack

import pytest

from gpserve.operations.service import Service
from gpserve.settings import Settings


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
async def start_service(tmp_path):
    """Starts a service that runs in threads. All share one store, as workers do."""
    async with AsyncExitStack() as stack:

        async def start_service(**settings):
            settings = {"store": tmp_path / "store", "drain_seconds": 0} | settings
            return await stack.enter_async_context(Service(Settings(**settings)))

        yield start_service


@pytest.fixture
async def service(start_service):
    return await start_service()
