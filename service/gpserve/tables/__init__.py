"""Tables from JSON and from files, and the parsing of their cells."""

from gpserve.tables.documents import from_json
from gpserve.tables.files import CSV, MEDIA_TYPES, PARQUET, TSV, XLSX, read_file, write_file
from gpserve.tables.table import Table, from_array

__all__ = [
    "CSV",
    "MEDIA_TYPES",
    "PARQUET",
    "TSV",
    "XLSX",
    "Table",
    "from_array",
    "from_json",
    "read_file",
    "write_file",
]
