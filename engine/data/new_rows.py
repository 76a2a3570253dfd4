"""Conversion of rows at prediction time to the features that a model was fitted on."""

from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

import numpy as np

from engine.data.raw_features import Feature, RawFeatures, to_feature_values
from engine.data.texts import TextColumn
from engine.errors import InputError
from engine.runtime.arrays import Array
from engine.schema import Finding, Label
from engine.table import MISSING_CODE, Column, Table, normalize_text, to_label_key


class _LevelLookup:
    """Maps a label to one feature's level code: by exact match, or else ignoring case or by numeric value.

    The normalized match is disabled if it would merge levels, such as `Aa` and `AA`, or `1.1` and `1.10`.
    """

    def __init__(self, feature: Feature) -> None:
        levels = [str(level) for level in feature.levels]
        self.unseen_code = len(levels)
        self._code_by_level = {level: code for code, level in enumerate(levels)}
        self._levels, self._is_boolean = levels, feature.type == "boolean"

    @cached_property
    def _normalized_lookup(self) -> tuple[Callable[[str], str | float], dict[str | float, int]]:
        if self._is_boolean:
            is_true = (level[0] in "TtYy1" for level in self._levels)
            code_by_boolean = {boolean: code for code, boolean in enumerate(is_true)}
            return to_label_key, {
                key: code_by_boolean[boolean]
                for boolean in code_by_boolean
                for key in (str(boolean).lower(), float(boolean))
            }
        for key in to_label_key, normalize_text:
            if (
                len(codes := {key(level): code for code, level in enumerate(self._levels)})
                == self.unseen_code
            ):
                return key, codes
        return str, {}

    @cached_property
    def ambiguous_levels(self) -> dict[str | float, list[str]]:
        """The levels by label key, for each key that several levels have."""
        by_key: dict[str | float, list[str]] = {}
        for level in self._levels:
            by_key.setdefault(to_label_key(level), []).append(level)
        return {key: levels for key, levels in by_key.items() if len(levels) > 1}

    def find_code(self, label: Label) -> int:
        """Return the code of `label`, or `unseen_code` if it matches no level."""
        if (code := self._code_by_level.get(str(label))) is not None:
            return code
        key, codes = self._normalized_lookup
        return codes.get(key(str(label)), self.unseen_code)


class LevelIndex:
    """The level lookups of a model's features, each built on first use."""

    def __init__(self, features: Sequence[Feature]) -> None:
        self.features = features
        self._by_name: dict[str, _LevelLookup] = {}

    def get_lookup(self, feature: Feature) -> _LevelLookup:
        if feature.name not in self._by_name:
            self._by_name[feature.name] = _LevelLookup(feature)
        return self._by_name[feature.name]


def read_table_features(table: Table, level_index: LevelIndex) -> tuple[RawFeatures, list[Finding]]:
    """Return the features of `level_index` read from `table`, and a finding if it has unseen categories."""
    columns: list[Array | TextColumn] = []
    unseen_descriptions = []
    for feature in level_index.features:
        column = table.column(feature.name, "rows")
        if feature.is_text:
            columns.append(TextColumn.from_column(column))
        elif feature.is_categorical:
            codes, unseen_labels = _to_level_codes(column, feature, level_index)
            columns.append(codes)
            unseen_descriptions += (
                [
                    f"{feature.name!r} ({', '.join(map(repr, unseen_labels[:5]))}{', ...' * (len(unseen_labels) > 5)})"
                ]
                if unseen_labels
                else []
            )
        elif column.n_missing == table.n_rows:
            columns.append(np.full(table.n_rows, np.nan))
        elif column.type == feature.type:
            columns.append(to_feature_values(column))
        else:
            raise InputError(
                f"rows: the model was fitted on {feature.name!r} as a {feature.type}, but here it is a {column.type}."
            )
    message = (
        f"Categories that the model never saw: {'; '.join(unseen_descriptions[:20])}. Each was treated "
        "as a rare level, "
        "or as no level in particular. Check their spelling."
    )
    findings = [Finding(code="unseen_categories", message=message)] if unseen_descriptions else []
    return RawFeatures(level_index.features, columns, table.n_rows), findings


def _to_level_codes(column: Column, feature: Feature, level_index: LevelIndex) -> tuple[Array, list[Label]]:
    """Return the values of `column` as codes of `feature`'s levels, and the labels that match no level."""
    is_present = ~column.missing
    distinct, inverse = np.unique(column.values[is_present], return_inverse=True)
    labels = column.to_labels(distinct)
    lookup = level_index.get_lookup(feature)
    if column.type == "number" and (ambiguous_keys := lookup.ambiguous_levels.keys() & labels):
        spellings = " or ".join(map(repr, lookup.ambiguous_levels[ambiguous_keys.pop()]))
        raise InputError(
            f"Column {feature.name!r} holds numbers here, but the model was fitted on it as labels, and one of "
            f"them could be {spellings}. Send the file itself, or upload it with types={feature.name}:category."
        )
    distinct_codes = np.array([lookup.find_code(label) for label in labels], np.int32)
    codes = np.full(len(is_present), MISSING_CODE, dtype=np.int32)
    codes[is_present] = distinct_codes[inverse]
    return codes, [
        label
        for label, code in zip(labels, distinct_codes.tolist(), strict=True)
        if code == len(feature.levels)
    ]


def read_record_features(
    rows: Sequence[Mapping[str, Any]], features: Sequence[Feature], field: str
) -> tuple[RawFeatures, list[Finding]]:
    """Return features and findings for a spec's `rows`, which hold numbers, labels, ISO 8601 dates and nulls."""
    normalized_rows = [
        {normalize_text(name): value for name, value in row.items()} | dict(row) for row in rows
    ]
    columns = []
    for feature in features:
        values = []
        for row_index, row in enumerate(normalized_rows):
            name = feature.name if feature.name in row else normalize_text(feature.name)
            if name not in row:
                raise InputError(
                    f"{field}[{row_index}] lacks the feature {feature.name!r}. Give a value, or null."
                )
            try:
                values.append(
                    None
                    if row[name] is None
                    else str(row[name])
                    if feature.is_categorical
                    else _parse_numeric_value(row[name], feature)
                )
            except ValueError, TypeError, OverflowError:
                raise InputError(
                    f"{field}[{row_index}]: {feature.name!r} must be a {feature.type}, not {row[name]!r}."
                ) from None
        is_categorical = feature.is_categorical
        columns.append(
            Column.from_values(feature.name, values)
            if is_categorical
            else Column.from_numbers(feature.name, np.array(values, float), feature.type)
        )
    return read_table_features(Table(columns, len(rows)), LevelIndex(features))


def _parse_numeric_value(value: Any, feature: Feature) -> float:
    if feature.type == "datetime":
        parsed = datetime.fromisoformat(value)
        return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()
    if feature.type == "time":
        return datetime.fromisoformat(f"1970-01-01T{value}Z").timestamp()
    if not np.isfinite(number := float(value)):
        raise ValueError(value)
    return number
