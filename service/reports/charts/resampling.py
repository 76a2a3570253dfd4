"""Charts of bootstraps, learning curves and permutation tests."""

from collections.abc import Iterator

from engine.job_types.bootstrap.job import AtSize, BootstrapResult
from engine.job_types.learning_curve import LearningCurveResult
from engine.job_types.permutation_test.job import PermutationTestResult
from service.reports.charts.performance import get_baseline_line
from service.reports.charts.plots import COLOR_COUNT, Plot
from service.reports.charts.scales import Axis
from service.reports.job_view import JobView
from service.reports.number_formatting import format_quantity
from service.reports.summaries.scores import format_estimate
from service.reports.tables.text_table import sort_if_truncated
from service.reports.terms import get_significance_sort_key, list_bootstrap_predictions, list_bootstrap_terms
from service.reports.text_formatting import capitalize_first, format_metric_axis

_MAX_HISTOGRAMS = 12


def plot_bootstrap_histograms(job: JobView, result: BootstrapResult) -> Iterator[Plot]:
    terms = [
        term._replace(name=capitalize_first(term.name)) for term in list_bootstrap_predictions(job, result)
    ]
    remaining_count = max(_MAX_HISTOGRAMS - len(terms), 0)
    terms += sort_if_truncated(list_bootstrap_terms(result), get_significance_sort_key, remaining_count)
    histograms = [(name, value, value.histogram) for name, value, _ in terms if value.histogram]
    for name, value, histogram in histograms[:_MAX_HISTOGRAMS]:
        note = format_estimate(job, value)
        plot = Plot(name, note, Axis("Value in a resample"), Axis("Resamples", is_integer=True), "small")
        plot.add_histogram(histogram)
        plot.add_vertical_line(value.estimate, "Fit on all rows", 1, "line")
        for end, label in zip(value.interval or (), (job.interval_label, ""), strict=False):
            plot.add_vertical_line(end, label)
        yield plot


def plot_bootstrap_sizes(result: BootstrapResult) -> Iterator[Plot]:
    samples: list[AtSize | BootstrapResult] = [*result.sizes, result]
    samples.sort(key=lambda sample: sample.n_rows)
    std_errors_by_sample = [
        {term.name: term.value.std_error for term in list_bootstrap_terms(sample)} for sample in samples
    ]
    terms = sort_if_truncated(list_bootstrap_terms(result), get_significance_sort_key, COLOR_COUNT)
    full_std_errors = [(term.name, term.value.std_error) for term in terms if term.value.std_error]
    if len(samples) > 1 and full_std_errors:
        plot = Plot(
            "Uncertainty and sample size",
            "Each standard error, as a multiple of its value with all the rows.",
            Axis("Rows drawn", is_integer=True),
            Axis("Relative standard error"),
        )
        for color, (name, full_std_error) in enumerate(full_std_errors[:COLOR_COUNT]):
            ratios = [
                None if (std_error := std_errors.get(name)) is None else std_error / full_std_error
                for std_errors in std_errors_by_sample
            ]
            plot.add_line([sample.n_rows for sample in samples], ratios, name, color)
        yield plot


def plot_permutation_histogram(job: JobView, result: PermutationTestResult) -> Iterator[Plot]:
    plot = Plot(
        "The real score among shuffled ones",
        f"The whole procedure was run again {format_quantity(result.n_permutations, 'time')} with {job.target_name} "
        "shuffled, which leaves nothing to learn.",
        Axis(format_metric_axis(result.metric)),
        Axis("Shuffles", is_integer=True),
        size="wide",
    )
    plot.add_histogram(result.histogram, "Shuffled")
    plot.add_vertical_line(result.observed, "Real", 1, "line")
    yield plot


def plot_learning_curve(job: JobView, result: LearningCurveResult) -> Iterator[Plot]:
    row_counts = [point.n_rows for point in result.points]
    plot = Plot(
        "Learning curve",
        "If the validation score is still moving on the right, more rows will help. If the two lines have met, "
        "only a more flexible model or better columns will.",
        Axis("Training rows", is_integer=True),
        Axis(format_metric_axis(job.primary_metric)),
        size="wide",
    )
    lows, highs = zip(*(point.interval or (None, None) for point in result.points), strict=True)
    plot.add_band(row_counts, lows, highs, job.interval_label)
    plot.add_horizontal_line(*get_baseline_line(job, result.strongest_baseline))
    plot.add_line(row_counts, [point.train for point in result.points], "Training", 1)
    plot.add_line(row_counts, [point.validation for point in result.points], "Validation")
    yield plot
