"""The forecasters that a spec can name."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Protocol

from pydantic import Field

from engine.data.targets import Task
from engine.data.task_data import TaskData
from engine.features.config import Params
from engine.learners.base import FitEstimate, Learner, ProblemSize, State, TrainingSet
from engine.runtime.arrays import Floats
from engine.runtime.timing import estimate_seconds

if TYPE_CHECKING:
    from engine.learners.forecasting.training import TrainingWindows
    from engine.learners.forecasting.windows import ForecastRows


class FittedForecaster(Protocol):
    def forecast(self, rows: ForecastRows) -> Floats:
        """Return the forecast of each of `rows`, from its series' values up to its origin."""

    def dump_state(self) -> State:
        """Return the arrays from which `Forecaster.restore_forecaster` rebuilds it."""


class Forecaster[P: Params](Learner[P]):
    """A learner that reads a panel of series in place of a feature matrix. Only `ForecastSearch` fits one."""

    tasks: ClassVar[tuple[Task, ...]] = ("regression",)
    uses_history: ClassVar[bool] = True
    needs_features: ClassVar[bool] = False
    prior_weight: ClassVar[float]
    """Its relative weight in a blend before any backtest."""

    @abstractmethod
    def fit_forecaster(self, params: P, get_training: Callable[[], TrainingWindows]) -> FittedForecaster:
        """Return the fitted forecaster. `get_training` is costly once, and shared between forecasters."""

    @abstractmethod
    def restore_forecaster(self, params: P, state: State) -> FittedForecaster: ...

    def fit(self, train: TrainingSet, candidates: Sequence[P]) -> NoReturn:
        raise TypeError(f"{self.name} is fitted by fit_forecaster.")

    def restore(self, params: P, state: State) -> NoReturn:
        raise TypeError(f"{self.name} is restored by restore_forecaster.")

    def get_default_grid(self, size: ProblemSize) -> dict[str, list[Any]]:
        return {}

    def estimate_fit(self, candidates: Sequence[P], size: ProblemSize) -> FitEstimate:
        return FitEstimate(
            len(candidates) * estimate_seconds("local_forecaster", rows=size.n_rows), 100 * size.n_rows
        )

    def find_params_error(self, params: P, data: TaskData) -> str | None:
        for name, field in Params.model_fields.items():
            if name != "clip_predictions" and getattr(params, name) != field.default:
                return (
                    f"{name}: {self.name} reads a series' history, and has no preprocessing. Remove `{name}`."
                )
        return None


@dataclass(frozen=True)
class _LocalRule:
    forecast: Callable[[ForecastRows], Floats]

    def dump_state(self) -> State:
        return {}


class _LocalForecaster[P: Params](Forecaster[P]):
    """It follows each series by itself as it forecasts, so fitting learns nothing."""

    scaling = "Linear in the rows."

    @abstractmethod
    def get_rule(self, params: P) -> Callable[[ForecastRows], Floats]: ...

    def fit_forecaster(self, params: P, get_training: Callable[[], TrainingWindows]) -> FittedForecaster:
        return _LocalRule(self.get_rule(params))

    def restore_forecaster(self, params: P, state: State) -> FittedForecaster:
        return _LocalRule(self.get_rule(params))


class Naive(_LocalForecaster[Params]):
    name, params, complexity_rank, prior_weight = "naive", Params, 1, 0.1
    use_cases, capacity = "A random walk, such as a price.", "Repeats each series' last value."

    def get_rule(self, params: Params) -> Callable[[ForecastRows], Floats]:
        from engine.learners.forecasting import local

        return local.forecast_last_value


class SeasonalNaiveParams(Params):
    season: int | None = Field(default=None, ge=1, le=10**6)
    """The season's length in periods. Default: the shortest of the job's `seasons`."""


class SeasonalNaive(_LocalForecaster[SeasonalNaiveParams]):
    name, params, complexity_rank, prior_weight = "seasonal_naive", SeasonalNaiveParams, 2, 0.1
    use_cases, capacity = "A strong and steady season.", "Repeats each series' last season."

    def get_rule(self, params: SeasonalNaiveParams) -> Callable[[ForecastRows], Floats]:
        from engine.learners.forecasting import local

        return partial(local.forecast_seasonal_naive, season=params.season)


