"""The members of a forecasting model, fitted together on one training set."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Self

import numpy as np

from engine.data.raw_features import RawFeatures
from engine.data.task_data import TaskData
from engine.data.timeline import ForecastSetup
from engine.fitting.candidates import Candidate
from engine.fitting.forecasting.history import History, build_covariates, build_known_covariates
from engine.fitting.model import Member
from engine.learners.forecasting.learners import FittedForecaster, Forecaster
from engine.learners.forecasting.panel import Panel
from engine.learners.forecasting.residuals import fit_residual_coefficients, forecast_residuals
from engine.learners.forecasting.training import TrainingWindows
from engine.learners.forecasting.windows import ForecastRows
from engine.runtime.arrays import Floats, Ints

_MAX_REGRESSION_ROW_COUNT = 50_000


@dataclass(frozen=True, eq=False)
class Regression:
    """An ordinary learner on the calendar and the features, plus a forecast of its residual."""

    member: Member
    residual_coefficients: Floats

    def predict(self, inputs: RawFeatures) -> Floats:
        return self.member.predict(inputs).predicted_values


@dataclass(frozen=True, eq=False)
class ForecastMembers:
    setup: ForecastSetup
    candidates: Sequence[Candidate]
    fits: Sequence[FittedForecaster | Regression]
    history: History

    @classmethod
    def fit(
        cls, data: TaskData, rows: Ints, candidates: Sequence[Candidate], is_squared: bool, seed: int
    ) -> Self:
        """Return `candidates` fitted on `rows` of `data`, which are also their history. No other row is read."""
        assert data.timeline is not None
        setup, horizon = data.timeline.setup, data.timeline.setup.horizon + data.timeline.setup.gap
        unfitted = cls(setup, [], [], _get_history(data, rows, []))
        get_training = cache(lambda: TrainingWindows.from_panel(unfitted.panel, horizon, is_squared, seed))
        latest = np.sort(
            rows[np.argsort(data.timeline.periods[rows], kind="stable")[-_MAX_REGRESSION_ROW_COUNT:]]
        )
        fits: list[FittedForecaster | Regression] = []
        residuals = [unfitted.history.regression_residuals]
        for candidate in candidates:
            if isinstance(candidate.learner, Forecaster):
                fits.append(candidate.learner.fit_forecaster(candidate.params, get_training))
                continue
            member, _ = Member.fit(data, latest, candidate, 1.0, seed)
            residuals.append(data.y[rows] - member.predict(data.inputs.take(rows)).predicted_values)
            fits.append(
                Regression(
                    member, fit_residual_coefficients(unfitted.build_residual_panel(residuals[-1]), horizon)
                )
            )
        history = replace(unfitted.history, regression_residuals=np.column_stack(residuals))
        return cls(setup, candidates, fits, history)

    @property
    def regressions(self) -> list[Regression]:
        return [fit for fit in self.fits if isinstance(fit, Regression)]

    @cached_property
    def panel(self) -> Panel:
        history = self.history
        covariates = np.hstack([history.known_covariates, history.past_covariates])
        return self._build_panel(history.y, covariates, history.known_covariates.shape[1])

    def build_residual_panel(self, residuals: Floats) -> Panel:
        """Return a panel of the history's `residuals`, with the same positions as `panel`."""
        return self._build_panel(residuals, self.history.past_covariates, 0)

    @cached_property
    def _residual_panels(self) -> list[Panel]:
        return list(map(self.build_residual_panel, self.history.regression_residuals.T))

    def _build_panel(self, values: Floats, covariates: Floats, known_count: int) -> Panel:
        series, periods = self.history.series, self.history.periods
        return Panel.from_rows(series, periods, values, covariates, known_count, self.setup.seasons)

    def with_rows(self, data: TaskData, rows: Ints) -> Self:
        """Return the same fits, with `rows` of `data` added to their history."""
        return replace(self, history=self.history.append(_get_history(data, rows, self.regressions)))

    def build_rows(self, inputs: RawFeatures, origins: Ints, periods: Ints) -> ForecastRows:
        """Return the request to forecast `inputs`, which lie at `periods`, from `origins` of `panel`."""
        return ForecastRows.from_origins(
            self.panel, origins, periods, build_known_covariates(inputs, self.setup)
        )

    def forecast(self, rows: ForecastRows, inputs: RawFeatures) -> Floats:
        """Return the (rows, members) forecasts of `rows`, whose features are `inputs`."""
        residual_panels, columns = iter(self._residual_panels), []
        for fit in self.fits:
            if isinstance(fit, Regression):
                residuals = forecast_residuals(
                    next(residual_panels), fit.residual_coefficients, rows.origins, rows.steps
                )
                columns.append(fit.predict(inputs) + residuals)
            else:
                columns.append(fit.forecast(rows))
        return np.column_stack(columns)

    def forecast_new_series(self, inputs: RawFeatures) -> Floats:
        """Return the (rows, members) forecasts for rows without history: a regression's own, else a typical level."""
        level = np.full(inputs.n_rows, np.median(self.history.y[self.history.last_rows]))
        return np.column_stack(
            [fit.predict(inputs) if isinstance(fit, Regression) else level for fit in self.fits]
        )


def build_history(
    setup: ForecastSetup,
    series: Ints,
    y: Floats,
    inputs: RawFeatures,
    past_inputs: RawFeatures,
    regressions: Sequence[Regression],
) -> History:
    """Return the rows with those `series`, targets `y` and features, and their residuals under `regressions`."""
    residuals = [np.empty((len(y), 0)), *(y - regression.predict(inputs) for regression in regressions)]
    known, past = build_known_covariates(inputs, setup), build_covariates(past_inputs)
    return History(series, setup.get_periods(inputs), y, known, past, np.column_stack(residuals))


def _get_history(data: TaskData, rows: Ints, regressions: Sequence[Regression]) -> History:
    assert data.timeline is not None
    inputs, past_inputs = data.inputs.take(rows), data.timeline.past_inputs.take(rows)
    return build_history(
        data.timeline.setup, data.series_or_zeros[rows], data.y[rows], inputs, past_inputs, regressions
    )
