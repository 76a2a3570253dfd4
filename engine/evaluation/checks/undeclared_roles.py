"""Columns that look as if they should have been named in `group` or in `time`."""

import re
from collections.abc import Collection
from itertools import islice

import numpy as np

from engine.data.identifiers import KEY_WORDS, PERIOD_WORDS, split_name
from engine.data.task_data import TaskData
from engine.evaluation.checks.reference_model import ErrorComparison, ReferenceModel
from engine.runtime.arrays import Floats
from engine.schema import Finding
from engine.table import Column, Table

_INDIVIDUAL_WORDS = {
    *("patient", "subject", "participant", "person", "individual", "respondent", "student", "child"),
    *("animal", "mouse", "rat", "user", "customer", "client", "account", "employee", "player", "speaker"),
    *("driver", "household", "family", "device", "session"),
}
_CLUSTER_WORDS = {
    "group",
    "cluster",
    "site",
    "hospital",
    "clinic",
    "school",
    "store",
    "batch",
    "plot",
    "firm",
}
_NUMBERING_WORDS = {"no", "nr", "num", "number", "code", "key", "name"}
_TIMESTAMP_WORDS = {"date", "datetime", "timestamp"}
_BIRTH_WORDS = {"birth", "born", "dob", "birthday", "birthdate"}
_MIN_INDIVIDUAL_COUNT, _MIN_CLUSTER_COUNT, _MIN_UNNAMED_GROUP_COUNT = 5, 10, 20
_MIN_DATE_COUNT, _MIN_PERIOD_COUNT = 5, 20
_MAX_GROUP_SIZE = 50
_MAX_MEASURED_COLUMNS = 3
_CATEGORY_WORDS = {
    *(
        "region",
        "country",
        "state",
        "province",
        "county",
        "district",
        "city",
        "area",
        "zone",
        "zip",
        "postcode",
    ),
    *(
        "type",
        "kind",
        "category",
        "class",
        "grade",
        "level",
        "age",
        "brand",
        "model",
        "industry",
        "occupation",
    ),
}
_IDENTIFIER_PATTERN = re.compile(r"\D{0,12}\d+|[0-9a-fA-F-]{8,}")


def _is_named_as_group(column: Column) -> bool:
    name_words = split_name(column.name)
    if not name_words or "per" in name_words:
        return False
    is_key = name_words[-1] in KEY_WORDS or name_words[0] in KEY_WORDS
    stem = (
        name_words[-2]
        if name_words[-1] in KEY_WORDS | _NUMBERING_WORDS and len(name_words) > 1
        else name_words[-1]
    )
    is_numbered = is_key or stem != name_words[-1] or len(name_words) == 1
    stem = stem.removesuffix("id") if stem.removesuffix("id") in _INDIVIDUAL_WORDS | _CLUSTER_WORDS else stem
    if not (is_key or stem in _INDIVIDUAL_WORDS or stem in _CLUSTER_WORDS):
        return False
    if column.n_distinct < (_MIN_INDIVIDUAL_COUNT if stem in _INDIVIDUAL_WORDS else _MIN_CLUSTER_COUNT):
        return False
    return column.is_categorical or (is_numbered and not np.any(column.values[:1000] % 1 > 0))


def _has_small_levels(column: Column, present_count: int) -> bool:
    """Return whether `column` has many values with few rows each: labels, or a counter of consecutive runs."""
    if (
        column.n_distinct < _MIN_UNNAMED_GROUP_COUNT
        or not 2 <= present_count / column.n_distinct <= _MAX_GROUP_SIZE
    ):
        return False
    if column.is_categorical:
        # One frequent value among unique ones, such as a stock answer in free text, raises only the mean size.
        sizes = np.bincount(column.values[~column.missing])
        return bool(sizes[sizes > 1].sum() - sizes.max() >= present_count / 4)
    steps = np.diff(column.values[:2000])
    is_counter = column.values[0] in (0, 1) and bool(((steps == 0) | (steps == 1)).all()) and steps.any()
    return bool(is_counter) and PERIOD_WORDS.isdisjoint(split_name(column.name))


def _is_ordinary_category(column: Column, data: TaskData) -> bool:
    """Return whether `column` is a feature whose levels new rows are expected to share, such as a region."""
    if all(feature.name != column.name for feature in data.inputs.features):
        return False
    if not _CATEGORY_WORDS.isdisjoint(split_name(column.name)):
        return True
    if _is_named_as_group(column) or not column.is_categorical:
        return False
    return not all(
        _IDENTIFIER_PATTERN.fullmatch(str(level)) for level in column.levels[:_MIN_UNNAMED_GROUP_COUNT]
    )


