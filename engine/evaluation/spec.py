"""The spec fields that every job that estimates performance accepts."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import Field

from engine.data.task_data import TaskData
from engine.errors import InputError
from engine.evaluation.baselines.naive import LAST_VALUE, SEASONAL, STRONGEST, get_baseline_names
from engine.evaluation.intervals.methods import IntervalMethod
from engine.evaluation.requirements import Requirement, validate_requirements
from engine.schema import Request
from engine.table import Table

_MAX_SLICE_COLUMN_COUNT = 10


class PerformanceSpec(Request):
    slice_by: str | Annotated[list[str], Field(max_length=_MAX_SLICE_COLUMN_COUNT)] | None = None
    """A column, or several: the metrics are also given for each of its values. Many numbers are cut into fifths."""
    importance: bool = False
    """How much worse the primary metric gets, out of fold, when each feature is shuffled."""
    interval_method: IntervalMethod = "adaptive"
    """`nadeau_bengio` and `bayle` are the published intervals, which cover less often on hard data."""
    require: Annotated[list[Requirement], Field(max_length=100)] = Field(default=[])
    """Rules that are each judged on an interval. The worst outcome is the result's `verdict`, which is at
    best `inconclusive` while a finding undermines the answer."""

    @property
    def slice_columns(self) -> list[str]:
        return [self.slice_by] if isinstance(self.slice_by, str) else self.slice_by or []

    @property
    def required_metrics(self) -> list[str]:
        return [rule.metric for rule in self.require]

    @property
    def has_optional_results(self) -> bool:
        return bool(self.slice_by or self.importance or self.require)


def validate_performance_fields(
    spec: PerformanceSpec, table: Table, data: TaskData, model_names: Sequence[str]
) -> dict[str, Any]:
    """Return the validated `slice_by` and `require` of `spec`.

    Column names are spelled as in `table`, every rule names a model, and the rules' columns are added to `slice_by`.
    """
    rules = [
        _normalize_column_name(rule, f"require[{index}]", table) for index, rule in enumerate(spec.require)
    ]
    slice_names = [table.column(name, "slice_by").name for name in spec.slice_columns]
    columns = list(dict.fromkeys([*slice_names, *(rule.column for rule in rules if rule.column)]))[
        :_MAX_SLICE_COLUMN_COUNT
    ]
    if spec.importance and not data.inputs.features:
        raise InputError("importance: the job has no features to shuffle.")
    for index, rule in enumerate(spec.require):
        if data.has_unidentified_series and rule.over in {LAST_VALUE, SEASONAL, STRONGEST} - set(model_names):
            raise InputError(
                f"require[{index}].over: times repeat in {data.role_names['time']!r}, so {rule.over} depends on which "
                "earlier row each row continues. Name the column that says so in `series`."
            )
    return {
        "slice_by": columns[0] if isinstance(spec.slice_by, str) and len(columns) == 1 else columns or None,
        "require": validate_requirements(rules, model_names, get_baseline_names(data)) if rules else [],
    }


def _normalize_column_name(rule: Requirement, field: str, table: Table) -> Requirement:
    if rule.column is None:
        return rule
    key = "gap_across" if rule.in_each is None else "in_each"
    return rule.model_copy(update={key: table.column(rule.column, f"{field}.{key}").name})
