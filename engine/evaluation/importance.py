"""Out-of-fold permutation importance: the loss of test performance when one feature is shuffled."""

import math
from dataclasses import dataclass, replace

import numpy as np

from engine.data.predictions import OutOfFold, Predictions
from engine.data.task_data import TaskData
from engine.errors import InputError
from engine.evaluation.evaluation_input import EvaluationInput
from engine.evaluation.intervals.design import SamplingDesign
from engine.evaluation.intervals.methods import infer_linearized
from engine.evaluation.intervals.scored_predictions import Linearized, ScoredPredictions
from engine.evaluation.reliability import explain_undefined_metric
from engine.evaluation.results import Importance
from engine.features.preprocessor import Preprocessor
from engine.features.transform import Transform
from engine.fitting import refit
from engine.fitting.candidates import Candidate
from engine.fitting.selected_models import SelectedModel, SelectedModels
from engine.learners.base import FittedCandidates
from engine.metrics.base import Metric
from engine.resampling.schemes import RepeatedSplits, create_rng
from engine.runtime import parallel
from engine.runtime.arrays import Ints
from engine.runtime.chunks import CACHE_ELEMENT_COUNT
from engine.runtime.timing import estimate_seconds

MAX_REPORTED_FEATURES = 1000

_MAX_ROW_COUNT = 20_000
_MAX_SHUFFLE_COUNT, _TARGET_SHUFFLED_ROW_COUNT = 5, 5000
_MIN_TEST_SET_SIZE = 20
_KEY_REASON = "It says which history a forecast continues, so it is not shuffled."


