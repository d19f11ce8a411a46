"""The responses that report an error, or good health."""

from typing import Literal

from gpserve.schemas.base import Schema, build_example_config


class Problem(Schema):
    """An error, as in RFC 9457."""

    model_config = build_example_config(
        type="/problems/invalid-input",
        title="Invalid input",
        status=422,
        detail='Unknown key "kernal". Did you mean "kernel"?',
    )

    type: str
    """Identifies the kind of problem. It cannot be dereferenced."""
    title: str
    status: int
    detail: str
    """The field, the value, the rule and the remedy."""


class Health(Schema):
    model_config = build_example_config(status="ok")

    status: Literal["ok"]
