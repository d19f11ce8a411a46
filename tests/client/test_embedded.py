"""The in-process service."""

import asyncio
import gc
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from numpy.testing import assert_allclose

from gpserve import Client, errors
from tests.polling import wait_until

SCRIPT = """
import sys
from gpserve import Client
assert not {"fastapi", "numba", "scipy", "polars", "sklearn", "gpserve.api"} & set(sys.modules)
print("once")
client = Client.local()
print(client.train([0, 1, 2], [1, 1, 1], kernel="se").predict([1]).mean.round())
"""


def test_script_needs_no_main_guard_and_leaves_no_files(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    environment = os.environ | {"TMPDIR": str(tmp_path), "GPSERVE_API_KEY": "elsewhere"}
    process = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert (process.stdout, process.stderr, process.returncode) == ("once\n[1.]\n", "", 0)
    assert [path.name for path in tmp_path.iterdir()] == ["script.py"]


def test_client_works_in_event_loop_and_from_threads(tmp_path, training_data):
    async def train_concurrently():
        with Client.local(tmp_path) as client, ThreadPoolExecutor(3) as pool:
            models = pool.map(
                lambda _: client.train(*training_data, name="m", kernel="se"), range(3)
            )
            return [model.predict(training_data[0]) for model in models]

    predictions = asyncio.run(train_concurrently())
    assert sorted(prediction.version for prediction in predictions) == [1, 2, 3]
    with Client.local(tmp_path) as client:
        assert_allclose(client.model("m").predict(training_data[0]).mean, predictions[0].mean)


def test_temporary_store_is_removed_with_its_client(tmp_path, monkeypatch, training_data):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with Client.local(max_rows=10) as client, pytest.raises(errors.TooLarge):
        client.train(*training_data)
    assert not any(tmp_path.iterdir())
    model = Client.local().train(*training_data, kernel="se")
    gc.collect()
    assert model.predict(training_data[0]).version == 1
    del model
    gc.collect()
    wait_until(lambda: not any(tmp_path.iterdir()))


def test_unusable_store_raises_error(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(errors.GPServeError):
        Client.local(tmp_path / "file")


@pytest.mark.parametrize("setting", [{"max_row": 1}, {"api_key": "k"}, {"workers": 4}, {"port": 1}])
def test_setting_that_cannot_apply_is_rejected(setting):
    with pytest.raises(TypeError, match=next(iter(setting))):
        Client.local(**setting)
