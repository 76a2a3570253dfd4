"""Helpers that parse a table from text or bytes and extract its values, types and findings."""

import pytest

from engine.errors import InputError
from service.exports import to_json_values
from service.ingest import IngestLimits, ReadOptions, read_table


def parse_file(content, limits=None, **options):
    content = content.encode() if isinstance(content, str) else content
    return read_table(content, ReadOptions(**options), limits or IngestLimits())


def get_table_values(table):
    return {column.name: to_json_values(column) for column in table.columns}


def parse_columns(content, **options):
    return get_table_values(parse_file(content, **options).table)


def get_column_types(parsed):
    return [column.type for column in parsed.table.columns]


def get_finding_codes(parsed):
    return [finding.code for finding in parsed.findings]


def get_parse_error(content, limits=None, **options):
    with pytest.raises(InputError) as error_info:
        parse_file(content, limits, **options)
    return str(error_info.value)
