"""Charts of the out-of-sample performance of one or several models."""

from collections.abc import Iterator
from itertools import accumulate, groupby

from engine.evaluation.pairs import Pair
from engine.evaluation.results import StrongestBaseline
from service.reports.baselines import describe_baseline, select_baseline
from service.reports.charts.plots import COLOR_COUNT, IntervalChart, IntervalRow, Plot
from service.reports.charts.scales import Axis
from service.reports.job_view import JobView
from service.reports.number_formatting import format_quantity, is_finite
from service.reports.tables.text_table import sort_if_truncated
from service.reports.text_formatting import (
    capitalize_first,
    format_difference,
    format_label,
    format_metric,
    format_metric_axis,
    format_model_title,
    format_name,
)

_MAX_INTERVAL_ROWS = 25


def _describe_truncation(row_count: int, order: str = "first") -> str:
    return (
        f" The {order} {_MAX_INTERVAL_ROWS} of {row_count:,} are shown."
        if row_count > _MAX_INTERVAL_ROWS
        else ""
    )


def get_baseline_line(job: JobView, baseline: StrongestBaseline | None) -> tuple[float | None, str]:
    """Return the value and the label of a reference line for `baseline`, or (None, "") if none is drawn."""
    if baseline := select_baseline(job, baseline):
        return baseline.estimate, capitalize_first(describe_baseline(job, baseline))
    return None, ""


def plot_models(job: JobView) -> Iterator[IntervalChart]:
    rows = []
    for index, model in enumerate(job.models):
        name, score = format_name(model.name), job.get_primary_score(model)
        rows.append(IntervalRow(name, score.estimate, score.interval, index % COLOR_COUNT))
        if model.source and (source_score := model.source.metrics.get(job.primary_metric)):
            rows.append(
                IntervalRow(f"{name}, by its own job", source_score.estimate, source_score.interval, "gray")
            )
    overlap_note = (
        " Intervals can overlap though one model is clearly better: the paired differences settle that."
    )
    yield IntervalChart(
        "Side by side" if len(rows) > 1 else "The estimate",
        f"Estimates with their {job.interval_label}s.{overlap_note if len(job.models) > 1 else ''}",
        format_metric_axis(job.primary_metric),
        rows,
        *get_baseline_line(job, job.get_primary_score(job.models[0]).strongest_baseline),
    )


def plot_differences(job: JobView, pairs: list[Pair]) -> Iterator[IntervalChart]:
    if pairs:
        yield IntervalChart(
            "Paired differences",
            "Both models are judged on the same rows. A difference is coloured where it is too large to put "
            f"down to chance.{_describe_truncation(len(pairs))}",
            f"Difference in {format_metric(job.primary_metric)}",
            [
                IntervalRow(
                    format_difference(pair.a, pair.b),
                    pair.difference,
                    pair.interval,
                    0 if pair.better else "gray",
                )
                for pair in pairs[:_MAX_INTERVAL_ROWS]
            ],
            0.0,
            "No difference",
        )


def plot_lift(job: JobView) -> Iterator[Plot]:
    for model in job.detailed_models:
        if lift := model.performance.lift:
            plot = Plot(
                format_model_title("Lift", model.name),
                "Rows in bins of about equal exposure, from the lowest predicted rate to the highest. A steep line "
                "separates risks well, and the two lines should agree.",
                Axis("Cumulative fraction of exposure"),
                Axis(job.rate_name),
            )
            fractions = lift.exposure_fractions
            centers = [end - size / 2 for end, size in zip(accumulate(fractions), fractions, strict=True)]
            plot.add_line(centers, lift.actual_rates, "Actual")
            plot.add_line(centers, lift.predicted_rates, "Predicted", 1)
            yield plot


def plot_residuals(job: JobView) -> Iterator[Plot]:
    for color, model in enumerate(job.detailed_models):
        if not (residuals := model.performance.residuals):
            continue
        points = [
            (predicted, actual)
            for predicted, actual in zip(residuals.predicted, residuals.actual, strict=True)
            if is_finite(predicted) and is_finite(actual)
        ]
        if not points:
            continue
        y_pred, y_true = zip(*points, strict=True)
        x_axis = Axis(f"Predicted {job.target_name}")
        if len(job.models) == 1:
            note = f"{format_quantity(len(points), 'row')}. The nearer the diagonal, the better."
            scatter_plot = Plot("Predicted and actual", note, x_axis, Axis(f"Actual {job.target_name}"))
            diagonal = min(y_pred), max(y_pred)
            scatter_plot.add_mark("dashes", diagonal, diagonal, "Perfect", "gray")
            scatter_plot.add_mark("dots", y_pred, y_true)
            yield scatter_plot
        residual_plot = Plot(
            format_model_title("Residuals", model.name),
            "A shapeless cloud is good. A bend or a funnel is something the model misses.",
            x_axis,
            Axis("Actual minus predicted"),
        )
        residual_plot.add_horizontal_line(0, "No error")
        residual_plot.add_mark(
            "dots", y_pred, [actual - predicted for predicted, actual in points], color=color
        )
        yield residual_plot


def plot_importance(job: JobView) -> Iterator[IntervalChart]:
    for color, model in enumerate(job.detailed_models):
        importances = sorted(
            model.performance.importance or (), key=lambda importance: -(importance.estimate or 0)
        )
        if importances:
            yield IntervalChart(
                format_model_title("Which columns matter", model.name),
                "How much worse the model does when a column is shuffled. Columns that carry the same "
                f"information share the credit.{_describe_truncation(len(importances))}",
                f"Loss in {format_metric(job.primary_metric)}",
                [
                    IntervalRow(
                        format_name(importance.feature), importance.estimate, importance.interval, color
                    )
                    for importance in importances[:_MAX_INTERVAL_ROWS]
                ],
                0.0,
                "No effect",
            )


def plot_slices(job: JobView) -> Iterator[IntervalChart]:
    for color, model in enumerate(job.detailed_models):
        for column, slices in groupby(
            model.performance.slices or (), key=lambda data_slice: data_slice.column
        ):
            rows = []
            for data_slice in sort_if_truncated(list(slices), job.get_slice_sort_key, _MAX_INTERVAL_ROWS):
                label = f"{format_label(data_slice.value)} ({format_quantity(data_slice.n_rows, 'row')})"
                score = job.get_slice_score(data_slice)
                rows.append(IntervalRow(label, score.estimate, score.interval, color))
            yield IntervalChart(
                format_model_title(f"By {format_name(column)}", model.name),
                f"Among many slices, a few will stand out by chance alone.{_describe_truncation(len(rows), 'worst')}",
                format_metric_axis(job.primary_metric),
                rows[:_MAX_INTERVAL_ROWS],
                # None for a bootstrap or a learning curve, whose overall estimate is not computed as the slices' are.
                job.get_primary_score(model).estimate,
                "All rows",
            )
