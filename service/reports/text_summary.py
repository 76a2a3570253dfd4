"""A report's answer, main tables and findings as plain text, for a terminal."""

from itertools import chain

from service.reports.findings import group_findings, split_message
from service.reports.job_view import JobView
from service.reports.layouts import build_layout
from service.reports.stored_job import JsonObject, StoredDataset, parse_job
from service.reports.tables.performance import tabulate_strongest_features
from service.reports.text_formatting import explain_metric, format_metric_title, join_sentences
from service.reports.verdicts import summarize_verdict


def build_summary(job_document: JsonObject, dataset_document: JsonObject) -> JsonObject:
    """Return the `ReportSummary` document of a job that has succeeded."""
    job, dataset = parse_job(job_document), StoredDataset.model_validate(dataset_document)
    assert job.result is not None
    view = JobView(job.spec, job.result, dataset, job.has_shared_baseline)
    layout, findings = build_layout(view), group_findings(job, dataset)
    verdict = summarize_verdict(view, bool(findings.warnings))
    verdict_lines = [*verdict.unmet_requirements, (verdict.tone, verdict.text)] if verdict else []
    quoted_metrics = view.metric_names[:1] if layout.answer.has_score else []
    explanations = [f"{format_metric_title(name)}: {explain_metric(name)}" for name in quoted_metrics]
    strongest_features = [
        f"{table.title}, which must be known at prediction time: "
        f"{', '.join(f'{name} ({explained})' for name, explained, *_ in table.rows)}."
        for table in tabulate_strongest_features(view)
    ]
    return {
        "warnings": list(map(_format_message, findings.warnings)),
        "answer": layout.answer.text,
        "remarks": layout.answer.remarks or None,
        "meaning": join_sentences(*explanations) or None,
        "tables": [
            {
                "title": table.title,
                "header": table.header,
                "rows": table.rows,
                "marked": table.highlighted_row,
                "omitted": table.omitted_row_count,
                "is_prose": table.is_prose,
            }
            for table in chain.from_iterable(layout.summary_tables)
        ],
        "strongest": join_sentences(*strongest_features) or None,
        "notes": list(map(_format_message, [*findings.notes, *findings.unused_column_notes])),
        "verdicts": [{"tone": tone, "text": text} for tone, text in verdict_lines],
    }


def _format_message(message: str) -> str:
    return "".join(f"`{part}`" if is_code else part for part, is_code in split_message(message))
