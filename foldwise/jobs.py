"""A job on the server: following it, reading its result and using its model."""

import html
import json
import os
import secrets
import warnings
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast

from foldwise.column_names import stringify_names
from foldwise.documents import Headline, JobDocument, ReportSummary
from foldwise.errors import FoldwiseError, FoldwiseWarning, JobFailed, wrap_errors
from foldwise.progress import ProgressCallback, is_in_notebook, progress_bar
from foldwise.tables import StoredTable, TableSource, encode_read_options
from foldwise.terminal import print_summary
from foldwise.transport import Json, Transport, encode_json

if TYPE_CHECKING:
    import pyarrow as pa

    from foldwise.frames import UserFrame
    from foldwise.local_estimators import LocalModel

StrPath = str | os.PathLike[str]

_POLL_SECONDS = 0.5


def _read_findings(headers: Mapping[str, str]) -> list[str]:
    """Return the messages in the `Foldwise-Findings` entry of a response's `headers`."""
    return [finding["message"] for finding in json.loads(headers.get("Foldwise-Findings", "[]"))]


class Job[R]:
    """`document` is the job as the server last described it, and `json` the same as a dictionary."""

    def __init__(
        self,
        transport: Transport,
        document: Json,
        table: StoredTable | None = None,
        local_models: Mapping[str, LocalModel] | None = None,
    ) -> None:
        self._transport, self._table, self._local_models = transport, table, local_models or {}
        self._path = f"/v1/jobs/{document['id']}"
        self._update(document)

    def _update(self, document: Json) -> Self:
        self.json, self.document = document, JobDocument.from_response(document)
        self.__dict__.pop("_report_html", None)
        return self

    @property
    def id(self) -> str:
        return self.document.id

    @property
    def status(self) -> str:
        return self.document.status

    @property
    def spec(self) -> Json:
        """With every default filled in."""
        return self.document.spec

    @property
    def headline(self) -> Headline | None:
        return self.document.headline

    @property
    def has_ended(self) -> bool:
        return self.status not in ("queued", "running")

    @property
    def result(self) -> R:
        """Waits for the job to end. Raises JobFailed unless it succeeded."""
        self.wait()
        if self.document.result is None:  # Lists leave results out.
            self.refresh()
        return cast(R, self.document.result)

    @property
    def estimators(self) -> dict[str, Any]:
        """The local estimators as fitted on all rows, by name."""
        return {name: model.estimator for name, model in self._local_models.items()}

    def refresh(self) -> Self:
        return self._update(self._transport.request_json("GET", self._path))

    def follow(self, on_progress: ProgressCallback) -> None:
        """Wait for the job to end in any way, and tell `on_progress` its stage and completed fraction."""
        while not self.has_ended:
            progress, leaders = self.document.progress, self.document.leaders
            leader_text = f", {leaders[0].name} ahead" if leaders else ""
            on_progress(self.status.capitalize() + leader_text, progress.done / max(progress.total, 1))
            self._update(self._transport.request_json("GET", self._path, {"wait": _POLL_SECONDS}))

    def wait(self, progress: bool = True) -> Self:
        """Raises JobFailed unless it succeeds. An interruption leaves the job running."""
        if not self.has_ended:
            with progress_bar(progress) as on_progress:
                self.follow(on_progress)
            if is_in_notebook():
                self.report()  # A later cell may show the job after its server has gone.
        if error := self.document.error if self.status == "failed" else None:
            raise JobFailed(f"The job failed. {error.detail}", error.code)
        if self.status == "cancelled":
            raise JobFailed("The job was cancelled before it had a result.", "cancelled")
        return self

    def cancel(self) -> Self:
        return self._update(self._transport.request_json("POST", f"{self._path}/cancel", should_retry=False))

    def delete(self) -> None:
        self._transport.send("DELETE", self._path)

    def label(self, name: str | None = None, tags: Sequence[str] | None = None) -> Self:
        """Change the name, the tags or both."""
        changes = {field: value for field, value in {"name": name, "tags": tags}.items() if value is not None}
        return self._update(self._transport.request_json("PATCH", self._path, body=changes))

    def predict(
        self,
        table: Any,
        *,
        model: str | None = None,
        interval: float | None = None,
        keep: str | Sequence[str] = (),
        read: Mapping[str, Any] | None = None,
    ) -> Any:
        """A frame of `predicted`, then `p_LABEL` for each class, or `low` and `high` with `interval`.

        `keep` adds columns of the table. Rows that are unlike the training rows give a FoldwiseWarning.
        """
        from foldwise.frames import from_arrow, from_parquet

        self.wait()
        name = model or self.spec.get("model", {}).get("name")
        local_model = self._local_models.get(name)
        if local_model and interval is not None:
            raise FoldwiseError(
                f"interval: {name!r} is a local estimator, and only Foldwise's learners give one."
            )
        source = _to_source(table)
        frame = _get_frame(source)
        keep = _list_column_names(keep, frame)
        options = {"model": model, "interval": interval, "keep": [] if frame else keep, **(read or {})}
        content, findings = self._post_rows(
            "features" if local_model else "predict", source, "parquet", options
        )
        for finding in findings:
            warnings.warn(finding, FoldwiseWarning, stacklevel=2)
        if local_model:
            predictions = local_model.predict(from_parquet(content), frame, self._get_threshold(name))
        else:
            predictions = self._decode_predictions(content)
        return frame.build_result(predictions, keep) if frame else from_arrow(predictions)

    def forecast(
        self,
        rows: Any = None,
        *,
        history: Any = None,
        horizon: int | None = None,
        series: Any = None,
        interval: float | None = None,
        model: str | None = None,
        read: Mapping[str, Any] | None = None,
    ) -> Any:
        """A frame of each series' next steps: its series and time, `step`, `predicted`, and `low` and `high`.

        `rows` is a table of future values of the known features, and `history` one of newer rows with the target.
        `series` is one label or several. Each finding gives a FoldwiseWarning.
        """
        from foldwise.frames import from_arrow, from_parquet

        self.wait()
        sources = [None if table is None else _to_source(table) for table in (rows, history)]
        options = {"horizon": horizon, "series": series, "interval": interval, "model": model}
        content, findings = self.download_forecast(sources[0], sources[1], "parquet", options, read or {})
        for finding in findings:
            warnings.warn(finding, FoldwiseWarning, stacklevel=2)
        table, training_frame = from_parquet(content), self._table.user_frame if self._table else None
        if training_frame:
            table = training_frame.restore_types(
                table, table.column_names[: table.column_names.index("step")]
            )
        frame = next(filter(None, [*map(_get_frame, filter(None, sources)), training_frame]), None)
        return from_arrow(table, frame.frame.implementation if frame else None)

    def download_forecast(
        self,
        rows: TableSource | StoredTable | None,
        history: TableSource | StoredTable | None,
        format: str,
        options: Mapping[str, Any],
        read: Mapping[str, Any],
    ) -> tuple[bytes, list[str]]:
        """Return the server's forecast as a file in `format`, and the messages of its findings."""
        with ExitStack() as stack:
            if isinstance(history, TableSource):
                # The name is unique, so that no other request shares the dataset that this one deletes.
                name = f"History for job {self.id} ({secrets.token_hex(8)})"
                # A few dates seldom show their own order, which the upload must know.
                read_as = StoredTable.fetch(self._transport, self.document.dataset_id).description.read_as
                upload_options = {"date_order": read_as.date_order, **read, "name": name}
                history = StoredTable.upload(self._transport, history, upload_options)
                stack.callback(history.delete)
            fields = json.loads(encode_json({**options, "history": history and history.id}))
            if isinstance(rows, TableSource):
                return self._post_rows("forecast", rows, format, fields | read)
            body = fields | {"format": format, "dataset_id": rows and rows.id}
            response = self._transport.send(
                "POST", f"{self._path}/forecast", encode_read_options(read), body=body
            )
        return response.content, _read_findings(response.headers)

    def _get_threshold(self, model_name: str) -> float | None:
        """Return the threshold that decided the out-of-fold labels of a local estimator, if one did."""
        result: Any = self.result
        if self.document.kind == "compare":
            result = next(model for model in result.models if model.name == model_name)
        return cast(float | None, result.model.threshold)

    def _decode_predictions(self, content: bytes) -> pa.Table:
        from foldwise.frames import from_parquet

        training_frame, table = self._table.user_frame if self._table else None, from_parquet(content)
        return training_frame.restore_labels(table, self.spec["target"]) if training_frame else table

    def download_predictions(
        self, source: TableSource | StoredTable, format: str, options: Mapping[str, Any]
    ) -> tuple[bytes, list[str]]:
        """Return the server's predictions for `source` as a file in `format`, and the messages of its findings."""
        return self._post_rows("predict", source, format, options)

    def _post_rows(
        self, route: str, source: TableSource | StoredTable, format: str, options: Mapping[str, Any]
    ) -> tuple[bytes, list[str]]:
        body = {"dataset_id": source.id} if isinstance(source, StoredTable) else source.body
        query = encode_read_options({"format": format, **options})
        response = self._transport.send("POST", f"{self._path}/{route}", query, body=body)
        return response.content, _read_findings(response.headers)

    def download_model(self, format: str, model: str | None) -> tuple[bytes, list[str]]:
        """Return the export of `model` in `format`, and the messages of its findings."""
        self.wait()
        response = self._transport.send("GET", f"{self._path}/model", {"format": format, "model": model})
        return response.content, _read_findings(response.headers)

    def predictions(self, *, model: str | None = None, keep: str | Sequence[str] = ()) -> Any:
        """A frame of the out-of-fold predictions: `row`, `split`, `actual`, `predicted` and `p_LABEL`."""
        from foldwise.frames import from_arrow

        self.wait()
        frame = self._table.user_frame if self._table else None
        keep = _list_column_names(keep, frame)
        query = {"format": "parquet", "model": model, "keep": [] if frame else keep}
        table = self._decode_predictions(
            self._transport.send("GET", f"{self._path}/predictions", query).content
        )
        return frame.build_result(table, keep, table["row"].to_numpy()) if frame else from_arrow(table)

    def splits(self) -> list[tuple[list[int], list[int]]]:
        """Each split's training and test rows by position, as scikit-learn's `cv` takes them."""
        self.wait()
        pages = self._transport.iter_pages("GET", f"{self._path}/splits", {})
        return [(split["train"], split["test"]) for page in pages for split in page["splits"]]

    def export(
        self,
        path: StrPath | None = None,
        *,
        format: str | None = None,
        model: str | None = None,
    ) -> bytes:
        """The fitted model as `json` or `onnx`, by default as `path` ends. It is also written there.

        An export that contains training rows gives a FoldwiseWarning.
        """
        format = format or ("onnx" if str(path).lower().endswith(".onnx") else "json")
        content, findings = self.download_model(format, model)
        for finding in findings:
            warnings.warn(finding, FoldwiseWarning, stacklevel=2)
        if path is not None:
            _write_file(path, content)
        return content

    def report(self, path: StrPath | None = None) -> str:
        """One self-contained HTML page, which is also written to `path`."""
        if path is not None:
            _write_file(path, self._report_html.encode())
        return self._report_html

    @cached_property
    def _report_html(self) -> str:
        return self._transport.send("GET", f"{self._path}/report").text

    def print_summary(self) -> None:
        """Print the summary as `foldwise run` does."""
        self.wait()
        print_summary(
            ReportSummary.from_response(self._transport.request_json("GET", f"{self._path}/summary"))
        )

    def _repr_html_(self) -> str | None:
        """In a frame, so that the report's styles and the notebook's leave each other alone."""
        if self.status != "succeeded":
            return None
        style = "width: 100%; height: 46em; border: 0; resize: vertical; background: white"
        return f'<iframe title="Report" sandbox style="{style}" srcdoc="{html.escape(self._report_html)}"></iframe>'

    def __repr__(self) -> str:
        return f"<Job {self.id}: {self.document.kind} of {self.spec['target']!r}, {format_outcome(self.document)}>"


