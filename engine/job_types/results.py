"""The result fields that all job types share."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

from engine.data.targets import ClassificationTarget, Task
from engine.evaluation.acceptance import apply_acceptance
from engine.evaluation.checks.target_leakage import StrongFeature
from engine.planning.base_specs import Spec
from engine.planning.plan import Plan
from engine.schema import Finding, Label, Response, optional


class Result(Response):
    kind: str
    task: Task
    n_rows: int
    """The rows that were used."""
    classes: list[Label] | None = optional()
    positive_label: Label | None = optional()
    findings: list[Finding]
    strongest_features: list[StrongFeature]
    """The five with the strongest univariate association with the target. Check each for leakage, which need not be
    perfect."""


@dataclass(frozen=True, eq=False)
class Outcome:
    result: Result
    artifacts: dict[str, bytes] = field(default_factory=dict)
    """Under `splits`, `predictions/NAME` and `model/NAME`. `engine.fitting.artifacts` reads them."""


def build_result_fields(plan: Plan[Spec], findings: Iterable[Finding]) -> dict[str, Any]:
    """Return the fields of `Result`, with the findings about the data before `findings`, and without duplicates."""
    distinct = {(finding.code, finding.message): finding for finding in (*plan.data_findings, *findings)}
    target = plan.data.target
    return {
        "task": target.task,
        "n_rows": plan.data.n_rows,
        "classes": list(target.classes) if isinstance(target, ClassificationTarget) else None,
        "positive_label": plan.spec.positive_label,
        "findings": list(distinct.values()),
        "strongest_features": plan.strengths.build_strongest_features(),
    }


def apply_findings(result: Result, accepted_codes: Collection[str]) -> Result:
    """Return `result` with `accepted_codes` accepted, and no `pass` verdict while a finding undermines it."""
    findings = [apply_acceptance(finding, accepted_codes) for finding in result.findings]
    update: dict[str, Any] = {"findings": findings}
    if getattr(result, "verdict", None) == "pass" and any(finding.undermines_answer for finding in findings):
        update["verdict"] = "inconclusive"
    return result.model_copy(update=update)
