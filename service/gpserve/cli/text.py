"""Escaping of text for a terminal, which would interpret the control characters in it."""

import re
import sys

# C0 and C1 controls other than tab and newline, and the bidirectional overrides and isolates.
_CONTROL_CHARACTER = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def escape_control_characters(text: str) -> str:
    r"""Replace each control character with \uXXXX, so that JSON output stays valid."""
    return _CONTROL_CHARACTER.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def escape_to_one_line(text: str) -> str:
    return escape_control_characters(text).replace("\n", "\\n").replace("\t", "\\t")


def print_diagnostic(message: str) -> None:
    """Print to standard error, which keeps standard output for the result."""
    print(escape_to_one_line(message), file=sys.stderr)
