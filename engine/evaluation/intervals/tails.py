"""An allowance for large losses that a sample lacks, estimated from a power law fitted to its largest losses.

A sample may contain none of the rare rows with the largest errors. Its mean and variance are then both too low, so
no interval built from its moments covers the true value. docs/methods.md has the derivation.
"""

import math
from functools import lru_cache

import numpy as np

from engine.evaluation.intervals.design import SamplingDesign
from engine.runtime.arrays import Floats

_MAX_TAIL_INDEX = 3.0  # Only keeps the exponential from overflowing.
_HEAVY_TAIL_LEVEL = 0.1
_ROOT_ROWS_PER_MEAN = 8
"""Without a heavy tail, the allowance is at most the mean loss times sqrt(n_rows) over this. Set by simulation."""


def compute_unobserved_count(confidence: float) -> float:
    """Return the expected count of an event that is absent from a sample with probability (1 - `confidence`) / 2."""
    return -math.log((1 - confidence) / 2)


def _estimate_hill_index(largest: Floats) -> float:
    """Return Hill's tail index of the ascending `largest`. At 1 or more, the power law has no mean."""
    return float(np.log(largest[1:] / largest[0]).mean()) if len(largest) > 1 else 0.0


def _compute_tail_total(largest: float, tail_index: float, confidence: float) -> float:
    """Return the expected total of the losses above `largest`, if `compute_unobserved_count` of them are expected.

    The power law is integrated up to losses that a sample contains with probability (1 - `confidence`) / 2.
    """
    from scipy.special import exprel

    expected_count, min_expected_count = compute_unobserved_count(confidence), -math.log((1 + confidence) / 2)
    span = math.log(expected_count / min_expected_count)
    return expected_count * largest * span * float(exprel((tail_index - 1) * span))


@lru_cache(maxsize=256)
def _compute_normal_tail_total(n_rows: int, confidence: float) -> float:
    """Return `_compute_tail_total` for the squares of `n_rows` standard normal errors."""
    from scipy.special import ndtri

    largest = ndtri((np.arange(math.isqrt(n_rows), -1, -1) + 0.5) / (2 * n_rows)) ** 2
    return _compute_tail_total(float(largest[-1]), _estimate_hill_index(largest), confidence)


def _has_heavy_tail(losses: Floats) -> bool:
    """Return True if the largest of `losses` is improbably far above the others' mean under exponential noise.

    A standardised exponential error exceeds t with probability exp(-t - 1).
    """
    row_count, largest = len(losses), float(losses.max())
    error = math.log(row_count / -math.log1p(-_HEAVY_TAIL_LEVEL)) - 1
    return largest * (row_count - 1) > error**2 * (float(losses.sum()) - largest)


def estimate_unobserved_loss(
    design: SamplingDesign, losses: Floats, mean: float, confidence: float, may_lack_mean: bool = True
) -> float:
    """Return how much further than under normal errors the mean loss may lie above `mean`, to add in quadrature.

    `losses` is for the design's sampled entries. Infinite where their tail has no mean, at that confidence.
    Unless `may_lack_mean`, the tail index is at most 1 and the result is finite.
    """
    from scipy.special import gammaincinv

    if (weights := design.sample_truth.weights) is not None:
        losses = losses * np.minimum(weights, 1.0)  # Large weights are known, and count in the variance.
    if design.n_repeats > 1:
        counts = np.bincount(design.rows[design.sample])
        losses = np.bincount(design.rows[design.sample], losses)[counts > 0] / counts[counts > 0]
    n_rows = len(losses)
    # Losses below the mean are not in the tail. They would make a few equal errors look like a heavy tail.
    start = max(n_rows - math.isqrt(n_rows) - 1, 0)
    largest = np.sort(np.partition(losses, start)[start:])
    largest = largest[largest > losses.mean()]
    if not len(largest):
        return 0.0
    tail_index, count = _estimate_hill_index(largest), len(largest) - 1
    tail_index = tail_index if may_lack_mean else min(tail_index, 1.0)
    normal_total = mean * _compute_normal_tail_total(n_rows, confidence)
    # An index above one counts only once the largest loss matters beside the mean.
    if _compute_tail_total(float(largest[-1]), min(tail_index, 1.0), confidence) <= normal_total:
        return 0.0
    if may_lack_mean and count and tail_index * count > gammaincinv(count, (1 + confidence) / 2):
        return math.inf
    total = _compute_tail_total(float(largest[-1]), min(tail_index, _MAX_TAIL_INDEX), confidence)
    allowance = total * math.sqrt(1 - (normal_total / total) ** 2) / n_rows
    if _has_heavy_tail(losses):
        return allowance
    # On few rows Hill's index is near 1 even for exponential noise, whose moments already bound its mean.
    return min(allowance, mean * math.isqrt(n_rows) / _ROOT_ROWS_PER_MEAN)
