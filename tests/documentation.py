"""Runs the code examples in docs/."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def extract_examples(page, language):
    """The code blocks of `page` in `language`, joined into one script."""
    blocks = re.findall(rf"^```{language}\n(.*?)^```", (DOCS / page).read_text(), re.M | re.S)
    assert blocks
    return "\n".join(blocks)


def run_python_examples(page, server):
    """Run the Python blocks of `page` against `server`, and return their global variables."""
    variables = {}
    exec(extract_examples(page, "python").replace("http://127.0.0.1:8000", server.url), variables)
    return variables
