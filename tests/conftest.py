"""Fixtures that any test may use: real servers, and the optional directory of real data."""

import os
from pathlib import Path

import pytest

from tests.servers import Server

SLOW_PATHS = ("tests/page/", "tests/generated_clients/", "tests/api/", "tests/examples/")


def pytest_collection_modifyitems(items):
    """Starts the slow files first, so that no process idles at the end while another runs one."""
    items.sort(key=lambda item: not item.nodeid.startswith(SLOW_PATHS))


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """One server on default settings for the whole test process. Give models names of your own."""
    instance = Server(tmp_path_factory.mktemp("server")).wait_until_ready()
    yield instance
    instance.stop()


@pytest.fixture(scope="session")
def http(server):
    """An httpx client of `server`."""
    return server.http


@pytest.fixture(scope="module")
def start_server(tmp_path_factory):
    """`start_server(api_key="k", workers=2)`: a ready server that lives as long as the module."""
    instances = []

    def start_instance(**settings):
        instances.append(Server(tmp_path_factory.mktemp("server"), **settings))
        return instances[-1].wait_until_ready()

    yield start_instance
    for instance in instances:
        instance.stop()


@pytest.fixture(scope="session")
def data_directory():
    """The directory of public data sets named by GPSERVE_TEST_DATA. Without one the test skips."""
    default_directory = Path(__file__).parents[2] / "shared" / "data"
    directory = Path(os.environ.get("GPSERVE_TEST_DATA", default_directory))
    if not directory.is_dir():
        pytest.skip("no directory of data sets: set GPSERVE_TEST_DATA")
    return directory
