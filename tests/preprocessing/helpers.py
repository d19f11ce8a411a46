"""Encoding of tables that are given as JSON values or as CSV text."""

from gpserve.preprocessing.encoding_inference import infer_encoding
from gpserve.preprocessing.stored_encoding import (
    StoredEncoding,
    from_stored_encoding,
    to_stored_encoding,
)
from gpserve.schemas.files import FileOptions
from gpserve.schemas.training import TrainOptions
from gpserve.tables import CSV, from_json, read_file


def build_table(value, field="X"):
    if isinstance(value, str):
        return read_file(value.encode(), CSV, FileOptions())
    return from_json(value, field)


def infer_json_encoding(X, y=None, **options):
    notes = []
    y = None if y is None else build_table(y, "y")
    return *infer_encoding(build_table(X), y, TrainOptions(**options), notes), notes


def encode_query(encoding, X, notes=None):
    return encoding.encode_table(build_table(X), [] if notes is None else notes)


def reload_encoding(encoding):
    document = to_stored_encoding(encoding).model_dump_json(exclude_none=True)
    return from_stored_encoding(StoredEncoding.model_validate_json(document))
