import pytest

from gpserve.store.backends.filesystem import FileSystemStore
from gpserve.store.backends.s3 import S3BlobStore
from tests.engines import start_s3_server


@pytest.fixture(scope="module")
def create_s3_url():
    with start_s3_server() as create_url:
        yield create_url


@pytest.fixture(params=["filesystem", "s3"])
def blobs(request, tmp_path):
    if request.param == "filesystem":
        return FileSystemStore(tmp_path / "store")
    return S3BlobStore(request.getfixturevalue("create_s3_url")())


@pytest.fixture
def disable_fsync(monkeypatch):
    """Thousands of syncs would be slow, and only a power loss could show their absence."""
    monkeypatch.setattr("os.fsync", lambda _: None)
