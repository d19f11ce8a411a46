"""Model names, and the directory names that they are stored under."""

import re

from gpserve.schemas.base import MODEL_NAME_PATTERN

_MODEL_NAME = re.compile(MODEL_NAME_PATTERN)


def is_valid_model_name(name: str) -> bool:
    """A valid name is a single path component, so its key cannot leave the store."""
    return _MODEL_NAME.fullmatch(name) is not None


def encode_model_name(name: str) -> str:
    """Escape upper case (`Demo` becomes `!demo`), for case-insensitive file systems."""
    return "".join(f"!{letter.lower()}" if letter.isupper() else letter for letter in name)


def decode_model_name(directory_name: str) -> str:
    prefix, *escaped_segments = directory_name.split("!")
    return prefix + "".join(segment.capitalize() for segment in escaped_segments)
