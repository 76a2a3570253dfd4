"""The client's commands. Each imports what it needs when it runs, so that `--help` is instant."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from foldwise.errors import FoldwiseError

app = typer.Typer(
    help="Find out how good a model really is, and which to choose.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)

TableFile = Annotated[
    Path, Argument(exists=True, dir_okay=False, allow_dash=True, help="The table; - reads standard input.")
]
JobId = Annotated[str, Argument(metavar="JOB", help="A job's id, as `foldwise jobs` lists it.")]
ModelName = Annotated[str | None, Option("--model", "-m", metavar="NAME", help="One model of a comparison.")]
OutputFile = Annotated[
    Path | None, Option("--output", "-o", dir_okay=False, help="Write it here, not to standard output.")
]
IntervalLevel = Annotated[
    float | None,
    Option(metavar="FRACTION", help="Add a prediction interval with this coverage, such as 0.9."),
]
TableFormat = Annotated[
    str | None,
    Option("--format", metavar="FORMAT", help="csv, json or parquet. Default: by --output, or csv."),
]
ReadItems = Annotated[
    list[str] | None,
    Option("--read", metavar="OPTION=VALUE", help="How to read the table: date_order=dmy. Repeatable."),
]
Url = Annotated[str | None, Option("--url", envvar="FOLDWISE_URL", metavar="URL", help="A running server.")]
ApiKey = Annotated[
    str | None, Option(envvar="FOLDWISE_API_KEY", metavar="KEY", help="The key that the server asks for.")
]

_EXIT_ERROR = 2
_EXIT_INTERRUPTED = 130


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        typer.echo(f"foldwise {version('foldwise')}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


@app.command()
def run(
    file: TableFile,
    target: Annotated[
        str | None, Option("--target", "-t", metavar="COLUMN", help="The column to predict.")
    ] = None,
    kind: Annotated[
        str | None,
        Option(
            "--kind",
            "-k",
            metavar="KIND",
            help="model_selection (default), cross_validation, compare, bootstrap, fit, learning_curve, "
            "permutation_test or score.",
        ),
    ] = None,
    model: Annotated[
        list[str] | None,
        Option("--model", "-m", metavar="MODEL", help="A learner's name, or a model as JSON. Repeatable."),
    ] = None,
    predictions: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Score this column of predictions made elsewhere. Repeatable."),
    ] = None,
    job: Annotated[
        list[str] | None,
        Option(metavar="[NAME=]JOB[:MODEL]", help="Score this job's model on the table. Repeatable."),
    ] = None,
    features: Annotated[
        list[str] | None, Option(metavar="COLUMNS", help="Learn from these columns only.")
    ] = None,
    exclude: Annotated[
        list[str] | None, Option(metavar="COLUMNS", help="Do not learn from these columns.")
    ] = None,
    group: Annotated[
        str | None, Option(metavar="COLUMN", help="Keep rows that share this column's value together.")
    ] = None,
    time: Annotated[
        str | None, Option(metavar="COLUMN", help="Train on the past and test on the future.")
    ] = None,
    series: Annotated[
        str | None, Option(metavar="COLUMN", help="With --time: which store or city a row continues.")
    ] = None,
    horizon: Annotated[
        int | None, Option(metavar="STEPS", help="With --time: how many periods ahead to forecast.")
    ] = None,
    past_features: Annotated[
        list[str] | None,
        Option(metavar="COLUMNS", help="With --time: columns that are not known in advance."),
    ] = None,
    weight: Annotated[str | None, Option(metavar="COLUMN", help="Weigh rows by this column.")] = None,
    exposure: Annotated[
        str | None, Option(metavar="COLUMN", help="Predict a rate times this column, such as years insured.")
    ] = None,
    task: Annotated[
        str | None, Option("--task", metavar="TASK", help="regression or classification.")
    ] = None,
    positive_label: Annotated[
        str | None, Option(metavar="LABEL", help="Which of two classes counts as positive.")
    ] = None,
    metric: Annotated[
        list[str] | None, Option(metavar="NAMES", help="Metrics to report. The first drives selection.")
    ] = None,
    costs: Annotated[
        str | None, Option(metavar="FP,FN", help="What a false positive and a false negative cost: 1,5.")
    ] = None,
    slice_by: Annotated[
        list[str] | None, Option(metavar="COLUMNS", help="Also score each value of these columns.")
    ] = None,
    effort: Annotated[
        str | None,
        Option("--effort", metavar="EFFORT", help="Of the default search: quick, standard or thorough."),
    ] = None,
    folds: Annotated[int | None, Option(metavar="K", help="The number of (outer) folds.")] = None,
    seed: Annotated[int | None, Option(metavar="N", help="The seed of every random choice.")] = None,
    require: Annotated[
        list[str] | None,
        Option(
            metavar="RULE",
            help="'rmse<=5', 'new over old:roc_auc>=0.01' or 'recall in each sex>=0.7'. Repeatable.",
        ),
    ] = None,
    accept_findings: Annotated[
        list[str] | None,
        Option(metavar="CODES", help="Findings that you have checked, such as target_leak. Repeatable."),
    ] = None,
    name: Annotated[str | None, Option("--name", metavar="NAME", help="A name for the job.")] = None,
    tag: Annotated[list[str] | None, Option("--tag", metavar="TAG", help="A tag for it. Repeatable.")] = None,
    spec: Annotated[
        Path | None,
        Option(exists=True, dir_okay=False, help="A job spec as JSON. The other options override it."),
    ] = None,
    set_: Annotated[
        list[str] | None,
        Option(
            "--set", metavar="FIELD=VALUE", help="Any other field of the spec: resamples=500. Repeatable."
        ),
    ] = None,
    read: ReadItems = None,
    report: Annotated[Path | None, Option(dir_okay=False, help="Write the HTML report here.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print the whole job as JSON.")] = False,
    url: Url = None,
    api_key: ApiKey = None,
) -> None:
    """Upload a table, run a job on it and print the answer. Without --url it starts a private server.

    Exits with 0 if the verdict is pass or there is none, 1 if it is fail, 3 if it is inconclusive, and 2 if
    the job could not be run.
    """
    from foldwise.cli.run import run_job
    from foldwise.cli.spec import SpecOptions, parse_assignments, parse_read_options

    with _exit_on_error():
        options = SpecOptions(
            file=spec,
            kind=kind,
            models=model or [],
            predictions=predictions or [],
            scored_jobs=job or [],
            costs=costs,
            tags=tag or [],
            folds=folds,
            rules=require or [],
            column_lists={
                "features": features or [],
                "exclude": exclude or [],
                "slice_by": slice_by or [],
                "past_features": past_features or [],
            },
            metrics=metric or [],
            accepted_findings=accept_findings or [],
            fields={
                "target": target,
                "group": group,
                "time": time,
                "series": series,
                "horizon": horizon,
                "weight": weight,
                "exposure": exposure,
                "task": task,
                "positive_label": positive_label,
                "effort": effort,
                "seed": seed,
                "name": name,
            },
            assignments=parse_assignments("--set", set_ or []),
        )
        status = run_job(file, parse_read_options(read or []), options, report, as_json, url, api_key)
    raise typer.Exit(status)


@app.command()
def predict(
    job: JobId,
    file: TableFile,
    interval: IntervalLevel = None,
    keep: Annotated[
        list[str] | None, Option(metavar="COLUMNS", help="Copy these columns of the table.")
    ] = None,
    model: ModelName = None,
    output: OutputFile = None,
    format: TableFormat = None,
    read: ReadItems = None,
    url: Url = None,
    api_key: ApiKey = None,
) -> None:
    """Apply a job's model to new rows."""
    from foldwise.cli import stored
    from foldwise.cli.spec import parse_read_options

    with _exit_on_error():
        options = {"interval": interval, "keep": keep, "model": model} | parse_read_options(read or [])
        stored.predict(job, file, output, format, options, url, api_key)