def _to_source(table: Any) -> TableSource | StoredTable:
    return table if isinstance(table, StoredTable) else TableSource.from_table(table)


def _get_frame(source: TableSource | StoredTable) -> UserFrame | None:
    return source.user_frame if isinstance(source, StoredTable) else source.frame


def _list_column_names(names: Any, frame: UserFrame | None) -> list[str]:
    """Return `names`, which is one column name or several, as a list of text."""
    text_names = stringify_names(names, frame.column_names if frame else ())
    return [text_names] if isinstance(text_names, str) else list(text_names or ())


def _write_file(path: StrPath, content: bytes) -> None:
    with wrap_errors(f"Cannot write {path}"):
        Path(path).write_bytes(content)


def format_outcome(job: JobDocument) -> str:
    """Return text such as "ridge, rmse 2.31 (2.1 to 2.55)". A job without a headline has only its status."""
    if (headline := job.headline) is None or headline.estimate is None:
        return job.status
    bounds = " to ".join("?" if bound is None else _format_number(bound) for bound in headline.interval or ())
    score = f"{headline.metric} {_format_number(headline.estimate)}" + (f" ({bounds})" if bounds else "")
    positive = None if headline.positive_label is None else f"positive class {headline.positive_label}"
    return ", ".join(
        filter(
            None, [headline.model, score, positive, headline.verdict, "with a warning" * headline.undermined]
        )
    )


def _format_number(value: float) -> str:
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e15 else f"{value:.4g}"