def _count_shuffles(n_entries: int, n_features: int) -> int:
    return (
        1
        if n_features > MAX_REPORTED_FEATURES
        else max(min(_TARGET_SHUFFLED_ROW_COUNT // n_entries, _MAX_SHUFFLE_COUNT), 1)
    )


def estimate_cost(data: TaskData, n_splits: int) -> tuple[float, float]:
    """Return the estimated seconds for `n_splits` splits of `data`, and the number of predicted values held."""
    n_entries, n_features = min(data.n_rows, _MAX_ROW_COUNT), len(data.inputs.features)
    n_predicted = n_entries * n_features * _count_shuffles(n_entries, n_features)
    seconds = estimate_seconds(
        "importance",
        predicted_elements=n_features * n_predicted,
        splits=n_splits,
        training_elements=n_splits * n_features * data.n_rows,
    )
    return seconds, n_predicted * data.n_outputs / 2


def validate_metric(metric: Metric) -> None:
    if not metric.has_direction or not metric.has_interval:
        raise InputError(
            f"importance: the first of `metrics` must have a direction and an interval; got {metric.name}. "
            "Put another metric first."
        )


@dataclass(frozen=True, eq=False)
class _SplitTask:
    scheme: RepeatedSplits
    split: int
    selected_model: SelectedModel
    rows: Ints
    donor_rows: Ints
    """(shuffles, rows): the row whose value each test row is given."""
    seed: int
    needs_probabilities: bool
    metric: Metric
    tested: Predictions
    """The job's own predictions for `rows`."""


def _predict_shuffled(
    data: TaskData, task: _SplitTask, transform: Transform, fitted: FittedCandidates, features: Ints
) -> list[Predictions]:
    """Return (shuffles x rows) predictions for each of `features`, shuffling several in one stack of row copies."""
    inputs, donor_rows = data.inputs, task.donor_rows.ravel()
    column_count = max(transform.n_columns, len(inputs.features))
    n_copies = max(min(4 * CACHE_ELEMENT_COUNT // (len(donor_rows) * column_count), len(features)), 1)
    stack = inputs.take(np.tile(task.rows, n_copies * len(task.donor_rows)))
    stack.has_missing_values = inputs.has_missing_values
    shuffled_predictions = []
    for start in range(0, len(features), n_copies):
        changed = []
        for copy, feature in enumerate(features[start : start + n_copies].tolist()):
            values = stack.get_values_view(feature)[copy * len(donor_rows) : (copy + 1) * len(donor_rows)]
            changed.append((values, values.copy()))
            values[:] = inputs.get_values_view(feature)[donor_rows]
        predictions = fitted.predict(transform.apply(stack)).take_candidates(0)
        for copy, (values, original) in enumerate(changed):
            values[:] = original
            shuffled_predictions.append(
                predictions.take(slice(copy * len(donor_rows), (copy + 1) * len(donor_rows)))
            )
    return shuffled_predictions


def _predict_split(data: TaskData, task: _SplitTask) -> Predictions:
    """Return (1 + features, shuffles, rows) predictions: unshuffled first, then with each feature shuffled."""
    rows, selected_model = task.scheme.get_split_rows(task.split)[0], task.selected_model
    member_predictions = [
        _predict_member(data, task, rows, candidate) for candidate in selected_model.candidates
    ]
    return selected_model.decision_rule.apply(Predictions.blend(member_predictions, selected_model.weights))


def _forecast_split(data: TaskData, task: _SplitTask) -> Predictions:
    """Return the result of `_predict_split` for a model that forecasts from history."""
    from engine.evaluation.forecast_importance import compute_forecast_shifts  # It imports kernels.

    keys = _get_key_names(data)
    features = [index for index, feature in enumerate(data.inputs.features) if feature.name not in keys]
    shifts = np.zeros((1 + len(data.inputs.features), *task.donor_rows.shape))
    if features:
        split_rows = task.scheme.get_split_rows(task.split)[0], task.rows
        shifts = compute_forecast_shifts(
            data, task.selected_model, task.metric, task.seed, split_rows, task.donor_rows, features
        )
    return Predictions.from_predicted_values(task.tested.predicted_values + shifts)


def _get_key_names(data: TaskData) -> tuple[str | None, ...]:
    """Return the names of the time and series columns, which locate a forecast."""
    return data.role_names.get("time"), data.role_names.get("series")


def _predict_member(data: TaskData, task: _SplitTask, rows: Ints, candidate: Candidate) -> Predictions:
    inputs, probabilities = data.inputs, task.needs_probabilities or len(task.selected_model.candidates) > 1
    train, fitted = refit.fit(data, rows, Preprocessor(data, rows), [candidate], task.seed, probabilities)
    transform = train.transform
    unshuffled = fitted.predict(transform.apply(inputs, task.rows)).take_candidates(0)
    predictions_by_feature = [unshuffled.map(lambda array: np.tile(array, (len(task.donor_rows), 1)))] * (
        1 + len(inputs.features)
    )
    used_features = transform.get_used_features(inputs)
    for feature, shuffled in zip(
        used_features.tolist(), _predict_shuffled(data, task, transform, fitted, used_features), strict=True
    ):
        predictions_by_feature[1 + feature] = shuffled
    return Predictions.combine(
        predictions_by_feature,
        lambda arrays: np.array(arrays).reshape(len(predictions_by_feature), *task.donor_rows.shape, -1),
    )


def _sample_entries(out_of_fold: OutOfFold, n_rows: int, rng: np.random.RandomState) -> OutOfFold:
    """Return the first repeats of `out_of_fold` that together test `n_rows` rows, subsampled if those are many."""
    repeats = out_of_fold.repeats
    stop = next((run.stop for run in repeats if run.stop >= n_rows), repeats[-1].stop)
    entries = np.arange(stop) if stop <= _MAX_ROW_COUNT else np.sort(rng.permutation(stop)[:_MAX_ROW_COUNT])
    splits = out_of_fold.splits[entries]
    predictions = out_of_fold.predictions.take(entries)
    return OutOfFold(
        out_of_fold.rows[entries], splits, predictions, out_of_fold.repeat_of_split[: splits[-1] + 1]
    )


def _draw_donor_rows(
    data: TaskData, sample: OutOfFold, split_entries: list[Ints], rng: np.random.RandomState
) -> Ints:
    """Return (shuffles, entries): the row that supplies each entry's shuffled value.

    A test set may be one row or one group, so values come from all tested rows. With `time` features drift, so they
    come from the same test set if it is large enough.
    """
    is_within_split = data.times is not None and min(map(len, split_entries)) >= _MIN_TEST_SET_SIZE
    pools = [sample.rows[run] for run in split_entries] if is_within_split else [sample.rows]
    count = _count_shuffles(len(sample.rows), len(data.inputs.features))
    return np.array([np.concatenate([rng.permutation(pool) for pool in pools]) for _ in range(count)])


def compute_importance(
    scheme: RepeatedSplits,
    metric: Metric,
    out_of_fold: OutOfFold,
    selected_models: SelectedModels,
    seed: int,
    confidence: float,
    evaluation_input: EvaluationInput,
) -> list[Importance]:
    """Return each feature's permutation importance on `metric`, in descending order."""
    data, rng = evaluation_input.data, create_rng(seed, 1)
    sample = _sample_entries(out_of_fold, data.n_rows, rng)
    split_entries = np.split(np.arange(len(sample.rows)), np.flatnonzero(np.diff(sample.splits)) + 1)
    donor_rows = _draw_donor_rows(data, sample, split_entries, rng)
    probabilities = (
        metric.prediction_type == "probabilities" or selected_models.decision_rule.needs_probabilities
    )
    tasks = []
    for run in split_entries:
        split = int(sample.splits[run[0]])
        tasks.append(
            _SplitTask(
                scheme,
                split,
                selected_models[split],
                sample.rows[run],
                donor_rows[:, run],
                seed,
                probabilities,
                metric,
                sample.predictions.take(run),
            )
        )
    first = tasks[0].selected_model.candidates[0]
    learner, params, shape = first.learner, [first.params], first.get_problem_size(data, data.n_rows)
    split_predictions = parallel.run_tasks(
        _forecast_split if evaluation_input.uses_history else _predict_split,
        data,
        tasks,
        seconds=learner.estimate_refit_seconds(len(tasks), params, shape)
        + estimate_seconds("importance", predicted_elements=donor_rows.size * shape.n_columns**2),
        bytes_per_task=first.estimate_fit_bytes(shape),
        releases_gil=all(
            candidate.learner.releases_gil for task in tasks for candidate in task.selected_model.candidates
        ),
    )
    predictions = Predictions.concatenate(list(split_predictions))
    design = replace(
        evaluation_input.design,
        rows=sample.rows,
        splits=sample.splits,
        repeat_of_split=sample.repeat_of_split,
    )
    keys = _get_key_names(data) if evaluation_input.uses_history else ()
    importances = [
        Importance(feature=item.feature, estimate=None, interval=None, reason=_KEY_REASON)
        if item.feature in keys
        else item
        for item in _summarize_importance(design, metric, predictions, confidence)
    ]
    return sorted(importances, key=lambda importance: -(importance.estimate or 0.0))[:MAX_REPORTED_FEATURES]


def _summarize_importance(
    design: SamplingDesign, metric: Metric, predictions: Predictions, confidence: float
) -> list[Importance]:
    data = design.data

    def build_scored(feature: int, shuffle: int) -> ScoredPredictions:
        return ScoredPredictions(design, predictions.take_candidates(feature).take_candidates(shuffle))

    unshuffled, n_shuffles = build_scored(0, 0).linearize(metric), predictions.values.shape[1]
    scale = (-1 if metric.higher_is_better else 1) / n_shuffles
    importances = []
    for index, feature in enumerate(data.inputs.features):
        changes = [
            build_scored(1 + index, shuffle).linearize(metric) - unshuffled for shuffle in range(n_shuffles)
        ]
        loss = scale * sum(change.value for change in changes) + 0.0
        if not math.isfinite(loss):
            reason = explain_undefined_metric(build_scored(0, 0), metric)
            importances.append(Importance(feature=feature.name, estimate=None, interval=None, reason=reason))
            continue
        influence = scale * np.sum([change.influence for change in changes], axis=0)
        inference = infer_linearized(design, Linearized(loss, influence), confidence)
        importances.append(
            Importance(
                feature=feature.name, estimate=loss, interval=inference.interval, reason=inference.reason
            )
        )
    return importances
