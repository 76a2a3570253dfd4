"""Which charts and tables each kind of result shows, and in which order."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain

from engine.evaluation.pairs import Pair
from engine.job_types.bootstrap.job import BootstrapResult
from engine.job_types.charts import Path
from engine.job_types.compare import CompareResult
from engine.job_types.cross_validation import CrossValidationResult
from engine.job_types.fit import FitResult
from engine.job_types.learning_curve import LearningCurveResult
from engine.job_types.model_selection.results import ModelSelectionResult
from engine.job_types.permutation_test.job import PermutationTestResult
from engine.job_types.score.job import ScoreResult
from engine.learners.description import ForecastDescription
from service.reports.charts.classification import (
    plot_calibration,
    plot_confusion_matrices,
    plot_decision_curve,
    plot_precision_recall,
    plot_roc,
)
from service.reports.charts.confusion_grid import ConfusionGrid
from service.reports.charts.fitted_model import plot_fitted_curve, plot_rectangles, plot_regularization_path
from service.reports.charts.forecasting import plot_errors_by_step, plot_series
from service.reports.charts.performance import (
    plot_differences,
    plot_importance,
    plot_lift,
    plot_models,
    plot_residuals,
    plot_slices,
)
from service.reports.charts.plots import IntervalChart, Plot
from service.reports.charts.resampling import (
    plot_bootstrap_histograms,
    plot_bootstrap_sizes,
    plot_learning_curve,
    plot_permutation_histogram,
)
from service.reports.charts.selection import plot_blend_gain, plot_families, plot_validation_curves
from service.reports.equation import Equation, build_equation
from service.reports.job_view import JobView
from service.reports.summaries.forecasting import (
    add_forecast_opening,
    summarize_backtest,
    summarize_forecast_fit,
)
from service.reports.summaries.performance import (
    summarize_comparison,
    summarize_cross_validation,
    summarize_fit,
)
from service.reports.summaries.resampling import (
    summarize_bootstrap,
    summarize_learning_curve,
    summarize_permutation_test,
)
from service.reports.summaries.scores import Answer
from service.reports.summaries.selection import summarize_model_selection
from service.reports.tables.comparison import tabulate_metrics_by_model, tabulate_models, tabulate_pairs
from service.reports.tables.external_validation import tabulate_shifted_columns, tabulate_source_estimates
from service.reports.tables.fitted_model import (
    tabulate_blend_members,
    tabulate_coefficients,
    tabulate_feature_uses,
    tabulate_settings,
    tabulate_sparse_coefficients,
    tabulate_tree_rules,
)
from service.reports.tables.forecasting import tabulate_assumptions, tabulate_worst_series
from service.reports.tables.performance import (
    tabulate_class_scores,
    tabulate_metrics,
    tabulate_requirements,
    tabulate_strongest_features,
    tabulate_training_metrics,
)
from service.reports.tables.resampling import (
    tabulate_bootstrap_estimates,
    tabulate_bootstrap_metrics,
    tabulate_learning_curve,
    tabulate_permutation_test,
)
from service.reports.tables.selection import tabulate_candidates, tabulate_families, tabulate_stability
from service.reports.tables.slices import (
    tabulate_metrics_by_slice,
    tabulate_requirements_by_slice,
    tabulate_slice_gaps,
)
from service.reports.tables.text_table import TextTable

type Block = TextTable | ConfusionGrid | Plot | IntervalChart | Equation


@dataclass(frozen=True)
class Layout:
    """Its tables and blocks are generators, so only those that are read get built, and each can be read once."""

    answer: Answer
    summary_tables: list[Iterator[TextTable]]
    """What a terminal shows."""
    sections: dict[str, list[Iterator[Block]]]
    """A report's sections, by heading."""

    def collect_sections(self) -> dict[str, list[Block]]:
        """Return the blocks of each section that has any, by heading."""
        return {
            heading: blocks
            for heading, generators in self.sections.items()
            if (blocks := list(chain.from_iterable(generators)))
        }


