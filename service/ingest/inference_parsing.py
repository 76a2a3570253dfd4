"""Parses the cells of new rows by the rules of the columns that a model was fitted on."""

import math
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from engine.errors import InputError
from engine.runtime.arrays import Floats
from engine.schema import Finding
from engine.table import MISSING_CODE, Column, ColumnType
from service.ingest.arrow import from_strings
from service.ingest.cells import (
    CURRENCIES,
    DEFAULT_MISSING_MARKERS,
    LENIENT_BOOLEANS,
    NAN,
    clean_text,
    parse_number_or_nan,
    quote_text,
)
from service.ingest.clock_times import read_times_of_day
from service.ingest.dates import parse_duration
from service.ingest.interpretations import (
    DECIMAL_MARKS,
    DistinctCells,
    Interpretations,
    build_datetime_column,
    build_infinity_error,
    build_number_column,
    drop_unconventional_date_orders,
    format_value,
    interpret_cells,
    interpret_dates,
    resolve_convention,
)
from service.ingest.number_parsing import parse_numbers
from service.ingest.options import ColumnRule, FileOptions, ReadAs, ReadOptions
from service.ingest.time_zones import has_time_zone_record, parse_iso_datetimes, to_training_clock
from service.ingest.type_inference import ColumnDraft, to_distinct_cells
from service.ingest.typing_state import TypingState

_DEFAULT_OPTIONS = ReadOptions()
_EMPTY_RULE = ColumnRule()
_FAST_PATH_THRESHOLD = 100
_CANONICAL_UNITS = {
    **{unit: unit.removesuffix("s") for unit in ("lbs", "days", "months", "years")},
    "duration": "s",
    "sec": "s",
    "hr": "h",
    "hrs": "h",
    "yr": "year",
    "yrs": "year",
    "l": "L",
    "ml": "mL",
    "m2": "m²",
    "m3": "m³",
    "EUR": "€",
    "GBP": "£",
    "USD": "$",
    "US$": "$",
    "kr.": "kr",
    "Rs.": "Rs",
}
_UNIT_DESCRIPTIONS = {
    "fraction": "fractions shown as percentages",
    "duration": "durations",
    "boolean": "booleans",
}


def _describe_unit(unit: str | None) -> str:
    return (
        _UNIT_DESCRIPTIONS.get(unit, f"numbers in {quote_text(unit)}") if unit else "numbers without a unit"
    )


def _convert_unit(values: Floats, source_unit: str | None, target_unit: str | None) -> Floats | None:
    """Return `values` converted from `source_unit` to `target_unit`, or None if the units are incompatible.

    Values without a unit are compatible with any unit.
    """
    if not source_unit or _CANONICAL_UNITS.get(source_unit, source_unit) == _CANONICAL_UNITS.get(
        target_unit or "", target_unit
    ):
        return values
    if {source_unit, target_unit} == {"%", "fraction"}:
        return values / 100 if source_unit == "%" else values * 100
    # A spreadsheet stores money without its currency symbol, and a text export omits a number's display format.
    return (
        values
        if not target_unit and (source_unit in CURRENCIES or source_unit in _UNIT_DESCRIPTIONS)
        else None
    )


def get_column_rule(read_as: ReadAs, name: str) -> ColumnRule:
    """Return the rule of the column `name`, with unset conventions taken from the file's `read_as`."""
    rule = (read_as.column_rules or {}).get(name, _EMPTY_RULE)
    inherited_fields = ("decimal", "thousands", "date_order")
    return rule.model_copy(
        update={
            field_name: getattr(rule, field_name) or getattr(read_as, field_name)
            for field_name in inherited_fields
        }
    )


