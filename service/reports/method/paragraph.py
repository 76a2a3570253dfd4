"""The methods paragraph: what was done, in enough detail for a paper."""

from collections.abc import Iterator

from engine.evaluation.spec import PerformanceSpec
from engine.job_types.bootstrap.job import BootstrapResult, BootstrapSpec
from engine.job_types.compare import CompareResult, CompareSpec
from engine.job_types.cross_validation import CrossValidationResult, CrossValidationSpec
from engine.job_types.fit import FitResult
from engine.job_types.learning_curve import LearningCurveResult, LearningCurveSpec
from engine.job_types.model_selection.results import ModelSelectionResult
from engine.job_types.model_selection.spec import ModelSelectionSpec
from engine.job_types.permutation_test.job import PermutationTestResult, PermutationTestSpec
from engine.job_types.score.job import ScoreResult
from engine.metrics.threshold import Costs, ThresholdForCosts, ThresholdForMetric
from engine.planning.auto import AUTO
from engine.planning.base_specs import ModelsSpec
from engine.resampling.spec import Resampling
from service.reports.job_view import JobView
from service.reports.method.forecasting import describe_forecasting
from service.reports.method.preprocessing import describe_preprocessing
from service.reports.model_descriptions import (
    describe_model_names,
    describe_model_specs,
    get_tuned_param_names,
)
from service.reports.number_formatting import format_number, format_percent, format_quantity, format_trimmed
from service.reports.summaries.scores import describe_threshold
from service.reports.text_formatting import (
    capitalize_first,
    format_bounds,
    format_label,
    format_metric,
    format_name,
    format_names,
    join_sentences,
)

_INTERVAL_METHOD_PHRASES = {
    "adaptive": "adaptive method of Foldwise, which allows for overlapping training sets",
    "nadeau_bengio": "corrected t method of Nadeau and Bengio",
    "bayle": "central limit method of Bayle and others",
    "percentile": "percentile method",
    "basic": "basic (reversed percentile) method",
    "bca": "bias-corrected and accelerated (BCa) method",
    "jackknife_t": "jackknife t method",
}
_MAX_MODELS_WITH_PARAMS = 6
_PERMUTATION_SCOPES = {
    "rows": "",
    "within groups": " within each group",
    "whole groups": " among whole groups",
}
_FINAL_MODEL_SENTENCES = {
    "refit": "The final model is the winner of the same search on all the rows, fitted on them all.",
    "most_frequent": "The final model is the outer splits' commonest choice, fitted on all the rows.",
    "best_outer_split": "The final model is the choice of the best outer split, fitted on all the rows.",
}


def describe_method(job: JobView) -> str:
    if job.forecast:
        procedure = [*describe_forecasting(job, job.forecast)]
    else:
        procedure = [*_describe_procedure(job), *_describe_tuning(job)]
    return join_sentences(
        *_describe_data(job),
        *procedure,
        *describe_preprocessing(job),
        *_describe_decision_rule(job),
        *_describe_intervals(job),
        f"The seed was {job.spec.seed}.",
    )


def _describe_data(job: JobView) -> Iterator[str]:
    spec, result = job.spec, job.result
    all_rows = format_quantity(job.dataset.n_rows, "row")
    used_rows = (
        f"all {all_rows}" if result.n_rows == job.dataset.n_rows else f"{result.n_rows:,} of the {all_rows}"
    )
    dataset_name = format_name(job.dataset.name or "an unnamed table")
    task = "forecasting" if job.forecast else result.task
    yield f"The task was {task} of {job.target_name}, on {used_rows} of {dataset_name}."
    if result.positive_label is not None:
        yield f"The positive class was {format_label(result.positive_label)}."
    if features := job.feature_names:
        subject = "predictor was" if len(features) == 1 else f"{len(features):,} predictors were"
        yield f"The {subject} {format_names(features, None)}."
    if spec.group:
        yield f"Rows with the same {format_name(spec.group)} were treated as one unit."
    if spec.time:
        yield f"Rows were ordered in time by {format_name(spec.time)}."
    if spec.series:
        yield f"Each value of {format_name(spec.series)} was a series of its own, followed into later times."
    if spec.weight:
        yield f"Fits and scores were weighted by {format_name(spec.weight)}."
    if spec.exposure:
        yield (
            f"Each prediction was a rate times the exposure, {format_name(spec.exposure)}. Scores compared predicted "
            "and actual rates, weighted by exposure."
        )


