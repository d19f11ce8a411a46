"""Aliases through the registry. Each registry represents one worker or replica."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpserve.errors import Conflict, Damaged, GPServeError, InvalidInput, NotFound, TooLarge
from gpserve.store import aliases
from gpserve.store.backends.filesystem import FileSystemStore
from gpserve.store.versions import VersionStore
from tests.store.sample_stores import (
    InterruptedStore,
    build_record,
    copy_trained_model,
    count_stored_bytes,
    open_registry,
    raise_system_exit,
    simulate_full_disk,
)

pytestmark = pytest.mark.usefixtures("disable_fsync")


@pytest.fixture
def writer(blobs, tmp_path):
    copy_trained_model(blobs)
    with open_registry(blobs, tmp_path / "writer") as registry:
        yield registry


@pytest.fixture
def reader(blobs, tmp_path):
    with open_registry(blobs, tmp_path / "reader") as registry:
        yield registry


def create_three_versions(directory, initial_aliases=()):
    blobs = FileSystemStore(directory)
    versions = VersionStore(blobs)
    for value in range(3):
        versions.commit_version("m", build_record(value))
    for alias, version in dict(initial_aliases).items():
        versions.aliases.set_alias("m", alias, version)
    return blobs


def read_state(blobs):
    versions = VersionStore(blobs)
    return versions.read_index("m").live_versions, dict(versions.aliases.read_aliases("m"))


def test_promotion_and_rollback_are_visible_on_the_next_request(writer, reader):
    for version, row_count in [(1, 40), (3, 44), (2, 43), (1, 40)]:
        writer.set_alias("m", "production", version)
        assert reader.get_cached_model("m", "production") is None
        loaded = reader.load_model("m", "production")
        assert loaded.version == reader.versions.resolve_alias("m", "production") == version
        assert len(reader.read_record("m", "production")[1].arrays["y"]) == row_count
        assert reader.get_manifest("m", "production")[0] == loaded.handle
        assert reader.get_cached_model("m", "production") is loaded
    assert reader.load_model("m", None).version == 3
    writer.delete_alias("m", "production")
    assert reader.get_cached_model("m", "production") is None
    with pytest.raises(NotFound, match='no alias "production"'):
        reader.load_model("m", "production")


def test_aliases_are_listed_in_order_and_are_case_sensitive(writer, reader):
    assert reader.list_aliases("m") == {}
    for alias, version in [("b", 1), ("a", 2), ("B", 3), ("b", 2)]:
        writer.set_alias("m", alias, version)
    assert list(reader.list_aliases("m").items()) == [("B", 3), ("a", 2), ("b", 2)]


def test_aliased_version_cannot_be_deleted_alone(writer, reader):
    writer.set_alias("m", "production", 2)
    for version in (2, "production"):
        with pytest.raises(Conflict, match='has an alias: "production"'):
            reader.delete_model("m", version)
    reader.delete_model("m", 1)
    writer.set_alias("m", "production", 3)
    writer.set_alias("m", "production", 2)
    writer.set_alias("m", "production", 3)
    reader.delete_model("m", 2)
    with pytest.raises(NotFound, match="no version 2"):
        writer.set_alias("m", "production", 2)
    assert reader.list_aliases("m") == {"production": 3}


def test_deleting_the_model_deletes_its_aliases(writer, reader, blobs):
    writer.set_alias("m", "production", 1)
    reader.load_model("m", "production")
    writer.delete_model("m", None)
    assert count_stored_bytes(blobs) == 0
    assert reader.get_cached_model("m", "production") is None
    with pytest.raises(NotFound, match='no model "m"'):
        reader.list_aliases("m")
    writer.versions.commit_version("m", build_record(0))
    assert reader.list_aliases("m") == {}
    writer.set_alias("m", "staging", 4)
    assert reader.list_aliases("m") == {"staging": 4}


def test_errors_name_the_missing_model_version_or_alias(writer, monkeypatch):
    writer.set_alias("m", "production", 1)
    with pytest.raises(NotFound, match='Did you mean "production"'):
        writer.versions.resolve_alias("m", "prodution")
    with pytest.raises(NotFound, match='no alias "staging"'):
        writer.delete_alias("m", "staging")
    with pytest.raises(NotFound, match='no model "absent"'):
        writer.set_alias("absent", "production", 1)
    for version in (-1, 0, 4, 10**30):
        with pytest.raises(NotFound, match=f"no version {version}"):
            writer.set_alias("m", "production", version)
    for alias in ("", "3", "3a", "a/b", "a@b", "a\n", "é", "a" * 101):
        with pytest.raises(InvalidInput, match="must begin with a letter"):
            writer.set_alias("m", alias, 1)
    monkeypatch.setattr(aliases, "MAX_ALIASES", 1)
    with pytest.raises(TooLarge, match="which is the limit"):
        writer.set_alias("m", "staging", 1)
    writer.set_alias("m", "production", 2)
    assert writer.list_aliases("m") == {"production": 2}


def test_concurrent_changes_of_different_aliases_are_all_applied(writer, blobs):
    expected = {f"alias{i}": 1 + i % 3 for i in range(6)}
    with ThreadPoolExecutor(3) as pool:
        for alias, version in expected.items():
            pool.submit(VersionStore(blobs).aliases.set_alias, "m", alias, version)
    assert writer.list_aliases("m") == expected


def test_concurrent_alias_and_deletion_never_both_succeed(blobs):
    VersionStore(blobs).commit_version("m", build_record(0))
    with ThreadPoolExecutor(2) as pool:
        for _ in range(5):
            version = VersionStore(blobs).commit_version("m", build_record(0))[0].version
            futures = [
                pool.submit(VersionStore(blobs).delete_versions, "m", version),
                pool.submit(VersionStore(blobs).aliases.set_alias, "m", "production", version),
            ]
            is_deleted, is_aliased = (not f.exception() and f.result() for f in futures)
            live_versions, table = read_state(blobs)
            assert is_deleted != is_aliased
            assert (version in live_versions) == (version in table.values()) == is_aliased


def recreate_model(versions):
    versions.delete_versions("m", None)
    version = versions.commit_version("m", build_record(0))[0].version
    return versions.aliases.set_alias("m", "c", version)


def move_alias_and_delete_version(versions):
    return versions.aliases.set_alias("m", "a", 3) and versions.delete_versions("m", 1)


ACTIONS = {
    "set": lambda versions: versions.aliases.set_alias("m", "a", 2),
    "set_other": lambda versions: versions.aliases.set_alias("m", "b", 3),
    "unset": lambda versions: versions.aliases.delete_alias("m", "a"),
    "delete": lambda versions: versions.delete_versions("m", 2),
    "clear": lambda versions: versions.delete_versions("m", None),
    "recreate": recreate_model,
}


def run_action(blobs, action):
    """Return whether it succeeded."""
    with suppress(Conflict):
        return ACTIONS[action](VersionStore(blobs))
    return False


@pytest.mark.parametrize("initial_aliases", [{}, {"a": 1}])
@pytest.mark.parametrize("second", ACTIONS)
@pytest.mark.parametrize("first", ["set", "unset", "delete"])
def test_interleaved_writes_are_serialisable(tmp_path, first, second, initial_aliases):
    serial_states = []
    for i, order in enumerate([(first, second), (second, first)]):
        blobs = create_three_versions(tmp_path / f"order{i}", initial_aliases)
        for action in order:
            run_action(blobs, action)
        serial_states.append(read_state(blobs))
    for step in itertools.count():
        blobs, results = create_three_versions(tmp_path / str(step), initial_aliases), {}
        interrupted = InterruptedStore(
            blobs, step, lambda b=blobs, r=results: r.update({second: run_action(b, second)})
        )
        results[first] = run_action(interrupted, first)
        if not interrupted.was_interrupted:
            break
        live_versions, table = state = read_state(blobs)
        assert state in serial_states, step
        assert set(table.values()) <= set(live_versions)
        if {first, second} == {"set", "delete"}:
            assert results == {"set": 2 in live_versions, "delete": 2 not in live_versions}, step


class SteppedAction:
    """Runs an action in a thread that pauses before the blob operation number `step`."""

    def __init__(self, pool, blobs, action, step):
        self._paused, self._resumed = threading.Event(), threading.Event()
        self.store = InterruptedStore(blobs, step, self._wait_until_resumed)
        self._future = pool.submit(run_action, self.store, action)
        self._future.add_done_callback(lambda _: self._paused.set())
        self._paused.wait()

    def run_to_end(self):
        self._resumed.set()
        return self._future.result()

    def _wait_until_resumed(self):
        self._paused.set()
        self._resumed.wait()


@pytest.mark.parametrize("initial_aliases", [{}, {"a": 1}])
def test_alias_overlapping_a_deletion_never_dangles(tmp_path, initial_aliases):
    """`set` pauses, the deletion runs and pauses, `set` finishes, and then the deletion does."""
    with ThreadPoolExecutor(2) as pool:
        for set_step in itertools.count():
            for delete_step in itertools.count():
                directory = tmp_path / f"{set_step}-{delete_step}"
                blobs = create_three_versions(directory, initial_aliases)
                setter = SteppedAction(pool, blobs, "set", set_step)
                deleter = SteppedAction(pool, blobs, "delete", delete_step)
                is_paused = deleter.store.was_interrupted
                is_aliased, is_deleted = setter.run_to_end(), deleter.run_to_end()
                live_versions, table = read_state(blobs)
                assert is_aliased != is_deleted, directory.name
                assert (2 in live_versions) == (table.get("a") == 2) == is_aliased
                if not is_paused:
                    break
            if not setter.store.was_interrupted:
                break


@pytest.mark.parametrize("action", ["set", "unset", "delete", "clear"])
def test_writes_are_atomic_under_a_crash_at_any_step(tmp_path, action):
    blobs = create_three_versions(tmp_path / "complete", {"a": 1})
    valid_states = [read_state(blobs), run_action(blobs, action) and read_state(blobs)]
    for step in itertools.count():
        blobs = create_three_versions(tmp_path / str(step), {"a": 1})
        interrupted = InterruptedStore(blobs, step, raise_system_exit)
        with suppress(SystemExit):
            run_action(interrupted, action)
        assert read_state(blobs) in valid_states, step
        run_action(blobs, action)
        assert read_state(blobs) == valid_states[1], step
        if not interrupted.was_interrupted:
            break


def test_resolve_follows_an_alias_that_moves_while_its_old_version_is_deleted(tmp_path):
    for step in itertools.count():
        blobs = create_three_versions(tmp_path / str(step), {"a": 1})
        interrupted = InterruptedStore(
            blobs, step, lambda blobs=blobs: move_alias_and_delete_version(VersionStore(blobs))
        )
        with open_registry(interrupted, tmp_path / "factors") as registry:
            handle, record = registry.read_record("m", "a")
        assert (handle.version, *record.arrays["y"]) in [(1, 0), (3, 2)], step
        if not interrupted.was_interrupted:
            break


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(["train", "set", "set", "unset", "delete", "delete", "clear"]),
            st.integers(0, 1),
            st.sampled_from("ab"),
            st.integers(1, 5),
        ),
        max_size=14,
    )
)
def test_any_history_matches_a_dictionary(tmp_path_factory, steps):
    directory = tmp_path_factory.mktemp("store")
    blobs = create_three_versions(directory)
    live_versions, expected = {1, 2, 3}, {}
    with open_registry(blobs, directory) as one, open_registry(blobs, directory) as two:
        for action, process_index, alias, version in steps:
            registry = (one, two)[process_index]
            with suppress(NotFound, Conflict):
                if action == "train":
                    handle, _, _ = registry.versions.commit_version("m", build_record(0))
                    live_versions.add(handle.version)
                elif action == "set":
                    expected |= {alias: version} if version in live_versions else {}
                    registry.set_alias("m", alias, version)
                elif action == "unset":
                    expected.pop(alias, None)
                    registry.delete_alias("m", alias)
                elif action == "delete":
                    live_versions -= {version} - set(expected.values())
                    registry.delete_model("m", version)
                else:
                    live_versions, expected = set(), {}
                    registry.delete_model("m", None)
            for registry in (one, two):
                assert registry.versions.aliases.read_aliases("m") == expected
                assert set(registry.versions.read_index("m").live_versions) == live_versions
                for name, number in expected.items():
                    assert registry.versions.resolve_version("m", name).version == number


def test_cached_resolve_needs_three_etag_lookups(tmp_path):
    blobs = mock.Mock(wraps=create_three_versions(tmp_path, {"production": 2}))
    versions = VersionStore(blobs)
    handle = versions.resolve_version("m", "production")
    blobs.reset_mock()
    assert versions.get_cached_handle("m", "production") == handle
    assert [call[0] for call in blobs.method_calls] == ["get_etag"] * 3


def test_version_of_a_model_with_aliases_can_be_deleted_on_a_full_disk(tmp_path, monkeypatch):
    blobs = create_three_versions(tmp_path, {"production": 2})
    simulate_full_disk(monkeypatch)
    assert VersionStore(blobs).delete_versions("m", 1)
    with pytest.raises(GPServeError, match="disk is full"):
        VersionStore(blobs).aliases.set_alias("m", "production", 3)
    assert read_state(blobs) == ([2, 3], {"production": 2})


def test_damaged_table_is_reported_until_an_alias_is_set_again(tmp_path):
    versions = VersionStore(create_three_versions(tmp_path, {"production": 2}))
    versions.resolve_alias("m", "production")
    max(tmp_path.rglob("*.aliases")).write_bytes(b"")
    with pytest.raises(Damaged, match="set each alias again"):
        versions.resolve_version("m", "production")
    with pytest.raises(Damaged):
        versions.delete_versions("m", 2)
    assert versions.resolve_version("m", None).version == 3
    versions.aliases.set_alias("m", "production", 2)
    assert versions.resolve_alias("m", "production") == 2


def test_aliased_version_stays_loaded_when_it_is_no_longer_the_latest(writer):
    writer.set_alias("m", "production", 3)
    loaded = writer.load_model("m", None)
    assert writer.load_model("m", "production") is loaded
    writer.save_model("m", writer.read_record("m", 3)[1], loaded.model)
    assert writer.get_cached_model("m", "production") is loaded
