"""The sources of each scored model's predictions, and the task and classes that they imply."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from engine.data.labels import YES_NO_PAIRS
from engine.data.predictions import Predictions
from engine.data.targets import ClassificationTarget, RegressionTarget, Target, Task
from engine.errors import InputError
from engine.job_types.score.stored import StoredModel
from engine.metrics.registry import METRICS
from engine.planning.base_specs import Spec
from engine.schema import Label, Request, optional
from engine.table import Table, to_label_key

CLASSIFIER_PREDICTION_TYPES = ("labels", "ranks", "probabilities")


class PredictionColumns(Request):
    """One model's predictions. Give one of `column`, `probabilities`, `scores` and `job_id`."""

    name: Annotated[str, Field(min_length=1, max_length=200)] | None = None
    """Default: its column's, its job's, or its model's in that job."""
    column: str | None = optional()
    """Predicted numbers, predicted labels, or the probability of `positive_label`."""
    probabilities: Annotated[dict[str, str], Field(min_length=1)] | None = optional()
    """For each label, the column that holds its probability. Of two classes, one is enough."""
    scores: str | None = optional()
    """For two classes: numbers on any scale that are higher for `positive_label`. Only their order is scored."""
    job_id: Annotated[str, Field(max_length=200)] | None = optional()
    """A job that has succeeded. Its model is applied to the dataset."""
    model: Annotated[str, Field(max_length=200)] | None = optional()
    """Which of that job's models, where it has several."""
    threshold: Annotated[float, Field(ge=0, le=1)] | None = optional()
    """For this model alone. Default: the job's `threshold`, or else a stored model's own."""

    @model_validator(mode="after")
    def _validate_single_source(self) -> Self:
        if (
            sum(source is not None for source in (self.column, self.probabilities, self.scores, self.job_id))
            != 1
        ):
            raise ValueError("give exactly one of column, probabilities, scores and job_id")
        if self.model is not None and self.job_id is None:
            raise ValueError("model names one of a job's models, so it needs job_id")
        return self

    @property
    def columns(self) -> list[str]:
        named = self.probabilities.values() if self.probabilities else (self.column, self.scores)
        return [name for name in named if name is not None]


@dataclass(frozen=True, eq=False)
class PredictionProvider:
    name: str
    predict: Callable[[], Predictions]
    """Planning does not call it, since a stored model may be slow."""
    prediction_types: tuple[str, ...]
    """The available prediction types, among `numbers`, `labels`, `ranks` and `probabilities`."""
    is_hard: bool = False
    """Whether the predictions are labels, even if their zeros and ones could also be read as probabilities."""

    @property
    def supports_threshold(self) -> bool:
        return "probabilities" in self.prediction_types and not self.is_hard

    def explain_unsupported_metric(self, metric: str) -> str:
        """Return why these predictions do not support `metric`."""
        prediction_type = METRICS[metric].prediction_type
        description = {"ranks": "probabilities or scores", "labels": "labels or probabilities"}.get(
            prediction_type, prediction_type
        )
        return f"{metric} needs {description}, and {self.name!r} holds only {'labels' if self.is_hard else 'scores'}."

    def supports_metric(self, metric: str) -> bool:
        return METRICS[metric].prediction_type in self.prediction_types


def get_prediction_types(target: Target) -> tuple[str, ...]:
    """Return the prediction types that a fitted model of `target` provides."""
    match target:
        case RegressionTarget():
            return ("numbers",)
        case ClassificationTarget():
            return CLASSIFIER_PREDICTION_TYPES


def infer_task(spec: Spec, sources: Sequence[PredictionColumns], table: Table) -> Task | None:
    """Return the task that `spec` or the predictions imply, or None if the target column is to determine it."""
    target = table.column(spec.target, "target")
    if target.is_categorical or spec.positive_label is not None or spec.threshold is not None:
        return "classification"
    if spec.metrics and spec.metrics[0] in METRICS:
        return METRICS[spec.metrics[0]].task
    if any(source.column is None for source in sources):
        return "classification"
    columns = [table.column(source.columns[0], "predictions") for source in sources]
    if target.n_distinct == 1:
        is_in_unit_interval = not any(
            ((column.values < 0) | (column.values > 1)).any() for column in (target, *columns)
        )
        return "classification" if is_in_unit_interval and not np.any(target.values % 1 > 0) else "regression"
    is_fractional = any(not column.is_categorical and np.any(column.values % 1 > 0) for column in columns)
    is_in_unit_interval = all(not ((column.values < 0) | (column.values > 1)).any() for column in columns)
    return "regression" if target.n_distinct > 2 and is_fractional and not is_in_unit_interval else None


def find_absent_classes(
    observed_classes: Sequence[Label], spec: Spec, sources: Sequence[PredictionColumns], table: Table
) -> list[Label]:
    """Return the classes missing from `observed_classes`: those with a probability column, or the second of two."""
    keys = {to_label_key(label) for label in observed_classes}

    def select_unobserved(labels: Sequence[Label]) -> list[Label]:
        return [
            convert_label(label, observed_classes[0]) for label in labels if to_label_key(label) not in keys
        ]

    for source in sources:
        named_labels = list(source.probabilities or ())
        if len(named_labels) > len(observed_classes) and keys <= set(map(to_label_key, named_labels)):
            return select_unobserved(named_labels)
    if len(observed_classes) > 1:
        return []
    hints = [] if spec.positive_label is None else [spec.positive_label]
    hints += [label for pair in YES_NO_PAIRS if keys & set(map(to_label_key, pair)) for label in pair]
    for source in sources:
        column = table.column(source.columns[0], "predictions")
        hints += list(source.probabilities or ()) + list(column.levels[:2])
    return select_unobserved(hints)[:1] or [f"not {observed_classes[0]}"]


def convert_label(label: Label, example_label: Label) -> Label:
    """Return `label` in the type of `example_label`."""
    key = to_label_key(label)
    if isinstance(example_label, bool):
        return {"true": True, "false": False}.get(str(key), label)
    if isinstance(example_label, str):
        return str(label).lower() if isinstance(label, bool) else str(label)
    return label if isinstance(key, str) else int(key) if key.is_integer() else key


def resolve_model_names(
    sources: Sequence[PredictionColumns], stored: Mapping[int, StoredModel], table: Table
) -> list[str]:
    """Return each source's model name. Duplicate names, and one source under two names, raise `InputError`."""
    names: list[str] = []
    index_by_key: dict[str, int] = {}
    for index, source in enumerate(sources):
        field, stored_model = f"predictions[{index}]", stored.get(index)
        columns = [table.column(name, field).name for name in source.columns]
        default = (
            columns[0] if stored_model is None else source.model or stored_model.job_name or stored_model.name
        )
        is_taken = stored_model is not None and default in names
        names.append(source.name or (f"{default[:150]} ({source.job_id})" if is_taken else default[:200]))
        origin = (
            f"the column {columns[0]!r}"
            if stored_model is None
            else f"the model {stored_model.name!r} of job {source.job_id}"
        )
        key = repr(
            [origin, columns, list(source.probabilities or ()), source.scores is None, source.threshold]
        )
        if (first := index_by_key.setdefault(key, index)) != index and names[first] != names[index]:
            raise InputError(
                f"{field}: {names[index]!r} and {names[first]!r} are both {origin}, so they cannot differ. "
                "Give each model's own predictions."
            )
    if len(set(names)) < len(names):
        raise InputError(
            f"predictions: duplicate name {max(names, key=names.count)!r}. Give each a unique `name`."
        )
    return names
