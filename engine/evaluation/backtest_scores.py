"""A backtest's first metric at each step and on each series, beside the naive rules."""

import numpy as np

from engine.data.task_data import TaskData
from engine.evaluation.baselines.naive import CONSTANT, LAST_VALUE, SEASONAL, select_best_key
from engine.evaluation.evaluation_input import EvaluationInput
from engine.evaluation.intervals.design import SamplingDesign
from engine.evaluation.intervals.scored_predictions import ScoredPredictions
from engine.evaluation.results import SeriesScore, StepScore, StrongestBaseline, to_finite_or_none
from engine.fitting.search import to_error
from engine.metrics.base import Metric, sum_by_part
from engine.runtime.arrays import Floats, Ints
from engine.schema import Label
from engine.table import Table

_MAX_STEP_COUNT = 2000
_MAX_SERIES_COUNT = 10


def score_subsets(scored: ScoredPredictions, metric: Metric, subset_of_row: Ints, count: int) -> Floats:
    """Return the estimate of `metric` on each of `count` subsets of the rows, or NaN where it is undefined."""
    design, subsets = scored.design, subset_of_row[scored.design.rows]
    if metric.pooling != "per_split":
        return metric.compute_from_sums(metric.compute_sums(design.truth, scored.predictions, subsets, count))
    keys, parts = np.unique(subsets * np.int64(design.n_splits) + design.splits, return_inverse=True)
    sums = metric.compute_sums(design.truth, scored.predictions, parts, len(keys))
    return metric.compute_from_sums(sum_by_part(sums.T, keys // design.n_splits, count).T)


def score_steps(model: EvaluationInput, metric: Metric) -> list[StepScore]:
    """Return `metric` for `model` and for each baseline, at each step that has a tested row."""
    assert model.data.backtest is not None
    row_steps = model.data.backtest.steps
    steps, row_counts = np.unique(row_steps[model.design.rows], return_counts=True)
    step_indices = steps.searchsorted(row_steps)
    estimates = score_subsets(model.scored, metric, step_indices, len(steps)).tolist()
    by_baseline = {
        name: score_subsets(baseline, metric, step_indices, len(steps)).tolist()
        for name, baseline in model.baselines.get_for_metric(metric).items()
    }
    scores = []
    for index, step in enumerate(steps[:_MAX_STEP_COUNT].tolist()):
        values = {name: baseline_estimates[index] for name, baseline_estimates in by_baseline.items()}
        best, estimate = select_best_key(metric, values), to_finite_or_none(estimates[index])
        finite = {name: to_finite_or_none(value) for name, value in values.items()}
        scores.append(
            StepScore(
                step=step,
                metric=metric.name,
                n_rows=row_counts[index],
                estimate=estimate,
                baseline=finite[CONSTANT],
                last_value=finite.get(LAST_VALUE),
                seasonal=finite.get(SEASONAL),
                strongest_baseline=None
                if best is None
                else StrongestBaseline(
                    name=best, estimate=values[best], description=model.baselines.describe(best)
                ),
                reason=metric.undefined_reason if None in (estimate, finite[CONSTANT]) else None,
            )
        )
    return scores


def score_series(
    model: EvaluationInput, metric: Metric, table: Table
) -> tuple[list[SeriesScore] | None, float | None]:
    """Return the series on which `model` compares worst with the naive rule, and the fraction on which it wins.

    Both are None without several series and a naive rule.
    """
    data, name = model.data, model.baselines.find_strongest_forecast(metric)
    if data.series is None or not data.series.any() or name is None:
        return None, None
    count, scored = int(data.series.max()) + 1, model.baselines.restrict(model.scored, name)
    estimates, naive_estimates = (
        score_subsets(compared, metric, data.series, count)
        for compared in (scored, model.baselines.get_for_metric(metric)[name])
    )
    excess = to_error(metric, estimates) - to_error(metric, naive_estimates)
    if not len(defined := np.flatnonzero(np.isfinite(excess))):
        return None, None
    worst = defined[np.argsort(-excess[defined], kind="stable")[:_MAX_SERIES_COUNT]]
    row_counts = np.bincount(data.series[scored.design.rows], minlength=count)
    scores = [
        SeriesScore(
            series=label,
            metric=metric.name,
            n_rows=row_counts[series],
            estimate=estimates[series],
            baseline_name=name,
            baseline_estimate=naive_estimates[series],
        )
        for series, label in zip(worst.tolist(), get_series_labels(data, table, worst), strict=True)
    ]
    return scores, float(np.mean(excess[defined] < 0))


def get_series_labels(data: TaskData, table: Table, series: Ints) -> list[Label]:
    """Return the value of the series column for each of `series`."""
    column = table.column(data.role_names["series"])
    rows = [np.argmax(data.series == index) for index in series.tolist()]
    return column.to_labels(column.values[data.rows[rows]])


def count_series_without_scale(design: SamplingDesign) -> int:
    """Return the number of series that have a tested row without a scale."""
    assert design.truth.scales is not None
    rows = design.rows[np.isnan(design.truth.scales.mean_absolute)]
    return len(np.unique(design.data.series_or_zeros[rows]))
