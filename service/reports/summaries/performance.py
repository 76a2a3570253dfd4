"""Answers about how well one model, or the best of several, predicts."""

from dataclasses import replace

from engine.evaluation.pairs import Pair
from engine.job_types.fit import FitResult
from service.reports.job_view import JobView
from service.reports.model_descriptions import describe_final_model, describe_model_specs
from service.reports.number_formatting import (
    format_count,
    format_number,
    format_prose_number,
    format_quantity,
)
from service.reports.summaries.degradation import describe_degradation
from service.reports.summaries.scores import Answer, build_remarks, describe_score, list_key_figures
from service.reports.text_formatting import (
    describe_direction,
    format_list,
    format_metric,
    format_name,
    join_sentences,
)


def summarize_fit(job: JobView, result: FitResult) -> Answer:
    metric_label, value = format_metric(job.primary_metric), result.training_metrics.get(job.primary_metric)
    return Answer(
        f"A model of {job.target_name}",
        f"The model is {describe_final_model(job, result.model)}, fitted to {format_quantity(result.n_rows, 'row')}. "
        f"On those same rows its {metric_label} is {format_prose_number(value)}, which says little about new "
        "ones: cross-validate it before quoting a figure.",
        [(f"Training {metric_label}", format_number(value)), ("Rows", format_count(result.n_rows))],
    )


def summarize_cross_validation(job: JobView) -> Answer:
    [model] = job.models
    score = job.get_primary_score(model)
    return Answer(
        f"How well can {job.target_name} be predicted?",
        f"With {describe_model_specs(job.model_specs)} tested on rows that it has not seen, "
        f"{describe_score(job, score)}",
        list_key_figures(job, score),
        build_remarks(job, model),
    )


def summarize_comparison(job: JobView, pairs: list[Pair]) -> Answer:
    """Return the answer of a `compare` or `score` job. It opens with whether each stored model has degraded."""
    answer = _summarize_ranking(job, pairs) if len(job.models) > 1 else _summarize_single_model(job)
    return replace(answer, text=join_sentences(*map(describe_degradation, job.detailed_models), answer.text))


def _summarize_single_model(job: JobView) -> Answer:
    [model] = job.models
    score = job.get_primary_score(model)
    opening = "On these rows" if model.source else f"For the predictions in {format_name(model.name)}"
    return Answer(
        f"How good are the predictions of {job.target_name}?",
        f"{opening}, {describe_score(job, score)}",
        list_key_figures(job, score),
        build_remarks(job, model),
    )


def _summarize_ranking(job: JobView, pairs: list[Pair]) -> Answer:
    best_model, score = job.models[0], job.get_primary_score(job.models[0])
    question = f"Which predicts {job.target_name} {'better' if len(job.models) == 2 else 'best'}?"
    if score.estimate is None:
        return Answer(question, f"The models cannot be ranked, because {describe_score(job, score)}", [])
    superlative = "best" if describe_direction(job.primary_metric) else "lowest"
    text = join_sentences(
        f"The {superlative} estimate belongs to {format_name(best_model.name)}: its {describe_score(job, score)}",
        describe_paired_tests(job, pairs),
    )
    return Answer(question, text, list_key_figures(job, score), build_remarks(job, best_model))


def describe_paired_tests(job: JobView, pairs: list[Pair]) -> str:
    """Return the outcome of the best model's test against each other model, or that there was no test."""
    best_model, *other_models = job.models
    pairs_by_names = {frozenset((pair.a, pair.b)): pair for pair in pairs}
    metric_label = format_metric(job.primary_metric)
    names_by_phrase: dict[tuple[str, str], list[str]] = {}
    for model in other_models:
        pair = pairs_by_names.get(frozenset((best_model.name, model.name)))
        if job.get_primary_score(model).estimate is None:
            phrase = "It was not compared with", f", whose {metric_label} is undefined"
        elif pair is None or pair.p_value is None:
            phrase = "There is no test of its lead over", f" on {metric_label}"
        elif pair.better == best_model.name:
            phrase = "It is clearly better than", ""
        elif pair.p_value < 1 - job.spec.confidence:
            phrase = "It clearly differs from", ""
        else:
            phrase = "These rows cannot tell it apart from", ""
        names_by_phrase.setdefault(phrase, []).append(format_name(model.name))
    return " ".join(
        f"{prefix} {format_list(names)}{suffix}."
        for (prefix, suffix), names in sorted(names_by_phrase.items())
    )
