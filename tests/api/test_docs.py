"""Runs the examples in the README and in the pages on the HTTP API."""

import re
import subprocess
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"
CURL = 'curl() { command curl --silent --show-error --fail-with-body --noproxy "*" "$@"; }\n'


@pytest.mark.parametrize(
    "page",
    [
        "../README.md",
        "api.md",
        "modelling.md",
        "protocols.md",
        "tables.md",
        "maps.md",
        "validation.md",
    ],
)
def test_documented_examples_run(server, tmp_path, page):
    text = (DOCS / page).read_text().replace("127.0.0.1:8000", server.url.removeprefix("http://"))
    examples = re.findall(r"^```(sh|python)\n(.*?)^```", text, re.M | re.S)
    assert examples
    (tmp_path / "examples").symlink_to(DOCS.parent / "examples")
    for language, code in examples:
        if language == "python":
            exec(code, {})
        else:
            run = subprocess.run(["bash", "-ec", CURL + code], cwd=tmp_path, capture_output=True)
            assert run.returncode == 0, (code, run.stdout, run.stderr)
