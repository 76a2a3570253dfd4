"""`foldwise run`, from start to end: upload, submit, follow, show."""

import json
import signal
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from foldwise.cli.files import check_output, resolve_table_source, write_output
from foldwise.cli.spec import SpecOptions
from foldwise.client import Client, connect
from foldwise.errors import FoldwiseError
from foldwise.jobs import Job
from foldwise.progress import progress_bar
from foldwise.tables import StoredTable
from foldwise.terminal import print_message

_EXIT_STATUS_BY_VERDICT = {None: 0, "pass": 0, "fail": 1, "inconclusive": 3}


def run_job(
    file: Path,
    read: dict[str, Any],
    options: SpecOptions,
    report: Path | None,
    as_json: bool,
    url: str | None,
    key: str | None,
) -> int:
    """Returns the exit status."""
    spec = options.build_spec()
    check_output(report, [file, options.file])

    with ExitStack() as stack:
        # A CI runner stops a step with either signal, and the job should stop with it.
        for signal_number in signal.SIGINT, signal.SIGTERM:
            stack.callback(
                signal.signal, signal_number, signal.signal(signal_number, signal.default_int_handler)
            )
        with progress_bar() as on_progress:
            client = stack.enter_context(connect(url, key, progress=False))
            on_progress("Reading the table", None)
            name = {"name": "standard input"} if str(file) == "-" else {}
            table = client.upload(resolve_table_source(file), **(name | read))
            columns = {column.name for column in table.description.columns}
            job = _submit_job(client, table, spec | options.build_column_fields(columns))
            try:
                job.follow(on_progress)
            except KeyboardInterrupt:
                job.cancel()
                print_message("Cancelled the job.")
                raise

        if as_json:
            print(json.dumps(job.json, indent=2))
        job.wait()
        if not as_json:
            job.print_summary()
        if report:
            write_output(report, job.report().encode())
            print_message(f"Report: {report}")
        if url and not as_json:
            print_message(f"Job: {job.id}")
    return _EXIT_STATUS_BY_VERDICT[job.json["result"].get("verdict")]


def _submit_job(client: Client, table: StoredTable, spec: dict[str, Any]) -> Job[Any]:
    try:
        return client.submit(table, **spec)
    except FoldwiseError:
        if table.is_new:
            with suppress(FoldwiseError):  # A refused run leaves nothing on a shared server.
                table.delete()
        raise
