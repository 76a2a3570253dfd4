"""Nested evaluation of a search, whichever strategy runs it."""

from dataclasses import replace

from engine.data.predictions import Predictions
from engine.data.task_data import TaskData
from engine.fitting.artifacts import AnyModel
from engine.fitting.model import FinalModel
from engine.fitting.racing.progress import RaceProgress
from engine.fitting.racing.race import Race
from engine.fitting.search import Search
from engine.fitting.selected_models import SearchResult, SelectedModels
from engine.fitting.strategy import OuterEvaluation, SearchStrategy
from engine.fitting.tuner import Tuner
from engine.resampling.schemes import RepeatedSplits
from engine.runtime import parallel


def create_strategy(
    data: TaskData, search: Search, seed: int, job_scheme: RepeatedSplits | None = None
) -> SearchStrategy:
    """Return a `Race` if `search.race` is set, else a `Tuner`.

    Pass `job_scheme` if evaluating the search on it is the whole job. A race then publishes its leaderboard and
    revises the job's time estimate.
    """
    if search.uses_history:
        from engine.fitting.forecasting.search import ForecastSearch  # It imports kernels.

        return ForecastSearch(data, search, seed)
    if search.race is None:
        return Tuner(data, search, seed)
    return Race(data, search, seed, None if job_scheme is None else RaceProgress(data, search, job_scheme))


def evaluate_outer_splits(
    strategy: SearchStrategy,
    scheme: RepeatedSplits,
    needs_probabilities: bool = True,
    selects_final: bool = False,
) -> OuterEvaluation:
    """Return the test predictions of the model that `strategy` selects in each training set of `scheme`.

    With `selects_final`, the evaluation also holds the result of the search on all rows.
    """
    models = SelectedModels.concatenate([strategy.select_models(batch) for batch in scheme.batches])
    evaluation = strategy.predict_test_rows(scheme, models, needs_probabilities, selects_final)
    if selects_final and evaluation.search_result is None:
        return replace(evaluation, search_result=strategy.select_final_model(models))
    return evaluation


def fit_selected_model(strategy: SearchStrategy, result: SearchResult) -> tuple[AnyModel, Predictions | None]:
    """Return the model that `result` selects, fitted on all rows, and its predictions for those rows.

    A forecasting model has none, since a forecast of its own history is not comparable with the backtest.
    """
    if not strategy.search.uses_history:
        with parallel.limit_thread_memory(strategy.bytes_per_thread):
            return FinalModel.fit(strategy.data, result.selected_model, strategy.seed)
    from engine.fitting.forecasting.search import ForecastSearch

    assert isinstance(strategy, ForecastSearch)
    return strategy.fit_model(result), None