class Drift(_LocalForecaster[Params]):
    name, params, complexity_rank, prior_weight = "drift", Params, 3, 0.1
    use_cases, capacity = (
        "A random walk with steady growth.",
        "Continues the line from the first value to the last.",
    )

    def get_rule(self, params: Params) -> Callable[[ForecastRows], Floats]:
        from engine.learners.forecasting import local

        return local.forecast_drift


class Croston(_LocalForecaster[Params]):
    name, params, complexity_rank, prior_weight = "croston", Params, 4, 0.05
    use_cases = "Intermittent demand, which is zero in many periods."
    capacity = "A constant rate: the smoothed size of a demand over the smoothed interval between demands."

    def get_rule(self, params: Params) -> Callable[[ForecastRows], Floats]:
        from engine.learners.forecasting import local

        return local.forecast_croston


class Tsb(_LocalForecaster[Params]):
    name, params, complexity_rank, prior_weight = "tsb", Params, 4, 0.1
    use_cases = "Intermittent demand that may cease."
    capacity = "A constant rate: the smoothed size of a demand times its smoothed probability."

    def get_rule(self, params: Params) -> Callable[[ForecastRows], Floats]:
        from engine.learners.forecasting import local

        return local.forecast_tsb


class Theta(_LocalForecaster[Params]):
    name, params, complexity_rank, prior_weight = "theta", Params, 5, 0.6
    use_cases = "Short or noisy series with a weak trend."
    capacity = "A smoothed level, a cautious constant drift and one season, for each series."

    def get_rule(self, params: Params) -> Callable[[ForecastRows], Floats]:
        from engine.learners.forecasting import local

        return local.forecast_theta


class ExponentialSmoothing(_LocalForecaster[Params]):
    name, params, complexity_rank, prior_weight = "exponential_smoothing", Params, 6, 0.6
    use_cases = "Series with a changing level, trend or season."
    capacity = "A level, a damped trend and one season, additive or multiplicative, for each series."

    def get_rule(self, params: Params) -> Callable[[ForecastRows], Floats]:
        from engine.learners.forecasting import local

        return local.forecast_exponential_smoothing


class _GlobalForecaster(Forecaster[Params]):
    params = Params
    scaling = "Linear in the rows. It trains on a sample of at most 40,000 origins."

    def estimate_fit(self, candidates: Sequence[Params], size: ProblemSize) -> FitEstimate:
        sampled_count = min(size.n_rows, 20_000)
        seconds = estimate_seconds("global_forecaster", fits=1, sampled_rows=sampled_count, rows=size.n_rows)
        return FitEstimate(len(candidates) * seconds, 15_000 * sampled_count)


class LagBoosting(_GlobalForecaster):
    name, complexity_rank, prior_weight = "lag_boosting", 70, 2.0
    use_cases = "Many related series, or a long one, with or without other columns."
    capacity = (
        "Boosted trees, shared by all series, that correct the local forecasts from scaled lags and features."
    )

    def fit_forecaster(self, params: Params, get_training: Callable[[], TrainingWindows]) -> FittedForecaster:
        from engine.learners.forecasting.boosting import BoostedForecaster

        return BoostedForecaster.fit(get_training())

    def restore_forecaster(self, params: Params, state: State) -> FittedForecaster:
        from engine.learners.forecasting.boosting import BoostedForecaster

        return BoostedForecaster.restore(state)


class LagNetwork(_GlobalForecaster):
    name, complexity_rank, prior_weight = "lag_network", 80, 1.0
    use_cases = "Many related series, or a long one."
    capacity = "A neural network, shared by all series, that corrects the local forecasts from scaled lags."

    def fit_forecaster(self, params: Params, get_training: Callable[[], TrainingWindows]) -> FittedForecaster:
        from engine.learners.forecasting.network import NetworkForecaster

        return NetworkForecaster.fit(get_training())

    def restore_forecaster(self, params: Params, state: State) -> FittedForecaster:
        from engine.learners.forecasting.network import NetworkForecaster

        return NetworkForecaster.restore(state)


FORECASTERS: list[Forecaster[Any]] = [
    Naive(),
    SeasonalNaive(),
    Drift(),
    Croston(),
    Tsb(),
    Theta(),
    ExponentialSmoothing(),
    LagBoosting(),
    LagNetwork(),
]
