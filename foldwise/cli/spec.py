"""Turns command-line options into a job spec. The server validates it."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from foldwise.errors import FoldwiseError

_KINDS_WITH_ONE_MODEL = ("fit", "cross_validation", "bootstrap", "learning_curve", "permutation_test")
_KINDS_WITH_SEVERAL_MODELS = ("model_selection", "compare")
_RESERVED_NAMES = {"self", "table", "read", "n_jobs"}
"""The client would take these for its own arguments."""
_RULE_PATTERN = re.compile(
    r"(?:(?P<model>.+?)(?:\s+over\s+(?P<over>.+?))?\s*:)?\s*(?P<metric>\w+)"
    r"(?:\s+in\s+each\s+(?P<in_each>.+?)|\s+gap\s+across\s+(?P<gap_across>.+?))?"
    r"\s*(?P<sign>[<>])=\s*(?P<bound>[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)"
)


@dataclass(frozen=True)
class SpecOptions:
    file: Path | None
    kind: str | None
    models: list[str]
    predictions: list[str]
    scored_jobs: list[str]
    costs: str | None
    tags: list[str]
    folds: int | None
    rules: list[str]
    column_lists: dict[str, list[str]]
    metrics: list[str]
    accepted_findings: list[str]
    fields: dict[str, Any]
    assignments: list[tuple[str, str]]

    def build_spec(self) -> dict[str, Any]:
        """Return the fields that do not depend on the table, so that a usage error is raised before the upload."""
        spec = _read_spec(self.file) if self.file else {}
        spec |= {name: value for name, value in self.fields.items() if value is not None}
        default_kind = "score" if self.predictions or self.scored_jobs else "model_selection"
        spec["kind"] = str(self.kind or spec.get("kind", default_kind)).replace("-", "_")
        if self.predictions or self.scored_jobs:
            spec["predictions"] = [*self.predictions, *map(_parse_scored_job, self.scored_jobs)]
        if self.costs is not None:
            spec["costs"] = _parse_costs(self.costs)
        if self.tags:
            spec["tags"] = self.tags
        if self.models:
            spec |= _build_model_fields(spec["kind"], self.models)
        if "effort" in spec and spec["kind"] != "model_selection":
            _move_effort_to_auto_models(spec)
        if self.metrics:
            spec["metrics"] = _split_names(self.metrics)
        if self.accepted_findings:
            spec["accept_findings"] = _split_names(self.accepted_findings)
        if self.rules:
            spec["require"] = [_parse_rule(rule) for rule in self.rules]
        if self.folds is not None:
            _set_field(spec, "outer.k" if spec["kind"] == "model_selection" else "resampling.k", self.folds)
        for path, text in self.assignments:
            _set_field(spec, path, _parse_json_or_text(text))
        for name in spec.keys() & _RESERVED_NAMES:
            raise FoldwiseError(f"{name}: a spec has no such field.")
        if "target" not in spec:
            raise FoldwiseError("Name the column to predict with --target COLUMN.")
        if spec["kind"] in _KINDS_WITH_ONE_MODEL and "model" not in spec:
            raise FoldwiseError(
                f"A {spec['kind']} job needs a model, such as --model linear or --model logistic."
            )
        return spec

    def build_column_fields(self, columns: Collection[str]) -> dict[str, Any]:
        return {field: _split_names(items, columns) for field, items in self.column_lists.items() if items}


def parse_assignments(option: str, items: list[str]) -> list[tuple[str, str]]:
    for item in items:
        if "=" not in item:
            raise FoldwiseError(f"{option} takes NAME=VALUE, not {item!r}.")
    return [(name.strip(), value) for name, _, value in (item.partition("=") for item in items)]


def parse_read_options(items: list[str]) -> dict[str, Any]:
    """Return the `NAME=VALUE` pairs in `items` by name. A repeated name has a list of values."""
    values_by_name: dict[str, list[str]] = {}
    for name, value in parse_assignments("--read", items):
        if name in _RESERVED_NAMES:
            raise FoldwiseError(f"--read: {name} is not an option for reading a file.")
        values_by_name.setdefault(name, []).append(value)
    return {name: values if len(values) > 1 else values[0] for name, values in values_by_name.items()}


def _parse_scored_job(text: str) -> dict[str, Any]:
    """Return the `predictions` entry for `text`, which is `[NAME=]JOB[:MODEL]`."""
    name, _, rest = text.rpartition("=")
    job_id, _, model = rest.partition(":")
    return {"job_id": job_id} | {
        field: value for field, value in {"name": name, "model": model}.items() if value
    }


def _parse_costs(text: str) -> dict[str, float]:
    try:
        false_positive, false_negative = map(float, text.split(","))
    except ValueError:
        raise FoldwiseError(
            f"--costs takes the cost of a false positive and of a false negative, such as 1,5, not {text!r}."
        ) from None
    return {"false_positive": false_positive, "false_negative": false_negative}


def _read_spec(path: Path) -> dict[str, Any]:
    return _parse_json_object(path.read_bytes(), str(path))


def _parse_json_object(text: str | bytes, source: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except ValueError as error:
        raise FoldwiseError(f"{source} is not valid JSON: {error}.") from None
    if not isinstance(value, dict):
        raise FoldwiseError(f"{source} must hold one JSON object.")
    return value


def _parse_json_or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


def _set_field(spec: dict[str, Any], path: str, value: Any) -> None:
    *parents, last = path.split(".")
    for name in parents:
        if spec.get(name) is None:
            spec[name] = {}
        spec = spec[name]
        if not isinstance(spec, dict):
            raise FoldwiseError(f"Cannot set {path}: {name} is not an object.")
    spec[last] = value


def _split_names(items: list[str], column_names: Collection[str] = ()) -> list[str]:
    """Return `items` split at commas and trimmed, except for those in `column_names`, which stay as they are."""
    parts = (
        part
        for item in items
        for part in ([item] if item in column_names else map(str.strip, item.split(",")))
    )
    return list(filter(None, parts))


def _build_model_fields(kind: str, texts: list[str]) -> dict[str, Any]:
    models: list[dict[str, Any]] = []
    for text in texts:
        if text.lstrip().startswith("{"):
            models.append(_parse_json_object(text, f"--model {text}"))
        else:
            tuning = {"grid": "auto"} if kind in _KINDS_WITH_SEVERAL_MODELS else {}
            models += [{"learner": name, **tuning} for name in _split_names([text])]
    if kind in _KINDS_WITH_SEVERAL_MODELS:
        return {"models": models}
    if len(models) != 1:
        raise FoldwiseError(f"A {kind} job takes one --model. For several, use model_selection or compare.")
    return {"model": models[0]}


def _move_effort_to_auto_models(spec: dict[str, Any]) -> None:
    """Make `spec["effort"]` the default of its `auto` models. Without one it stays, for the server to reject."""
    models = spec["models"] if isinstance(spec.get("models"), list) else [spec.get("model")]
    auto_models = [model for model in models if isinstance(model, dict) and model.get("learner") == "auto"]
    if auto_models:
        effort = spec.pop("effort")
        for model in auto_models:
            if "params" not in model:
                model["params"] = {"effort": effort}


def _parse_rule(text: str) -> dict[str, Any]:
    match = _RULE_PATTERN.fullmatch(text.strip())
    if not match:
        raise FoldwiseError(
            f"Cannot read the rule {text!r}. Write it, in quotes, like 'rmse<=5', 'new:brier<=0.2', "
            "'new over old:roc_auc>=0.01', 'recall in each sex>=0.7' or 'recall gap across sex<=0.1'."
        )
    parts = "metric", "model", "over", "in_each", "gap_across"
    rule: dict[str, Any] = {name: match[name] for name in parts if match[name]}
    return rule | {"at_most" if match["sign"] == "<" else "at_least": float(match["bound"])}
