"""Models through the service: stored, shared between workers, damaged, exported and deleted."""

import asyncio
import errno
import os

import numpy as np
import pytest

from gpserve.errors import Damaged, InvalidInput, NotFound, StorageFull, TooLarge
from gpserve.operations.request import IdempotencyKey, ModelReference
from gpserve.operations.service import Service
from gpserve.schemas.catalog import ListOptions, VersionOptions
from gpserve.settings import Settings
from gpserve.store.factor_cache import MAX_CACHED_VERSIONS
from gpserve.store.packing import pack_record, unpack_record
from tests.engines import start_s3_server
from tests.operations.sample_requests import (
    assert_reference_mean,
    build_append,
    build_import,
    build_prediction,
    build_training,
    compute_reference_mean,
    generate_data,
    read_sorted_targets,
)

pytestmark = pytest.mark.anyio


def list_files(tmp_path, pattern="*"):
    return [path for path in (tmp_path / "store").rglob(pattern) if path.is_file()]


async def run_and_stop(tmp_path, *operations):
    """Stopping waits for the factors to be written."""
    async with Service(Settings(store=tmp_path / "store")) as service:
        return [await service.run_operation(*operation) for operation in operations][-1]


async def test_a_restart_changes_no_result(tmp_path):
    before = await run_and_stop(tmp_path, build_training(), build_append(1), build_prediction())
    after = await run_and_stop(tmp_path, build_prediction())
    assert before["mean"] == pytest.approx(
        compute_reference_mean(generate_data(30), generate_data(1, 1)), abs=1e-8
    )
    assert all(np.array_equal(before[key], after[key]) for key in before)


async def test_every_worker_serves_a_change_on_its_next_request(start_service):
    worker_a, worker_b = await start_service(), await start_service()
    await worker_a.run_operation(*build_training())
    assert (await worker_b.run_operation(*build_prediction()))["version"] == 1
    await worker_a.run_operation(*build_training(seed=1))
    await assert_reference_mean(worker_b, generate_data(30, 1))
    await assert_reference_mean(worker_b, generate_data(30), name="m@1")
    await worker_a.delete_model(ModelReference("m", 2))
    assert (await worker_b.get_summary(ModelReference("m")))["version"] == 1
    await worker_a.delete_model(ModelReference("m"))
    for name in ("m", "m@1"):
        with pytest.raises(NotFound):
            await worker_b.run_operation(*build_prediction(name))
    assert (await worker_b.run_operation(*build_training()))["version"] == 3


async def assert_concurrent_appends(worker_a, worker_b):
    await worker_a.run_operation(*build_training())
    appends = [
        (worker_a, worker_b)[seed % 2].run_operation(*build_append(seed)) for seed in range(1, 9)
    ]
    assert sorted(s["version"] for s in await asyncio.gather(*appends)) == list(range(2, 10))
    tables = [generate_data(30), *(generate_data(1, seed) for seed in range(1, 9))]
    for service in (worker_a, worker_b):
        assert await read_sorted_targets(service) == sorted(np.concatenate([y for _, y in tables]))
        await assert_reference_mean(service, *tables)


async def test_concurrent_appends_lose_no_row_between_workers(start_service):
    await assert_concurrent_appends(await start_service(), await start_service())


async def test_concurrent_appends_lose_no_row_between_replicas(tmp_path):
    with start_s3_server() as new_store:
        store = new_store()
        worker_a, worker_b = (
            Service(Settings(store=store, cache_dir=tmp_path / name)) for name in "ab"
        )
        async with worker_a, worker_b:
            await assert_concurrent_appends(worker_a, worker_b)


async def test_appends_retain_few_factors_and_deletion_removes_all_files(tmp_path, start_service):
    await run_and_stop(tmp_path, build_training(), *map(build_append, range(1, 12)))
    assert 1 <= len(list_files(tmp_path, "*.joblib")) <= MAX_CACHED_VERSIONS
    service = await start_service()
    await assert_reference_mean(service, generate_data(30), name="m@1")
    await service.delete_model(ModelReference("m"))
    assert sum(path.stat().st_size for path in list_files(tmp_path)) == 0
    assert service.get_gauges()["cache_bytes"] == 0


