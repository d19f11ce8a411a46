import asyncio
import shutil

import numpy as np
import orjson
import pytest

from gpserve.model.record import FORMAT
from gpserve.operations.service import Service
from gpserve.settings import Settings
from tests.store.stored_models import TEST_DIRECTORY, build_kinds, predict_stored

FIXTURES = sorted(TEST_DIRECTORY.glob("format-*/*.json"))


def test_every_format_has_fixtures_and_the_current_one_has_every_kind():
    assert {path.parent.name for path in FIXTURES} == {f"format-{n + 1}" for n in range(FORMAT)}
    current = {path.stem for path in FIXTURES if path.parent.name == f"format-{FORMAT}"}
    assert current == set(build_kinds(3, 0))


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_stored_model_reproduces_its_recorded_predictions(tmp_path, path):
    async def predict(X):
        async with Service(Settings(store=tmp_path)) as service:
            return await predict_stored(service, path.stem, X)

    shutil.copytree(path.parent / "models", tmp_path / "models")
    stored = orjson.loads(path.read_bytes())
    actual, expected = asyncio.run(predict(stored["X"])), stored["answer"]
    assert actual["version"] == expected["version"]
    for output in ("mean", "variance", "latent_variance", "lower", "upper"):
        np.testing.assert_allclose(actual[output], expected[output], rtol=1e-6, atol=1e-9)
