"""Sentences about a job's requirements: each one's outcome, and the overall verdict."""

from collections.abc import Sequence
from dataclasses import dataclass

from engine.evaluation.requirements import Judgement, Verdict
from service.reports.baselines import BASELINE_PHRASES
from service.reports.job_view import JobView
from service.reports.number_formatting import format_quantity
from service.reports.summaries.scores import format_estimate
from service.reports.text_formatting import (
    format_bounds,
    format_label,
    format_metric_title,
    format_name,
    join_sentences,
)

_VERDICTS_WORST_FIRST = ("fail", "inconclusive", "pass")
_MAX_LISTED_REQUIREMENTS = 5


@dataclass(frozen=True)
class VerdictSummary:
    tone: Verdict
    """A stored pass that a warning undermines is shown as inconclusive."""
    text: str
    unmet_requirements: Sequence[tuple[Verdict, str]]
    """The verdict and a sentence for each of the first few requirements that did not pass."""


def get_verdict_sort_key(requirement: Judgement) -> int:
    """Return a key that sorts failed requirements first, and passed ones last."""
    return _VERDICTS_WORST_FIRST.index(requirement.verdict)


def describe_requirement(job: JobView, requirement: Judgement) -> str:
    subject = format_metric_title(requirement.metric)
    if len(job.models) > 1:
        subject += f" of {format_name(requirement.model)}"
    if reference := requirement.over:
        is_model = any(model.name == reference for model in job.models)
        subject += f" minus that of {format_name(reference) if is_model else BASELINE_PHRASES[reference]}"
    if requirement.in_each is not None:
        subject += f" in each {format_name(requirement.in_each)}"
    if requirement.gap_across is not None:
        subject += f", its gap across {format_name(requirement.gap_across)}"
    return f"{subject}: {format_bounds(requirement.at_least, requirement.at_most)}"


def summarize_verdict(job: JobView, has_warnings: bool) -> VerdictSummary | None:
    """Return the verdict on the requirements of `job`, or None if it has none."""
    requirements = sorted(job.requirements, key=get_verdict_sort_key)
    if not requirements:
        return None
    verdict = requirements[0].verdict
    if verdict == "pass":
        return _summarize_met_requirements(job, has_warnings)
    count = sum(requirement.verdict == verdict for requirement in requirements)
    subject = (
        "the requirement"
        if len(requirements) == 1
        else f"{count:,} of {format_quantity(len(requirements), 'requirement')}"
    )
    subject += " is" if count == 1 else " are"
    text = (
        f"Fail: {subject} not met."
        if verdict == "fail"
        else f"Inconclusive: these rows cannot show that {subject} met."
    )
    unmet_requirements = [
        (requirement.verdict, _describe_outcome(job, requirement))
        for requirement in requirements[:_MAX_LISTED_REQUIREMENTS]
        if requirement.verdict != "pass"
    ]
    return VerdictSummary(verdict, text, unmet_requirements)


def _summarize_met_requirements(job: JobView, has_warnings: bool) -> VerdictSummary:
    if not has_warnings:
        return VerdictSummary("pass", "Pass: every requirement is met.", [])
    codes = dict.fromkeys(finding.code for finding in job.result.findings if finding.undermines_answer)
    advice = f", or check it and add {', '.join(codes)} to accept_findings" if codes else ""
    text = (
        f"Inconclusive: the requirements are met, but a warning undermines the answer. Fix its cause{advice}."
    )
    return VerdictSummary("inconclusive", text, [])


def _describe_outcome(job: JobView, requirement: Judgement) -> str:
    status = "Failed" if requirement.verdict == "fail" else "Not proven"
    opening, subject = f"{status}: {describe_requirement(job, requirement)}.", "It"
    if requirement.slices and requirement.in_each is not None:
        subject = (
            f"Where {format_name(requirement.in_each)} is {format_label(requirement.slices[0].value)}, it"
        )
    if requirement.interval is None:
        return join_sentences(opening, f"{subject} has no interval.", requirement.reason)
    return f"{opening} {subject} is {format_estimate(job, requirement)}."
