"""Selection and blending of forecasters on rolling origins."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from engine.data.predictions import Predictions
from engine.data.targets import require_regression
from engine.data.task_data import TaskData
from engine.data.valid_range import ValidRange
from engine.fitting.candidates import Candidate
from engine.fitting.decision_rule import DecisionRule
from engine.fitting.forecasting.backtest import Forecasts, forecast_rows, forecast_validation_rows
from engine.fitting.forecasting.calibration import ErrorCalibration
from engine.fitting.forecasting.members import ForecastMembers
from engine.fitting.forecasting.model import ForecastModel, ForecastOutput
from engine.fitting.forecasting.schedule import MANY_SERIES, count_validation_cutoffs, estimate_fit_seconds
from engine.fitting.racing.candidate_groups import group_candidates
from engine.fitting.search import Search, to_error
from engine.fitting.selected_models import (
    CandidateScores,
    RaceRecord,
    SearchResult,
    SelectedModels,
    encode_one_hot,
    find_members,
)
from engine.fitting.strategy import OuterEvaluation, SearchStrategy, join_out_of_fold
from engine.learners.forecasting.learners import Forecaster
from engine.learners.forecasting.weights import fit_blend_weights
from engine.metrics.base import Metric
from engine.resampling.schemes import RepeatedSplits
from engine.resampling.splits import Splits
from engine.runtime import parallel
from engine.runtime.arrays import Floats, Ints

_ABSOLUTE_METRICS = "mase", "mae", "mape", "median_absolute_error", "pinball_loss"
_SCALE_FREE_METRICS = "mase", "rmsse", "mape", "rmsle"
_REGRESSION_PRIOR_WEIGHT = 0.5
_SHRINKAGE = 1.0
"""Over the validation's sample size, it is the penalty on a blend's divergence from the prior weights."""
_MAX_INDEPENDENT_SERIES = 10
_MIN_WEIGHT = 0.02


@dataclass(frozen=True, eq=False)
class _Cutoff:
    """One fit of all candidates."""

    training_rows: Ints
    test_rows: Ints
    """Empty if the fit serves only validation."""
    end_period: int
    """The last period of the next cutoff's training rows."""


@dataclass(frozen=True, eq=False)
class _Selection:
    weights: Floats
    best_single: int
    scores: Floats
    """The primary metric of each candidate, and then of the blend."""
    calibration: ErrorCalibration


