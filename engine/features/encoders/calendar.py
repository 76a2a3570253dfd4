"""Encoding of the periodic parts of a date: hour, weekday, day of the month, and season."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Annotated, NamedTuple

import numpy as np

from engine.data.raw_features import Feature, RawFeatures
from engine.features.config import PreprocessingConfig
from engine.features.encoders.base import Encoder, EncoderStep
from engine.features.training import TrainingRows
from engine.runtime.arrays import Array, Bools, Floats, Ints
from engine.runtime.stored_keys import Key


class Cycle(NamedTuple):
    length: int
    first_value: int
    """The conventional number of the first value."""
    min_span_days: float
    """Rows that span fewer days than this cannot distinguish the cycle from a trend."""


CYCLES = {
    "hour": Cycle(24, 0, 1),
    "weekday": Cycle(7, 1, 13),
    "day_of_month": Cycle(31, 1, 85),
    "month": Cycle(12, 1, 330),
    "day_of_year": Cycle(366, 1, 330),
}
_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
# Monthly dates fall on the first or the last day of the month, which takes this many distinct values.
_MONTH_BOUNDARY_DAY_COUNT = 4
_MAX_INDICATOR_COUNT, _ROWS_PER_INDICATOR = 12, 3
_MAX_HARMONIC_COUNT, _ROWS_PER_HARMONIC = 4, 20
MIN_ROWS_FOR_ALL_TERMS = _MAX_HARMONIC_COUNT * _ROWS_PER_HARMONIC
"""From this row count on, the row count no longer limits the number of columns."""


def extract_calendar_part(days: Floats, part: str) -> Ints:
    """Return the zero-based `part` (Monday is 0) of local `days` since 1970; the cycle's length if missing."""
    is_missing = np.isnan(days)
    # The epsilon stops an exact hour, rounded as a fraction of a day, from falling in the previous hour.
    hours = np.floor(np.where(is_missing, 0, days) * 24 + 1e-7).astype(np.int64)
    dates = (hours // 24).view("datetime64[D]")
    if part == "hour":
        values = hours % 24
    elif part == "weekday":
        values = (hours // 24 + 3) % 7
    elif part == "month":
        values = dates.astype("datetime64[M]").view(np.int64) % 12
    else:
        values = (dates - dates.astype("datetime64[M]" if part == "day_of_month" else "datetime64[Y]")).view(
            np.int64
        )
    return np.where(is_missing, CYCLES[part].length, values)


class CalendarTerm(NamedTuple):
    """The encoding of one part: an indicator for each of `values`, or Fourier harmonics, or else its ordinal value."""

    part: str
    values: tuple[int, ...] = ()
    n_harmonics: int = 0


def choose_terms(
    is_observed: dict[str, Bools], span_days: float, n_rows: int, config: PreprocessingConfig
) -> tuple[CalendarTerm, ...]:
    """Return the terms to use, given each part's observed values and the `span_days` of the training rows."""
    is_daily = np.count_nonzero(is_observed["day_of_month"]) > _MONTH_BOUNDARY_DAY_COUNT
    parts = ["hour"]
    if is_daily or np.count_nonzero(is_observed["hour"]) > 2:
        parts += ["weekday", "day_of_month"] if config.view == "ordered" else ["weekday"]
    parts.append("day_of_year" if is_daily else "month")
    terms = []
    for part in parts:
        observed_values = np.flatnonzero(is_observed[part]).tolist()
        if len(observed_values) < 2 or span_days < CYCLES[part].min_span_days:
            continue
        if config.view == "ordered":
            terms.append(CalendarTerm(part))
        elif part != "day_of_year" and len(observed_values) <= min(
            _MAX_INDICATOR_COUNT, n_rows // _ROWS_PER_INDICATOR
        ):
            terms.append(CalendarTerm(part, tuple(observed_values[config.encoding == "contrasts" :])))
        elif n_harmonics := min(
            _MAX_HARMONIC_COUNT, n_rows // _ROWS_PER_HARMONIC, (len(observed_values) - 1) // 2
        ):
            terms.append(CalendarTerm(part, n_harmonics=n_harmonics))
    return tuple(terms)


@lru_cache(maxsize=256)
def _build_lookup_table(term: CalendarTerm) -> tuple[Floats, Array]:
    """Return a table with a row for each value of the part and a last row for missing; and the column suffixes."""
    cycle, values = CYCLES[term.part], np.arange(CYCLES[term.part].length)
    if term.values:
        table = values[:, None] == term.values
        names = [f"={_WEEKDAYS[v] if term.part == 'weekday' else v + cycle.first_value}" for v in term.values]
    elif term.n_harmonics:
        orders = np.arange(1, term.n_harmonics + 1)
        angles = 2 * np.pi * np.outer(values, orders) / cycle.length
        # Higher harmonics have lower amplitude, so that a penalty or a distance favors a smooth cycle.
        table = np.stack([np.sin(angles) / orders, np.cos(angles) / orders], axis=2).reshape(len(values), -1)
        names = [f".{function_name}{order}" for order in orders for function_name in ("sin", "cos")]
    else:
        table, names = values[:, None] + cycle.first_value, [""]
    missing_row = np.full(len(names), 0.0 if term.values or term.n_harmonics else cycle.first_value - 1.0)
    return np.vstack([table, missing_row]), np.array([f".{term.part}{name}" for name in names])


def get_calendar_parts(training: TrainingRows, feature: int) -> dict[str, Ints]:
    """Return every calendar part of `feature`, for all of the job's rows."""
    days = training.inputs.columns[feature]
    return training.data.memo.get(
        ("calendar parts", feature),
        lambda: {part: extract_calendar_part(days, part).astype(np.int16) for part in CYCLES},
    )


def _compute_coverage(training: TrainingRows, feature: int) -> tuple[dict[str, Bools], float]:
    rows, parts = training.rows, get_calendar_parts(training, feature)
    is_observed = {
        part: np.bincount(parts[part].take(rows), minlength=cycle.length)[: cycle.length] > 0
        for part, cycle in CYCLES.items()
    }
    days = training.inputs.columns[feature].take(rows)
    return is_observed, float(np.fmax.reduce(days) - np.fmin.reduce(days))


@dataclass(frozen=True, eq=False)
class CalendarEncoder(Encoder):
    """One part of one date. The columns are the row of `table` that `extract_calendar_part` indexes."""

    name = "calendar"

    part: Annotated[str, Key("part")]
    table: Annotated[Floats, Key("table")]
    labels: Annotated[Array, Key("labels")]

    @classmethod
    def plan_steps(
        cls, training: TrainingRows, config: PreprocessingConfig, is_available: Bools
    ) -> list[EncoderStep]:
        def fit(feature: int, term: CalendarTerm) -> tuple[Encoder, None]:
            return cls(np.array([feature]), term.part, *_build_lookup_table(term)), None

        temporal, steps = training.inputs.temporal_features, []
        for feature in temporal[is_available[temporal]].tolist() if config.calendar else ():
            is_observed, span_days = training.memo.get(
                ("coverage", feature), partial(_compute_coverage, training, feature)
            )
            if training.inputs.features[feature].type == "time" and config.view != "ordered":
                # A time of day has no trend to confuse with its cycle. Its value already orders the hours.
                span_days = CYCLES["hour"].min_span_days
            for term in choose_terms(is_observed, span_days, len(training.rows), config):
                steps.append(
                    EncoderStep(
                        (feature, term), len(_build_lookup_table(term)[1]), partial(fit, feature, term)
                    )
                )
        return steps

    @property
    def source_features(self) -> Ints:
        return self.features.repeat(len(self.labels))

    def get_suffixes(self, features: Sequence[Feature]) -> list[str]:
        return [str(label) for label in self.labels]

    def encode(self, inputs: RawFeatures, rows: Ints) -> Floats:
        return self.table.take(
            extract_calendar_part(inputs.take_numeric(self.features, rows)[:, 0], self.part), axis=0
        )
