"""The arrays of one job: features, target, sample weights, groups and times."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from engine.data.backtest import Backtest, NaiveScales
from engine.data.exposure import Exposure
from engine.data.raw_features import RawFeatures
from engine.data.targets import Target
from engine.data.timeline import Timeline
from engine.runtime.arrays import Array, Floats, Ints
from engine.runtime.memo import Memo

_MAX_ROWS_PER_TIME = 1.1
"""One series may have a few ties in time."""


def get_weights_or_ones(weights: Floats | None, n_rows: int) -> Floats:
    """Return `weights`, or `n_rows` ones if it is None."""
    return np.ones(n_rows) if weights is None else weights


@dataclass(frozen=True, eq=False)
class GroundTruth:
    """The true targets and sample weights against which predictions are scored."""

    target: Target
    y: Array
    weights: Floats | None = None
    center: float = 0.0
    """A typical target value of the whole job. Moments about it avoid cancellation, and remain additive."""
    scales: NaiveScales | None = None

    def take(self, rows: Array | slice) -> GroundTruth:
        weights = None if self.weights is None else self.weights[rows]
        return replace(self, y=self.y[rows], weights=weights, scales=self.scales and self.scales.take(rows))


@dataclass(frozen=True, eq=False)
class TaskData:
    """Inside the engine a row is an index into these arrays; `rows` maps it to the dataset's row index."""

    target: Target
    inputs: RawFeatures
    y: Array
    rows: Ints
    weights: Floats | None = None
    """Positive, with mean 1."""
    groups: Ints | None = None
    """Consecutive codes from 0."""
    times: Ints | None = None
    """The rank of each row's time among the distinct times."""
    role_names: Mapping[str, str] = field(default_factory=dict)
    """The columns that serve as `target`, `group`, `time`, `series` and `weight`."""
    series: Ints | None = None
    """The time series (store, city, patient) of each row, as consecutive codes from 0."""
    dates: Floats | None = None
    """If the times are dates: the sorted distinct dates, in seconds since 1970."""
    has_duplicate_groups: bool = False
    """Whether `groups` was derived, or merged, so that duplicate rows share a group."""
    timeline: Timeline | None = None
    """Set where the job forecasts regular series from their history."""
    scales: NaiveScales | None = None
    """Set where a metric needs them."""
    backtest: Backtest | None = None
    """Set where the job has a horizon and tests on later rows."""
    exposure: Exposure | None = None
    """If set, `y` and all predictions are rates, and `weights` include the exposure."""
    memo: Memo = field(default_factory=Memo, init=False)

    @property
    def n_rows(self) -> int:
        return len(self.y)

    @property
    def n_outputs(self) -> int:
        return self.target.output_count

    @property
    def observed_y(self) -> Array:
        """The target as the table has it: with an exposure, the totals."""
        return self.y if self.exposure is None else self.exposure.totals

    def to_totals(self, rates: Floats, rows: Ints) -> Floats:
        """Return the `rates` of `rows` times their exposure, if there is one."""
        return rates if self.exposure is None else rates * self.exposure.values[rows]

    def to_rates(self, totals: Floats, rows: Ints | slice = slice(None)) -> Floats:
        """Return the `totals` of `rows` divided by their exposure, if there is one."""
        return totals if self.exposure is None else totals / self.exposure.values[rows]

    @cached_property
    def truth(self) -> GroundTruth:
        sample = sorted(self.y[:: self.n_rows // 16 + 1].tolist())
        center = sample[len(sample) // 2]
        return GroundTruth(self.target, self.y, self.weights, center, self.scales)

    @property
    def series_or_zeros(self) -> Ints:
        """The series of each row: all zero for a single series."""
        return np.zeros(self.n_rows, np.intp) if self.series is None else self.series

    @property
    def has_unidentified_series(self) -> bool:
        """Whether times repeat while no `series` or `group` column identifies each row's series."""
        if self.times is None or self.series is not None or self.groups is not None:
            return False
        return self.n_rows > _MAX_ROWS_PER_TIME * (int(self.times.max()) + 1)

    def take(self, rows: Ints) -> TaskData:
        """Return the data of the ascending `rows`, with groups, times and series renumbered."""
        roles = {"groups": self.groups, "times": self.times, "series": self.series}
        ranks = {
            name: np.unique(codes[rows], return_inverse=True)
            for name, codes in roles.items()
            if codes is not None
        }
        return replace(
            self,
            inputs=self.inputs.take(rows),
            y=self.y[rows],
            rows=self.rows[rows],
            weights=self.get_training_weights(rows),
            groups=ranks["groups"][1] if "groups" in ranks else None,
            times=ranks["times"][1] if "times" in ranks else None,
            series=ranks["series"][1] if "series" in ranks else None,
            exposure=self.exposure and self.exposure.take(rows),
            timeline=self.timeline and self.timeline.take(rows),
            scales=self.scales and self.scales.take(rows),
            backtest=self.backtest and self.backtest.take(rows),
            dates=None if self.dates is None else self.dates[ranks["times"][0]],
        )

    def with_features(self, features: tuple[int, ...] | None) -> TaskData:
        """Return the same rows with only the `features` at those indices, or with all if it is None."""
        if features is None:
            return self
        return self.memo.get(
            ("only", features), lambda: replace(self, inputs=self.inputs.select_features(features))
        )

    def with_target(self, y: Array) -> TaskData:
        return replace(self, y=y)

    def get_training_weights(self, rows: Ints) -> Floats | None:
        """Return the weights of `rows` scaled to mean 1, since weights are relative; or None if unweighted."""
        if self.weights is None:
            return None
        weights = self.weights[rows]
        return weights / float(weights.mean())
