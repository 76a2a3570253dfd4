"""Which levels of a categorical feature get their own column."""

import numpy as np

from engine.data.raw_features import Feature
from engine.runtime.arrays import Array, Bools, Ints

MAX_UNPOOLED_LEVELS = 12
MIN_LEVEL_ROWS = 5
MAX_LEVELS = 200


def format_level(level: object) -> str:
    return str(level).lower() if isinstance(level, bool) else str(level)


def get_slot_name(feature: Feature, level_offset: int) -> str:
    """Return the name of the level at `level_offset` from the feature's first global level code."""
    return format_level(feature.levels[level_offset - 1]) if level_offset else "(missing)"


def find_retained_levels(counts: Array) -> Bools:
    """Return a mask of the retained levels, given training `counts` (..., levels). The others are pooled into one.

    A feature with at most `MAX_UNPOOLED_LEVELS` observed levels retains them all. Any other retains the most
    frequent of those with at least `MIN_LEVEL_ROWS` rows.
    """
    is_observed = counts > 0
    if counts.shape[-1] <= MAX_UNPOOLED_LEVELS:
        return is_observed
    is_retained = np.where(
        is_observed.sum(axis=-1, keepdims=True) <= MAX_UNPOOLED_LEVELS, is_observed, counts >= MIN_LEVEL_ROWS
    )
    if counts.shape[-1] > MAX_LEVELS:
        is_retained &= counts > np.partition(counts, -MAX_LEVELS - 1, axis=-1)[..., -MAX_LEVELS - 1, None]
    return is_retained


def find_reference_level(is_retained: Bools) -> Ints:
    """Return the level that an unpenalized fit drops: the first retained, and "missing" only if no other is."""
    return np.asarray(
        np.where(is_retained[..., 1:].any(axis=-1), is_retained[..., 1:].argmax(axis=-1) + 1, 0)
    )