def build_layout(job: JobView) -> Layout:
    """Return the layout for the kind of `job`, with the parts that all kinds share."""
    layout = _build_forecast_layout(job, job.forecast) if job.forecast else _build_kind_layout(job)
    answer = layout.answer
    if job.result.positive_label is not None:
        answer = replace(answer, text=f"{answer.text} The positive class is {job.positive_condition}.")
    layout.sections["Check for leaks"] = [tabulate_strongest_features(job)]
    return replace(layout, answer=answer)


def _build_kind_layout(job: JobView) -> Layout:
    match result := job.result:
        case FitResult():
            return Layout(
                summarize_fit(job, result),
                [tabulate_coefficients(job, result.model), tabulate_training_metrics(result)],
                {"The model": [*_list_model_blocks(job, result), tabulate_training_metrics(result)]},
            )
        case CrossValidationResult():
            return Layout(
                summarize_cross_validation(job),
                [tabulate_metrics(job, result.metrics), *_list_requirement_tables(job)],
                {
                    "Performance": [*_list_requirement_tables(job), tabulate_metrics(job, result.metrics)],
                    "Where the errors are": _list_error_blocks(job),
                    "By slice": _list_slice_blocks(job),
                    "The model": _list_model_blocks(job, result),
                },
            )
        case ModelSelectionResult():
            return _build_selection_layout(job, result)
        case BootstrapResult():
            return _build_bootstrap_layout(job, result)
        case CompareResult():
            return _build_comparison_layout(job, job.select_primary_pairs(result.pairs))
        case ScoreResult():
            layout = _build_comparison_layout(job, job.select_primary_pairs(result.pairs))
            return replace(layout, answer=add_forecast_opening(job, layout.answer))
        case LearningCurveResult():
            return Layout(
                summarize_learning_curve(job, result),
                [tabulate_learning_curve(job, result), *_list_requirement_tables(job)],
                {
                    "Performance": [
                        *_list_requirement_tables(job),
                        plot_learning_curve(job, result),
                        tabulate_learning_curve(job, result),
                    ],
                    "By slice and by feature": [*_list_slice_blocks(job), plot_importance(job)],
                },
            )
        case PermutationTestResult():
            return Layout(
                summarize_permutation_test(job, result),
                [tabulate_permutation_test(result)],
                {"The test": [plot_permutation_histogram(job, result), tabulate_permutation_test(result)]},
            )


def _build_forecast_layout(job: JobView, forecast: ForecastDescription) -> Layout:
    """Return the layout of a job that forecasts from history. It omits the blocks that assume independent rows."""
    result = job.result
    if isinstance(result, CompareResult):
        pairs = job.select_primary_pairs(result.pairs)
        return replace(_build_comparison_layout(job, pairs), answer=summarize_backtest(job, forecast, pairs))
    assert isinstance(result, FitResult | CrossValidationResult | ModelSelectionResult)
    series_blocks: list[Iterator[Block]] = [plot_series(job, result.series_charts)]
    model_blocks: list[Iterator[Block]] = [
        tabulate_blend_members(job, result.model),
        tabulate_assumptions(forecast),
    ]
    if isinstance(result, FitResult):
        return Layout(
            summarize_forecast_fit(job, result, forecast),
            [tabulate_blend_members(job, result.model)],
            {"The forecast": series_blocks, "The model": model_blocks},
        )
    selection_tables: list[Iterator[TextTable]] = []
    selection_blocks: list[Iterator[Block]] = []
    if isinstance(result, ModelSelectionResult):
        selection_tables = [tabulate_families(job, result), tabulate_candidates(job, result)]
        selection_blocks = [
            plot_families(job, result),
            plot_blend_gain(job, result),
            tabulate_candidates(job, result),
        ]
    return Layout(
        summarize_backtest(job, forecast, []),
        [tabulate_metrics(job, result.metrics), *selection_tables, *_list_requirement_tables(job)],
        {
            "The forecast": series_blocks,
            "Performance": [*_list_requirement_tables(job), tabulate_metrics(job, result.metrics)],
            "Where the errors are": _list_error_blocks(job),
            "By slice": _list_slice_blocks(job),
            "The choice": selection_blocks,
            "The final model": model_blocks,
        },
    )


