"""Critical findings: those that set `undermines_answer`, and that a user can accept."""

from collections.abc import Collection
from typing import Literal

from engine.schema import Finding

CriticalFindingCode = Literal[
    "duplicate_rows",
    "identical_predictions",
    "inverted_scores",
    "lag_within_horizon",
    "missing_value_code",
    "no_better_than_baseline",
    "one_class_predicted",
    "rows_seen_in_training",
    "target_leak",
    "targets_barely_shuffled",
    "threshold_condition_missed",
    "too_few_permutations",
    "undeclared_group",
    "undeclared_time",
]


def apply_acceptance(finding: Finding, accepted_codes: Collection[str]) -> Finding:
    """Return `finding`, with `accepted` in place of `undermines_answer` if its code is in `accepted_codes`."""
    if finding.undermines_answer and finding.code in accepted_codes:
        return finding.model_copy(update={"undermines_answer": False, "accepted": True})
    return finding
