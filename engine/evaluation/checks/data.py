"""The checks that need no model."""

from collections.abc import Collection

from engine.data.task_data import TaskData
from engine.evaluation.checks.reference_model import ReferenceModel
from engine.evaluation.checks.row_counts import check_feature_count, check_rare_classes
from engine.evaluation.checks.sentinel_values import check_sentinel_values
from engine.evaluation.checks.target_leakage import FeatureStrengths
from engine.evaluation.checks.undeclared_roles import check_undeclared_group, check_undeclared_time
from engine.schema import Finding
from engine.table import Table


def check_data(data: TaskData, strengths: FeatureStrengths) -> list[Finding]:
    return [
        *check_sentinel_values(data),
        *strengths.check_target_leakage(),
        *check_feature_count(data),
        *check_rare_classes(data),
    ]


def check_independence(
    data: TaskData,
    table: Table,
    strengths: FeatureStrengths,
    model: ReferenceModel | None,
    excluded_columns: Collection[str],
) -> list[Finding]:
    """Return findings about undeclared groups and times, measured with `model` if given.

    Columns in `excluded_columns` have another use in the job.
    """
    used_columns = {*data.role_names.values(), *excluded_columns}
    return [
        *check_undeclared_group(data, table, used_columns, strengths.explained, model),
        *check_undeclared_time(data, table, used_columns, model),
    ]