class ForecastSearch(SearchStrategy):
    """Fits every candidate once at each cutoff: those of the outer splits, and a few before them.

    A training set selects its model on the validation forecasts whose actual values it contains. So the fit of one
    outer split is an inner fit of every later one, and nothing after a training set's end reaches its model.
    """

    def __init__(self, data: TaskData, search: Search, seed: int) -> None:
        super().__init__(data, search, seed)
        assert data.timeline is not None
        self._setup, self._periods = data.timeline.setup, data.timeline.periods
        self._is_squared = is_squared_metric(search.metric)
        self._validation: Forecasts | None = None
        self._outer: list[tuple[Ints, Forecasts, _Selection]] = []

    def select_models(self, splits: Splits) -> SelectedModels:
        pairs = [
            (splits.get_training_rows(index), splits.get_test_rows(index)) for index in range(len(splits))
        ]
        selections = []
        for (training_rows, _), test in zip(pairs, self._run_backtest(pairs), strict=True):
            selections.append(self._select(int(self._periods[training_rows].max())))
            self._outer.append((training_rows, test, selections[-1]))
        candidates, weights = (
            self.search.candidates,
            np.array([selection.weights for selection in selections]),
        )
        record = None
        if self.search.race:
            single = SelectedModels(
                candidates, np.array([selection.best_single for selection in selections]), DecisionRule()
            )
            scores = np.array([selection.scores[:-1] for selection in selections])
            errors = np.nan_to_num(to_error(self.search.metric, scores), nan=np.inf)
            # A record has a column for each candidate group, and groups are ordered by complexity.
            best_indices = [
                group.indices[errors[:, group.indices].argmin(axis=1)]
                for group in group_candidates(self.search)
            ]
            scores = np.take_along_axis(scores, np.column_stack(best_indices), axis=1)
            record = RaceRecord(single, scores, np.ones(scores.shape, bool))
        return SelectedModels(candidates, weights.argmax(axis=1), DecisionRule(), weights, record)

    def predict_test_rows(
        self, scheme: RepeatedSplits, models: SelectedModels, needs_probabilities: bool, selects_final: bool
    ) -> OuterEvaluation:
        selected: list[tuple[Ints, Ints, Predictions]] = []
        single: list[tuple[Ints, Ints, Predictions]] = []
        for split, (training_rows, test, selection) in enumerate(self._outer):
            output, splits = self._build_output(training_rows, selection), np.full(len(test.rows), split)
            for parts, values in (
                (selected, _blend(test, selection.weights)),
                (single, test.values[:, selection.best_single]),
            ):
                parts.append(
                    (splits, test.rows, Predictions.from_predicted_values(output.apply(values, test)))
                )
        return OuterEvaluation(
            join_out_of_fold(selected, scheme),
            models,
            best_single_out_of_fold=join_out_of_fold(single, scheme),
        )

    def select_final_model(self, outer_models: SelectedModels | None = None) -> SearchResult:
        if self._validation is None:
            self._run_backtest([])
        selection, count = self._select(int(self._periods.max())), len(self.search.candidates)
        scores = CandidateScores(
            selection.scores[:-1], np.full(count, np.nan), np.ones(count, bool), DecisionRule()
        )
        return SearchResult(
            self.search.candidates,
            selection.weights,
            DecisionRule(),
            selection.best_single,
            float(selection.scores[-1]),
            scores if count > 1 else None,
        )

    def fit_model(self, result: SearchResult) -> ForecastModel:
        """Return the model that `result` selects, fitted on all rows."""
        indices, rows = find_members(result.weights), np.arange(self.data.n_rows)
        candidates = [self.search.candidates[index] for index in indices]
        [members] = parallel.run_tasks(
            lambda data, _: ForecastMembers.fit(data, rows, candidates, self._is_squared, self.seed),
            self.data,
            [None],
            seconds=estimate_fit_seconds(self.data, candidates),
            portable=False,
        )
        output = self._build_output(rows, self._select(int(self._periods.max())))
        return ForecastModel.from_data(self.data, members, result.weights[indices], output)

    def _run_backtest(self, pairs: Sequence[tuple[Ints, Ints]]) -> list[Forecasts]:
        """Return the test forecasts for each of the (training rows, test rows) `pairs`, which ascend in time."""
        times, none = self.data.times, np.empty(0, np.intp)
        assert times is not None
        first_rows = pairs[0][0] if pairs else np.arange(self.data.n_rows)
        start, end = times[first_rows].min(), times[first_rows].max()
        ends = end - self._setup.horizon * np.arange(count_validation_cutoffs(self.data, len(pairs)), 0, -1)
        ends = ends[ends > start] if ends[-1] > start else np.array([(start + end) // 2])[: int(end > start)]
        pairs = [*((first_rows[times[first_rows] <= inner_end], none) for inner_end in ends), *pairs]
        end_periods = [int(self._periods[rows].max()) for rows, _ in pairs[1:]] + [int(self._periods.max())]
        cutoffs = [_Cutoff(*pair, end_period) for pair, end_period in zip(pairs, end_periods, strict=True)]
        seconds = estimate_fit_seconds(self.data, self.search.candidates)
        results = list(
            parallel.run_tasks(
                _forecast_from_cutoff,
                (self.data, self.search.candidates, self._is_squared, self.seed),
                cutoffs,
                seconds=[seconds] * len(cutoffs),
            )
        )
        self._validation = Forecasts.concatenate([validation for _, validation in results])
        return [test for test, _ in results[len(ends) :]]

    def _select(self, last_period: int) -> _Selection:
        """Return the selection of a training set that ends at `last_period`."""
        assert self._validation is not None
        data, candidates = self.data, self.search.candidates
        validation = self._validation.take(self._periods[self._validation.rows] <= last_period)
        errors, row_weights = (
            data.y[validation.rows, None] - validation.values,
            validation.compute_weights(data),
        )
        is_eligible = np.isfinite(errors).all(axis=0)
        errors = np.where(is_eligible, errors, 0)
        if self.search.metric.name in _SCALE_FREE_METRICS:
            scales = np.where(validation.naive_errors > 0, validation.naive_errors, np.inf)
            errors = errors / scales[:, None]
        prior = np.array([_get_prior_weight(candidate) for candidate in candidates])
        losses = np.where(is_eligible, row_weights @ np.abs(errors) ** (1 + self._is_squared), np.inf)
        best_single = int(np.lexsort((-prior, losses))[0])
        weights = encode_one_hot(best_single, len(candidates))
        if self.search.race and self.search.race.blends and losses[best_single] != 0:
            sample_size = validation.estimate_sample_size(data, self._setup.horizon, _MAX_INDEPENDENT_SERIES)
            weights[is_eligible] = fit_blend_weights(
                errors[:, is_eligible],
                row_weights,
                prior[is_eligible],
                self._is_squared,
                _SHRINKAGE / (1 + sample_size),
            )
            weights = np.where(weights >= min(_MIN_WEIGHT, weights.max()), weights, 0)
            weights /= weights.sum()
        blended = _blend(validation, weights)
        calibration = self._calibrate(validation, blended, last_period)
        predictions = Predictions.from_predicted_values(np.vstack([validation.values.T, blended]))
        scores = self.search.metric.score(data.truth.take(validation.rows), predictions)
        return _Selection(weights, best_single, scores, calibration)

    def _calibrate(self, validation: Forecasts, blended: Floats, last_period: int) -> ErrorCalibration:
        """Return the calibration of the `blended` forecasts of `validation`.

        Earlier origins had shorter histories, and so larger errors. They count less where many series make up for it.
        """
        data, horizon = self.data, self._setup.horizon
        periods, series_count = (
            self._periods[validation.rows],
            len(np.unique(data.series_or_zeros[validation.rows])),
        )
        half_life = horizon / 2 * max(MANY_SERIES / max(series_count, 1), 1)
        weights = validation.compute_weights(data) * 0.5 ** ((last_period - periods) / half_life)
        sample_size = validation.estimate_sample_size(data, horizon, np.inf)
        errors = data.y[validation.rows] - blended
        return ErrorCalibration.fit(errors, validation.error_scales, validation.steps, weights, sample_size)

    def _build_output(self, training_rows: Ints, selection: _Selection) -> ForecastOutput:
        data, valid_range = self.data, ValidRange()
        if all(candidate.params.clip_predictions for candidate in self.search.candidates):
            valid_range = data.target.learn_valid_range(data.y, data.inputs, training_rows, data.times)
        quantile = (
            require_regression(data.target).quantile if self.search.metric.name == "pinball_loss" else np.nan
        )
        return ForecastOutput(selection.calibration, valid_range, quantile)


def is_squared_metric(metric: Metric) -> bool:
    """Return whether forecasters that are selected on `metric` minimize squared errors, instead of absolute ones."""
    return metric.name not in _ABSOLUTE_METRICS


def _forecast_from_cutoff(
    shared: tuple[TaskData, Sequence[Candidate], bool, int], cutoff: _Cutoff
) -> tuple[Forecasts, Forecasts]:
    """Return the test forecasts and the validation forecasts of the candidates that are fitted at `cutoff`."""
    data, candidates, is_squared, seed = shared
    assert data.timeline is not None
    members = ForecastMembers.fit(data, cutoff.training_rows, candidates, is_squared, seed)
    later_rows = np.flatnonzero(data.timeline.periods > members.history.periods.max())
    validation = forecast_validation_rows(members, data, later_rows, cutoff.end_period)
    return forecast_rows(members, data, cutoff.test_rows), validation


def _blend(forecasts: Forecasts, weights: Floats) -> Floats:
    return np.asarray(forecasts.values[:, weights > 0] @ weights[weights > 0])


def _get_prior_weight(candidate: Candidate) -> float:
    return (
        candidate.learner.prior_weight
        if isinstance(candidate.learner, Forecaster)
        else _REGRESSION_PRIOR_WEIGHT
    )