@pytest.mark.parametrize(
    "damage", [lambda b: b[: len(b) // 2], lambda b: b[:999] + bytes([b[999] ^ 1]) + b[1000:]]
)
async def test_a_damaged_factor_is_rebuilt(tmp_path, damage):
    await run_and_stop(tmp_path, build_training())
    (path,) = list_files(tmp_path, "*.joblib")
    damaged = damage(path.read_bytes())
    path.write_bytes(damaged)
    result = await run_and_stop(tmp_path, build_prediction())
    assert result["mean"] == pytest.approx(compute_reference_mean(generate_data(30)), abs=1e-8)
    assert path.read_bytes() != damaged


async def test_a_damaged_record_is_reported_while_others_serve_and_list(tmp_path, service):
    for name in ("corrupt", "intact"):
        await service.run_operation(*build_training(name))
    min(list_files(tmp_path, "*.record")).write_bytes(b"GPSERVE\n")
    with pytest.raises(Damaged, match='"corrupt" is damaged'):
        await service.run_operation(*build_prediction("corrupt"))
    damaged, intact = (await service.list_models(ListOptions())).models
    assert ("checksum" in damaged.error, intact.error, intact.rows) == (True, None, 30)
    assert (await service.run_operation(*build_prediction("intact")))["version"] == 1
    assert (await service.run_operation(*build_training("corrupt")))["version"] == 2


async def test_a_full_disk_fails_the_write_and_nothing_else(service, monkeypatch):
    def fail_with_enospc(descriptor):
        if os.path.isfile(descriptor) and os.fstat(descriptor).st_size:  # noqa: PTH113
            raise OSError(errno.ENOSPC, "No space left on device")

    for name in ("m", "other"):
        await service.run_operation(*build_training(name))
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fail_with_enospc)
        for operation in (build_training(seed=1), build_append(1)):
            with pytest.raises(StorageFull):
                await service.run_operation(*operation)
        await assert_reference_mean(service, generate_data(30))
        await service.delete_model(ModelReference("other"), IdempotencyKey("key", "the request"))
    assert (await service.run_operation(*build_append(1)))["version"] == 2
    assert await service.list_names() == ["m"]


async def test_listings_are_paginated_and_case_sensitive(service):
    for name in ("b", "B", "a", "a", "a", "deleted"):
        await service.run_operation(*build_training(name))
    await service.delete_model(ModelReference("deleted"))
    first = await service.list_models(ListOptions(limit=2))
    second = await service.list_models(ListOptions(limit=2, after=first.next))
    listed = [(entry.name, entry.version) for entry in first.models + second.models]
    assert (listed, second.next) == ([("B", 1), ("a", 3), ("b", 1)], None)
    page = await service.list_versions("a", VersionOptions(limit=1, after=1))
    assert ([entry.version for entry in page.versions], page.next, page.version) == ([2], 2, 3)


async def test_the_cache_is_bounded_in_bytes(start_service):
    service = await start_service(cache_bytes=300_000)
    for seed in range(6):
        await service.run_operation(*build_training(f"m{seed}", 100, seed))
    for seed in range(6):
        await assert_reference_mean(service, generate_data(100, seed), name=f"m{seed}")
        assert 0 < service.get_gauges()["cache_bytes"] <= 300_000


async def test_the_cache_counts_imputers_once_a_query_has_fitted_them(service):
    await service.run_operation(*build_training(row_count=200))
    await service.run_operation(*build_prediction())
    before = service.get_gauges()["cache_bytes"]
    await service.run_operation(*build_prediction(X=[[0.5, None]]))
    imputer_bytes = (await service.load_model(ModelReference("m"))).model.imputer.nbytes
    assert service.get_gauges()["cache_bytes"] - before == imputer_bytes > 0


async def test_a_deleted_model_is_not_suggested(service):
    for name in ("pump-1", "pump-old"):
        await service.run_operation(*build_training(name))
    await service.delete_model(ModelReference("pump-1"))
    with pytest.raises(NotFound, match='Did you mean "pump-old"'):
        await service.run_operation(*build_prediction("pump-2"))


async def test_a_write_with_an_idempotency_key_is_applied_once(start_service):
    worker_a, worker_b = await start_service(), await start_service()
    first, second = await asyncio.gather(
        *(s.run_operation(*build_training(None, key="a")) for s in (worker_a, worker_b))
    )
    assert first == second
    name = first["name"]
    await asyncio.gather(
        *(
            s.run_operation(*build_append(1, name=name, key="b"))
            for s in (worker_a, worker_b, worker_a)
        )
    )
    assert await worker_a.list_version_numbers(name) == [1, 2]
    assert len(await read_sorted_targets(worker_b, name)) == 31
    await worker_a.delete_model(ModelReference(name), IdempotencyKey("c", "the request"))
    await worker_a.run_operation(*build_training(name))
    await worker_b.delete_model(ModelReference(name), IdempotencyKey("c", "the request"))
    assert await worker_b.list_version_numbers(name) == [3]


async def test_an_export_contains_the_complete_model(service):
    await service.run_operation(*build_training())
    await service.run_operation(*build_append(1, row_count=3))
    version, file = await service.export_model(ModelReference("m"))
    await service.delete_model(ModelReference("m"))
    assert (version, (await service.run_operation(*build_import(file)))["rows"]) == (2, 33)
    await assert_reference_mean(service, generate_data(30), generate_data(3, 1), name="copy")


async def test_an_import_is_checked_like_any_input(service):
    await service.run_operation(*build_training())
    _, file = await service.export_model(ModelReference("m"))
    record = unpack_record(file)
    document, arrays = record.document, record.arrays
    invalid_files = [
        *(pack_record(document | {key: "invalid"}, arrays) for key in document),
        *(
            pack_record(document, arrays | {key: np.full_like(arrays[key], np.inf)})
            for key in ("X", "y")
        ),
        pack_record(document, arrays | {"X": arrays["X"][:5]}),
        pack_record(document, arrays | {"X": np.empty((10**12, 0))}),
        pack_record(document, {}),
        pack_record({}, arrays),
    ]
    for invalid in [b"", b"a,b\n1,2\n", file[:-1], *map(b"".join, invalid_files)]:
        with pytest.raises((InvalidInput, TooLarge)):
            await service.run_operation(*build_import(invalid))
    assert await service.list_names() == ["m"]


def select_replacement_notes(summary):
    return [note for note in summary["notes"] if note.startswith("Callers of")]


async def test_appending_to_an_old_version_notes_the_omitted_rows(service):
    await service.run_operation(*build_training())
    for operation in (build_append(1, 5, "m@1"), build_append(2, 5)):
        assert not select_replacement_notes(await service.run_operation(*operation))
    summary = await service.run_operation(*build_append(3, name="m@1", key="a"))
    (note,) = select_replacement_notes(summary)
    assert all(part in note for part in ("version 4", "31 rows", "has 40", '"m@3"'))
    assert await service.run_operation(*build_append(3, name="m@1", key="a")) == summary


@pytest.mark.parametrize(
    ("options", "expected_text"),
    [
        ({"features": ["a", "b"]}, 'from "a", "b", but version 2 predicts "y" from "x1", "x2"'),
        ({"features": ["x2", "x1"]}, 'from "x2", "x1", but'),
        ({"target": "z"}, 'predicts "z"'),
    ],
)
async def test_training_a_name_on_other_columns_notes_the_change(service, options, expected_text):
    for seed in range(2):
        assert not select_replacement_notes(await service.run_operation(*build_training(seed=seed)))
    (note,) = select_replacement_notes(await service.run_operation(*build_training(**options)))
    assert expected_text in note and '"m@2"' in note
