"""The contract of all blob stores, then the file system's durability and permissions."""

import errno
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpserve.errors import InvalidInput, StorageFull, Unavailable
from gpserve.settings import Settings
from gpserve.store.backends import filesystem
from gpserve.store.backends.filesystem import FileSystemStore
from gpserve.store.garbage_collection import delete_expired_blobs
from gpserve.store.locations import open_blob_store, prepare_factor_directory
from gpserve.store.names import decode_model_name, encode_model_name
from tests.store.sample_stores import copy_trained_model, open_registry, simulate_full_disk

MODEL_NAMES = st.from_regex(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}", fullmatch=True)


def test_blobs_can_be_written_read_listed_and_deleted(blobs):
    assert blobs.read_blob("a/b!c/1") is blobs.get_etag("a/b!c/1") is None
    assert blobs.list_blobs("a/b!c") == {}
    blobs.write_blob("a/b!c/1", [b"one", memoryview(b" piece")])
    blobs.write_blob("a/b!c/2")
    etag = blobs.get_etag("a/b!c/1")
    assert blobs.read_blob("a/b!c/1") == b"one piece"
    assert blobs.read_blob("a/b!c/2") == b""
    sizes = {name: info.size_bytes for name, info in blobs.list_blobs("a/b!c").items()}
    assert sizes == {"1": 9, "2": 0}
    assert list(blobs.list_blobs("a/b!c", after="1")) == ["2"]
    assert blobs.list_directories("a") == ["b!c"]
    blobs.write_blob("a/b!c/1", [b"two piece"])
    assert blobs.get_etag("a/b!c/1") != etag
    blobs.delete_blobs(["a/b!c/1", "a/b!c/absent"])
    assert list(blobs.list_blobs("a/b!c")) == ["2"]


def test_exactly_one_concurrent_create_succeeds(blobs):
    with ThreadPoolExecutor(8) as pool:
        created = list(pool.map(lambda i: blobs.create_blob("a/key", [bytes([i])]), range(16)))
    assert sum(created) == 1
    assert blobs.read_blob("a/key") == bytes([created.index(True)])


def test_copy_never_overwrites(blobs):
    blobs.write_blob("a/1", [b"one"])
    blobs.write_blob("a/2", [b"two"])
    assert not blobs.copy_blob("a/1", "a/2")
    assert not blobs.copy_blob("a/absent", "a/3")
    assert blobs.copy_blob("a/1", "a/3")
    assert [blobs.read_blob(f"a/{i}") for i in "123"] == [b"one", b"two", b"one"]


def test_file_is_synced_before_its_link_and_directory_after(tmp_path, monkeypatch):
    blobs, synced = FileSystemStore(tmp_path), []
    path = tmp_path / "a" / "key"
    monkeypatch.setattr(
        filesystem, "sync_file", lambda fd: synced.append((os.fstat(fd).st_ino, path.exists()))
    )
    blobs.create_blob("a/key", [b"data"])
    assert synced[-2:] == [(path.stat().st_ino, False), (path.parent.stat().st_ino, True)]
    assert (tmp_path.stat().st_ino, False) in synced


