"""Keeping duplicate rows on one side of every split, by making them a group."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from engine.data.task_data import TaskData
from engine.resampling.defaults import build_resampler
from engine.resampling.spec import Resampling
from engine.runtime.arrays import Ints
from engine.table import Table

_MIN_MERGED_GROUP_COUNT = 10


def group_duplicate_rows(
    data: TaskData, table: Table, original_rows: Ints, resamplings: Mapping[str, Resampling]
) -> TaskData:
    """Return `data` with one group for all the rows that have the same entry in `original_rows`.

    Declared groups that share a row are merged. `resamplings`, keyed by field name, take precedence: no group
    crosses a predefined fold. `data` is returned unchanged if it has times, which decide its splits, or if too
    few groups would remain.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    if data.times is not None:
        return data
    for field, spec in resamplings.items():
        if spec.method == "predefined":
            original_rows = _restrict_to_folds(original_rows, spec, field, data, table)
    groups = np.arange(data.n_rows) if data.groups is None else data.groups
    group_count = int(groups.max()) + 1
    edges = coo_array((np.ones(data.n_rows), (groups, groups[original_rows])), (group_count, group_count))
    # Components are numbered by their first member, so unshuffled splits keep the order of the rows.
    merged_count, components = connected_components(edges, directed=False)
    min_count = max([3, *(spec.k or 0 for spec in resamplings.values())])
    if data.groups is not None:
        min_count = max(min_count, _MIN_MERGED_GROUP_COUNT, group_count // 4)
    if not min_count <= merged_count < group_count:
        return data
    return replace(data, groups=components[groups].astype(np.intp), has_duplicate_groups=True)


def _restrict_to_folds(
    original_rows: Ints, spec: Resampling, field: str, data: TaskData, table: Table
) -> Ints:
    """Return, for each row, the first of its duplicates that is in the same predefined fold."""
    predefined = build_resampler(spec, field, data, table)
    assert predefined.labels is not None
    folds = predefined.labels if predefined.test_label is None else predefined.labels == predefined.test_label
    keys = folds.astype(np.int64) * data.n_rows + original_rows
    _, first_rows, key_indices = np.unique(keys, return_index=True, return_inverse=True)
    return np.asarray(first_rows[key_indices])
