"""ROC, precision-recall, calibration, lift and net benefit curves, downsampled for plotting."""

import numpy as np

from engine.data.predictions import Predictions
from engine.data.targets import require_classification
from engine.data.task_data import GroundTruth
from engine.metrics.base import count_classes, get_scored_classes, make_single_part
from engine.metrics.calibration import compute_logits, fit_calibration_line
from engine.metrics.ranking import Ranking
from engine.runtime.arrays import Bools, Floats, Ints
from engine.schema import Label, Response, optional

MAX_POINTS = 100
MAX_PLOTTED_CLASSES = 20
CALIBRATION_BINS = 10
_LIFT_TOP_FRACTIONS = np.array([0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0])
_GRID = np.linspace(0, 1, MAX_POINTS + 1)
# Above this many scores the calibration line is fitted to narrow bins of log odds, which moves it by about 1e-5.
_MAX_UNBINNED_SCORE_COUNT = 4000
_BINS_PER_LOG_ODDS = 64


class Roc(Response):
    false_positive_rate: list[float]
    true_positive_rate: list[float]
    thresholds: list[float] | None = optional()
    """The lowest score called positive at each point. The first point calls none, and shows one."""


class PrecisionRecall(Response):
    recall: list[float]
    precision: list[float]
    thresholds: list[float] | None = optional()
    baseline: float
    """The share of positives, which is the precision of a guess."""


class Calibration(Response):
    """Up to ten bins of equal weight, by rising probability."""

    predicted: list[float]
    observed: list[float]
    share: list[float]
    """Of the rows, in each bin."""
    slope: float | None
    """One is ideal. Below one the probabilities are too extreme."""
    intercept: float | None
    """Zero is ideal. Below zero the probabilities are too high."""
    reason: str | None = optional()


class Lift(Response):
    top: list[float]
    """Shares of the rows, taken from the highest score down."""
    lift: list[float]
    """The positive rate among them, over the rate in all rows."""
    captured: list[float]
    """The share of all positives that is among them."""


class DecisionCurve(Response):
    """The net benefit, in true positives a row, of acting on the rows whose probability reaches each threshold.

    At a threshold t, a false positive costs t / (1 - t) true positives. Acting on no row has a net benefit of zero.
    """

    thresholds: list[float]
    net_benefit: list[float]
    treat_all: list[float]
    """The net benefit of acting on every row."""


class CurveSet(Response):
    roc: Roc | None
    precision_recall: PrecisionRecall | None
    calibration: Calibration | None
    lift: Lift | None
    decision: DecisionCurve | None = optional()
    """For two classes."""
    reason: str | None = optional()


class ClassCurves(CurveSet):
    label: Label


class Curves(CurveSet):
    """From the first repeat, for the positive class. Beyond two classes they are means over the classes, and
    `calibration` is that of the probability given to the likeliest class."""

    per_class: list[ClassCurves] | None = optional()
    """Beyond two classes: each of the first twenty against the rest."""


class _ThresholdRates:
    """One class's rates as the threshold decreases, from the point where no row is predicted positive."""

    def __init__(self, ranking: Ranking) -> None:
        self.ranking = ranking
        true_positives = np.concatenate([[0.0], ranking.true_positives])
        false_positives = np.concatenate([[0.0], ranking.false_positives])
        predicted_positives = true_positives + false_positives
        self.prevalence = float(true_positives[-1] / predicted_positives[-1])
        self.recall, self.false_positive_rate = (
            true_positives / true_positives[-1],
            false_positives / false_positives[-1],
        )
        self.precision = true_positives[1:] / predicted_positives[1:]
        self.captured = np.interp(
            _LIFT_TOP_FRACTIONS * predicted_positives[-1], predicted_positives, self.recall
        )

    def build_roc(self) -> Roc:
        indices = _downsample_indices(self.recall + self.false_positive_rate)
        return Roc(
            false_positive_rate=self.false_positive_rate[indices].tolist(),
            true_positive_rate=self.recall[indices].tolist(),
            thresholds=[1.0, *self.ranking.scores[indices[1:] - 1].tolist()],
        )

    def build_precision_recall(self) -> PrecisionRecall:
        indices = _downsample_indices(self.recall[1:] + 0.25 * self.false_positive_rate[1:])
        return PrecisionRecall(
            recall=self.recall[indices + 1].tolist(),
            precision=self.precision[indices].tolist(),
            thresholds=self.ranking.scores[indices].tolist(),
            baseline=self.prevalence,
        )


