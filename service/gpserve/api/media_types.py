"""Media types: recognising that of a request's body, and choosing that of its response."""

import re
from functools import lru_cache

from python_multipart.multipart import parse_options_header

from gpserve.errors import UnsupportedMedia
from gpserve.tables import CSV, PARQUET, TSV, XLSX

JSON = "application/json"
BINARY = "application/octet-stream"
FORM = "multipart/form-data"
NPZ = "application/x-npz"

UPLOAD_HINT = (
    f'Send "Content-Type: {JSON}", or for a file {CSV}, {TSV}, {PARQUET} or {XLSX}. '
    "With curl, send a file by --data-binary @FILE or -F file=@FILE."
)
TYPES_BY_SUFFIX = {".csv": CSV, ".tsv": TSV, ".parquet": PARQUET, ".xlsx": XLSX}

# The formats that tables are both read and written in, under each name that is in use.
_TABLE_TYPES = {
    CSV: CSV,
    "application/csv": CSV,
    TSV: TSV,
    "text/tsv": TSV,
    PARQUET: PARQUET,
    "application/parquet": PARQUET,
    "application/x-parquet": PARQUET,
}
_REQUEST_TYPES = {JSON: JSON, **_TABLE_TYPES, XLSX: XLSX}
# In the server's order of preference.
_RESPONSE_TYPES = {JSON: JSON, **_TABLE_TYPES, NPZ: NPZ}
# What clients send when the user gave no type. curl's default is the URL-encoded form.
_UNSPECIFIC_TYPES = ("", "application/x-www-form-urlencoded", "text/plain", BINARY)
_JSON_PREFIX = re.compile(rb'(\xef\xbb\xbf)?\s*(\{|\[\s*[-\d\[{"]|$)')


@lru_cache(maxsize=64)
def parse_content_type(header: bytes) -> tuple[str, str]:
    """The media type in lower case, and the charset. Either may be empty."""
    media_type, parameters = parse_options_header(header)
    return media_type.decode("latin-1").lower(), parameters.get(b"charset", b"").decode("latin-1")


def detect_body_type(data: bytes, declared_type: str) -> str:
    """JSON or a file format, from the first bytes if `declared_type` does not say which."""
    if media_type := _REQUEST_TYPES.get(declared_type):
        return media_type
    if declared_type not in _UNSPECIFIC_TYPES:
        raise UnsupportedMedia(
            f"The body is {declared_type[:100]}, which is not supported. {UPLOAD_HINT}"
        )
    if _JSON_PREFIX.match(data):
        return JSON
    if data.startswith(b"PAR1"):
        return PARQUET
    if data.startswith(b"PK\x03\x04"):
        return XLSX
    if b"\n" not in data and b"\r" not in data and declared_type != BINARY:
        raise UnsupportedMedia(_describe_single_line(data))
    return CSV


def _describe_single_line(data: bytes) -> str:
    """Why a body of one line is neither JSON nor a table, and what to send instead."""
    if data.lower().endswith(tuple(suffix.encode() for suffix in TYPES_BY_SUFFIX)):
        return "The body is a file's name, not its content. With curl, write --data-binary @FILE."
    if data.startswith(b"'{"):
        return (
            "The body is JSON inside single quotes, which Windows' cmd does not remove. Save the "
            "JSON in a file, and send it by --data-binary @FILE."
        )
    return f"The body is not JSON, and has no line breaks, which curl's -d strips. {UPLOAD_HINT}"


@lru_cache(maxsize=64)
def negotiate_response_type(accept: bytes) -> str:
    """The type with the highest quality in `accept` (RFC 9110, 12.5.1); JSON if none is accepted.

    A type's quality is that of the most specific range that matches it. Ties go to the more
    specific range, then to the range that is listed first.
    """
    ranges: dict[str, tuple[float, int]] = {}
    for index, item in enumerate(accept.lower().split(b",")):
        name, parameters = parse_options_header(item.strip())
        try:
            quality = float(parameters.get(b"q", 1))
        except ValueError:
            continue
        media_range = name.decode("latin-1")
        ranges.setdefault(_RESPONSE_TYPES.get(media_range, media_range), (quality, index))

    def rank_type(media_type: str) -> tuple[float, int, int]:
        patterns = (media_type, media_type.partition("/")[0] + "/*", "*/*")
        for generality, pattern in enumerate(patterns):
            if pattern in ranges:
                quality, index = ranges[pattern]
                return quality, -generality, -index
        return 0, 0, 0

    best_type = max(_RESPONSE_TYPES.values(), key=rank_type)
    return best_type if rank_type(best_type)[0] > 0 else JSON
