"""The answer of a model selection: the selected model, its score, and the gain from blending."""

from engine.job_types.model_selection.results import ModelSelectionResult
from service.reports.job_view import JobView
from service.reports.model_descriptions import (
    describe_family,
    describe_final_model,
    describe_model,
    get_tuned_param_names,
)
from service.reports.number_formatting import format_percent, format_quantity
from service.reports.summaries.scores import (
    Answer,
    build_remarks,
    describe_score,
    format_estimate,
    list_key_figures,
)
from service.reports.text_formatting import format_list, format_metric, join_sentences

_MAX_LISTED_MEMBERS = 4


def summarize_model_selection(job: JobView, result: ModelSelectionResult) -> Answer:
    [model] = job.models
    score = job.get_primary_score(model)
    return Answer(
        f"Which model predicts {job.target_name} best?",
        f"{describe_selection(job, result)} On rows that played no part in choosing or fitting, "
        f"{describe_score(job, score)}",
        list_key_figures(job, score),
        join_sentences(describe_blend_gain(job, result), build_remarks(job, model), *result.left_out or ()),
    )


def describe_selection(job: JobView, result: ModelSelectionResult) -> str:
    if not result.families:
        candidates = format_quantity(len(result.candidates), "candidate")
        return f"The choice among {candidates} is {describe_final_model(job, result.model)}."
    families = sorted(
        (family for family in result.families if family.weight), key=lambda family: -family.weight
    )
    opening = f"The choice among {format_quantity(len(result.families), 'kind')} of model is"
    if not result.model.members:
        model_spec = next(model_spec for model_spec in job.model_specs if model_spec.name == families[0].name)
        tuned_params = {name: result.model.params[name] for name in get_tuned_param_names(model_spec)}
        return f"{opening} {describe_model(model_spec.learner, tuned_params, model_spec.name)}."
    members = [
        f"{describe_family(family.name)} ({format_percent(round(family.weight, 2))})" for family in families
    ]
    return f"{opening} a blend of {format_list(members, _MAX_LISTED_MEMBERS)}."


def describe_blend_gain(job: JobView, result: ModelSelectionResult) -> str:
    gain, best_single = result.blend_gain, result.best_single
    if not gain or not best_single or gain.estimate is None:
        return ""
    single_score = f"a nested {format_metric(job.primary_metric)} of {format_estimate(job, best_single)}"
    if not result.model.members:
        return (
            f"On all the rows a single model was chosen over a blend. Always choosing one has {single_score}."
        )
    opening = f"The best single model is {describe_family(best_single.name)}, with {single_score}."
    gain_text = format_estimate(job, gain)
    if gain.estimate <= 0:
        return f"{opening} On the outer splits blending gains {gain_text}, but on all the rows the blend did better."
    is_significant = gain.interval is not None and gain.interval[0] > 0
    return f"{opening} Blending gains {gain_text}{'' if is_significant else ', which may be chance'}."