def _downsample_indices(distance: Floats) -> Ints:
    """Return indices evenly spaced along the non-decreasing `distance`, including both ends."""
    if len(distance) <= len(_GRID):
        return np.arange(len(distance))
    indices = distance.searchsorted(distance[0] + _GRID * (distance[-1] - distance[0]))
    indices[-1] = len(distance) - 1
    return np.asarray(indices[np.concatenate([[True], indices[1:] > indices[:-1]])])


def _build_lift(captured: Floats) -> Lift:
    return Lift(
        top=_LIFT_TOP_FRACTIONS.tolist(),
        lift=(captured / _LIFT_TOP_FRACTIONS).tolist(),
        captured=captured.tolist(),
    )


def _build_calibration(ranking: Ranking) -> Calibration:
    sizes = ranking.positives + ranking.negatives
    total = sizes.sum()
    bins = ((sizes.cumsum() - 0.5 * sizes) * (CALIBRATION_BINS / total)).astype(np.intp)
    weight, predicted, observed = (
        np.bincount(bins, run_values) for run_values in (sizes, sizes * ranking.scores, ranking.positives)
    )
    nonempty_bins = weight.nonzero()[0][::-1]
    slope, intercept = _fit_slope_and_intercept(
        compute_logits(ranking.scores), ranking.positives, ranking.negatives
    )
    return Calibration(
        predicted=(predicted[nonempty_bins] / weight[nonempty_bins]).tolist(),
        observed=(observed[nonempty_bins] / weight[nonempty_bins]).tolist(),
        share=(weight[nonempty_bins] / total).tolist(),
        slope=slope,
        intercept=intercept,
        reason="The probabilities are constant, or separate the outcomes fully." if slope is None else None,
    )


def _build_decision_curve(ranking: Ranking) -> DecisionCurve:
    """Return the net benefit curve of `ranking`. The thresholds are ten times finer if all scores are below 0.1."""
    steps = MAX_POINTS * (10 if ranking.scores[0] < 0.1 else 1)
    thresholds = np.arange(1, MAX_POINTS) / steps
    true_positives, false_positives = (
        np.append(0.0, ranking.true_positives),
        np.append(0.0, ranking.false_positives),
    )
    run_counts = len(ranking.scores) - ranking.scores[::-1].searchsorted(thresholds)
    odds, total = thresholds / (1 - thresholds), true_positives[-1] + false_positives[-1]
    return DecisionCurve(
        thresholds=thresholds.tolist(),
        net_benefit=((true_positives[run_counts] - odds * false_positives[run_counts]) / total).tolist(),
        treat_all=((true_positives[-1] - odds * false_positives[-1]) / total).tolist(),
    )


def _fit_slope_and_intercept(logits: Floats, positives: Floats, negatives: Floats) -> list[float | None]:
    """Return the calibration slope and intercept, or None where undefined, from the class weights at each logit."""
    weights, logits = np.concatenate([positives, negatives]), np.concatenate([logits, logits])
    is_positive = np.arange(len(weights)) < len(positives)
    if len(positives) > _MAX_UNBINNED_SCORE_COUNT:
        bin_indices = 2 * ((logits - logits.min()) * _BINS_PER_LOG_ODDS).astype(np.intp) + is_positive
        logits, weights = np.bincount(bin_indices, weights * logits), np.bincount(bin_indices, weights)
        logits, is_positive = logits / np.maximum(weights, 1e-300), np.arange(len(weights)) % 2 == 1
    indices = weights.nonzero()[0]
    line_arguments = (
        logits[indices],
        is_positive[indices],
        weights[indices],
        make_single_part(len(indices)),
        1,
    )
    values = [
        float(fit_calibration_line(*line_arguments, free_slope).values[0]) for free_slope in (True, False)
    ]
    return [value if value == value else None for value in values]