def _describe_errors(comparison: ErrorComparison | None, strict_rows: str) -> str:
    if comparison is None:
        return ""
    conclusion = (
        "so the figures here are too good" if comparison.is_clearly_worse else "which is not clearly worse"
    )
    return (
        f" A quick reference model's {comparison.metric_name} is {comparison.strict_split_error:.3g} on {strict_rows}, "
        f"against {comparison.job_split_error:.3g} on splits like this job's, {conclusion}."
    )


def check_undeclared_group(
    data: TaskData,
    table: Table,
    used_columns: Collection[str],
    explained: Floats,
    model: ReferenceModel | None,
) -> list[Finding]:
    """Return a finding about the likeliest group column, critical if `model` is clearly worse on new groups.

    `used_columns` have a role already. `explained` is each feature's fraction of the target's variation.
    """
    if "group" in data.role_names or data.timeline:  # A forecast is for series that it has seen.
        return []
    predictive = {data.inputs.features[index].name for index in np.flatnonzero(explained >= 0.5)}
    candidates = []
    for column in table.columns:
        present_count = table.n_rows - column.n_missing
        is_repeated = _MIN_INDIVIDUAL_COUNT <= column.n_distinct <= 0.8 * present_count
        if is_repeated and column.type != "datetime" and column.name not in used_columns:
            if _is_named_as_group(column):
                candidates.append((0, column))
            elif _has_small_levels(column, present_count):
                candidates.append((1 if column.is_categorical and column.name in predictive else 2, column))
    notes, measured_count = [], 0
    for priority, column in sorted(candidates, key=lambda candidate: candidate[0]):
        if measured_count == _MAX_MEASURED_COLUMNS:
            break
        comparison = None
        # With `time`, the job tests on later rows of known groups by design.
        if model is not None and data.times is None and not _is_ordinary_category(column, data):
            comparison, measured_count = model.compare_new_groups(column), measured_count + 1
        is_critical = comparison is not None and comparison.is_clearly_worse
        message = (
            f"{column.name!r} looks like a group: its {column.n_distinct:,} values have "
            f"{(table.n_rows - column.n_missing) / column.n_distinct:.3g} rows each on average. Rows of one group are "
            "treated as unrelated, which can flatter the figures and narrow the intervals."
            f"{_describe_errors(comparison, 'new groups')} If the model is meant for new groups, set `group` to "
            f"{column.name!r}."
        )
        finding = Finding(code="undeclared_group", message=message, undermines_answer=is_critical)
        if is_critical:
            return [finding]
        if priority < 2:
            notes.append(finding)
    return notes[:1]


def _is_time(column: Column) -> bool:
    if column.is_categorical or column.n_distinct < _MIN_DATE_COUNT:
        return False
    if column.type == "datetime":
        return not _BIRTH_WORDS.intersection(split_name(column.name))
    if not column.name[-1:].isalpha() or column.n_distinct < _MIN_PERIOD_COUNT:
        return False
    name_words = split_name(column.name)
    if (
        not name_words
        or _BIRTH_WORDS.intersection(name_words)
        or name_words[-1] not in _TIMESTAMP_WORDS | PERIOD_WORDS
    ):
        return False
    if name_words[-1] in _TIMESTAMP_WORDS:
        return True
    # A duration or an age may have such a name too, but only a time runs through the file in order.
    steps = np.diff(column.values[:2000])
    return bool(
        min(np.count_nonzero(steps < 0), np.count_nonzero(steps > 0)) <= len(steps) / _MIN_PERIOD_COUNT
    )


def check_undeclared_time(
    data: TaskData, table: Table, used_columns: Collection[str], model: ReferenceModel | None
) -> list[Finding]:
    """Return a finding about the likeliest time column, critical if `model` is clearly worse on later rows."""
    if data.times is not None:
        return []
    candidates = (column for column in table.columns if _is_time(column) and column.name not in used_columns)
    notes = []
    for column in islice(candidates, _MAX_MEASURED_COLUMNS):
        comparison = None if model is None else model.compare_later_rows(column)
        is_critical = comparison is not None and comparison.is_clearly_worse
        message = (
            f"{column.name!r} looks like a time, but the rows are treated as having no order."
            f"{_describe_errors(comparison, 'later rows')} If the model is meant for later rows, set `time` to "
            f"{column.name!r}."
        )
        finding = Finding(code="undeclared_time", message=message, undermines_answer=is_critical)
        if is_critical:
            return [finding]
        notes.append(finding)
    return notes[:1]
