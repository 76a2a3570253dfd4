"""A forecasting model: its members, their history, and the stage that turns their blend into an answer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import tzinfo
from functools import cached_property
from typing import Self

import numpy as np

from engine.data.new_rows import LevelIndex, read_table_features
from engine.data.predictions import Predictions
from engine.data.raw_features import Feature, RawFeatures
from engine.data.targets import RegressionTarget
from engine.data.task_data import TaskData
from engine.data.timeline import ForecastSetup, count_periods
from engine.data.valid_range import ValidRange
from engine.fitting.decision_rule import DecisionRule
from engine.fitting.forecasting.backtest import Forecasts, forecast_inputs
from engine.fitting.forecasting.calibration import ErrorCalibration
from engine.fitting.forecasting.given_rows import GivenRows
from engine.fitting.forecasting.members import ForecastMembers, build_history
from engine.fitting.forecasting.series_index import SeriesIndex, restrict_levels
from engine.fitting.model import PredictionResult, build_finite_column
from engine.learners.description import BlendMember, Description, ForecastDescription
from engine.runtime.arrays import Floats, Ints
from engine.schema import Finding
from engine.table import ColumnType, Table, describe_rows

_MAX_NEW_PERIOD_COUNT = 10**6


@dataclass(frozen=True, eq=False)
class ForecastOutput:
    calibration: ErrorCalibration
    valid_range: ValidRange
    quantile: float
    """The quantile of the outcome that forecasts estimate, or NaN for the blend itself."""

    def apply(self, blended: Floats, forecasts: Forecasts) -> Floats:
        """Return the `blended` values of `forecasts`, shifted to `quantile` and clipped to the valid range."""
        if not np.isnan(self.quantile):
            steps = np.maximum(forecasts.steps, 1)
            blended = blended + self.calibration.compute_quantile_shifts(
                forecasts.error_scales, steps, self.quantile
            )
        return self.valid_range.clip(blended)

    def compute_interval(self, blended: Floats, forecasts: Forecasts, level: float) -> Floats:
        """Return the (2, rows) ends around `blended` that hold the fraction `level` of outcomes."""
        half_widths = self.calibration.compute_half_widths(
            forecasts.error_scales, np.maximum(forecasts.steps, 1), level
        )
        return self.valid_range.clip(np.array([blended - half_widths, blended + half_widths]))


@dataclass(frozen=True, eq=False)
class ForecastModel:
    features: Sequence[Feature]
    """The job's, which include the time and any series."""
    members: ForecastMembers
    weights: Floats
    output: ForecastOutput
    series_index: SeriesIndex

    @classmethod
    def from_data(
        cls, data: TaskData, members: ForecastMembers, weights: Floats, output: ForecastOutput
    ) -> Self:
        """Return the model whose `members` were fitted on all rows of `data`."""
        series_index = SeriesIndex.from_inputs(members.setup, data.inputs, members.history.series)
        return cls(data.inputs.features, members, weights, output, series_index)

    @property
    def target(self) -> RegressionTarget:
        return RegressionTarget()

    @property
    def decision_rule(self) -> DecisionRule:
        return DecisionRule()

    @property
    def setup(self) -> ForecastSetup:
        return self.members.setup

    @property
    def findings(self) -> list[Finding]:
        """What the fits reported, one of each code."""
        members = [regression.member for regression in self.members.regressions]
        return list(
            {
                finding.code: finding for member in members for finding in member.fitted.get_findings(0)
            }.values()
        )

    @property
    def inputs(self) -> list[tuple[str, ColumnType]]:
        """The columns that `predict` needs."""
        return [(feature.name, feature.type) for feature in self.features]

    @cached_property
    def _levels(self) -> LevelIndex:
        return LevelIndex(self.series_index.extend_features(self.features))

    @property
    def key_features(self) -> list[Feature]:
        """The series column, if there is one, and the time column."""
        by_name = {feature.name: feature for feature in self.features}
        return [by_name[name] for name in filter(None, (self.setup.series_name, self.setup.time_name))]

    @property
    def future_features(self) -> list[Feature]:
        """The features whose future values a forecast needs: those that are known in advance and not static."""
        names = set(self.setup.known_names) - set(self.setup.static_names)
        return [feature for feature in self.features if feature.name in names]

    def read_features(self, table: Table) -> tuple[RawFeatures, list[Finding]]:
        """Return the features of the rows of `table`, and findings about rows that the backtest does not cover."""
        GivenRows.from_table("rows", table).validate_keys(self.setup)
        inputs, findings = read_table_features(table, self._levels)
        return inputs, findings + self._check_steps(inputs)

    def _check_steps(self, inputs: RawFeatures) -> list[Finding]:
        origins, periods = self._find_origins(inputs)
        steps, findings = periods - self.members.panel.periods[origins], []
        if len(rows := np.flatnonzero(origins < 0)):
            message = (
                f"No earlier value of the series is known for {describe_rows(rows)}, so the forecast is a typical "
                "level of the other series. Send its first values as `history` to the forecast route."
            )
            findings.append(Finding(code="series_without_history", message=message))
        if len(
            rows := np.flatnonzero(
                (origins >= 0) & (steps > (horizon := self.setup.horizon + self.setup.gap))
            )
        ):
            message = (
                f"The forecast is up to {steps[rows].max():,} steps ahead in {describe_rows(rows)}, and the backtest "
                f"covered {horizon:,}. Expect larger errors than the job estimated, or run it with a longer `horizon`."
            )
            findings.append(Finding(code="beyond_horizon", message=message))
        return findings

    def _find_origins(self, inputs: RawFeatures) -> tuple[Ints, Ints]:
        """Return the origin of each row of `inputs`, or -1 if it has no history, and its period."""
        periods = self.setup.get_periods(inputs)
        return self.members.panel.find_origins(self.series_index.find_series(inputs), periods), periods

    def _forecast(self, inputs: RawFeatures) -> tuple[Floats, Forecasts]:
        origins, periods = self._find_origins(inputs)
        member_inputs = restrict_levels(inputs, self.features)
        forecasts = forecast_inputs(self.members, member_inputs, origins, periods, np.arange(inputs.n_rows))
        return self.output.apply(forecasts.values @ self.weights, forecasts), forecasts

    def predict_features(self, inputs: RawFeatures) -> Predictions:
        """Return the forecast of each row of `inputs` from the last known value of its series before it."""
        return Predictions.from_predicted_values(self._forecast(inputs)[0])

    def predict_table(self, inputs: RawFeatures, level: float | None = None) -> Table:
        """Return the column `predicted`, and the `low` and `high` ends that hold the fraction `level` of outcomes."""
        with np.errstate(all="ignore"):
            predicted, forecasts = self._forecast(inputs)
            columns = {"predicted": predicted}
            if level is not None:
                low, high = self.output.compute_interval(forecasts.values @ self.weights, forecasts, level)
                columns |= {"low": np.minimum(low, predicted), "high": np.maximum(high, predicted)}
        return Table([build_finite_column(name, values) for name, values in columns.items()], inputs.n_rows)

    def predict(self, table: Table, level: float | None = None) -> PredictionResult:
        inputs, findings = self.read_features(table)
        return PredictionResult(self.predict_table(inputs, level), (), findings)

    def with_history(
        self, given: GivenRows, target_name: str, zone: tzinfo | None
    ) -> tuple[Self, list[Finding]]:
        """Return this model with the `given` rows in its history, and findings about them. Nothing is refitted.

        A row replaces a known one of the same series and time. Rows whose `target_name` is empty are ignored.
        `zone` is the time column's, if its values had UTC offsets.
        """
        given = given.filter(~given.table.column(target_name).missing)
        if not (table := given.table).n_rows:
            return self, []
        setup, members = self.setup, self.members
        given.validate_keys(setup)
        series_index = self.series_index.with_labels(table, self.features)
        inputs, findings = read_table_features(table, LevelIndex(series_index.extend_features(self.features)))
        past_inputs, _ = read_table_features(table, LevelIndex(setup.past_features))
        series_index = series_index.with_rows(inputs)
        series, y = series_index.find_series(inputs), table.column(target_name).values
        given.validate_periods(setup, series, inputs, zone)
        member_inputs = restrict_levels(inputs, self.features)
        newer = build_history(setup, series, y, member_inputs, past_inputs, members.regressions)
        history = members.history.append(newer)
        known_count = count_periods(members.history.series, members.history.periods)
        if count_periods(history.series, history.periods) > known_count + _MAX_NEW_PERIOD_COUNT + 4 * len(y):
            row = int(np.abs(newer.periods - np.median(members.history.periods)).argmax())
            raise given.build_distant_time_error(setup, row)
        findings += given.check_grid_times(setup, inputs, series_index.time_offsets[series])
        return replace(self, members=replace(members, history=history), series_index=series_index), findings

    def describe(self) -> Description:
        setup, candidates = self.setup, self.members.candidates
        bounds = self.output.valid_range.to_optional_bounds()
        forecast = ForecastDescription(
            frequency=setup.grid.frequency,
            seasons=list(setup.seasons),
            horizon=setup.horizon,
            n_series=len(self.members.history.last_rows),
            known_features=[feature.name for feature in self.future_features],
            past_features=[feature.name for feature in setup.past_features],
        )
        setting = candidates[0].dump_setting()
        if len(candidates) > 1:
            pairs = zip(candidates, self.weights.tolist(), strict=True)
            members = [BlendMember(**candidate.dump_setting(), weight=weight) for candidate, weight in pairs]
            setting = {"learner": "blend", "params": {}, "members": members}
        return Description(
            **setting, forecast=forecast, valid_range=None if bounds == (None, None) else bounds
        )
