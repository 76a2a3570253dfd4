"""Converts text cells to a category or boolean column."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from engine.runtime.arrays import Bools, Ints
from engine.table import MISSING_CODE, Column, ColumnType
from service.ingest.arrow import Arrow, LazyStrings, from_strings, get_string_bytes, sort_strings, to_numpy
from service.ingest.cells import BOOLEANS, LENIENT_BOOLEANS, clean_text, quote_text
from service.ingest.column_scan import EncodedText
from service.ingest.typing_state import TypingState

_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--")
_MAX_COMPARED_LEVELS = 1000
_MIN_LAZY_LEVELS = 10_000
_VISIBLE_ASCII = bytes(range(ord("!"), ord("~") + 1))
_CONTINENTS = {"AF", "AN", "AS", "EU", "OC", "SA", "EMEA", "APAC", "LATAM"}
_REGION_CODE = re.compile("|".join(["[A-Z]{2}", *_CONTINENTS]))
_MIN_COUNTRY_CODES = 10
_REPEATED_LETTERS = re.compile(r"(?:([a-z])(?:[/|]?\1)+ ?)+")
_MAY_NEED_CLEANING = r"^[^!-~]|[^!-~]$|[^\x00-\x7f]"


def _dictionary_encode(cells: Arrow) -> tuple[Arrow, Ints]:
    encoded = cells.dictionary_encode()
    return encoded.dictionary, to_numpy(encoded.indices)


def clean_encoded_text(name: str, texts: EncodedText, state: TypingState) -> EncodedText:
    """Return `texts` with `clean_text` applied, merging the entries that become equal."""
    distinct, codes = texts.distinct, texts.codes
    if get_string_bytes(distinct).translate(None, _VISIBLE_ASCII):
        may_need_cleaning = pc.match_substring_regex(distinct, _MAY_NEED_CLEANING)
    else:
        may_need_cleaning = pa.array(np.zeros(len(distinct), bool))
    original_texts = distinct.filter(may_need_cleaning).to_pylist()
    cleaned_texts = list(map(clean_text, original_texts))
    if cleaned_texts != original_texts:
        distinct, merged = _dictionary_encode(
            pc.replace_with_mask(distinct, may_need_cleaning, from_strings(cleaned_texts))
        )
        codes = merged[codes]
        original_by_cleaned: dict[str, str] = {}
        for old, new in zip(original_texts, cleaned_texts, strict=True):
            if new and not new.isascii() and original_by_cleaned.setdefault(new, old.strip()) != old.strip():
                message = (
                    f"spells {quote_text(new)} with accents or spaces encoded in more than one way; "
                    "they are one label."
                )
                state.add_finding("labels_merged", name, message)
                break
    return EncodedText(distinct, codes)


def has_na_among_codes(texts: EncodedText, state: TypingState) -> bool:
    """Return True if `texts` has NA among two-letter codes, where it may mean Namibia or North America."""
    if len(texts.distinct) > _MAX_COMPARED_LEVELS or b"NA" not in get_string_bytes(texts.distinct):
        return False
    cells = set(texts.distinct.to_pylist())
    codes = cells - state.missing
    is_marker = "NA" in cells & state.missing - state.user_missing
    return is_marker and bool(codes) and all(map(_REGION_CODE.fullmatch, codes))


def resolve_na_label(name: str, texts: EncodedText, state: TypingState, is_marker_elsewhere: bool) -> None:
    """Record in `state` whether NA is a label or a missing value in the column `name`.

    It is missing only if other columns use it so (`is_marker_elsewhere`) and `texts` gives no contrary evidence.
    """
    counts = np.bincount(texts.codes, minlength=len(texts.distinct)).tolist()
    count_by_text = Counter[str]()
    for cell, count in zip(texts.distinct.to_pylist(), counts, strict=True):
        count_by_text[cell] += count
    codes = count_by_text.keys() - state.missing
    has_other_markers = any(count_by_text[marker] for marker in state.missing - {"NA"})
    looks_like_country_codes = len(codes) >= _MIN_COUNTRY_CODES and count_by_text["NA"] <= max(
        map(count_by_text.__getitem__, codes)
    )
    if not is_marker_elsewhere or has_other_markers or codes <= _CONTINENTS or looks_like_country_codes:
        state.rules[name].labels = ["NA"]
        message = (
            "has 'NA' among two-letter codes, so it was read as one. If it means missing, set missing=NA."
        )
    else:
        message = (
            "has 'NA' among two-letter codes, read as missing as in other columns. "
            "If it is a code, set usual_missing=false."
        )
    state.add_finding("na_among_codes", name, message)


def _find_missing_markers(name: str, distinct: Arrow, state: TypingState, is_typed: bool) -> Bools:
    """Return a mask of the `distinct` texts that are missing-value markers, and record them in `state`."""
    missing = to_numpy(pc.is_in(distinct, state.missing_array))
    observed_markers = set(distinct.filter(pa.array(missing)).to_pylist())
    labels = observed_markers - state.user_missing
    if not is_typed:
        labels &= set(state.rules[name].labels or ())
    if labels:
        state.rules[name].labels = sorted(labels)
        missing = missing & ~to_numpy(pc.is_in(distinct, from_strings(list(labels))))
    state.markers |= observed_markers - labels
    return missing


def remove_missing_markers(name: str, texts: EncodedText, state: TypingState, is_typed: bool) -> EncodedText:
    """Return `texts` with each missing-value marker made empty. If `is_typed`, only the user's markers count."""
    distinct, codes = texts.distinct, texts.codes
    missing = _find_missing_markers(name, distinct, state, is_typed)
    if missing[:-1].any() or not missing[-1]:
        codes = (
            np.where(missing, np.count_nonzero(~missing), np.cumsum(~missing) - 1)
            .astype(np.int32)
            .take(codes)
        )
        distinct = pa.concat_arrays([distinct.filter(pa.array(~missing)), from_strings([""])])
    return EncodedText(distinct, codes)