def _describe_procedure(job: JobView) -> Iterator[str]:
    models = describe_model_specs(job.model_specs)

    def describe_test(resampling: Resampling) -> str:
        return f"The model, {models}, was tested by {_describe_resampling(resampling)}."

    match result := job.result:
        case FitResult():
            yield f"The model, {models}, was fitted on all the rows."
        case CrossValidationResult():
            yield describe_test(job.require_spec(CrossValidationSpec).resampling)
        case ModelSelectionResult():
            yield from _describe_model_selection(job, job.require_spec(ModelSelectionSpec), result)
        case BootstrapResult():
            is_jackknife = job.require_spec(BootstrapSpec).draw == "kfold"
            draws = format_quantity(result.n_resamples, "draw")
            manner = "that each left out one fold" if is_jackknife else "with replacement"
            yield f"The model, {models}, was refitted on {draws} of {result.resampled} {manner}."
            if result.metrics and not is_jackknife:
                yield "Performance was estimated by the .632+ rule."
        case CompareResult():
            resampling = _describe_resampling(job.require_spec(CompareSpec).resampling)
            yield f"The models were {models}. They were tested on the same splits, by {resampling}."
        case LearningCurveResult():
            yield describe_test(job.require_spec(LearningCurveSpec).resampling)
            yield f"Each training set was cut down to {format_quantity(len(result.points), 'size')}."
        case PermutationTestResult():
            yield describe_test(job.require_spec(PermutationTestSpec).resampling)
            shuffles = format_quantity(result.n_permutations, "shuffle")
            yield f"All of it was repeated on {shuffles} of the target{_PERMUTATION_SCOPES[result.permuted]}."
        case ScoreResult():
            yield from _describe_prediction_sources(job)


def _describe_model_selection(
    job: JobView, spec: ModelSelectionSpec, result: ModelSelectionResult
) -> Iterator[str]:
    if len(job.model_specs) > _MAX_MODELS_WITH_PARAMS:
        families = describe_model_names(job.model_specs)
        yield f"The candidates were {families}, with the settings and grids that the spec lists."
    else:
        yield f"The candidates were {describe_model_specs(job.model_specs)}."
    if spec.race:
        yield "Those that fell clearly behind on the inner splits were dropped early."
    if spec.blend:
        yield "A weighted mean of candidates could also win, with weights from their inner out-of-fold predictions."
    yield from result.left_out or ()
    yield f"The whole selection was repeated inside {_describe_resampling(spec.outer)}, which gave the estimate."
    yield _FINAL_MODEL_SENTENCES[spec.final]
    if (result.optimism or 0) > 0:
        yield f"Quoting the winner's own score would have flattered it by {format_number(result.optimism)}."


def _describe_resampling(resampling: Resampling) -> str:
    """Return a phrase for a planned `resampling`, in which the fields of its method are set."""
    repeats, test_percent = resampling.repeats or 1, format_percent(resampling.test_fraction or 0)
    stratified = "stratified " if resampling.stratify else ""
    repetition = f", repeated {repeats:,} times" if repeats > 1 else ""
    assert resampling.method is not None
    match resampling.method:
        case "kfold":
            return f"{stratified}{resampling.k}-fold cross-validation{repetition}"
        case "holdout":
            return f"a {stratified}holdout of {test_percent}{repetition}"
        case "subsample":
            return f"{format_quantity(repeats, f'{stratified}random holdout')} of {test_percent}"
        case "time_series":
            gap = f", after a gap of {format_quantity(resampling.gap, 'time')}" if resampling.gap else ""
            past = (
                f"the last {format_quantity(resampling.window, 'time')}"
                if resampling.window
                else "the past alone"
            )
            return f"{format_quantity(resampling.k or 0, 'test period')}, each predicted from {past}{gap}"
        case "predefined":
            value = (
                "each value in turn" if resampling.test_value is None else format_label(resampling.test_value)
            )
            return f"holding out {value} of {format_name(resampling.column or '')}"
        case "bootstrap":
            return f"{format_quantity(repeats, 'bootstrap draw')}, each tested on the rows it left out"
        case "remaining_folds":
            return "cross-validation on the remaining folds"
        case "leave_one_out":
            return "leave-one-out cross-validation"


