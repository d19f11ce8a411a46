"""The S3 backend behind a proxy that removes headers, stalls and resets connections."""

import os
import subprocess
import sys
from contextlib import closing

import pytest

from gpserve.errors import Unavailable
from gpserve.settings import Settings
from gpserve.store.backends import s3
from gpserve.store.locations import open_blob_store
from gpserve.store.versions import VersionStore
from tests.store.s3_proxy import S3Proxy
from tests.store.sample_stores import append_value, build_record, read_values

FAULTS = ["stall_request", "stall_response", "reset_request", "reset_response", 503]


@pytest.fixture
def proxy(create_s3_url, monkeypatch):
    with closing(S3Proxy(os.environ["AWS_ENDPOINT_URL"])) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        yield proxy


@pytest.fixture
def proxied_blobs(proxy, create_s3_url, monkeypatch):
    monkeypatch.setenv("AWS_READ_TIMEOUT", "400ms")
    return open_blob_store(Settings(store=create_s3_url()))


def test_server_does_not_start_on_bucket_that_ignores_if_none_match(proxy, create_s3_url):
    proxy.removed_headers.add("if-none-match")
    command = [sys.executable, "-m", "gpserve", "serve", "--port", "0", "--store", create_s3_url()]
    environment = os.environ | {"GPSERVE_API_KEY": "key"}
    process = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert process.returncode != 0
    assert "ignores `If-None-Match: *`" in process.stdout + process.stderr


def test_probe_leaves_no_object(proxied_blobs):
    assert proxied_blobs.list_blobs("drafts") == {}


def test_read_only_replica_starts_and_probes_before_its_first_write(proxy, create_s3_url):
    proxy.removed_headers.add("if-none-match")
    proxy.faults += [None, 403]
    blobs = open_blob_store(Settings(store=create_s3_url()))
    with pytest.raises(Unavailable, match="If-None-Match"):
        blobs.create_blob("a/key", [b"data"])
    assert blobs.read_blob("a/key") is None


def test_default_read_timeout_allows_retries(monkeypatch):
    monkeypatch.delenv("AWS_READ_TIMEOUT", raising=False)
    read_timeout_seconds = int(s3._get_client_options()["read_timeout"].removesuffix("s"))
    assert 2 * read_timeout_seconds < s3.RETRY_WINDOW_SECONDS


@pytest.mark.parametrize("fault", FAULTS)
def test_every_operation_tolerates_one_fault(proxy, proxied_blobs, fault):
    blobs = proxied_blobs

    def call_with_fault(method, *arguments):
        proxy.faults.append(fault)
        result = method(*arguments)
        assert not proxy.faults
        return result

    assert call_with_fault(blobs.create_blob, "a/b/1", [b"first"])
    assert not call_with_fault(blobs.create_blob, "a/b/1", [b"second"])
    call_with_fault(blobs.write_blob, "a/b/2", [b"other"])
    assert call_with_fault(blobs.read_blob, "a/b/1") == b"first"
    assert call_with_fault(blobs.get_etag, "a/b/2")
    assert call_with_fault(blobs.list_directories, "a") == ["b"]
    call_with_fault(blobs.delete_blobs, ["a/b/1"])
    assert list(call_with_fault(blobs.list_blobs, "a/b")) == ["2"]


def test_conflict_with_unfinished_put_is_retried(proxy, proxied_blobs):
    proxy.faults.append(409)
    assert proxied_blobs.create_blob("a/key", [b"data"])
    assert proxied_blobs.read_blob("a/key") == b"data"


def test_append_commits_once_whichever_response_is_lost(proxy, proxied_blobs):
    versions = VersionStore(proxied_blobs)
    versions.commit_version("m", build_record(0))
    step = 0
    while not proxy.faults:
        proxy.faults += [None] * step + ["reset_response"]
        step += 1
        assert append_value(versions, step) == step + 1
    proxy.faults.clear()
    assert read_values(versions) == list(range(step + 1))


def test_persistent_failure_is_reported_as_unavailable(proxy, proxied_blobs, monkeypatch):
    monkeypatch.setattr(s3, "RETRY_WINDOW_SECONDS", 0)
    proxy.faults += ["reset_request"] * 100
    with pytest.raises(Unavailable, match="AWS_"):
        proxied_blobs.create_blob("a/key", [b"data"])
