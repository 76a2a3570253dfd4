"""Reads Stata, SPSS and SAS files into a grid."""

import pickle
import subprocess
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from engine.errors import InputError
from engine.schema import Finding
from engine.table import normalize_text
from service.ingest.arrow import from_strings, to_numpy
from service.ingest.cells import clean_text, parse_number_or_nan, quote_text, to_cell_text
from service.ingest.display_formats import convert_temporal, find_format_family
from service.ingest.grid import Grid, make_single_batch_reader
from service.ingest.limits import IngestLimits
from service.ingest.options import ColumnRule, Format, ReadAs, ReadOptions
from service.ingest.parquet import normalize_array

STATISTICAL_FORMATS = {"dta": "Stata", "sav": "SPSS", "sas7bdat": "SAS", "xpt": "SAS transport"}

_PROGRAM = Path(__file__).with_name("readstat_program.py")
_MAX_LISTED_NAMES = 20


def _deduplicate_labels(labels: Mapping[Any, str]) -> dict[str, str]:
    """Return a unique label for each code in `labels`. An empty or duplicate label gets its code as a suffix."""
    cleaned = {to_cell_text(code): clean_text(label or "") for code, label in labels.items()}
    label_counts = Counter(cleaned.values())
    return {
        code: label if label and label_counts[label] == 1 else f"{label} ({code})".lstrip()
        for code, label in cleaned.items()
    }


def _list_declared_missing(ranges: Sequence[Mapping[str, Any]], labels: Mapping[str, str]) -> list[str]:
    """Return SPSS's user-defined missing values and their `labels`. A range gives its ends and labelled values."""
    codes = [to_cell_text(end) for missing_range in ranges for end in missing_range.values()]
    spans = [
        (missing_range["lo"], missing_range["hi"])
        for missing_range in ranges
        if missing_range["lo"] != missing_range["hi"]
    ]
    codes += [code for code in labels for low, high in spans if low <= parse_number_or_nan(code) <= high]
    return sorted({*codes, *(labels[code] for code in codes if code in labels)} - {""})


def _decode_in_subprocess(
    content: memoryview, format: Format, encoding: str | None, limits: IngestLimits
) -> dict[str, Any]:
    arguments = [format, encoding or "", str(limits.max_rows), str(limits.max_bytes // 8)]
    process = subprocess.run(
        [sys.executable, "-P", _PROGRAM, *arguments], input=content, capture_output=True, check=False
    )
    if process.returncode > 0:
        raise RuntimeError(
            f"The {STATISTICAL_FORMATS[format]} reader failed: {process.stderr.decode()[-500:]}"
        )
    decoded: dict[str, Any] = (
        {"error": "it is damaged"} if process.returncode else pickle.loads(process.stdout)
    )
    if "error" in decoded:
        raise InputError(
            f"The {STATISTICAL_FORMATS[format]} file cannot be read ({decoded['error'][:200]}). "
            "Save it again, or if its text is at fault, set `encoding`."
        )
    limits.check_cells(*decoded["shape"])
    return decoded


def read_statistical(content: memoryview, format: Format, options: ReadOptions, limits: IngestLimits) -> Grid:
    """Return the grid in `content`. A variable whose values all have labels becomes a category of those labels."""
    decoded = _decode_in_subprocess(content, format, options.encoding, limits)
    number_columns = options.number_columns
    missing_numbers = list(map(parse_number_or_nan, options.missing))
    values_by_name, partly_labeled = decoded["cells"], []
    names = [name or "" for name in values_by_name]
    arrays: list[Any] = []
    grid = Grid(
        names,
        make_single_batch_reader(arrays),
        decoded["shape"][0],
        ReadAs(format=format),
        has_typed_text=True,
    )
    for index, name in enumerate(list(values_by_name)):
        array = normalize_array(pa.chunked_array([pa.array(values_by_name.pop(name), from_pandas=True)]))
        labels = _deduplicate_labels(decoded["labels"].get(name, {}))
        missing = _list_declared_missing(decoded["missing"].get(name, []), labels)
        grid.rules[index] = ColumnRule(missing=missing or None)
        if labels.keys() - set(missing):
            encoded = array.dictionary_encode()
            codes: Sequence[str] = [to_cell_text(code) for code in encoded.dictionary.to_pylist()]
            if labels.keys() >= set(codes) - {""}:
                array = from_strings([labels.get(code) for code in codes]).take(encoded.indices)
                grid.declared_types[index], grid.rules[index].value_labels = "category", labels
            elif labels.keys() & set(codes):
                partly_labeled.append(name)
        display_format = decoded["display_formats"].get(name) or ""
        family = find_format_family(format, display_format) if array.type == pa.float64() else None
        if family and (family.meaning != "datetime" or normalize_text(names[index]) not in number_columns):
            stored = to_numpy(array)
            stored = np.where(np.isin(stored, missing_numbers), np.nan, stored)
            array = convert_temporal(names[index], stored, family, display_format)
            grid.rules[index].unit = "duration" if array.type == pa.float64() else None
        arrays.append(array)
    if partly_labeled:
        message = (
            f"Only some values of {', '.join(map(quote_text, partly_labeled[:_MAX_LISTED_NAMES]))} have labels, so the "
            "values themselves were kept. If a labelled one means that the answer is missing, list it in `missing`."
        )
        grid.findings.append(Finding(code="partly_labelled", message=message))
    return grid
