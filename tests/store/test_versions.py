"""Each `VersionStore` represents one process: they share only the blobs."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpserve.errors import Conflict, Damaged, InvalidInput, NotFound
from gpserve.model.record import Record
from gpserve.store.append_lease import acquire_append_lease
from gpserve.store.backends.filesystem import FileSystemStore
from gpserve.store.idempotency import IdempotencyRecord, record_outcome, register_key
from gpserve.store.packing import unpack_record
from gpserve.store.versions import BaseVersion, VersionStore
from tests.store.sample_stores import (
    InterruptedStore,
    append_value,
    build_record,
    count_stored_bytes,
    raise_system_exit,
    read_values,
)

pytestmark = pytest.mark.usefixtures("disable_fsync")

ACTIONS = {
    "train": lambda versions: versions.commit_version("m", build_record(7)),
    "append": lambda versions: append_value(versions, 7),
    "delete": lambda versions: versions.delete_versions("m", 2),
    "clear": lambda versions: versions.delete_versions("m", None),
}


def create_two_versions(directory):
    blobs = FileSystemStore(directory)
    VersionStore(blobs).commit_version("m", build_record(0))
    append_value(VersionStore(blobs), 1)
    return blobs


def read_all_versions(blobs):
    versions = VersionStore(blobs)
    return [read_values(versions, version) for version in versions.read_index("m").live_versions]


def run_actions(blobs, *actions):
    """Return the values of every version afterwards."""
    for action in actions:
        with suppress(NotFound):
            ACTIONS[action](VersionStore(blobs))
    return read_all_versions(blobs)


def test_other_process_sees_each_change_on_its_next_read(blobs):
    writer, reader = VersionStore(blobs), VersionStore(blobs)
    writer.commit_version("m", build_record(1))
    assert read_values(reader) == read_values(reader, 1) == [1]
    writer.commit_version("m", build_record(2))
    assert read_values(reader) == [2]
    writer.delete_versions("m", 2)
    assert read_values(reader) == [1]
    with pytest.raises(NotFound, match=r"no version 2\. Its newest is 1"):
        reader.resolve_version("m", 2)
    writer.delete_versions("m", None)
    for version in (None, 1):
        with pytest.raises(NotFound):
            reader.resolve_version("m", version)
    assert count_stored_bytes(blobs) == 0
    assert reader.commit_version("m", build_record(3))[0].version == 3


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(["train", "append", "append", "branch", "delete", "clear"]),
            st.integers(0, 1),
            st.integers(0, 9),
        ),
        max_size=14,
    )
)
def test_any_history_matches_a_dictionary(tmp_path_factory, steps):
    blobs = FileSystemStore(tmp_path_factory.mktemp("store"))
    processes, expected, max_version = [VersionStore(blobs), VersionStore(blobs)], {}, 0
    for action, process_index, value in steps:
        versions = processes[process_index]
        selected = sorted(expected)[value % len(expected)] if expected else 0
        if action == "train" or not expected:
            expected[max_version := max_version + 1] = [value]
            assert versions.commit_version("m", build_record(value))[0].version == max_version
        elif action in ("append", "branch"):
            base = selected if action == "branch" else None
            expected[max_version := max_version + 1] = [*expected[base or max(expected)], value]
            assert append_value(versions, value, base) == max_version
        else:
            assert versions.delete_versions("m", selected if action == "delete" else None)
            expected = {v: y for v, y in expected.items() if action == "delete" and v != selected}
        for versions in processes:
            live_versions = versions.read_index("m").live_versions
            assert {v: read_values(versions, v) for v in live_versions} == expected
            assert not expected or read_values(versions) == expected[max(expected)]
    assert expected or count_stored_bytes(blobs) == 0


def test_concurrent_appends_get_distinct_versions_and_lose_no_row(blobs):
    VersionStore(blobs).commit_version("m", build_record(-1))
    with ThreadPoolExecutor(3) as pool:
        numbers = list(pool.map(lambda value: append_value(VersionStore(blobs), value), range(9)))
    assert sorted(numbers) == list(range(2, 11))
    assert sorted(read_values(VersionStore(blobs))) == list(range(-1, 9))


@pytest.mark.parametrize(("first", "second"), list(itertools.product(ACTIONS, repeat=2)))
def test_interleaved_writes_are_serialisable(tmp_path, first, second):
    serial_states = [
        run_actions(create_two_versions(tmp_path / f"order{i}"), *order)
        for i, order in enumerate([(first, second), (second, first)])
    ]
    for step in itertools.count():
        blobs = create_two_versions(tmp_path / str(step))
        interrupted = InterruptedStore(blobs, step, lambda blobs=blobs: run_actions(blobs, second))
        with suppress(NotFound):
            ACTIONS[first](VersionStore(interrupted))
        if not interrupted.was_interrupted:
            break
        assert read_all_versions(blobs) in serial_states, step


@pytest.mark.parametrize("action", ACTIONS)
def test_writes_are_atomic_under_a_crash_at_any_step(tmp_path, action):
    valid_states = [
        run_actions(create_two_versions(tmp_path / "before")),
        run_actions(create_two_versions(tmp_path / "after"), action),
    ]
    for step in itertools.count():
        blobs = create_two_versions(tmp_path / str(step))
        interrupted = InterruptedStore(blobs, step, raise_system_exit)
        with suppress(SystemExit):
            ACTIONS[action](VersionStore(interrupted))
        assert read_all_versions(blobs) in valid_states, step
        VersionStore(blobs).delete_versions("m", None)
        assert count_stored_bytes(blobs) == 0
        assert VersionStore(blobs).commit_version("m", build_record(1))[0].version > 2
        if not interrupted.was_interrupted:
            break


def test_many_appends_keep_stored_bytes_and_chunk_count_small(tmp_path):
    blobs = FileSystemStore(tmp_path)
    versions, rows = VersionStore(blobs), np.random.default_rng(0).random((5_256, 10))
    handle, manifest, _ = versions.commit_version("m", Record({}, {"X": rows[:5_000]}))
    for row_count in range(5_001, len(rows) + 1):
        record, base = Record({}, {"X": rows[:row_count]}), BaseVersion(handle, manifest, False)
        handle, manifest, _ = versions.commit_version("m", record, base)
        assert len(manifest.chunks) <= 9
    assert count_stored_bytes(blobs) < 2 * rows.nbytes
    assert np.array_equal(versions.read_record(handle, manifest).arrays["X"], rows)


@pytest.mark.parametrize("suffix", ["record", "rows"])
@pytest.mark.parametrize("corrupt", [lambda data: b"", lambda data: data[:20] + b"?" + data[21:]])
def test_corruption_is_reported_and_not_mistaken_for_deletion(tmp_path, suffix, corrupt):
    versions = VersionStore(create_two_versions(tmp_path))
    path = max(tmp_path.rglob(f"*.{suffix}"))
    path.write_bytes(corrupt(path.read_bytes()))
    with pytest.raises(Damaged, match='Version 2 of "m" is damaged'):
        read_values(versions)
    assert versions.delete_versions("m", 2)
    assert read_values(versions) == [0]


@pytest.mark.parametrize("is_deleted", [True, False])
def test_append_to_loaded_version_with_damaged_chunk_is_rejected(blobs, is_deleted):
    """The writer has the rows in memory, and has verified the chunk for an earlier append."""
    versions = VersionStore(blobs)
    versions.commit_version("m", build_record(*range(8)))
    for value in (8, 9):
        append_value(versions, value)
    base = BaseVersion(versions.resolve_version("m", None), versions.read_manifest("m", 3), False)
    key = f"models/m/{min(base.manifest.chunks)}"
    data = blobs.read_blob(key)
    if is_deleted:
        blobs.delete_blobs([key])
    else:
        blobs.write_blob(key, [data[:-1]])
    with pytest.raises(Damaged, match=r'Version 3 of "m" is damaged: its file \S+\.rows') as raised:
        versions.commit_version("m", build_record(*range(11)), base)
    assert raised.value.status == 409
    blobs.write_blob(key, [data])
    assert versions.commit_version("m", build_record(*range(11)), base)[0].version == 4
    assert read_values(VersionStore(blobs)) == list(range(11))


@pytest.mark.parametrize("name", ["..", "../m", "m/..", "/", "", "m\0", "m\n", "!m", "m" * 300])
def test_invalid_name_is_not_found(tmp_path, name):
    versions = VersionStore(create_two_versions(tmp_path))
    for version in (None, "production"):
        with pytest.raises(NotFound):
            versions.resolve_version(name, version)
    assert not versions.delete_versions(name, None)
    assert not versions.aliases.set_alias(name, "production", 1)
    assert read_values(versions) == [0, 1]


def test_idempotent_write_happens_once_even_if_its_outcome_was_not_recorded(blobs):
    def append_with_key(name, previous_version):
        record = register_key(blobs, "key", "request", name, previous_version)
        return append_value(VersionStore(blobs), 1, idempotency_record=record)

    VersionStore(blobs).commit_version("m", build_record(0))
    assert append_with_key("m", 1) == 2
    append_value(VersionStore(blobs), 2)
    assert append_with_key("another name", 3) == 2
    assert read_values(VersionStore(blobs)) == [0, 1, 2]
    with pytest.raises(InvalidInput, match="different request"):
        register_key(blobs, "key", "other", "m", 3)
    record_outcome(blobs, register_key(blobs, "key", "request", "m", 3), 2)
    VersionStore(blobs).delete_versions("m", 2)
    with pytest.raises(Conflict, match="no longer exists"):
        append_with_key("m", 3)


def test_idempotency_record_is_stored_with_format_1_keys(tmp_path):
    blobs = FileSystemStore(tmp_path)
    record_outcome(blobs, IdempotencyRecord("a", "b", "m", 4, "c"), 5)
    expected = {"id": "a", "fingerprint": "b", "name": "m", "since": 4, "token": "c", "version": 5}
    assert unpack_record(blobs.read_blob("claims/a")).document == expected


def test_damaged_idempotency_record_is_reported(tmp_path):
    record = register_key(FileSystemStore(tmp_path), "key", "request", "m", 0)
    (tmp_path / "claims" / record.id).write_bytes(b"")
    with pytest.raises(Conflict, match="new key"):
        register_key(FileSystemStore(tmp_path), "key", "request", "m", 0)


def test_append_lease_blocks_only_its_model_until_released(tmp_path):
    def raise_timeout():
        raise TimeoutError

    blobs = FileSystemStore(tmp_path)
    with acquire_append_lease(blobs, "m", 60, raise_timeout):
        with pytest.raises(TimeoutError), acquire_append_lease(blobs, "m", 0, raise_timeout):
            pass
        with acquire_append_lease(blobs, "other", 0, raise_timeout):
            pass
    with acquire_append_lease(blobs, "m", 0, raise_timeout):
        assert blobs.list_blobs("turns/m") == {}
