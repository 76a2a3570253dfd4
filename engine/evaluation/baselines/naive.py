"""The baselines of a job, scored on the same entries as its models."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from engine.data.predictions import DEFAULT_THRESHOLD, Predictions
from engine.data.targets import ClassificationTarget, get_positive_index
from engine.data.task_data import TaskData
from engine.evaluation.baselines.constants import OPTIMAL_CONSTANT_FUNCTIONS, fit_optimal_constants
from engine.evaluation.baselines.history import History, find_seasons
from engine.evaluation.intervals.design import SamplingDesign
from engine.evaluation.intervals.scored_predictions import ScoredPredictions
from engine.evaluation.results import StrongestBaseline, to_finite_or_none
from engine.features.config import Params
from engine.fitting.candidates import Candidate
from engine.fitting.outer_evaluation import evaluate_outer_splits
from engine.fitting.search import Search, to_error
from engine.fitting.tuner import Tuner
from engine.learners.constant import Constant
from engine.metrics.base import Metric
from engine.metrics.registry import METRICS
from engine.metrics.threshold import Threshold
from engine.resampling.schemes import RepeatedSplits
from engine.resampling.splits import BootstrapSplits, Partition, build_full_split
from engine.runtime.arrays import Bools, Floats, Ints
from engine.runtime.memo import Memo
from engine.runtime.parallel import suspend_progress

CONSTANT, LAST_VALUE, SEASONAL, STRONGEST = "baseline", "last_value", "seasonal", "strongest_baseline"
_MIN_FORECAST_ROWS = 20
"""A forecast must cover this many tested rows, or else half of them."""


@dataclass(frozen=True, eq=False)
class _Forecast:
    """A naive forecast. An entry that has no past value is excluded from comparisons with it."""

    scored: ScoredPredictions
    """For all entries, with a placeholder where `is_defined` is false."""
    is_defined: Bools
    description: str

    @cached_property
    def entries(self) -> Ints:
        return np.flatnonzero(self.is_defined)

    @cached_property
    def design(self) -> SamplingDesign:
        return self.scored.design if self.is_defined.all() else self.scored.design.take(self.entries)

    @cached_property
    def row_count(self) -> int:
        return int(np.count_nonzero(np.bincount(self.design.rows)))

    def restrict(self, scored: ScoredPredictions) -> ScoredPredictions:
        """Return `scored` on the entries that this forecast can predict."""
        return scored if self.design is self.scored.design else scored.take(self.design, self.entries)


class Baselines:
    """`scheme` is None for external predictions. Constants are then fitted to the scored rows themselves, and each
    row is forecast from the preceding time, unless `forecasts_by_season` gives the entries' naive forecasts."""

    def __init__(
        self,
        design: SamplingDesign,
        scheme: RepeatedSplits | None,
        threshold: Threshold | None,
        forecasts_by_season: Mapping[int, Floats] | None = None,
    ) -> None:
        self._design, self._data, self.is_resampled = design, design.data, scheme is not None
        self._scheme = scheme or RepeatedSplits(
            [build_full_split(Partition.from_block_indices(np.zeros(design.data.n_rows, dtype=np.intp)))]
        )
        self._threshold = threshold if isinstance(threshold, int | float) else DEFAULT_THRESHOLD
        self._memo = Memo()
        with suspend_progress():
            search = Search([Candidate(Constant(), Params())], METRICS["mse"], threshold=self._threshold)
            self._mean = ScoredPredictions(
                design,
                evaluate_outer_splits(Tuner(self._data, search, 0), self._scheme).out_of_fold.predictions,
            )
        self._forecasts = self._select_forecasts(
            self._iterate_forecasts()
            if forecasts_by_season is None
            else self._iterate_given(forecasts_by_season)
        )

    def get_for_metric(self, metric: Metric) -> dict[str, ScoredPredictions]:
        """Return the baselines for `metric` by name, each on the entries that it can predict.

        The names are `baseline` and, where the times allow them, `last_value` and `seasonal`.
        """
        return {name: self.restrict(scored, name) for name, scored in self._get_unrestricted(metric).items()}

    def restrict(self, scored: ScoredPredictions, name: str) -> ScoredPredictions:
        """Return `scored` on the entries that the baseline `name` can predict."""
        if name == CONSTANT:
            return scored
        return self._memo.get((scored, name), lambda: self._forecasts[name].restrict(scored))

    def resolve_name(self, name: str, metric: Metric) -> str | None:
        """Return the key in `get_for_metric(metric)` that a rule's `name` refers to, or None if there is none."""
        candidates = self._get_unrestricted(metric)
        if name != STRONGEST:
            return name if name in candidates else None
        return self._select_strongest(candidates, metric)

    def find_strongest_forecast(self, metric: Metric) -> str | None:
        """Return the name of the best baseline on `metric` other than the constant, or None if there is none."""
        return self._select_strongest(
            {name: forecast.scored for name, forecast in self._forecasts.items()}, metric
        )

    def _select_strongest(self, candidates: dict[str, ScoredPredictions], metric: Metric) -> str | None:
        best = None
        # Each baseline's entries are among those of the one before, so a pair is compared on the later one's.
        for challenger in candidates:
            pair = [key for key in (best, challenger) if key]
            values = {key: self.restrict(candidates[key], challenger).get_estimate(metric) for key in pair}
            best = select_best_key(metric, values) or best
        return best

    def find_strongest(
        self, metric: Metric, model: ScoredPredictions | None = None
    ) -> StrongestBaseline | None:
        """Return the best baseline on `metric`. If it lacks some entries, `model` is scored on the others too."""
        if (name := self.resolve_name(STRONGEST, metric)) is None:
            return None
        baseline, forecast = self.get_for_metric(metric)[name], self._forecasts.get(name)
        strongest = StrongestBaseline(
            name=name, estimate=baseline.get_estimate(metric), description=self.describe(name)
        )
        if forecast and baseline.design is not self._design:
            strongest.n_rows = forecast.row_count
            strongest.model_estimate = (
                to_finite_or_none(self.restrict(model, name).get_estimate(metric)) if model else None
            )
        return strongest

    def describe(self, name: str) -> str:
        """Return what the baseline `name` predicts, as the object of "predicting"."""
        return "a constant" if name == CONSTANT else self._forecasts[name].description

    def _get_unrestricted(self, metric: Metric) -> dict[str, ScoredPredictions]:
        constant = self._memo.get(metric, lambda: self._build_constant(metric))
        return {CONSTANT: constant} | {name: forecast.scored for name, forecast in self._forecasts.items()}

    def _build_constant(self, metric: Metric) -> ScoredPredictions:
        design, target = self._design, self._data.target
        if metric.name in OPTIMAL_CONSTANT_FUNCTIONS:
            constants = fit_optimal_constants(metric.name, self._data, self._scheme)
            return ScoredPredictions(design, Predictions.from_predicted_values(constants[design.splits]))
        if (
            metric.prediction_type == "labels"
            and metric.has_direction
            and get_positive_index(target) is not None
        ):
            best = select_best_key(
                metric,
                {
                    label: baseline.get_estimate(metric)
                    for label, baseline in enumerate(self._single_label_baselines)
                },
            )
            return self._mean if best is None else self._single_label_baselines[best]
        if isinstance(target, ClassificationTarget) and metric.pooling == "pooled":
            # The splits' class fractions differ only by chance, and once pooled they would act as a ranking.
            class_fractions = self._mean.predictions.values
            return ScoredPredictions(
                design,
                Predictions.from_probabilities(
                    np.tile(class_fractions.mean(axis=0), (len(class_fractions), 1))
                ),
            )
        return self._mean

    @cached_property
    def _single_label_baselines(self) -> Sequence[ScoredPredictions]:
        """The two binary classifiers that always predict the same label."""
        predictions, size = self._mean.predictions, len(self._design.rows)
        return [
            ScoredPredictions(
                self._design, replace(predictions, thresholded_labels=np.full(size, label, np.int8))
            )
            for label in (0, 1)
        ]

    def _select_forecasts(self, candidates: Iterator[_Forecast | None]) -> dict[str, _Forecast]:
        """Return by name the first of `candidates`, and the one of the others with the lowest squared error."""
        if (last := next(candidates, None)) is None:
            return {}
        forecasts = {LAST_VALUE: last}
        for forecast in filter(None, candidates):
            if SEASONAL not in forecasts or self._has_lower_error(forecast, forecasts[SEASONAL]):
                forecasts[SEASONAL] = forecast
        return forecasts

    @property
    def _series_phrase(self) -> str:
        name = self._data.role_names.get("series")
        return f" of each {name!r}" if name else ""

    def _iterate_given(self, forecasts_by_season: Mapping[int, Floats]) -> Iterator[_Forecast | None]:
        for season, values in forecasts_by_season.items():
            description = f"the value{self._series_phrase} {season} periods before"
            yield self._build_forecast(
                values[:, None], description if season > 1 else f"the last known value{self._series_phrase}"
            )

    def _iterate_forecasts(self) -> Iterator[_Forecast | None]:
        """Yield the forecast of the last value, and then that of each season."""
        data, histories = self._data, self._build_histories()
        if data.times is None or not histories:
            return
        series_indices, series_phrase = (
            data.groups if data.series is None else data.series,
            self._series_phrase,
        )
        last = (
            None
            if series_indices is None
            else self._repeat_latest(series_indices, histories, f"the last known value{series_phrase}")
        )
        if series_indices is None or last is None:
            # Series that are absent from the training rows have no history, so all rows count as one series.
            series_indices, series_phrase = np.zeros(data.n_rows, dtype=np.intp), ""
            last = self._repeat_latest(series_indices, histories, "the last known value")
        yield last
        for season, phases in find_seasons(data).items():
            phase_series_indices = (
                series_indices.astype(np.int64) * (int(phases.max()) + 1) + phases[data.times]
            )
            yield self._repeat_latest(
                phase_series_indices, histories, f"the value{series_phrase} {season} before"
            )

    def _has_lower_error(self, challenger: _Forecast, incumbent: _Forecast) -> bool:
        """Return True if `challenger` has the lower squared error on the entries that both can predict."""
        common = replace(challenger, is_defined=challenger.is_defined & incumbent.is_defined)
        error = METRICS[self._data.target.proper_loss_name]
        return bool(len(common.entries)) and (
            common.restrict(challenger.scored).get_estimate(error)
            < common.restrict(incumbent.scored).get_estimate(error)
        )

    def _build_histories(self) -> list[History]:
        """Return the histories to forecast from, or [] unless every split trains only on rows before its test rows."""
        data, design, scheme = self._data, self._design, self._scheme
        if data.times is None or isinstance(scheme.batches[0], BootstrapSplits):
            return []
        times, all_rows = data.times[design.rows], np.arange(data.n_rows)
        if not self.is_resampled:
            return [History.from_origins(data, all_rows, slice(None), times - 1)]
        split_histories, bounds = [], np.searchsorted(design.splits, np.arange(len(scheme) + 1))
        for index in np.flatnonzero(np.diff(bounds)).tolist():
            entries, train = slice(bounds[index], bounds[index + 1]), scheme.get_split_rows(index)[0]
            if (origin := data.times[train].max()) >= times[entries].min():
                return []
            split_histories.append((train, entries, np.full(entries.stop - entries.start, origin)))
        if data.groups is not None:
            return [History.from_origins(data, *split_history) for split_history in split_histories]
        return [
            History.from_origins(
                data, all_rows, slice(None), np.concatenate([origins for *_, origins in split_histories])
            )
        ]

    def _repeat_latest(
        self, series_indices: Ints, histories: list[History], description: str
    ) -> _Forecast | None:
        """Return the forecast that repeats each series' latest value, or None if too few entries have one."""
        values = np.full(self._mean.predictions.values.shape, np.nan)
        for history in histories:
            history.write_forecasts(values, series_indices, self._design.rows)
        return self._build_forecast(values, description)

    def _build_forecast(self, values: Floats, description: str) -> _Forecast | None:
        """Return the forecast of the (entries, outputs) `values`, or None if too many are NaN."""
        is_defined, placeholders = ~np.isnan(values[:, 0]), self._mean.predictions.values
        if np.count_nonzero(is_defined) < min(_MIN_FORECAST_ROWS, len(values) / 2):
            return None
        values[~is_defined] = placeholders[~is_defined]
        target = self._data.target
        predictions = target.build_predictions(values).with_threshold(
            self._threshold, get_positive_index(target)
        )
        scored = ScoredPredictions(self._design, predictions)
        return _Forecast(scored, is_defined, description)


def get_baseline_names(data: TaskData) -> list[str]:
    """Return the baseline names that a requirement's `over` accepts for `data`."""
    if data.times is None:
        return [CONSTANT, STRONGEST]
    return [CONSTANT, LAST_VALUE, *([SEASONAL] if data.scales or find_seasons(data) else []), STRONGEST]


def select_best_key[K](metric: Metric, values: dict[K, float]) -> K | None:
    """Return the first key whose value is finite and best for `metric`, or None if there is none."""
    finite_keys = [key for key, value in values.items() if math.isfinite(value) and metric.has_direction]
    return min(finite_keys, key=lambda key: float(to_error(metric, np.array(values[key]))), default=None)
