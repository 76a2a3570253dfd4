"""Landmarks that are not training rows, by microaggregation: each derives from the mean of a group of rows.

The groups are disjoint and none is smaller than `group_size`, so their means do not determine any one row.
"""

import numpy as np

from engine.runtime.arrays import Floats, Ints
from engine.runtime.compiled import kernel

_JITTER_SDS = 1.5
"""The SD of a jittered landmark's offset, as a multiple of the pooled within-group SD."""
_TIE_TOLERANCE = 1e-9
"""Squared distances this close, relatively, are tied, so that rounding does not decide the groups."""


def aggregate_landmarks(x: Floats, landmark_count: int, group_size: int, rng: np.random.Generator) -> Floats:
    """Return at most `landmark_count` points that cover `x`, whose rows are scaled and in random order.

    They are the means of groups of nearby rows and then, up to the row count, jittered copies of those means.
    """
    # Fewer than `group_size` rows outside the groups would follow from the column means, which are stored too.
    if len(x) >= (landmark_count + 1) * group_size:
        x = x[: landmark_count * group_size]
    groups = _assign_groups(np.ascontiguousarray(x), group_size)
    sizes = np.bincount(groups)
    means = np.add.reduceat(x[np.argsort(groups, kind="stable")], np.cumsum(sizes) - sizes) / sizes[:, None]
    within_sd = np.sqrt(np.square(x - means[groups]).mean(axis=0))
    offsets = _JITTER_SDS * within_sd * rng.normal(size=(group_size // 2, 1, *means.shape))
    jittered = means + np.concatenate([offsets, -offsets], axis=1)
    return np.vstack([means, jittered.reshape(-1, x.shape[1])])[: min(landmark_count, len(x))]


@kernel
def _assign_groups(x: Floats, group_size: int) -> Ints:
    """Return each row's group. An unassigned row takes its nearest unassigned rows; the last group takes the rest."""
    last_group = max(len(x) // group_size - 1, 0)
    groups = np.full(len(x), last_group)
    distances = np.empty(len(x))
    first = 0
    for group in range(last_group):
        while groups[first] != last_group:
            first += 1
        groups[first] = group
        for row in range(first, len(x)):
            if groups[row] == last_group:
                total = 0.0
                for column in range(x.shape[1]):
                    total += (x[row, column] - x[first, column]) ** 2
                distances[row] = total
        for _ in range(group_size - 1):
            nearest = -1
            for row in range(first, len(x)):
                if groups[row] == last_group and (
                    nearest < 0 or distances[row] < distances[nearest] * (1 - _TIE_TOLERANCE)
                ):
                    nearest = row
            groups[nearest] = group
    return groups