@pytest.mark.parametrize(
    ("error_number", "expected_calls"),
    [(None, ["full", "full"]), (errno.ENOTSUP, ["full", "fsync"] * 2), (errno.EIO, ["full"])],
)
def test_macos_flushes_the_drive_cache(tmp_path, monkeypatch, error_number, expected_calls):
    def record_fcntl(descriptor, command):
        calls.append(command)
        if error_number:
            raise OSError(error_number, os.strerror(error_number))

    blobs, calls = FileSystemStore(tmp_path), []
    blobs.write_blob("a/key")
    monkeypatch.setattr(filesystem, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setitem(
        sys.modules, "fcntl", SimpleNamespace(fcntl=record_fcntl, F_FULLFSYNC="full")
    )
    monkeypatch.setattr(os, "fsync", lambda _: calls.append("fsync"))
    if error_number == errno.EIO:
        with pytest.raises(Unavailable):
            blobs.write_blob("a/key", [b"data"])
    else:
        blobs.write_blob("a/key", [b"data"])
    assert calls == expected_calls


def test_full_disk_is_reported_and_leaves_no_partial_file(tmp_path, monkeypatch):
    blobs = FileSystemStore(tmp_path)
    blobs.write_blob("a/key", [b"old"])
    simulate_full_disk(monkeypatch)
    with pytest.raises(StorageFull, match="disk is full"):
        blobs.write_blob("a/key", [b"new"])
    assert [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()] == [b"old"]


def test_new_store_is_accessible_only_to_its_owner(tmp_path):
    root = tmp_path / "store"
    previous_umask = os.umask(0)
    try:
        blobs = FileSystemStore(root)
        copy_trained_model(blobs)
        with open_registry(blobs, root / "factors") as registry:
            registry.load_model("m", None)
            registry.set_alias("m", "production", 1)
    finally:
        os.umask(previous_umask)
    assert list(root.rglob("*.joblib"))
    modes = {(path.is_dir(), path.stat().st_mode & 0o777) for path in [root, *root.rglob("*")]}
    assert modes == {(True, 0o700), (False, 0o600)}


def test_store_and_jobs_need_no_posix_only_api(tmp_path):
    """A simulation of Windows: the libraries are imported first, and then the APIs are removed."""
    script = """
import importlib, os, pkgutil, select, sys
import joblib, psutil, threadpoolctl
import gpserve.model.serialisation, gpserve.schemas.jobs
from gpserve.settings import Settings

def open_file_only(path, *arguments, posix_open=os.open):
    if os.path.isdir(path):
        raise PermissionError(path)
    return posix_open(path, *arguments)

settings = Settings(store="store", cache_dir="cache")
sys.platform, os.open = "win32", open_file_only
sys.modules.update(fcntl=None, resource=None)
del os.getuid, os.nice, os.setpriority, select.poll
for package in map(importlib.import_module, ["gpserve.store", "gpserve.jobs"]):
    for module in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
        if not module.name.endswith((".dask", ".s3")):
            importlib.import_module(module.name)
from gpserve.jobs.resources import get_memory_limit
from gpserve.store.locations import open_blob_store, prepare_factor_directory
assert get_memory_limit() > 0 and prepare_factor_directory(settings).is_dir()
open_blob_store(settings).create_blob("a/key", [b"data"])
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert (tmp_path / "store" / "a" / "key").read_bytes() == b"data"


@settings(max_examples=100, derandomize=True)
@given(MODEL_NAMES)
def test_encoded_names_are_distinct_on_case_insensitive_file_systems(name):
    directory_name = encode_model_name(name)
    assert directory_name == directory_name.lower()
    assert decode_model_name(directory_name) == name
    assert len(directory_name) < 255


def test_blobs_with_one_stem_expire_together(tmp_path):
    blobs = FileSystemStore(tmp_path)
    for name in ("a.state", "a.end", "b.state", "b.end"):
        blobs.write_blob(f"jobs/{name}")
    for name in ("a.state", "a.end", "b.state"):
        os.utime(tmp_path / "jobs" / name, (0, 0))
    delete_expired_blobs(blobs, "jobs", 60)
    assert sorted(blobs.list_blobs("jobs")) == ["b.end", "b.state"]


def test_unusable_store_fails_to_open(tmp_path, create_s3_url):
    (tmp_path / "file").touch()
    with pytest.raises(Unavailable, match="cannot be used"):
        open_blob_store(Settings(store=tmp_path / "file"))
    with pytest.raises(Unavailable, match="s3://absent"):
        open_blob_store(Settings(store="s3://absent"))
    with pytest.raises(InvalidInput, match="s3://bucket/prefix"):
        open_blob_store(Settings(store="ftp://models"))


def test_factor_directory_of_a_bucket_is_private(tmp_path):
    bucket_settings = Settings(store="s3://models/a", cache_dir=tmp_path)
    directory = prepare_factor_directory(bucket_settings)
    assert directory.stat().st_mode & 0o777 == 0o700
    directory.chmod(0o777)
    with pytest.raises(Unavailable, match="Other users"):
        prepare_factor_directory(bucket_settings)
