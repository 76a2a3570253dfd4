"""Charts of a fitted model."""

from collections.abc import Iterator

from engine.job_types.bootstrap.job import BootstrapResult
from engine.job_types.charts import Path
from engine.job_types.cross_validation import CrossValidationResult
from engine.job_types.fit import FitResult
from engine.job_types.model_selection.results import ModelSelectionResult
from engine.learners.description import Description, Span
from service.reports.charts.plots import COLOR_COUNT, Color, Coordinates, Plot
from service.reports.charts.scales import Axis
from service.reports.job_view import JobView
from service.reports.model_descriptions import describe_final_model
from service.reports.text_formatting import format_label

type _PlottedResult = FitResult | CrossValidationResult | ModelSelectionResult | BootstrapResult


def plot_fitted_curve(job: JobView, result: _PlottedResult) -> Iterator[Plot]:
    curve, sample = result.fitted_curve, result.sample
    if not curve or not sample:
        return
    match result.task:
        case "regression":
            y_true, y_axis = [float(value) for value in sample.actual], Axis(job.rate_name)
        case "classification":
            y_true = [float(label == result.positive_label) for label in sample.actual]
            y_axis = Axis(f"Probability of {job.positive_condition}")
    note = f"It is that of {describe_final_model(job, result.model)}, fitted on all the rows."
    if curve.lower:
        note += " The band shows where the curve may lie, not where single rows will."
    plot = Plot("The fitted curve", note, Axis(curve.feature), y_axis, size="wide")
    plot.add_mark("dots", sample.features[curve.feature], y_true, "Rows", "gray")
    if curve.lower and curve.upper:
        plot.add_band(curve.x, curve.lower, curve.upper, f"Bootstrap {job.interval_label}")
    plot.add_mark("line", curve.x, curve.predicted, "Model")
    yield plot


def plot_rectangles(job: JobView, result: _PlottedResult) -> Iterator[Plot]:
    rectangles, sample = result.model.rectangles, result.sample
    if not rectangles or not sample or len(sample.features) != 2:
        return
    (x_name, xs), (y_name, ys) = sample.features.items()
    if not xs:  # No row has both columns.
        return
    for rectangle in rectangles[:COLOR_COUNT]:
        label = format_label(rectangle.label)
        note = (
            "Every rectangle between S and G fits the rows, so a new row between the two is in doubt."
            if rectangle.consistent
            else "No rectangle fits every row, so S is the one found with the fewest mistakes."
        )
        title = f"Rectangles for {job.target_name} = {label}"
        plot = Plot(title, note, Axis(x_name), Axis(y_name), "wide" if len(rectangles) == 1 else "half")
        boxes: list[tuple[dict[str, Span] | None, str, Color]] = [
            (rectangle.general, "Most general (G)", "gray"),
            (rectangle.max_margin, "Widest margin", 2),
            (rectangle.specific, "Most specific (S)", 3),
        ]
        for box, name, color in boxes:
            if box:
                plot.add_box(
                    _get_box_extent(box.get(x_name), xs), _get_box_extent(box.get(y_name), ys), name, color
                )
        for color, (name, is_member) in enumerate([(label, True), ("Other", False)]):
            masked_xs = [
                x if (actual == rectangle.label) == is_member else None
                for x, actual in zip(xs, sample.actual, strict=True)
            ]
            plot.add_mark("dots", masked_xs, ys, name, color)
        yield plot


def _get_box_extent(span: Span | None, values: list[float]) -> Coordinates:
    """Return the ends of `span`. An unbounded end is placed slightly beyond the range of `values`."""
    margin = (max(values) - min(values)) / 20
    low, high = (span.low, span.high) if span else (None, None)
    return min(values) - margin if low is None else low, max(values) + margin if high is None else high


def plot_regularization_path(path: Path | None, model: Description) -> Iterator[Plot]:
    if path is None:
        return
    plot = Plot(
        "Regularisation path",
        "How the largest coefficients shrink under a stronger penalty, which is a "
        f"{'smaller' if path.parameter == 'C' else 'larger'} {path.parameter}.",
        Axis(path.parameter, is_logarithmic=True),
        Axis("Coefficient per standard deviation"),
    )
    for color, (name, coefficients) in enumerate(list(path.coefficients.items())[:COLOR_COUNT]):
        plot.add_mark("line", path.values, coefficients, name, color)
    plot.add_vertical_line(model.params[path.parameter], "Chosen")
    yield plot
