"""Checks of the row count, relative to the feature count and within each class."""

import numpy as np

from engine.data.targets import ClassificationTarget
from engine.data.task_data import TaskData
from engine.schema import Finding

_MIN_CLASS_ROW_COUNT = 30
_MAX_RARE_CLASS_RATIO = 0.3


def check_feature_count(data: TaskData) -> list[Finding]:
    n_features = len(data.inputs.features)
    message = (
        f"There are more features ({n_features:,}) than rows ({data.n_rows:,}), so some will fit the target by luck. "
        "Use a penalised learner or `top_features`, and select no features outside the job: that would leak."
    )
    return [Finding(code="more_features_than_rows", message=message)] if n_features > data.n_rows else []


def check_rare_classes(data: TaskData) -> list[Finding]:
    if not isinstance(data.target, ClassificationTarget):
        return []
    classes = data.target.classes
    counts = np.bincount(data.y, minlength=len(classes))
    is_rare = (counts < 2) | (
        (counts < _MIN_CLASS_ROW_COUNT) & (counts <= _MAX_RARE_CLASS_RATIO * counts.mean())
    )
    if not is_rare.any():
        return []
    rare = sorted(np.flatnonzero(is_rare).tolist(), key=counts.__getitem__)
    listed = ", ".join(f"{classes[index]!r} has {counts[index]}" for index in rare[:5])
    more = f", and {len(rare) - 5:,} more classes are as rare" if len(rare) > 5 else ""
    message = (
        f"Of {data.n_rows:,} rows, the class {listed}{more}. Figures for so few rows are unsteady, and accuracy hides "
        "them. Read the per-class figures with their intervals, and collect more rows or merge classes."
    )
    return [Finding(code="rare_class", message=message)]
