"""Runs the examples in docs/client.md and docs/cli.md."""

import os
import subprocess
import sys

from tests.documentation import extract_examples, run_python_examples


def test_client_examples_run(server, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run_python_examples("client.md", server)
    assert "has 3 values" in capsys.readouterr().out


def test_command_line_examples_run(server, tmp_path):
    script = 'gpserve() { "$PYTHON" -m gpserve "$@"; }\n' + extract_examples("cli.md", "sh")
    environment = os.environ | {"GPSERVE_URL": server.url, "PYTHON": sys.executable}
    process = subprocess.run(
        ["bash", "-ec", script], cwd=tmp_path, env=environment, capture_output=True
    )
    assert process.returncode == 0, process.stderr
    assert (tmp_path / "samples.parquet").exists()
