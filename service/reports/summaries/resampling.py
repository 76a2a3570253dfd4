"""Answers of bootstraps, learning curves and permutation tests."""

import math

from engine.evaluation.intervals.estimates import Estimate
from engine.evaluation.results import MetricSummary
from engine.job_types.bootstrap.errors import BootstrapMetric
from engine.job_types.bootstrap.job import BootstrapResult
from engine.job_types.learning_curve import LearningCurveResult, LearningGain
from engine.job_types.permutation_test.job import PermutationTestResult
from service.reports.baselines import select_baseline
from service.reports.job_view import JobView, build_score
from service.reports.model_descriptions import describe_model_specs
from service.reports.number_formatting import (
    format_interval,
    format_number,
    format_p_value,
    format_percent,
    format_prose_number,
    format_quantity,
)
from service.reports.summaries.scores import (
    Answer,
    describe_score,
    format_estimate,
    is_no_better_than_baseline,
    list_key_figures,
)
from service.reports.terms import (
    Term,
    compute_absolute_t_statistic,
    get_significance_sort_key,
    list_bootstrap_predictions,
    list_bootstrap_terms,
)
from service.reports.text_formatting import (
    capitalize_first,
    describe_direction,
    format_list,
    format_metric,
    format_metric_title,
    join_sentences,
)

_MIN_STABLE_SELECTION_RATE = 0.9
_NO_SIGNAL_CLAUSE = "the model does not clearly beat a naive guess"


def _has_no_signal(job: JobView) -> bool:
    return any(finding.code == "no_better_than_baseline" for finding in job.result.findings)


def _get_significance_level(job: JobView) -> float:
    return round(1 - job.spec.confidence, 12)


def summarize_bootstrap(job: JobView, result: BootstrapResult) -> Answer:
    clauses, key_figures = [], []
    for name, prediction, _ in list_bootstrap_predictions(job, result)[:1]:
        qualifier = ", the likeliest class," if job.target_type == "multiclass" else ""
        clauses.append(f"the {name}{qualifier} is {format_estimate(job, prediction)}.")
        key_figures += [
            ("Prediction", format_number(prediction.estimate, prediction.interval)),
            (job.interval_label, format_interval(prediction.interval)),
        ]
    terms = list_bootstrap_terms(result)
    coefficients = [term for term in terms if not term.is_intercept]
    if coefficients and not any(term.value.interval for term in coefficients):
        clauses.append(_describe_selection_rates(coefficients))
    elif len(coefficients) > 1:
        clause, significant_count = _describe_significant_coefficients(job, result, coefficients)
        clauses.append(clause)
        key_figures.append(("Coefficients clear of zero", f"{significant_count:,} of {len(coefficients):,}"))
    elif terms:
        name, value, _ = (coefficients or terms)[0]
        is_mean = result.model.learner == "constant" and result.task == "regression"
        subject = (
            f"coefficient of {name}" if coefficients else f"mean of {job.target_name}" if is_mean else name
        )
        clauses.append(f"the {subject} is {format_estimate(job, value)}.")
        key_figures += [
            (capitalize_first(subject), format_number(value.estimate, value.interval)),
            ("Standard error", format_number(value.std_error)),
        ]
    for metric_name, metric in list(result.metrics.items())[:1]:
        clauses.append(_describe_bootstrap_metric(job, metric_name, metric))
        key_figures.append(
            (f"{format_metric_title(metric_name)} on new rows", format_number(metric.estimate))
        )
    first_clause, *other_clauses = clauses or [
        "there is no coefficient to put an interval on. Give rows in predict_at."
    ]
    caveat = ""
    if _has_no_signal(job) and coefficients:
        caveat = f"{capitalize_first(_NO_SIGNAL_CLAUSE)}, so expect little of its coefficients."
    resamples = format_quantity(result.n_resamples, "resample")
    opening = f"With {describe_model_specs(job.model_specs)} refitted on {resamples}, {first_clause}"
    return Answer(
        f"How certain is the model of {job.target_name}?",
        join_sentences(caveat, opening, *map(capitalize_first, other_clauses)),
        key_figures,
    )


def _describe_bootstrap_metric(job: JobView, metric_name: str, metric: BootstrapMetric) -> str:
    if select_baseline(job, metric.strongest_baseline):
        score = build_score(metric.estimate, None, metric.reason, metric.strongest_baseline)
        return f"its {describe_score(job, score, 'on new rows')}"
    return (
        f"the estimate of {format_metric(metric_name)} on new rows is {format_prose_number(metric.estimate)}, against "
        f"{format_prose_number(metric.no_information)} for predictions that carry no information."
    )


