"""The size of the design matrix that a preprocessing config produces, as far as it is known before fitting."""

from dataclasses import dataclass

import numpy as np

from engine.data.task_data import TaskData
from engine.features import polynomial
from engine.features.calendars import uses_calendar
from engine.features.config import PreprocessingConfig
from engine.features.encoders.calendar import CalendarEncoder
from engine.features.encoders.registry import plan_steps
from engine.features.levels import find_retained_levels
from engine.features.training import TrainingRows


@dataclass(frozen=True)
class MatrixLayout:
    n_columns: int
    may_encode: bool
    """Whether any training set may need an encoder."""
    supports_fast_path: bool
    """Whether fast paths support it: there is no clipping, and no encoder other than a linear model's calendars."""
    n_sparse_columns: int
    sparse_entries_per_row: float
    """The number of sparse entries that the encoders process per row."""


def get_layout(data: TaskData, config: PreprocessingConfig) -> MatrixLayout:
    """Return the layout of `config`, evaluated on all rows of `data`."""
    return data.memo.get(("layout", config), lambda: _compute_layout(data, config))


def _compute_layout(data: TaskData, config: PreprocessingConfig) -> MatrixLayout:
    inputs = data.inputs
    steps, is_passthrough = plan_steps(TrainingRows(data, np.arange(data.n_rows)), config)
    n_numeric = int(np.count_nonzero(is_passthrough[inputs.numeric_features]))
    categories = np.flatnonzero(is_passthrough[inputs.categorical_features])
    n_others = len(categories)
    if n_others and config.encoding != "codes":
        column_counts = data.memo.get("widths", lambda: np.array(_count_one_hot_columns(data)))
        n_others = int(column_counts[categories].sum()) - n_others * (config.encoding == "contrasts")
    n_others += sum(step.n_columns for step in steps.values())
    if selected_count := config.top_features or config.forward_features:
        n_numeric = min(n_numeric, selected_count)
        n_others = min(n_others, selected_count - n_numeric)
    n_columns = max(polynomial.count_terms(n_numeric, config.degree) + n_others, 1)
    n_sparse = sum(step.n_sparse_columns for step in steps.values())
    # A subset of rows never needs more encoders, but it may need other parts of a date.
    has_calendar = uses_calendar(data, config)
    supports_fast_path = (
        all(encoder is CalendarEncoder for encoder, _ in steps) and config.clip_margin is None
    )
    supports_fast_path &= config.view in ("linear", "sparse") or not has_calendar
    return MatrixLayout(
        n_columns,
        bool(steps) or has_calendar,
        supports_fast_path,
        n_sparse,
        sum(step.sparse_entries_per_row for step in steps.values()),
    )


def _count_one_hot_columns(data: TaskData) -> list[int]:
    column_counts = []
    for index in data.inputs.categorical_features:
        counts = np.bincount(data.inputs.columns[index] + 1)
        is_retained = find_retained_levels(counts)
        column_counts.append(int(is_retained.sum() + counts[~is_retained].any()))
    return column_counts
