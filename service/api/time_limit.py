"""Rejecting a job that would exceed the time limit, and suggesting changes that would meet it."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from engine.errors import InputError
from engine.jobs import JobSpec, Plan, StoredModel, plan
from engine.planning.auto import AUTO
from service.api.validation import validate_document
from service.settings import Settings

_SERIAL_FRACTION = 0.1
_MAX_SUGGESTIONS = 2
_SECONDS_PER_UNIT = {"days": 86_400, "hours": 3_600, "minutes": 60, "seconds": 1}


def estimate_wall_seconds(job_plan: Plan[Any], settings: Settings) -> float:
    """Return the wall-clock time of `job_plan` on all `settings.threads`, by Amdahl's law."""
    return float(f"{job_plan.seconds * (_SERIAL_FRACTION + (1 - _SERIAL_FRACTION) / settings.threads):.3g}")


def check_time_limit(
    job_plan: Plan[Any], document: dict[str, Any], models: Mapping[int, StoredModel], settings: Settings
) -> None:
    """Raise InputError if `job_plan` would exceed `max_job_seconds`. `document` is the spec as submitted."""
    seconds, limit = estimate_wall_seconds(job_plan, settings), settings.max_job_seconds
    if seconds <= limit:
        return
    suggestions: list[str] = []
    for change in _propose_cheaper_changes(job_plan.spec.model_dump(mode="json"), limit / seconds):
        with suppress(InputError):
            cheaper_plan = plan(
                validate_document(JobSpec, document | change), job_plan.table, settings.job_limits, models
            )
            if (cheaper_seconds := estimate_wall_seconds(cheaper_plan, settings)) <= limit:
                suggestions.append(
                    f"With {json.dumps(change)[1:-1]} it would take about {_format_duration(cheaper_seconds)}."
                )
        if len(suggestions) == _MAX_SUGGESTIONS:
            break
    advice = " ".join(suggestions) or (
        f"It needs {seconds / limit:,.1f} times less work: fewer rows, columns or candidates, or another learner."
    )
    raise InputError(
        f"This job would take about {_format_duration(seconds)}, over the limit of "
        f"{_format_duration(limit)} (max_job_seconds). {advice}"
    )


def _propose_cheaper_changes(spec: dict[str, Any], work_fraction: float) -> Iterator[dict[str, Any]]:
    """Yield changes to `spec`, least harmful first. `work_fraction` of its work would meet the limit."""
    for count_field in {"resamples", "permutations"} & spec.keys():
        yield {count_field: int(0.8 * work_fraction * (spec[count_field] or 0))}
    if "effort" in spec:
        yield {"effort": "quick"}
    if spec.get("model", {}).get("learner") == AUTO:
        yield {"model": {"learner": AUTO, "params": {"effort": "quick"}}}
    fields = [name for name in ("resampling", "outer", "inner") if spec.get(name)]
    method = "time_series" if spec.get("time") else "kfold"
    for resampling in *({"method": method, "k": k} for k in (10, 5, 3)), {"method": "holdout"}:
        yield dict.fromkeys(fields, resampling)


def _format_duration(seconds: float) -> str:
    unit, unit_seconds = next(
        (item for item in _SECONDS_PER_UNIT.items() if seconds >= 2 * item[1]), ("seconds", 1)
    )
    return f"{float(f'{seconds / unit_seconds:.2g}'):,.12g} {unit}"
