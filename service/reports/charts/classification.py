"""Charts of a classifier's out-of-sample predictions."""

from collections.abc import Callable, Iterator

from engine.evaluation.curves import Calibration, CurveSet
from service.reports.charts.confusion_grid import ConfusionGrid
from service.reports.charts.plots import COLOR_COUNT, Plot
from service.reports.charts.scales import Axis
from service.reports.job_view import JobView
from service.reports.number_formatting import format_prose_number
from service.reports.summaries.scores import describe_threshold
from service.reports.text_formatting import format_label, format_model_title, format_name, join_sentences

_MAX_CONFUSION_CLASSES = 30
_NEGATIVE_BENEFIT_FRACTION = 0.1
_UNIT_RANGE = (0.0, 1.0)


def plot_confusion_matrices(job: JobView) -> Iterator[ConfusionGrid]:
    for model in job.detailed_models:
        matrix = model.performance.confusion_matrix
        if matrix and len(matrix.labels) <= _MAX_CONFUSION_CLASSES:
            yield ConfusionGrid(
                format_model_title("Confusion matrix", model.name),
                join_sentences(
                    "Blue cells are right and orange cells are mistakes, shaded by their share of the actual class.",
                    describe_threshold(job, model),
                ),
                [format_label(label) for label in matrix.labels],
                matrix.counts,
            )


def _list_curves[CurveT](
    job: JobView, get_curve: Callable[[CurveSet], CurveT | None], is_per_class: bool = True
) -> list[tuple[int, str, CurveT]]:
    """Return the color, label and curve of each model, or with `is_per_class`, of each class of a single model."""
    curve_sets: list[tuple[str, CurveSet | None]] = [
        (format_name(model.name), model.performance.curves) for model in job.models
    ]
    if is_per_class and len(job.models) == 1:
        curves = job.models[0].performance.curves
        if curves and curves.per_class and len(curves.per_class) <= COLOR_COUNT:
            curve_sets = [
                (format_label(class_curves.label), class_curves) for class_curves in curves.per_class
            ]
    return [
        (color, label, curve)
        for color, (label, curve_set) in enumerate(curve_sets[:COLOR_COUNT])
        if curve_set and (curve := get_curve(curve_set))
    ]


def _describe_positive_class(job: JobView) -> str:
    return job.positive_condition if job.target_type == "binary" else "each class against the rest"


def plot_precision_recall(job: JobView) -> Iterator[Plot]:
    if curves := _list_curves(job, lambda curve_set: curve_set.precision_recall):
        plot = Plot(
            "Precision and recall",
            f"For {_describe_positive_class(job)}: the more of them you catch, the more false alarms come too. "
            "Top right is best.",
            Axis("Recall: the share of positives caught", limits=_UNIT_RANGE),
            Axis("Precision", limits=_UNIT_RANGE),
        )
        for color, label, curve in curves:
            # At zero recall, precision is 0 or 1 depending on a single row, and would draw a spike.
            plot.add_mark("line", [recall or None for recall in curve.recall], curve.precision, label, color)
        baselines = {curve.baseline for _, _, curve in curves}
        if len(baselines) == 1:
            plot.add_horizontal_line(baselines.pop(), "Guessing")
        yield plot


def plot_roc(job: JobView) -> Iterator[Plot]:
    if curves := _list_curves(job, lambda curve_set: curve_set.roc):
        plot = Plot(
            "ROC curve",
            f"For {_describe_positive_class(job)}, at every threshold. Top left is best.",
            Axis("False positive rate", limits=_UNIT_RANGE),
            Axis("True positive rate", limits=_UNIT_RANGE),
        )
        plot.add_mark("dashes", _UNIT_RANGE, _UNIT_RANGE, "Guessing", "gray")
        for color, label, curve in curves:
            plot.add_mark("line", curve.false_positive_rate, curve.true_positive_rate, label, color)
        yield plot


def _describe_calibration(model_name: str, curve: Calibration) -> str:
    if curve.slope is None and curve.intercept is None:
        return ""
    slope, intercept = format_prose_number(curve.slope), format_prose_number(curve.intercept)
    clause = f"slope is {slope} (1 is ideal) and the intercept {intercept} (0 is ideal)"
    return f"For {model_name}, the {clause}." if model_name else f"The calibration {clause}."


def plot_calibration(job: JobView) -> Iterator[Plot]:
    if curves := _list_curves(job, lambda curve_set: curve_set.calibration, is_per_class=False):
        plot = Plot(
            "Calibration",
            join_sentences(
                "When the model says 70%, it should be right 70% of the time. Each point is a group of rows.",
                *(_describe_calibration(label, curve) for _, label, curve in curves),
            ),
            Axis("Predicted probability", limits=_UNIT_RANGE),
            Axis("Observed share", limits=_UNIT_RANGE),
        )
        plot.add_mark("dashes", _UNIT_RANGE, _UNIT_RANGE, "Perfect", "gray")
        for color, label, curve in curves:
            plot.add_line(curve.predicted, curve.observed, label, color)
        yield plot


def plot_decision_curve(job: JobView) -> Iterator[Plot]:
    if job.target_type != "binary" or not (curves := _list_curves(job, lambda curve_set: curve_set.decision)):
        return
    plot = Plot(
        "Decision curve",
        f"The net benefit of acting on the rows whose probability of {job.positive_condition} reaches a threshold. "
        "The model is worth using at the thresholds where it lies above both simple policies.",
        Axis("Threshold probability", limits=_UNIT_RANGE),
        Axis("Net benefit, in true positives a row"),
    )
    _, _, first_curve = curves[0]
    # Both lines fall without bound at high thresholds, where only their sign matters, so they are clipped.
    min_benefit = -_NEGATIVE_BENEFIT_FRACTION * max(*first_curve.treat_all, _NEGATIVE_BENEFIT_FRACTION)
    plot.add_horizontal_line(0, "Act on no row")
    treat_all_benefits = [max(benefit, min_benefit) for benefit in first_curve.treat_all]
    plot.add_mark("line", first_curve.thresholds, treat_all_benefits, "Act on every row", "gray")
    for color, label, curve in curves:
        benefits = [max(benefit, min_benefit) for benefit in curve.net_benefit]
        plot.add_mark("line", curve.thresholds, benefits, label or "The model", color)
    if costs := job.spec.misclassification_costs:
        plot.add_vertical_line(
            costs.false_positive / (costs.false_positive + costs.false_negative), "Your costs", 1
        )
    yield plot
