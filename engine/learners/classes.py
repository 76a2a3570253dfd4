"""Helpers for classifiers that fit the classes of a training set, but predict all classes of the job."""

import numpy as np

from engine.data.targets import Target
from engine.runtime.arrays import Floats, Ints


def count_raw_outputs(target: Target) -> int:
    """Return the number of raw predictions for a row of `target`. Two classes have one: the log odds."""
    return target.output_count if target.output_count > 2 else 1


def find_observed_classes(y: Ints, n_classes: int) -> tuple[Ints, Ints]:
    """Return the classes that occur, and `y` as indices into them."""
    is_observed = np.bincount(y, minlength=n_classes) > 0
    return is_observed.nonzero()[0], (is_observed.cumsum() - 1)[y]


def expand_to_all_classes(values: Floats, observed_classes: Ints, n_classes: int) -> Floats:
    """Return (..., observed classes) `values` as (..., classes), with zero for the unobserved classes."""
    if len(observed_classes) == n_classes:
        return values
    expanded = np.zeros((*values.shape[:-1], n_classes))
    expanded[..., observed_classes] = values
    return expanded


def softmax(scores: Floats) -> Floats:
    """Overwrite (..., classes, rows) with probabilities, and return the log of each row's sum of exponentials."""
    max_scores = scores.max(axis=-2, keepdims=True)
    scores -= max_scores
    totals = np.exp(scores, out=scores).sum(axis=-2, keepdims=True)
    scores /= totals
    return np.asarray(np.log(totals) + max_scores)[..., 0, :]


def compute_probabilities(scores: Floats, observed_class_count: int) -> Floats:
    """Return (candidates, rows, observed classes) probabilities, overwriting (candidates, outputs, rows) `scores`.

    Each class has an output, or two classes have one: the log odds of the second.
    """
    probabilities = np.empty((len(scores), scores.shape[2], observed_class_count))
    if scores.shape[1] < observed_class_count:
        odds = np.exp(scores.clip(-700, 700, out=scores), out=scores)[:, 0]
        total = 1 + odds
        np.divide(1, total, out=probabilities[..., 0])
        np.divide(odds, total, out=probabilities[..., 1])
    else:
        softmax(scores)
        probabilities[...] = scores.swapaxes(1, 2)
    return probabilities
