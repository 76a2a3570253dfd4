"""Boxes, as (2, columns) arrays of lower and upper bounds. An empty box has the bounds (inf, -inf)."""

import numpy as np

from engine.learners.rectangle import kernels
from engine.runtime.arrays import Bools, Floats


def create_empty_box(n_columns: int) -> Floats:
    return np.repeat([[np.inf], [-np.inf]], n_columns, axis=1)


def is_empty(box: Floats) -> bool:
    return bool((box[0] > box[1]).any())


def compute_bounding_box(x: Floats, mask: Bools) -> Floats:
    box = create_empty_box(x.shape[1])
    kernels.expand_box(x, mask, box)
    return box


def compute_signed_distances(x: Floats, box: Floats) -> Floats:
    """Return the Chebyshev distance from each row of `x` to `box`. Inside, it is minus the distance to a side."""
    distances = np.empty(len(x))
    kernels.write_signed_distances(x, box, distances)
    return distances


def is_inside(x: Floats, box: Floats) -> Bools:
    return compute_signed_distances(x, box) <= 0


def compute_general_boundary(x: Floats, specific: Floats, is_negative: Bools, distances: Floats) -> Floats:
    """Return a maximal open box G around S (`specific`) with no negative row outside S. `distances` are to S."""
    if is_empty(specific):
        return specific
    negatives = np.flatnonzero(is_negative & (distances > 0))
    general = -create_empty_box(x.shape[1])
    kernels.expand_general_boundary(
        x, specific, negatives[np.argsort(distances[negatives], kind="stable")], general
    )
    return general


def build_closed_boundaries(specific: Floats, general: Floats) -> Floats:
    """Return S, the maximum-margin box and G, stacked, each with inclusive bounds."""
    if is_empty(specific):
        return np.stack([specific] * 3)
    closed = np.where(np.isfinite(general), np.nextafter(general, specific), general)
    max_margin_box = specific / 2 + general / 2
    return np.stack([specific, np.where(max_margin_box == general, closed, max_margin_box), closed])