def _is_case_significant(variants: Sequence[str], folded_count: int) -> bool:
    """Return True if `variants`, the labels that differ from another only in case, are codes like genotypes.

    Such a code repeats letters in both cases (`Aa`, `AaBb`, `R/r`), or its case is all that varies in the column
    (`AA` and `aa`). `folded_count` is the column's number of distinct labels in lower case.
    """
    codes = [variant for variant in variants if _REPEATED_LETTERS.fullmatch(variant.lower())]
    return any(folded_count == 1 or code not in (code.lower(), code.upper()) for code in codes)


def _merge_case_variants(name: str, labels: Arrow, counts: Ints, state: TypingState) -> Ints:
    """Return, for each of `labels`, the index of the most frequent label that equals it ignoring case."""
    lower = pc.utf8_lower(labels)
    if lower.equals(labels) or pc.utf8_upper(labels).equals(labels):
        return np.arange(len(labels), dtype=np.int32)
    folded, groups = _dictionary_encode(lower)
    if len(folded) == len(labels):
        return np.arange(len(labels))
    variants = labels.filter(pa.array(np.bincount(groups)[groups] > 1))[:_MAX_COMPARED_LEVELS].to_pylist()
    if _is_case_significant(variants, len(folded)):
        examples = ", ".join(map(quote_text, sorted(variants)[:3]))
        state.add_finding(
            "similar_labels",
            name,
            f"has codes that differ only in letter case, and were kept apart: {examples}.",
        )
        return np.arange(len(labels))
    alphabetical = to_numpy(pc.rank(labels))
    order = np.lexsort((alphabetical, -counts, groups))
    canonical_indices = order[np.searchsorted(groups[order], groups)]
    merged = np.flatnonzero(canonical_indices != np.arange(len(labels)))
    examples = ", ".join(
        f"{quote_text(labels[int(index)].as_py())} as {quote_text(labels[int(canonical_indices[index])].as_py())}"
        for index in merged[:3]
    )
    message = (
        "has labels that differ only in letter case. "
        f"{counts[merged].sum():,} cell(s) were read as the commonest "
        f"spelling: {examples}. If they are different labels, set keep_case=true."
    )
    state.add_finding("labels_merged", name, message)
    return canonical_indices


def _report_similar_labels(name: str, levels: Sequence[str], state: TypingState) -> None:
    """Add a finding if two `levels` differ only in whitespace, typography or a final full stop."""
    level_by_normalized: dict[str, str] = {}
    for level in levels:
        normalized = " ".join(unicodedata.normalize("NFKC", level).translate(_TYPOGRAPHY).rstrip(".").split())
        if (similar_level := level_by_normalized.setdefault(normalized, level)) != level:
            message = (
                f"has labels that are nearly the same, {quote_text(similar_level)} and {quote_text(level)}, "
                "and were kept apart."
            )
            state.add_finding("similar_labels", name, message)
            return


def build_label_column(
    name: str, texts: EncodedText, counts: Ints, state: TypingState, declared: str | None, keep_case: bool
) -> Column:
    """Return `texts` as a category or boolean column.

    `texts` has no padding or missing-value markers, and `counts` is the frequency of each of its distinct texts.
    """
    labels = texts.distinct[:-1]
    canonical_indices = label_indices = np.arange(len(labels), dtype=np.int32)
    if not keep_case:
        canonical_indices = _merge_case_variants(name, labels, counts[:-1], state)
    level_indices = np.flatnonzero((canonical_indices == label_indices) & (counts[:-1] > 0))
    labels, order = sort_strings(
        labels if len(level_indices) == len(labels) else labels.take(pa.array(level_indices))
    )
    level_indices = level_indices[order]
    levels: Sequence[str] = labels.to_pylist() if len(labels) < _MIN_LAZY_LEVELS else LazyStrings(labels)
    if len(levels) <= _MAX_COMPARED_LEVELS:
        _report_similar_labels(name, levels, state)
    boolean_by_text = LENIENT_BOOLEANS if declared == "boolean" else BOOLEANS
    is_boolean = declared == "boolean" or (
        not declared and len(levels) <= 2 and all(level.lower() in boolean_by_text for level in levels)
    )
    code_by_text = np.full(len(counts), MISSING_CODE, np.int32)
    code_by_text[level_indices] = np.arange(len(level_indices))
    if is_boolean:
        label_by_boolean: dict[bool, str] = {}
        for index, level in zip(level_indices, levels, strict=True):
            if level.lower() not in boolean_by_text:
                row = int(np.argmax(texts.codes == index))
                raise state.build_cell_error(
                    name, row, level, "is not true or false", "Correct it", f"set types={name}:category"
                )
            label_by_boolean.setdefault(boolean_by_text[level.lower()], level)
        code_by_text[level_indices] = [
            boolean_by_text[level.lower()] and len(label_by_boolean) == 2 for level in levels
        ]
        levels = [label_by_boolean[value] for value in sorted(label_by_boolean)]
    code_by_text[:-1] = code_by_text[canonical_indices]
    column_type: ColumnType = "boolean" if is_boolean else "category"
    return Column(name, column_type, code_by_text.take(texts.codes), int(counts[-1]), len(levels), levels)
