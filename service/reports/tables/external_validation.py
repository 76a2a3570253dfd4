"""Tables for stored models that were scored on new rows."""

from collections.abc import Iterator

from service.reports.job_view import JobView
from service.reports.tables.text_table import TextTable, format_estimate_cells, format_metric_cell
from service.reports.text_formatting import format_model_title, format_name, format_quoted_names


def tabulate_source_estimates(job: JobView) -> Iterator[TextTable]:
    for model in job.models:
        source, scores = model.source, model.performance.metrics
        if source and (metric_names := [name for name in scores if name in source.metrics]):
            yield TextTable.from_rows(
                format_model_title("Here, and by its own estimate", model.name),
                f"What the model scores on these rows, beside what job {source.job_id} expected of it.",
                ["Metric", "These rows", job.interval_label, "Own estimate", job.interval_label],
                [
                    [
                        format_metric_cell(name),
                        *format_estimate_cells(scores[name].estimate, scores[name].interval),
                        *format_estimate_cells(source.metrics[name].estimate, source.metrics[name].interval),
                    ]
                    for name in metric_names
                ],
                highlighted_row=0 if metric_names[0] == job.primary_metric else None,
            )


def tabulate_shifted_columns(job: JobView) -> Iterator[TextTable]:
    for model in job.models:
        if model.source and (columns := model.source.shifted_columns):
            yield TextTable.from_rows(
                format_model_title("Columns that shifted", model.name),
                "These are distributed unlike the model's training rows. The most shifted come first.",
                ["Column", "Largest difference"],
                [
                    [format_name(column.feature), format_quoted_names(column.description)]
                    for column in columns
                ],
                is_prose=True,
            )