def _describe_prediction_sources(job: JobView) -> Iterator[str]:
    for model in job.models:
        if source := model.source:
            yield f"The model {format_name(model.name)} was fitted by job {source.job_id}, and applied unchanged."
    if columns := [model.name for model in job.models if model.source is None]:
        yield f"The predictions in {format_names(columns, None)} were made elsewhere and scored as they stand."
    yield "The scores are honest only if those models were neither trained nor tuned on these rows."


def _describe_tuning(job: JobView) -> Iterator[str]:
    if not isinstance(spec := job.spec, ModelsSpec):
        return
    has_selection = any(map(get_tuned_param_names, job.model_specs))
    has_selection |= isinstance(spec, ModelSelectionSpec) and len(job.model_specs) > 1
    if any(model_spec.learner == AUTO for model_spec in job.model_specs):
        has_selection = True
        yield "The default search chose among several families of models, anew for each set of training rows."
    if spec.inner:
        yield f"Tuning used {_describe_resampling(spec.inner)} within the training rows."
    if has_selection and job.metric_names:
        rule = "best" if spec.rule == "best" else "simplest candidate within one standard error of the best"
        yield f"It took the {rule} {format_metric(job.primary_metric)}."


def _describe_decision_rule(job: JobView) -> Iterator[str]:
    threshold, costs = job.spec.threshold, job.spec.misclassification_costs
    if costs:
        yield f"{capitalize_first(_describe_costs(costs))}."
    if isinstance(threshold, ThresholdForMetric | ThresholdForCosts):
        if isinstance(threshold, ThresholdForMetric):
            objective = f"the best {format_metric(threshold.metric)}"
        elif threshold.costs == costs:
            objective = "the lowest cost"
        else:
            objective = f"the lowest cost where {_describe_costs(threshold.costs)}"
        if condition := threshold.subject_to:
            bounds = format_bounds(condition.at_least, condition.at_most)
            objective += f", subject to {format_metric(condition.metric)} of {bounds}"
        qualifier = "" if isinstance(job.result, FitResult) else ", never on the rows that it was scored on"
        yield f"The decision threshold was tuned for {objective}{qualifier}."
        if len(job.models) == 1:
            yield describe_threshold(job, job.models[0])
    elif threshold is not None:
        yield f"Rows were called positive from a probability of {format_trimmed(threshold)}."
    if job.spec.quantile:
        yield f"The pinball loss was for the {format_trimmed(job.spec.quantile)} quantile."


def _describe_costs(costs: Costs) -> str:
    return (
        f"a false positive cost {format_trimmed(costs.false_positive)} "
        f"and a false negative {format_trimmed(costs.false_negative)}"
    )


def _describe_intervals(job: JobView) -> Iterator[str]:
    result = job.result
    if isinstance(result, BootstrapResult):
        yield f"Intervals are by the {_INTERVAL_METHOD_PHRASES[result.interval_method]}."
    elif isinstance(result, ScoreResult) and result.n_resamples:
        yield f"Intervals are from {format_quantity(result.n_resamples, 'bootstrap draw')} of {result.resampled}."
    elif isinstance(job.spec, PerformanceSpec):
        yield f"Intervals are by the {_INTERVAL_METHOD_PHRASES[job.spec.interval_method]}."
        if job.forecast and job.spec.interval_method == "adaptive":
            yield "They allow for errors that a test window or a series has in common."
    if isinstance(result, CompareResult | ScoreResult) and result.pairs:
        yield "Differences are paired, and their p-values have Holm's correction."
