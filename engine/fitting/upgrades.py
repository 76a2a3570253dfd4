"""Upgrade steps that convert a model stored in an earlier format to the current one, on reading.

A step supplies every key that its format lacks, so that no `restore` method needs a default.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from engine.data.predictions import DEFAULT_THRESHOLD
from engine.features.encoder_union import select_by_prefix
from engine.runtime.arrays import Array

type Header = dict[str, Any]
type Arrays = dict[str, Array]

FORMAT = 2
_FORMAT_1_LEAF = -1


def upgrade_model(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    """Return `header` and `arrays` in the current `FORMAT`, given them in `header["format"]`."""
    for version in range(header["format"], FORMAT):
        header, arrays = _UPGRADE_STEPS[version](header, arrays)
    return header, arrays


def _upgrade_format_1(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    """Format 1 held one learner and no text, clipping limits or level shares.

    At the default threshold it assigned a tie to the first class.
    """
    learner, state = header["learner"], select_by_prefix("fit.", arrays)
    if learner in ("tree", "random_forest"):
        state |= _list_leaf_outputs(state, int(state["n_classes"]) or 1)
    elif learner == "boosting":
        state |= _list_leaf_outputs(state, len(state["baseline"])) | {"log_link": np.asarray(False)}
    arrays = arrays | {f"fit.{key}": array for key, array in state.items()}
    arrays |= {f"transform.{key}": np.empty(0) for key in ("low", "high", "level_shares")}
    arrays["transform.is_text"] = np.zeros(len(header["features"]), dtype=bool)
    header = {key: value for key, value in header.items() if key not in ("learner", "params")} | {
        "members": [{"learner": learner, "params": header["params"], "weight": 1.0}],
        "threshold": None if header["threshold"] == DEFAULT_THRESHOLD else header["threshold"],
    }
    return header, {f"0.{key}": array for key, array in arrays.items()}


def _list_leaf_outputs(state: Mapping[str, Array], output_count: int) -> Arrays:
    """Return the tree arrays that replace those of `state`, in which a leaf links to a dense row of values.

    A row has `output_count` values; or it has one, and consecutive trees cycle through the outputs.
    """
    table, row_starts = state["values"], state["value_starts"]
    is_leaf = state["column"] == _FORMAT_1_LEAF
    rows, indices = np.nonzero((table != 0) | (table.shape[1] == 1))
    first_value = np.searchsorted(rows, np.arange(len(table) + 1))
    trees = np.arange(len(row_starts) - 1)
    first_row = np.repeat(row_starts[:-1], np.diff(state["node_starts"]))[is_leaf]
    column, link = state["column"].astype(np.int32), state["link"].astype(np.int64)
    leaf_rows = first_row + link[is_leaf]
    column[is_leaf] = -np.diff(first_value)[leaf_rows]
    link[is_leaf] = first_value[leaf_rows] - first_value[first_row]
    return {
        "value_starts": first_value[row_starts],
        "column": column,
        "link": link,
        "values": table[rows, indices],
        "outputs": indices + np.repeat(trees * table.shape[1] % output_count, np.diff(row_starts))[rows],
    }


_UPGRADE_STEPS: dict[int, Callable[[Header, Arrays], tuple[Header, Arrays]]] = {1: _upgrade_format_1}
