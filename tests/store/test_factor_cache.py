import numpy as np
import pytest

from gpserve.store.factor_cache import MAX_CACHED_VERSIONS, MIN_MAPPED_BYTES, FactorCache

CHECKSUM = bytes(range(32))


@pytest.fixture
def factors(tmp_path):
    return FactorCache(tmp_path)


def test_factor_is_loaded_only_for_its_record_checksum(factors):
    lower = np.asfortranarray(np.tri(5))
    factors.save_factor("m", 1, CHECKSUM, {"L": lower})
    loaded, _ = factors.load_factor("m", 1, CHECKSUM)
    assert np.array_equal(loaded["L"], lower)
    assert loaded["L"].flags.f_contiguous
    assert factors.load_factor("m", 1, bytes(32)) == (None, None)
    assert factors.load_factor("m", 2, CHECKSUM) == (None, None)


def test_damaged_factor_is_never_unpickled(factors, tmp_path, monkeypatch):
    factors.save_factor("m", 1, CHECKSUM, {"L": np.ones(3)})
    (path,) = tmp_path.rglob("*.joblib")
    data = path.read_bytes()
    monkeypatch.setattr("joblib.load", lambda *_, **__: pytest.fail("joblib.load was called"))
    for i in range(0, len(data), 3):
        for damaged in (data[:i], data[:i] + bytes([data[i] ^ 1]) + data[i + 1 :]):
            path.write_bytes(damaged)
            assert factors.load_factor("m", 1, CHECKSUM) == (None, None)


def test_large_factor_is_memory_mapped_and_modification_is_detected(factors, tmp_path):
    factors.save_factor("m", 1, CHECKSUM, {"L": np.ones(MIN_MAPPED_BYTES // 8)})
    loaded, mapped_file = factors.load_factor("m", 1, CHECKSUM)
    assert isinstance(loaded["L"].base, np.memmap)
    assert mapped_file.is_unmodified()
    with next(tmp_path.rglob("*.joblib")).open("r+b") as file:
        file.truncate(100)
    assert not mapped_file.is_unmodified()


def test_only_latest_and_aliased_versions_keep_their_factors(factors, tmp_path):
    for version in range(1, 13):
        factors.save_factor("m", version, CHECKSUM, {"L": np.ones(3)}, aliased_versions={2})
    cached_versions = sorted(int(path.stem) for path in (tmp_path / "m").iterdir())
    assert cached_versions == [2, *range(13 - MAX_CACHED_VERSIONS, 13)]
