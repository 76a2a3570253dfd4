"""Tables of the candidates that a model selection scored and selected."""

from collections.abc import Iterator

from engine.job_types.model_selection.results import ModelSelectionResult
from service.reports.job_view import JobView
from service.reports.model_descriptions import format_family_title
from service.reports.number_formatting import UNDEFINED, format_number, format_percent
from service.reports.tables.text_table import TextTable, format_number_cells
from service.reports.text_formatting import format_metric, format_with_params

_MAX_CHOICES = 8
_MAX_CANDIDATES = 12


def tabulate_families(job: JobView, result: ModelSelectionResult) -> Iterator[TextTable]:
    if result.families:
        yield TextTable.from_rows(
            "The families side by side",
            "",
            ["Model", f"Inner {format_metric(job.primary_metric)}", "Splits finished", "Weight"],
            [
                [
                    format_family_title(family.name),
                    format_number(family.score),
                    UNDEFINED if job.forecast else format_percent(family.finished),
                    format_percent(round(family.weight, 3)),
                ]
                for family in result.families
            ],
        )


def tabulate_candidates(job: JobView, result: ModelSelectionResult) -> Iterator[TextTable]:
    if result.families:
        return
    best_candidates = list(job.select_best_candidates(result.candidates).values())
    shows_all = len(best_candidates) == 1 and len(result.candidates) <= _MAX_CANDIDATES
    candidates = result.candidates if shows_all else best_candidates
    yield TextTable.from_rows(
        "Candidates" if shows_all else "The best candidate of each model",
        "These scores made the choice, so the winner's is too kind to be quoted.",
        ["Model", f"Validation {format_metric(job.primary_metric)}", "Training"],
        [
            [
                format_with_params(candidate.name, candidate.params),
                *format_number_cells(candidate.validation, candidate.train),
            ]
            for candidate in candidates
        ],
        highlighted_row=[candidate.selected for candidate in candidates].index(True),
    )


def _compute_choice_fractions(result: ModelSelectionResult) -> list[tuple[str, float]]:
    """Return the most frequent choices, each a candidate or in a race a family, with their fractions of the splits."""
    fractions: dict[str, float] = {}
    for choice in result.stability.choices:
        label = (
            format_family_title(choice.name)
            if result.families
            else format_with_params(choice.name, choice.params)
        )
        fractions[label] = fractions.get(label, 0) + choice.share
    return sorted(fractions.items(), key=lambda item: -item[1])[:_MAX_CHOICES]


def tabulate_stability(job: JobView, result: ModelSelectionResult) -> Iterator[TextTable]:
    if len(result.candidates) > 1 and result.n_splits > 1:
        note = f"Each of the {result.n_splits:,} outer splits chose for itself"
        if result.blend_gain:
            note += " which single model is best"
        if len(job.model_specs) > 1:
            note += f", and {format_percent(result.stability.same_model)} chose the same kind as the search on all rows"
        yield TextTable.from_rows(
            "How steady the choice is",
            f"{note}. Where they disagree, several candidates are about equally good.",
            ["Choice", "Share of splits"],
            [[label, format_percent(fraction)] for label, fraction in _compute_choice_fractions(result)],
        )
