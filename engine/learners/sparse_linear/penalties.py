"""Arranges penalties, each a row (l1, l2), into warm-start paths."""

import math

import numpy as np

from engine.runtime.arrays import Floats, Ints


def group_into_paths(penalties: Floats) -> list[list[int]]:
    """Return the indices of `penalties`, grouped by l1 ratio, each group from the strongest to the weakest."""
    by_ratio: dict[str, list[int]] = {}
    for index, (l1, l2) in sorted(enumerate(penalties.tolist()), key=lambda entry: -sum(entry[1])):
        by_ratio.setdefault(f"{l1 / (l1 + l2) if l1 else 0:.6e}", []).append(index)
    return list(by_ratio.values())


def densify_path(path: Floats, largest_l1: float, min_ratio: float) -> tuple[Floats, list[int]]:
    """Return `path` with intermediate penalties, so that few columns enter at a time, and the originals' indices."""
    dense_path, original_indices, previous_l1 = [], [], largest_l1
    for l1, l2 in path.tolist():
        if 0 < l1 < min_ratio * previous_l1:
            count = min(math.ceil(math.log(l1 / previous_l1) / math.log(min_ratio)), 40)
            factors = (previous_l1 / l1) ** (np.arange(count - 1, 0, -1) / count)
            dense_path += [(l1 * factor, l2 * factor) for factor in factors]
        original_indices.append(len(dense_path))
        dense_path.append((l1, l2))
        previous_l1 = min(previous_l1, l1)
    return np.array(dense_path), original_indices


def select_largest(values: Floats, threshold: float, max_count: int) -> Ints:
    """Return the indices of up to `max_count` of the largest `values` above `threshold`."""
    above = (values > threshold).nonzero()[0]
    return above if len(above) <= max_count else above[np.argpartition(-values[above], max_count)[:max_count]]