@app.command()
def forecast(
    job: JobId,
    file: Annotated[
        Path | None,
        Argument(
            exists=True,
            dir_okay=False,
            allow_dash=True,
            help="Future values of the features that are known in advance; - reads standard input.",
        ),
    ] = None,
    history: Annotated[
        Path | None,
        Option(exists=True, dir_okay=False, allow_dash=True, help="Newer rows, to use without a refit."),
    ] = None,
    horizon: Annotated[
        int | None, Option(metavar="STEPS", help="How many periods ahead. Default: the job's.")
    ] = None,
    series: Annotated[
        list[str] | None, Option(metavar="LABEL", help="Forecast only this series. Repeatable.")
    ] = None,
    interval: IntervalLevel = None,
    model: ModelName = None,
    output: OutputFile = None,
    format: TableFormat = None,
    read: ReadItems = None,
    url: Url = None,
    api_key: ApiKey = None,
) -> None:
    """Forecast the next steps of each of a job's series."""
    from foldwise.cli import stored
    from foldwise.cli.spec import parse_read_options

    with _exit_on_error():
        options = {"horizon": horizon, "series": series, "interval": interval, "model": model}
        stored.forecast(
            job, file, history, output, format, options, parse_read_options(read or []), url, api_key
        )


@app.command()
def export(
    job: JobId,
    model: ModelName = None,
    output: OutputFile = None,
    format: Annotated[
        str | None, Option("--format", metavar="FORMAT", help="json or onnx. Default: by --output, or json.")
    ] = None,
    url: Url = None,
    api_key: ApiKey = None,
) -> None:
    """Download a job's fitted model."""
    from foldwise.cli import stored

    with _exit_on_error():
        stored.export(job, output, format, model, url, api_key)


@app.command()
def jobs(
    tag: Annotated[
        list[str] | None, Option("--tag", metavar="TAG", help="With this tag. Repeatable.")
    ] = None,
    search: Annotated[
        str | None,
        Option(metavar="WORDS", help="With these words in its name, tags, target or table's name."),
    ] = None,
    kind: Annotated[str | None, Option("--kind", "-k", metavar="KIND", help="Of this kind.")] = None,
    status: Annotated[
        str | None,
        Option("--status", metavar="STATUS", help="queued, running, succeeded, failed or cancelled."),
    ] = None,
    limit: Annotated[int, Option(min=1, metavar="N", help="The maximum number to list.")] = 20,
    as_json: Annotated[bool, Option("--json", help="Print them as JSON, without their results.")] = False,
    url: Url = None,
    api_key: ApiKey = None,
) -> None:
    """List a server's jobs, newest first."""
    from foldwise.cli import stored

    with _exit_on_error():
        filters = {"tag": tag, "search": search, "kind": kind, "status": status, "limit": limit}
        stored.list_jobs(filters, as_json, url, api_key)


@contextmanager
def _exit_on_error() -> Iterator[None]:
    from foldwise.terminal import print_message

    try:
        yield
    except FoldwiseError as error:
        print_message(f"Error: {error}")
        raise typer.Exit(_EXIT_ERROR) from None
    except KeyboardInterrupt:
        raise typer.Exit(_EXIT_INTERRUPTED) from None
