"""The client, the regressor and the command line, in a process that emulates Windows."""

import subprocess
import sys
from pathlib import Path

SCRIPT = """
import sys

from tests.client.windows_emulation import emulate_windows

emulate_windows()
for statement in ("import resource", "import os; os.getuid", "from signal import SIGKILL"):
    try:
        exec(statement, {"__name__": "gpserve.probe"})
    except ImportError, AttributeError:
        continue
    raise AssertionError(f"The emulation allows {statement!r}")

from gpserve import Client, GaussianProcessRegressor
from gpserve.cli import run_command

X, y, store = [[0.0], [1.0], [2.0], [3.0]], [0.0, 2.0, 4.0, 6.0], sys.argv[1]
print(GaussianProcessRegressor().fit(X, y).predict([[1.5]]).round())
with Client.local(store) as client:
    model = client.train(X, y, name="line", progress=lambda *_: None).observe([4.0], [8.0])
    print(model.predict([3.5]).mean.round())
sys.exit(run_command(["delete", "line", "--store", store]))
"""


def test_models_are_fitted_without_posix_modules(tmp_path):
    process = subprocess.run(
        [sys.executable, "-c", SCRIPT, tmp_path / "store"],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert (process.returncode, process.stdout, process.stderr) == (0, "[3.]\n[7.]\n", "")