def _build_selection_layout(job: JobView, result: ModelSelectionResult) -> Layout:
    return Layout(
        summarize_model_selection(job, result),
        [
            tabulate_metrics(job, result.metrics),
            tabulate_families(job, result),
            tabulate_candidates(job, result),
            *_list_requirement_tables(job),
        ],
        {
            "Performance": [*_list_requirement_tables(job), tabulate_metrics(job, result.metrics)],
            "The choice": [
                plot_families(job, result),
                plot_blend_gain(job, result),
                plot_validation_curves(job, result),
                tabulate_candidates(job, result),
                tabulate_stability(job, result),
            ],
            "Where the errors are": _list_error_blocks(job),
            "By slice": _list_slice_blocks(job),
            "The final model": _list_model_blocks(job, result, result.path),
        },
    )


def _build_bootstrap_layout(job: JobView, result: BootstrapResult) -> Layout:
    return Layout(
        summarize_bootstrap(job, result),
        [
            tabulate_bootstrap_estimates(job, result),
            tabulate_bootstrap_metrics(result),
            *_list_requirement_tables(job),
        ],
        {
            "Estimates": [
                *_list_requirement_tables(job),
                plot_fitted_curve(job, result),
                plot_rectangles(job, result),
                tabulate_bootstrap_estimates(job, result),
                tabulate_bootstrap_metrics(result),
            ],
            "Across the resamples": [plot_bootstrap_histograms(job, result), plot_bootstrap_sizes(result)],
            "By slice and by feature": [*_list_slice_blocks(job), plot_importance(job)],
        },
    )


def _build_comparison_layout(job: JobView, pairs: list[Pair]) -> Layout:
    return Layout(
        summarize_comparison(job, pairs),
        [
            tabulate_models(job),
            tabulate_source_estimates(job),
            tabulate_pairs(job, pairs),
            *_list_requirement_tables(job),
        ],
        {
            "Performance": [
                *_list_requirement_tables(job),
                plot_models(job),
                plot_differences(job, pairs),
                tabulate_pairs(job, pairs),
                tabulate_metrics_by_model(job),
            ],
            "On new rows": [tabulate_source_estimates(job), tabulate_shifted_columns(job)],
            "Where the errors are": [*_list_error_blocks(job), plot_importance(job)],
            "By slice": _list_slice_blocks(job),
        },
    )


def _list_requirement_tables(job: JobView) -> list[Iterator[TextTable]]:
    return [tabulate_requirements(job), tabulate_requirements_by_slice(job)]


def _list_error_blocks(job: JobView) -> list[Iterator[Block]]:
    match job.result.task:
        case "regression":
            blocks: list[Iterator[Block]] = [plot_errors_by_step(job), tabulate_worst_series(job)]
            return blocks if job.forecast else [*blocks, plot_lift(job), plot_residuals(job)]
        case "classification":
            return [
                plot_precision_recall(job),
                plot_roc(job),
                plot_calibration(job),
                plot_decision_curve(job),
                plot_confusion_matrices(job),
                tabulate_class_scores(job),
            ]


def _list_slice_blocks(job: JobView) -> list[Iterator[Block]]:
    return [plot_slices(job), tabulate_metrics_by_slice(job), tabulate_slice_gaps(job)]


def _list_model_blocks(
    job: JobView, result: FitResult | CrossValidationResult | ModelSelectionResult, path: Path | None = None
) -> list[Iterator[Block]]:
    model = result.model
    return [
        tabulate_blend_members(job, model),
        plot_fitted_curve(job, result),
        plot_rectangles(job, result),
        plot_importance(job),
        tabulate_coefficients(job, model),
        build_equation(job, model),
        tabulate_sparse_coefficients(model),
        plot_regularization_path(path, model),
        tabulate_tree_rules(job, model),
        tabulate_feature_uses(model),
        tabulate_settings(model),
    ]
