"""Every metric, by name."""

import math

from engine.metrics import confusion, losses
from engine.metrics.base import Metric
from engine.metrics.calibration import CalibrationMetric
from engine.metrics.confusion import BalancedAccuracy, ClassRatio, CohenKappa, MatthewsCorrelation
from engine.metrics.gini import GiniIndex
from engine.metrics.quantiles import MaxError, MedianError
from engine.metrics.rank_metrics import AveragePrecision, LiftMetric, RocAuc
from engine.metrics.scaled import ScaledError

LIFT_PERCENTS = (1, 5, 10, 20)

_ONE_CLASS = "The scored rows are all of one class."
_NO_POSITIVE = "No scored row is of the positive class."
_NOTHING_POSITIVE = "No scored row is of the positive class, and none was predicted to be."
_NO_SCALE = "No scored series has two training rows that are a season apart and differ."

_MSE = losses.SquaredErrorLoss("mse", "Mean squared error.", losses.compute_squared_errors)
_MSLE = losses.NonNegativeTargetLoss("msle", "Mean squared log error.", losses.compute_squared_log_errors)

_ALL_METRICS: list[Metric] = [
    _MSE,
    _MSE.derive_root("rmse", "Root mean squared error, in the target's units."),
    _MSE.derive_total("sse", "Sum of squared errors over the scored rows."),
    losses.RegressionLoss(
        "mae", "Mean absolute error, in the target's units.", losses.compute_absolute_errors
    ),
    losses.RSquared(
        "r2",
        "One minus the squared error as a share of the target's variance.",
        higher_is_better=True,
        mean_loss=_MSE,
        undefined_reason="The target is the same in every scored row.",
    ),
    losses.RegressionLoss(
        "mape",
        "Mean absolute error relative to the actual value: 0.1 is 10%.",
        losses.compute_relative_errors,
        undefined_reason="The target is zero in a scored row.",
    ),
    losses.MeanError(
        "mean_error",
        "Mean of predicted minus actual: the bias.",
        losses.compute_errors,
        has_direction=False,
        ideal_value=0.0,
    ),
    _MSLE.derive_root("rmsle", "Root mean squared error of ln(1 + value), which weighs relative errors."),
    losses.RegressionLoss(
        "pinball_loss",
        "Mean loss of a prediction of the target's `quantile`. For the default, 0.5, it is half of mae.",
        losses.compute_pinball_losses,
    ),
    losses.NonNegativeTargetLoss(
        "poisson_deviance", "Mean Poisson deviance, for counts and rates.", losses.compute_poisson_deviances
    ),
    ScaledError(
        "mase",
        "With `time`: each series' mae over that of the seasonal naive forecast on its training rows, averaged.",
        exponent=1,
        undefined_reason=_NO_SCALE,
    ),
    ScaledError(
        "rmsse",
        "With `time`: each series' rmse over that of the seasonal naive forecast on its training rows, averaged.",
        exponent=2,
        undefined_reason=_NO_SCALE,
    ),
    losses.TweedieDeviance(
        "tweedie_deviance",
        "Mean Tweedie deviance at `tweedie_power`, by default 1.5, for amounts that are often zero.",
        losses.compute_tweedie_deviances,
    ),
    GiniIndex(
        "gini",
        "How well the predictions rank the target: one minus twice the area under the Lorenz curve. Zero is chance.",
        higher_is_better=True,
        limits=(-1.0, 1.0),
        undefined_reason="The target is zero in every scored row, or a split has only one row.",
    ),
    MedianError("median_absolute_error", "Half the errors are smaller than this."),
    MaxError("max_error", "The largest absolute error."),
    losses.Brier(
        "brier",
        "Mean squared error of the probabilities: the positive class's, or summed over three or more.",
        losses.compute_brier_losses,
    ),
    losses.LogLoss(
        "log_loss",
        "Mean negative log of the probability given to the actual class.",
        losses.compute_log_losses,
    ),
    losses.Rate(
        "accuracy", "The share of rows classified correctly.", losses.is_correct, higher_is_better=True
    ),
    losses.Rate("error_rate", "The share of rows misclassified.", losses.is_incorrect),
    losses.MeanCost(
        "cost", "The mean cost per row, given `costs`.", losses.compute_costs, limits=(0.0, math.inf)
    ),
    losses.BinaryRate(
        "selection_rate",
        "The share of rows predicted positive.",
        losses.is_predicted_positive,
        has_direction=False,
    ),
    BalancedAccuracy(
        "balanced_accuracy", "The mean over the classes of their recall.", undefined_reason=_ONE_CLASS
    ),
    ClassRatio(
        "precision",
        "Of the rows predicted positive, the share that are.",
        confusion.precision,
        "predicted_positive",
        undefined_reason="No row was predicted positive.",
    ),
    ClassRatio(
        "recall",
        "Of the positive rows, the share predicted so. Also called sensitivity.",
        confusion.recall,
        "positive",
        undefined_reason=_NO_POSITIVE,
    ),
    ClassRatio(
        "specificity",
        "Of the negative rows, the share predicted so.",
        confusion.specificity,
        "negative",
        undefined_reason="No scored row is of the negative class.",
    ),
    ClassRatio(
        "npv",
        "Negative predictive value: of the rows predicted negative, the share that are.",
        confusion.negative_predictive_value,
        "predicted_negative",
        undefined_reason="No row was predicted negative.",
    ),
    ClassRatio(
        "f1",
        "The harmonic mean of precision and recall.",
        confusion.f_score,
        "positive",
        undefined_reason=_NOTHING_POSITIVE,
    ),
    ClassRatio(
        "f2",
        "Like f1, with recall counting twice as much as precision.",
        confusion.f2_score,
        "positive",
        undefined_reason=_NOTHING_POSITIVE,
    ),
    ClassRatio(
        "jaccard",
        "Of the rows that are or were predicted positive, the share that are both.",
        confusion.jaccard,
        "positive",
        undefined_reason=_NOTHING_POSITIVE,
    ),
    MatthewsCorrelation(
        "mcc",
        "Matthews correlation between predicted and actual labels.",
        limits=(-1.0, 1.0),
        undefined_reason=_ONE_CLASS,
    ),
    CohenKappa(
        "kappa", "Cohen's kappa: agreement beyond chance.", limits=(-1.0, 1.0), undefined_reason=_ONE_CLASS
    ),
    RocAuc(
        "roc_auc",
        "The probability that a positive row scores above a negative one, averaged over the splits.",
        undefined_reason=_ONE_CLASS,
    ),
    AveragePrecision(
        "average_precision",
        "The area under the precision-recall curve, in steps.",
        undefined_reason=_NO_POSITIVE,
    ),
    *(
        LiftMetric(
            f"lift_at_{percent}",
            f"The positive rate in the top {percent}% by score, over the rate in all rows.",
            percent / 100,
            limits=(0.0, 100 / percent),
            undefined_reason=_NO_POSITIVE,
        )
        for percent in LIFT_PERCENTS
    ),
    CalibrationMetric(
        "calibration_slope",
        "One is ideal. Below one the probabilities are too extreme, and above it too moderate.",
        free_slope=True,
        has_direction=False,
        ideal_value=1.0,
        undefined_reason="The probabilities are constant or separate the classes fully, or there is one class.",
    ),
    CalibrationMetric(
        "calibration_intercept",
        "Zero is ideal. Below zero the probabilities are too high, and above it too low.",
        free_slope=False,
        has_direction=False,
        ideal_value=0.0,
        undefined_reason=_ONE_CLASS,
    ),
]

METRICS: dict[str, Metric] = {metric.name: metric for metric in _ALL_METRICS}