def _build_class_curves(
    rates: _ThresholdRates | None, predictions: Predictions, label: int, truth: GroundTruth
) -> dict[str, object]:
    if rates is None:
        return _build_null_curves("The scored rows lack this class, or hold no other.")
    curves = {
        "roc": rates.build_roc(),
        "precision_recall": rates.build_precision_recall(),
        "lift": _build_lift(rates.captured),
    }
    if predictions.probabilities is None:
        return curves | _NO_PROBABILITIES
    ranking = rates.ranking
    if not np.may_share_memory(predictions.probabilities, predictions.values):
        ranking = Ranking.from_scores(predictions.probabilities[:, label], truth.y == label, truth.weights)
    decision = _build_decision_curve(ranking) if count_classes(truth) == 2 else None
    return curves | {"calibration": _build_calibration(ranking), "decision": decision}


_NO_PROBABILITIES: dict[str, object] = {
    "calibration": None,
    "reason": "There are no probabilities to calibrate. For an SVM, add brier to the metrics.",
}


def _build_null_curves(reason: str) -> dict[str, object]:
    return dict.fromkeys(("roc", "precision_recall", "calibration", "lift")) | {"reason": reason}


def _compute_threshold_rates(
    scores: Floats, is_positive: Bools, weights: Floats | None
) -> _ThresholdRates | None:
    """Return the rates of `scores` at every threshold, or None if `is_positive` is constant."""
    if is_positive.all() or not is_positive.any():
        return None
    return _ThresholdRates(Ranking.from_scores(scores, is_positive, weights))


def compute_curves(truth: GroundTruth, predictions: Predictions) -> Curves:
    """Return the curves of the positive class, or their macro averages if there are more than two classes."""
    classes = require_classification(truth.target).classes
    if np.isnan(predictions.values[:, 0]).any():
        return Curves.model_validate(_build_null_curves("A fit failed."))
    class_curves, averaged_values = [], []
    for label in get_scored_classes(truth):
        rates = _compute_threshold_rates(predictions.values[:, label], truth.y == label, truth.weights)
        if len(classes) == 2:
            return Curves.model_validate(_build_class_curves(rates, predictions, label, truth))
        if label < MAX_PLOTTED_CLASSES:
            class_fields = _build_class_curves(rates, predictions, label, truth)
            class_curves.append(ClassCurves.model_validate(class_fields | {"label": classes[label]}))
        if rates is not None:
            grid_indices = rates.recall[1:].searchsorted(np.maximum(_GRID, 1e-300))
            on_grid = np.interp(_GRID, rates.false_positive_rate, rates.recall), rates.precision[grid_indices]
            averaged_values.append((*on_grid, rates.captured, rates.prevalence))
    if not averaged_values:
        return Curves.model_validate(_build_null_curves("The scored rows are all of one class."))
    recall, precision, captured, prevalence = (
        np.mean(per_class_values, axis=0) for per_class_values in zip(*averaged_values, strict=True)
    )
    fields: dict[str, object] = _NO_PROBABILITIES
    if (probabilities := predictions.probabilities) is not None:
        is_correct = probabilities.argmax(axis=1) == truth.y
        fields = {
            "calibration": _build_calibration(
                Ranking.from_scores(probabilities.max(axis=1), is_correct, truth.weights)
            )
        }
    roc = Roc(false_positive_rate=[0.0, *_GRID.tolist()], true_positive_rate=[0.0, *recall.tolist()])
    precision_recall = PrecisionRecall(
        recall=_GRID.tolist(), precision=precision.tolist(), baseline=prevalence
    )
    return Curves.model_validate(
        fields
        | {
            "roc": roc,
            "precision_recall": precision_recall,
            "lift": _build_lift(captured),
            "per_class": class_curves,
        }
    )