def _describe_selection_rates(coefficients: list[Term[Estimate]]) -> str:
    stable_terms = sorted(
        (term for term in coefficients if (term.value.kept or 0) >= _MIN_STABLE_SELECTION_RATE),
        key=lambda term: -(term.value.kept or 0),
    )
    names = format_list([term.name for term in stable_terms]) or "none of them"
    min_rate = format_percent(_MIN_STABLE_SELECTION_RATE)
    return f"the coefficients have no intervals. At least {min_rate} of the fits keep {names}."


def _describe_significant_coefficients(
    job: JobView, result: BootstrapResult, coefficients: list[Term[Estimate]]
) -> tuple[str, int]:
    """Return a clause about the `coefficients` that differ from zero after Bonferroni correction, and their count."""
    from scipy.special import stdtrit  # SciPy is slow to import, and no other report needs it.

    count = len(coefficients)
    nonzero_terms = [
        term
        for term in sorted(coefficients, key=get_significance_sort_key)
        if (interval := term.value.interval) and (interval[0] > 0 or interval[1] < 0)
    ]
    critical_value = stdtrit(result.n_resamples - 1, 1 - _get_significance_level(job) / (2 * count))
    names = [term.name for term in nonzero_terms if compute_absolute_t_statistic(term) > critical_value]
    if not names:
        text = f"none of the {count:,} coefficients is clear of zero"
        if nonzero_terms:
            text += (
                f" once their number is allowed for. Chance alone could explain the {job.interval_label}"
                f"{'s' * (len(nonzero_terms) > 1)} of {format_list([term.name for term in nonzero_terms])} missing it"
            )
        return f"{text}.", 0
    verb = "is" if len(names) == 1 else "are"
    text = f"{len(names):,} of the {count:,} coefficients {verb} clear of zero, allowing for their number"
    return f"{text}: {format_list(names)}.", len(names)


def _describe_gain_from_more_rows(job: JobView, gain: LearningGain | None, score: MetricSummary) -> str:
    if _has_no_signal(job) or is_no_better_than_baseline(job, score):
        return f"These rows give no sign that more would help: {_NO_SIGNAL_CLAUSE}."
    if gain is None:
        return ""
    if gain.interval[0] > 0:
        return "More rows would probably help: the score is still improving."
    return "These rows show no clear gain from more of them."


def summarize_learning_curve(job: JobView, result: LearningCurveResult) -> Answer:
    *earlier_points, last_point = result.points
    score = build_score(
        last_point.validation, last_point.interval, last_point.reason, result.strongest_baseline
    )
    models = describe_model_specs(job.model_specs)
    text = f"With {models} trained on {last_point.n_rows:,} rows, {describe_score(job, score)}"
    if earlier_points:
        midpoint = min(earlier_points, key=lambda point: abs(2 * point.n_rows - last_point.n_rows))
        comparison = (
            f"On {midpoint.n_rows:,} rows it is {format_prose_number(midpoint.validation, score.interval)}"
        )
        if midpoint.gain:
            comparison += f", so the added rows gain {format_estimate(job, midpoint.gain)}"
        text = join_sentences(
            _describe_gain_from_more_rows(job, midpoint.gain, score), text, f"{comparison}."
        )
    return Answer(f"Would more rows help to predict {job.target_name}?", text, list_key_figures(job, score))


def _describe_significance(job: JobView, p_value: float, permutation_count: int) -> str:
    level, min_p_value = _get_significance_level(job), 1 / (permutation_count + 1)
    if min_p_value > level:
        return (
            f"With only {format_quantity(permutation_count, 'shuffle')} the test cannot tell: no p-value can be under "
            f"{format_p_value(min_p_value)}. Run at least {math.ceil(1 / level) - 1:,}."
        )
    if p_value <= level:
        return f"The model predicts {job.target_name} better than chance."
    return f"These rows do not show that the model predicts {job.target_name} better than chance."


def summarize_permutation_test(job: JobView, result: PermutationTestResult) -> Answer:
    metric_label, p_value = format_metric(result.metric), format_p_value(result.p_value)
    observed, chance = format_number(result.observed), format_number(result.chance)
    if result.p_value is None:
        text = join_sentences("The test has no answer.", result.reason)
    else:
        text = (
            f"{_describe_significance(job, result.p_value, result.n_permutations)} "
            f"With {describe_model_specs(job.model_specs)}, {metric_label} is {observed}, against {chance} on average "
            f"when {job.target_name} is shuffled; {describe_direction(result.metric)}. "
            f"The p-value is {p_value.replace('<', 'under')}."
        )
    key_figures = [("p-value", p_value), (capitalize_first(metric_label), observed), ("By chance", chance)]
    return Answer(f"Does the model predict {job.target_name} better than chance?", text, key_figures)
