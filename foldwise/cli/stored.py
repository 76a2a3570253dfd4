"""`foldwise predict`, `forecast`, `export` and `jobs`, which use the jobs that a running server has stored."""

import json
from pathlib import Path
from typing import Any

from foldwise.cli.files import check_output, resolve_table_source, write_output
from foldwise.client import Client, connect
from foldwise.errors import FoldwiseError
from foldwise.jobs import format_outcome
from foldwise.tables import TableSource
from foldwise.terminal import print_list, print_message

_TABLE_FORMATS = "csv", "json", "parquet"


def _connect(url: str | None, key: str | None) -> Client:
    if not url:
        raise FoldwiseError(
            "Name the server that holds the jobs with --url or FOLDWISE_URL. A run without one keeps nothing: "
            "start `foldwise serve`, and give `foldwise run` its URL too."
        )
    return connect(url, key)


def _infer_format(output: Path | None, formats: tuple[str, ...]) -> str:
    """Return the one of `formats` that is the extension of `output`, or else the first."""
    extension = output.suffix.lower().removeprefix(".") if output else None
    return extension if extension in formats else formats[0]


def predict(
    job_id: str,
    file: Path,
    output: Path | None,
    format: str | None,
    options: dict[str, Any],
    url: str | None,
    key: str | None,
) -> None:
    check_output(output, [file])
    with _connect(url, key) as client:
        job, source = client.job(job_id).wait(), TableSource.from_table(resolve_table_source(file))
        format = format or _infer_format(output, _TABLE_FORMATS)
        content, findings = job.download_predictions(source, format, options)
    write_output(output, content)
    for finding in findings:
        print_message(f"Note: {finding}")


def forecast(
    job_id: str,
    file: Path | None,
    history_file: Path | None,
    output: Path | None,
    format: str | None,
    options: dict[str, Any],
    read: dict[str, Any],
    url: str | None,
    key: str | None,
) -> None:
    check_output(output, [file, history_file])
    if str(file) == str(history_file) == "-":
        raise FoldwiseError("Only one of FILE and --history can be standard input.")
    with _connect(url, key) as client:
        job = client.job(job_id).wait()
        rows, history = (
            TableSource.from_table(resolve_table_source(path)) if path else None
            for path in (file, history_file)
        )
        format = format or _infer_format(output, _TABLE_FORMATS)
        content, findings = job.download_forecast(rows, history, format, options, read)
    write_output(output, content)
    for finding in findings:
        print_message(f"Note: {finding}")


def export(
    job_id: str, output: Path | None, format: str | None, model: str | None, url: str | None, key: str | None
) -> None:
    check_output(output)
    with _connect(url, key) as client:
        format = format or _infer_format(output, ("json", "onnx"))
        content, findings = client.job(job_id).download_model(format, model)
    write_output(output, content)
    for finding in findings:
        print_message(f"Warning: {finding}")


def list_jobs(filters: dict[str, Any], as_json: bool, url: str | None, key: str | None) -> None:
    with _connect(url, key) as client:
        jobs = client.jobs(**filters)
    if as_json:
        print(json.dumps([job.json for job in jobs], indent=2))
    elif not jobs:
        print_message("No jobs.")
    else:
        rows = [
            [
                job.id,
                f"{job.document.created_at.astimezone():%Y-%m-%d %H:%M}",
                job.spec.get("name") or f"{job.document.kind} of {job.spec['target']}",
                ", ".join(job.spec.get("tags", ())),
                format_outcome(job.document),
            ]
            for job in jobs
        ]
        print_list(["Job", "Submitted", "Name", "Tags", "Outcome"], rows)
