"""Backups, restored as docs/operations.md describes while a registry is serving."""

import os
import re
import shutil
import subprocess

import pytest

from gpserve.errors import NotFound
from gpserve.store.backends.filesystem import FileSystemStore
from tests.engines import ROOT
from tests.store.sample_stores import append_value, build_record, copy_trained_model, open_registry


def run_documented_commands(comment, directory):
    """Run the shell block that begins with `comment`."""
    text = (ROOT / "docs" / "operations.md").read_text()
    script = re.search(rf"```sh\n(# {comment}.*?)```", text, re.DOTALL)[1]
    variables = {"STORE": "store", "BACKUP": "backup", "MODEL": "m"}
    subprocess.run(["sh", "-ec", script], cwd=directory, env=os.environ | variables, check=True)


@pytest.fixture
def registry(tmp_path):
    blobs = FileSystemStore(tmp_path / "store")
    copy_trained_model(blobs)
    with open_registry(blobs, tmp_path / "store" / "factors") as registry:
        registry.set_alias("m", "production", 2)
        registry.load_model("m", None)
        registry.load_model("m", "production")
        run_documented_commands("Back up", tmp_path)
        yield registry


@pytest.mark.parametrize("deleted_version", [None, 3])
@pytest.mark.parametrize("is_retrained", [False, True])
def test_documented_restore_recovers_versions_and_aliases(
    registry, tmp_path, deleted_version, is_retrained
):
    record = registry.read_record("m", 1)[1]
    registry.delete_model("m", deleted_version)
    if is_retrained:
        registry.versions.commit_version("m", record)
        registry.set_alias("m", "production", 4)
        assert registry.load_model("m", None).version == registry.versions.resolve_alias(
            "m", "production"
        )
    run_documented_commands("Restore", tmp_path)
    assert registry.load_model("m", None).version == 3
    assert registry.load_model("m", "production").version == 2
    assert [len(registry.read_record("m", v)[1].arrays["y"]) for v in (1, 2, 3)] == [40, 43, 44]
    assert registry.versions.commit_version("m", record)[0].version == 4


def test_backup_copied_over_a_deleted_model_raises_an_error_with_a_hint(registry, tmp_path):
    registry.delete_model("m", None)
    shutil.copytree(tmp_path / "backup", tmp_path / "store", dirs_exist_ok=True)
    with pytest.raises(NotFound, match="remove its directory models/m"):
        registry.load_model("m", None)
    run_documented_commands("Restore", tmp_path)
    assert registry.load_model("m", None).version == 3


def test_replacing_all_blobs_of_a_model_restores_it_on_any_backend(blobs, tmp_path):
    with open_registry(blobs, tmp_path / "factors") as registry:
        registry.versions.commit_version("m", build_record(0))
        append_value(registry.versions, 1)
        registry.set_alias("m", "production", 1)
        backup = {n: blobs.read_blob(f"models/m/{n}") for n in blobs.list_blobs("models/m")}
        registry.delete_model("m", None)
        blobs.delete_blobs(f"models/m/{name}" for name in blobs.list_blobs("models/m"))
        for name, data in backup.items():
            blobs.write_blob(f"models/m/{name}", [data])
        assert registry.read_record("m", None)[1].arrays["y"].tolist() == [0, 1]
        assert registry.list_aliases("m") == {"production": 1}
