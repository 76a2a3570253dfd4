"""The confusion matrix, and each class's scores from it."""

import numpy as np

from engine.data.targets import require_classification
from engine.evaluation.intervals.scored_predictions import ScoredPredictions
from engine.evaluation.results import ClassScores, ConfusionMatrix, to_finite_or_none
from engine.metrics import confusion
from engine.table import to_number_label


def compute_class_tables(scored: ScoredPredictions) -> tuple[ConfusionMatrix, list[ClassScores]]:
    """Return the confusion matrix of `scored`, averaged over repeats, and each class's one-vs-rest scores."""
    design, truth = scored.design, scored.design.truth
    target = require_classification(truth.target)
    labels, n_classes = list(target.classes), target.class_count
    cell_indices = truth.y.astype(np.intp) * n_classes
    cell_indices += scored.predictions.labels
    matrix = (
        np.bincount(cell_indices, truth.weights, n_classes**2).reshape(n_classes, n_classes)
        / design.n_repeats
    )
    counts = confusion.ConfusionCounts(matrix.diagonal(), matrix.sum(axis=0), matrix.sum(axis=1))
    formulas = confusion.precision, confusion.recall, confusion.specificity, confusion.f_score
    class_values = np.array([counts.actual, *(formula(counts) for formula in formulas)]).T.tolist()
    per_class = [
        ClassScores(
            label=label,
            support=to_number_label(support),
            precision=to_finite_or_none(precision),
            recall=to_finite_or_none(recall),
            specificity=to_finite_or_none(specificity),
            f1=to_finite_or_none(f1),
            reason=_explain_undefined_scores(precision, recall, specificity),
        )
        for label, (support, precision, recall, specificity, f1) in zip(labels, class_values, strict=True)
    ]
    is_integer = bool((matrix == matrix.round()).all())
    return ConfusionMatrix(
        labels=labels, counts=(matrix.astype(int) if is_integer else matrix).tolist()
    ), per_class


def _explain_undefined_scores(precision: float, recall: float, specificity: float) -> str | None:
    reasons = (
        (recall, "No scored row is of this class."),
        (precision, "No row was predicted to be of this class."),
        (specificity, "Every scored row is of this class."),
    )
    return " ".join(reason for value, reason in reasons if to_finite_or_none(value) is None) or None