@dataclass
class NewRowParser:
    """Parses one request's columns. Each `read_` method returns a draft, and `resolve_drafts` makes them columns."""

    training_read_as: ReadAs
    locate: Callable[[int], str]
    options: FileOptions = field(default_factory=lambda: _DEFAULT_OPTIONS)
    """The user's options for the new rows, which override the training rules."""

    def __post_init__(self) -> None:
        overrides = {
            "missing": [*self.training_read_as.missing, *self.options.missing],
            "usual_missing": self.training_read_as.usual_missing,
            "decimal": self.options.decimal,
            "date_order": self.options.date_order,
        }
        self.state = TypingState(
            _DEFAULT_OPTIONS.model_copy(update=overrides), self.locate, takes_options=False
        )
        self.findings: list[Finding] = []
        self._rules = self.training_read_as.column_rules or {}
        self._binary_columns = set(self.training_read_as.binary_columns or ())
        self._conflicting_conventions: dict[str, str] = {}
        """Maps each convention that contradicts a column's training rule to the name of that column."""
        self._source_rules: dict[str, ColumnRule] = {}

    def read_text(
        self, cells: DistinctCells, column_type: ColumnType, source_rule: ColumnRule = _EMPTY_RULE
    ) -> ColumnDraft:
        """Return `cells` parsed as `column_type`. `source_rule` is the metadata from the cells' own file."""
        rule = self._rules.get(cells.name, _EMPTY_RULE)
        if source_rule.date_format:
            rule = rule.model_copy(update={"date_format": source_rule.date_format})
        if source_rule.value_labels and column_type == "number":
            code_by_label = {label: code for code, label in source_rule.value_labels.items()}
            cells = replace(cells, distinct=[code_by_label.get(cell, cell) for cell in cells.distinct])
        missing = self.state.missing.difference(rule.labels) if rule.labels else self.state.missing
        missing = missing.union(rule.missing) if rule.missing else missing
        texts = ["" if (text := clean_text(cell)) in missing else text for cell in cells.distinct]
        if column_type == "category":
            return self._parse_labels(cells, texts, rule)
        cells = replace(cells, distinct=texts)
        if column_type == "boolean":
            return self._parse_booleans(cells)
        if column_type == "time":
            return read_times_of_day(cells, self.state)
        draft = (
            self._parse_numbers(cells, rule) if column_type == "number" else self._parse_dates(cells, rule)
        )
        if isinstance(draft, Interpretations):
            training_convention = self._get_convention(
                get_column_rule(self.training_read_as, cells.name), draft.type
            )
            if training_convention not in draft.by_convention:
                drop_unconventional_date_orders(draft, self.state)
            if (
                training_convention
                and training_convention not in draft.by_convention
                and len(draft.by_convention) == 1
            ):
                self._conflicting_conventions[next(iter(draft.by_convention))] = cells.name
        return draft

    def get_missing_numbers(self, name: str) -> Container[float]:
        """Return the numbers that mean a missing value in the column `name`."""
        if declared := self._rules.get(name, _EMPTY_RULE).missing:
            return {*self.state.missing_numbers, *map(parse_number_or_nan, declared)}
        return self.state.missing_numbers

    def read_values(self, column: Column, column_type: ColumnType, source_rule: ColumnRule) -> ColumnDraft:
        """Return the already typed `column` as `column_type`, in the training column's unit."""
        name, rule = column.name, self._rules.get(column.name, _EMPTY_RULE)
        if column.type == "boolean" and column_type == "number" and self._accepts_booleans(name):
            return Column.from_numbers(name, np.where(column.missing, NAN, column.values))
        if column.is_categorical or column.type != column_type:
            return self.read_text(to_distinct_cells(column), column_type, source_rule)
        if column_type == "datetime":
            return build_datetime_column(name, column.values, column.utc_offsets, self.state)
        if column_type == "time":
            return column
        if rule.missing:
            is_missing = np.isin(column.values, list(map(parse_number_or_nan, rule.missing)))
            column = Column.from_numbers(name, np.where(is_missing, NAN, column.values), column_type)
        if self.state.missing_numbers:
            column = build_number_column(name, column.values, self.state)
        if (values := _convert_unit(column.values, source_rule.unit, rule.unit)) is None:
            raise InputError(
                f"Column {quote_text(name)} holds {_describe_unit(source_rule.unit)}, but the model was fitted on "
                f"{_describe_unit(rule.unit)}. Convert it."
            )
        return replace(column, values=values)

    def read_stored(
        self, column: Column, column_type: ColumnType, source_rule: ColumnRule, read_as: ReadAs
    ) -> ColumnDraft:
        """Return a stored dataset's `column`, which was parsed by `source_rule`, as the training rule parses it."""
        rule, self._source_rules[column.name] = (
            get_column_rule(self.training_read_as, column.name),
            source_rule,
        )
        training_convention, source_convention = (
            self._get_convention(rule, column_type),
            self._get_convention(source_rule, column_type),
        )
        self.state.observed_conventions.update(
            [source_convention] if source_convention and source_convention != "." else []
        )
        if column.spellings is None:
            self._check_markers(column, column_type, read_as)
            if (
                column_type == "category"
                and column.type == "number"
                and read_as.delimiter
                and not rule.value_labels
            ):
                # Only the model's levels can determine whether the discarded text mattered.
                return build_number_column(column.name, column.values, self.state)
            if (
                column.type == column_type == "number"
                and training_convention
                and source_convention
                and training_convention != source_convention
                and np.nansum(column.values % 1)
            ):
                self._conflicting_conventions[source_convention] = column.name
            return self.read_values(column, column_type, source_rule)
        requested_convention = self._get_convention(self.options, column_type)
        has_same_date_rules = (rule.last_year, rule.date_format) == (
            source_rule.last_year,
            source_rule.date_format,
        )
        # A dataset that records no zone was stored in UTC, and only its text has the clock times.
        has_same_date_rules &= has_time_zone_record(source_rule) or not has_time_zone_record(rule)
        if (
            column.type == column_type
            and not column.is_categorical
            and (requested_convention or training_convention or source_convention) == source_convention
            and has_same_date_rules
        ):
            return self.read_values(column, column_type, source_rule)
        return self.read_text(to_distinct_cells(column), column_type, source_rule)

    def _check_markers(self, column: Column, column_type: ColumnType, read_as: ReadAs) -> None:
        """Raise `InputError` if a missing value of `column`, whose text was not stored, may be a training label."""
        labels = (
            self._rules.get(column.name, _EMPTY_RULE).labels or DEFAULT_MISSING_MARKERS - self.state.missing
        )
        if (
            column_type == "category"
            and column.n_missing
            and (lost := set(read_as.missing).intersection(labels))
        ):
            raise InputError(
                f"Column {quote_text(column.name)}: the model knows {quote_text(min(lost))} as a label, "
                "but the dataset "
                "read it as missing. Send the file itself, or upload it again with usual_missing=false."
            )

    def resolve_drafts(self, drafts: Sequence[ColumnDraft]) -> list[Column]:
        """Return `drafts` as columns, with ambiguous values resolved and datetimes in the training time zone."""
        columns = [
            draft if isinstance(draft, Column) else self._resolve_convention(draft) for draft in drafts
        ]
        for index, column in enumerate(columns):
            if column.type == "datetime":
                rule = self._rules.get(column.name, _EMPTY_RULE)
                columns[index], findings = to_training_clock(column, rule, self.locate)
                self.findings += findings
        return columns

    def _accepts_booleans(self, name: str) -> bool:
        return name in self._binary_columns or self._rules.get(name, _EMPTY_RULE).unit == "boolean"

    @staticmethod
    def _get_convention(rule: ColumnRule | FileOptions, column_type: str) -> str | None:
        return (
            rule.decimal
            if column_type == "number"
            else rule.date_order
            if column_type == "datetime"
            else None
        )

    def _resolve_convention(self, interpretations: Interpretations) -> Column:
        """Return `interpretations` as a column, resolving ambiguous cells by the training data's convention."""
        if (
            len(interpretations.by_convention) == 1
            or not (differs := interpretations.find_ambiguous_cells()).any()
        ):
            return interpretations.to_column(next(iter(interpretations.by_convention)), self.state)
        cells, rule = (
            interpretations.cells,
            get_column_rule(self.training_read_as, interpretations.cells.name),
        )
        training_convention, (row, cell) = (
            self._get_convention(rule, interpretations.type),
            cells.find_first(differs),
        )
        # Training values such as 1.5 do not determine whether the comma of 1,234 separates thousands.
        if training_convention not in interpretations.by_convention or (
            training_convention == "." and "," in cell and rule.thousands != ","
        ):
            return resolve_convention(interpretations, self.state)
        assert training_convention is not None
        formatted_value = format_value(interpretations, training_convention, cells.codes[row])
        if other_convention := min(
            self._conflicting_conventions.keys()
            & (interpretations.by_convention.keys() - {training_convention}),
            default=None,
        ):
            problem = (
                f"is {formatted_value} as the model's data was written, but "
                f"{format_value(interpretations, other_convention, cells.codes[row])} "
                f"as column {quote_text(self._conflicting_conventions[other_convention])} is written here"
            )
            option = "decimal" if interpretations.type == "number" else "date_order"
            raise self.state.build_cell_error(
                cells.name, row, cell, problem, f"Write both alike, or set `{option}`", ""
            )
        if self._get_convention(
            self._source_rules.get(cells.name, _EMPTY_RULE), interpretations.type
        ) not in (None, training_convention):
            message = (
                f"Column {quote_text(cells.name)} was read as the model's data was, and not as the dataset shows it: "
                f"{quote_text(cell)} is {formatted_value}."
            )
            self.findings.append(Finding(code="read_as_in_training", message=message))
        return interpretations.to_column(training_convention, self.state)

    def _parse_labels(self, cells: DistinctCells, texts: list[str], rule: ColumnRule) -> Column:
        if rule.value_labels:
            known_labels = set(rule.value_labels.values())
            texts = [
                text if text in known_labels else rule.value_labels.get(text.removesuffix(".0"), text)
                for text in texts
            ]
        levels = sorted(set(texts) - {""})
        code_by_level = {level: code for code, level in enumerate(levels)}
        codes = np.array([code_by_level.get(text, MISSING_CODE) for text in texts], np.int32).take(
            cells.codes
        )
        return Column(cells.name, "category", codes, int(np.count_nonzero(codes < 0)), len(levels), levels)

    def _parse_booleans(self, cells: DistinctCells) -> Column:
        codes = np.array(
            [LENIENT_BOOLEANS.get(text.lower(), -2) if text else MISSING_CODE for text in cells.distinct]
        )
        if (codes == -2).any():
            raise self.state.build_cell_error(
                cells.name, *cells.find_first(codes == -2), "is not true or false", "Correct it", ""
            )
        return Column.from_codes(cells.name, codes.take(cells.codes), (False, True), "boolean")

    def _parse_numbers(self, cells: DistinctCells, rule: ColumnRule) -> Interpretations:
        texts = cells.distinct
        if rule.unit == "duration":
            texts = [
                text if math.isnan(seconds := parse_duration(text)) else f"{seconds:.6f}" for text in texts
            ]
        elif self._accepts_booleans(cells.name):
            texts = [
                str(int(LENIENT_BOOLEANS[text.lower()])) if text.lower() in LENIENT_BOOLEANS else text
                for text in texts
            ]
        parsed_values, units, _ = parse_numbers(texts)
        for unit in dict.fromkeys(filter(None, units.tolist())):
            has_unit = units == unit
            if (values := _convert_unit(parsed_values[has_unit], unit, rule.unit)) is None:
                problem = f"is in {quote_text(unit)}, but the model was fitted on {_describe_unit(rule.unit)}"
                raise self.state.build_cell_error(
                    cells.name, *cells.find_first(has_unit), problem, "Convert it", ""
                )
            parsed_values[has_unit] = values
        if (infinite := np.isinf(parsed_values[:, 0]) | np.isinf(parsed_values[:, 1])).any():
            raise build_infinity_error(self.state, cells.name, *cells.find_first(infinite))
        values_by_mark = dict(zip(DECIMAL_MARKS, parsed_values.T, strict=True))
        interpretations = interpret_cells(
            cells, "number", values_by_mark, self.state, True, self.options.decimal
        )
        assert interpretations is not None
        return interpretations

    def _parse_dates(self, cells: DistinctCells, rule: ColumnRule) -> ColumnDraft:
        use_fast_path = len(cells.distinct) > _FAST_PATH_THRESHOLD and not rule.date_format
        if use_fast_path and (
            parsed := parse_iso_datetimes(from_strings([text or None for text in cells.distinct]))
        ):
            seconds, offsets = parsed
            offsets = None if offsets is None else offsets.take(cells.codes)
            return build_datetime_column(cells.name, seconds.take(cells.codes), offsets, self.state)
        self.state.rules[cells.name] = rule.model_copy()
        interpretations = interpret_dates(cells, self.state, declared=True)
        assert interpretations is not None
        return interpretations
