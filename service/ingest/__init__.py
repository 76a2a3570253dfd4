"""Parses an uploaded file into a typed table, and new rows into the inputs of a fitted model."""

from service.ingest.limits import IngestLimits, TooLarge
from service.ingest.new_rows import (
    NewRows,
    load_read_as,
    normalize_rows,
    read_dataset_rows,
    read_new_file,
    read_rows,
)
from service.ingest.options import FileOptions, ReadAs, ReadOptions, get_codec_name
from service.ingest.reader import ParsedFile, read_table

__all__ = [
    "FileOptions",
    "IngestLimits",
    "NewRows",
    "ParsedFile",
    "ReadAs",
    "ReadOptions",
    "TooLarge",
    "get_codec_name",
    "load_read_as",
    "normalize_rows",
    "read_dataset_rows",
    "read_new_file",
    "read_rows",
    "read_table",
]
