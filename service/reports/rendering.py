"""Renders the templates. Autoescaping is on, so users' text stays text."""

import json
import re
from functools import partial
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from service.reports.findings import group_findings, split_message
from service.reports.job_view import JobView
from service.reports.layouts import build_layout
from service.reports.method.paragraph import describe_method
from service.reports.number_formatting import format_count, format_interval, format_number
from service.reports.stored_job import JsonObject, StoredDataset, StoredJob, parse_job
from service.reports.tables.text_table import MAX_WORD_LENGTH
from service.reports.text_formatting import KIND_TITLES, explain_metric, format_metric_title, format_name
from service.reports.verdicts import summarize_verdict

_MAX_UNBROKEN_IDENTIFIER_LENGTH = 20
"""Two columns of this many characters fit on a phone."""
_WORD_SEGMENT_PATTERN = re.compile(
    rf".{{1,{MAX_WORD_LENGTH}}}?(?:[_./*=]|$)|.{{{MAX_WORD_LENGTH}}}", re.DOTALL
)

TEMPLATES = Environment(
    loader=PackageLoader("service.reports"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)


def render_report(job_document: JsonObject, dataset_document: JsonObject) -> str:
    """Return the report of a job as one HTML page that needs no script, file or network."""
    job, dataset = parse_job(job_document), StoredDataset.model_validate(dataset_document)
    findings = group_findings(job, dataset)
    context: dict[str, object] = {
        "job": job,
        "dataset": dataset,
        "kind_title": KIND_TITLES[job.spec.kind],
        "findings": findings,
        # The spec is shown as stored, without the defaults of fields that later releases added.
        "spec_json": _format_spec(job_document["spec"]),
    }
    if job.result is None:
        context |= {"answer": None, "status_message": _describe_status(job)}
    else:
        view = JobView(job.spec, job.result, dataset, job.has_shared_baseline)
        layout = build_layout(view)
        context |= {
            "answer": layout.answer,
            "verdict": summarize_verdict(view, bool(findings.warnings)),
            "sections": layout.collect_sections(),
            "method": describe_method(view),
        }
    return TEMPLATES.get_template("report.html").render(context)


def _describe_status(job: StoredJob) -> str:
    """Return why `job` has no result."""
    if job.status == "failed" and job.error:
        return f"The job failed. {job.error.detail}"
    if job.status == "cancelled":
        return "The job was cancelled before it had a result."
    return f"The job is still {job.status}. Reload this page when it has finished."


def _insert_word_breaks(text: str) -> Markup:
    """Return `text` with `<wbr>` in long words: after each separator, or else every `MAX_WORD_LENGTH` characters."""

    def split_word(word: str) -> list[str]:
        return _WORD_SEGMENT_PATTERN.findall(word) if len(word) > _MAX_UNBROKEN_IDENTIFIER_LENGTH else [word]

    return Markup(" ").join(Markup("<wbr>").join(split_word(word)) for word in text.split(" "))


def _format_spec(spec: JsonObject) -> str:
    """Return `spec` as JSON with one field, or one model, per line."""
    to_json = partial(json.dumps, ensure_ascii=False)

    def format_field(name: str, value: Any) -> str:
        if name == "models":
            return '  "models": [\n    ' + ",\n    ".join(map(to_json, value)) + "\n  ]"
        return f"  {to_json(name)}: {to_json(value)}"

    return "{\n" + ",\n".join(format_field(name, value) for name, value in spec.items()) + "\n}"


TEMPLATES.filters.update(
    format_number=format_number,
    format_interval=format_interval,
    format_count=format_count,
    format_name=format_name,
    format_metric_title=format_metric_title,
    explain_metric=explain_metric,
    insert_word_breaks=_insert_word_breaks,
    split_message=split_message,
)
