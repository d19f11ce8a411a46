"""Results and records as JSON, with the arrays and schemas that they hold."""

from typing import Any

import orjson
from pydantic import BaseModel

_OPTIONS = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_UTC_Z


def dump_json(value: object) -> bytes:
    return orjson.dumps(value, _convert_unsupported, _OPTIONS)


def _convert_unsupported(value: Any) -> Any:
    if isinstance(value, BaseModel):
        return dict(value)
    return value.tolist()  # an array that is not C-contiguous, or not of numbers
