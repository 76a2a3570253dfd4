"""Tables that describe a fitted model."""

from collections.abc import Iterator

from engine.learners.description import BlendMember, Description
from engine.planning.external import EXTERNAL
from engine.schema import Label
from service.reports.job_view import JobView
from service.reports.model_descriptions import (
    format_family_title,
    get_grid,
    get_non_default_params,
    group_features_by_use,
)
from service.reports.number_formatting import format_count, format_number, format_param_value, format_percent
from service.reports.tables.text_table import MAX_TABLE_ROWS, StyledCell, TextTable, sort_if_truncated
from service.reports.terms import LinearOutput, explain_coefficients, list_terms, split_outputs
from service.reports.text_formatting import format_label, format_name, format_names, format_params

_MAX_SPARSE_TERMS = 15


def tabulate_coefficients(job: JobView, model: Description) -> Iterator[TextTable]:
    has_splines = any("splines" in use.used_as for use in model.feature_uses or ())
    if has_splines or (model.intercept is None and not model.coefficients):
        return
    outputs: list[LinearOutput[float]] = split_outputs(model.intercept, model.coefficients)
    term_names = dict.fromkeys(name for output in outputs for name in output.coefficients)
    nonzero_names = [name for name in term_names if any(output.coefficients.get(name) for output in outputs)]
    feature_ranks = {feature.feature: rank for rank, feature in enumerate(job.result.strongest_features)}

    def get_feature_rank(term_name: str) -> int:
        """Coefficients have their columns' units, so their magnitudes cannot rank them."""
        return feature_ranks.get(term_name.partition("=")[0], len(feature_ranks))

    rows = [["intercept", *(format_number(output.intercept) for output in outputs)]]
    rows += [
        [format_name(name), *(format_number(output.coefficients.get(name)) for output in outputs)]
        for name in sort_if_truncated(nonzero_names, get_feature_rank, MAX_TABLE_ROWS - 1)
    ]
    note = explain_coefficients(job, model)
    if zero_count := len(term_names) - len(nonzero_names):
        note += f" Those that are zero ({zero_count:,}) are left out."
    header = [
        "Coefficient" if output.class_label is None else format_name(output.class_label) for output in outputs
    ]
    yield TextTable.from_rows("Coefficients", note, ["Term", *header], rows)


def tabulate_sparse_coefficients(model: Description) -> Iterator[TextTable]:
    if model.sparse_coefficients:
        outputs: list[LinearOutput[float]] = split_outputs(None, model.sparse_coefficients)
        terms = sorted(list_terms(outputs), key=lambda term: -abs(term.value))
        yield TextTable.from_rows(
            "The most telling words and levels",
            "The largest coefficients among the words of texts and the levels of large categories.",
            ["Term", "Coefficient"],
            [[term.name, format_number(term.value)] for term in terms[:_MAX_SPARSE_TERMS]],
        )


def _find_member_name(job: JobView, member: BlendMember) -> str:
    """Return the name of the first model spec that `member` matches, or else its learner."""
    for model_spec in job.model_specs:
        fixed_params = {
            name: value for name, value in model_spec.params.items() if name not in get_grid(model_spec)
        }
        if model_spec.learner == member.learner and fixed_params.items() <= member.params.items():
            return model_spec.name or member.learner
    return member.learner


def tabulate_blend_members(job: JobView, model: Description) -> Iterator[TextTable]:
    if model.members:
        yield TextTable.from_rows(
            "The blend",
            "It predicts the weighted mean of what these models predict.",
            ["Member", "Weight"],
            [
                [
                    StyledCell(
                        format_family_title(_find_member_name(job, member)),
                        detail=format_params(get_non_default_params(member.learner, member.params)),
                    ),
                    format_percent(round(member.weight, 3)),
                ]
                for member in model.members
            ],
        )


def tabulate_feature_uses(model: Description) -> Iterator[TextTable]:
    if model.feature_uses:
        rows = [
            [format_names(names, MAX_TABLE_ROWS), use or "not used"]
            for use, names in group_features_by_use(model.feature_uses).items()
        ]
        yield TextTable.from_rows("How each column was used", "", ["Columns", "Used as"], rows, is_prose=True)


def _format_prediction(job: JobView, prediction: Label) -> str:
    match job.result.task:
        case "regression":
            return format_number(float(prediction))
        case "classification":
            return format_label(prediction)


def tabulate_tree_rules(job: JobView, model: Description) -> Iterator[TextTable]:
    if model.rules:
        yield TextTable.from_rows(
            "The tree as rules",
            "Each row meets exactly one rule. The commonest come first.",
            ["If", "Predict", "Rows"],
            [
                [
                    " and ".join(map(format_name, rule.conditions)) or "always",
                    _format_prediction(job, rule.prediction),
                    format_count(rule.n_rows),
                ]
                for rule in sorted(model.rules, key=lambda rule: -rule.n_rows)
            ],
        )


def tabulate_settings(model: Description) -> Iterator[TextTable]:
    if model.members or model.learner == EXTERNAL:
        return
    scalar_fields = {
        name: value for name, value in model if isinstance(value, int | float | str) and name != "intercept"
    }
    rows = [
        [name, format_param_value(value)]
        for name, value in (scalar_fields | model.params).items()
        if value is not None and value is not False
    ]
    note = "Of the model that was fitted on all the rows, and that predicts new ones."
    if model.selected_features:
        note += f" It kept {format_names(model.selected_features)}."
    yield TextTable.from_rows("Settings", note, ["Setting", "Value"], rows)
