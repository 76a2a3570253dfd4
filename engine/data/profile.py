"""Summary statistics of a model's training features, for detecting distribution shift in new rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from engine.data.raw_features import SECONDS_PER_DAY, Feature, RawFeatures
from engine.runtime.arrays import Bools, Floats, Ints
from engine.runtime.chunks import CACHE_ELEMENT_COUNT
from engine.runtime.stored_keys import Key
from engine.schema import Finding
from engine.table import describe_rows, format_time_of_day

_MAX_SAMPLE_SIZE, _MIN_SAMPLE_SIZE = 2000, 500
_REFERENCE_COUNT = 9
_TAIL_POWER, _MAX_TAIL_GROWTH = 0.8, 8
_OUT_OF_RANGE_MARGIN, _EXTRAPOLATION_MARGIN = 0.5, 0.2
"""Distances beyond the training range, as fractions of its width."""
_MIN_SHIFT_DISTANCE = 0.15
_MIN_SHIFT_ROW_COUNT = 30
_FALSE_POSITIVE_RATE = 0.001
_MAX_LISTED_COLUMNS = 10


@dataclass(frozen=True)
class DistributionShift:
    """A feature whose distribution in the new rows differs from that in the training rows."""

    feature: str
    distance: float
    """The largest absolute difference between corresponding fractions of the training rows and the new rows."""
    description: str
    """Such as `at most 3.2 in 50% of the training rows, and in 9% of these`."""


def sample_rows_evenly(n_rows: int, max_size: int) -> Ints:
    """Return up to `max_size` row indices at golden-ratio steps, so that periodic data cannot bias the sample."""
    if n_rows <= max_size:
        return np.arange(n_rows)
    return np.unique((np.arange(max_size) * (np.sqrt(5) - 1) / 2 % 1 * n_rows).astype(np.intp))


def _sample_rows(inputs: RawFeatures) -> Ints:
    """Return the rows to profile. A wide table gives fewer, so that profiling stays a small part of a job."""
    n_rows = CACHE_ELEMENT_COUNT // max(len(inputs.features), 1)
    return sample_rows_evenly(inputs.n_rows, min(max(n_rows, _MIN_SAMPLE_SIZE), _MAX_SAMPLE_SIZE))


def _take_values(inputs: RawFeatures, rows: Ints) -> Floats:
    """Return (features, rows) numeric values and level codes as floats, with NaN for missing values."""
    values = np.array([column[rows] for column in inputs.columns], dtype=float).reshape(-1, len(rows))
    codes = values[inputs.categorical_features]
    values[inputs.categorical_features] = np.where(codes < 0, np.nan, codes)
    return values


def _compute_true_fraction(mask: Bools) -> Floats:
    """Return the fraction of true values along the last axis of `mask`. Narrow integers sum faster."""
    return np.asarray(mask.view(np.uint8).sum(axis=-1, dtype=np.uint16) / mask.shape[-1])


def _compute_fractions(inputs: RawFeatures, values: Floats, reference_values: Floats) -> Floats:
    """Return (features, reference values + 2) fractions of the rows of `values`.

    The columns are: at most each numeric reference value, or equal to each reference level; equal to any reference
    level; and missing.
    """
    fractions = np.zeros((len(values), _REFERENCE_COUNT + 2))
    for features, compare in (
        (inputs.numeric_features, np.less_equal),
        (inputs.categorical_features, np.equal),
    ):
        feature_values = values if len(features) == len(values) else values[features]
        fractions[features, :_REFERENCE_COUNT] = _compute_true_fraction(
            compare(feature_values[:, None], reference_values[features, :, None])
        )
    fractions[inputs.categorical_features, -2] = fractions[
        inputs.categorical_features, :_REFERENCE_COUNT
    ].sum(axis=1)
    fractions[:, -1] = _compute_true_fraction(np.isnan(values))
    return fractions


def _compute_limits(extremes: Floats, deciles: Floats, margin_fraction: float) -> Floats:
    """Return limits `margin_fraction` of the range beyond each extreme, or further on a side whose tail is long.

    A tail that grew many times over from the outer decile to the extreme will go on growing in new rows.
    """
    median = deciles[:, _REFERENCE_COUNT // 2]
    extreme_offsets, decile_distances = extremes - median, np.abs(deciles[:, [0, -1]].T - median)
    growth = np.divide(
        np.abs(extreme_offsets),
        decile_distances,
        out=np.full(decile_distances.shape, np.inf),
        where=decile_distances > 0,
    )
    tail_limits = median + extreme_offsets * np.minimum(growth**_TAIL_POWER, _MAX_TAIL_GROWTH)
    margin = (extremes[1] - extremes[0]) * margin_fraction
    return np.array(
        [np.fmin(tail_limits[0], extremes[0] - margin), np.fmax(tail_limits[1], extremes[1] + margin)]
    )


@dataclass(frozen=True, eq=False)
class TrainingProfile:
    """All statistics except `extremes` come from a sample of the training rows."""

    sample_size: Annotated[int, Key("n_sampled")]
    extremes: Annotated[Floats, Key("extremes")]
    """(2, numeric features): the minimum and the maximum."""
    limits: Annotated[Floats, Key("limits")]
    """(2, numeric features): the limits beyond which a new value is reported as out of range."""
    reference_values: Annotated[Floats, Key("marks")]
    """(features, 9): a numeric feature's deciles, or the codes of the most frequent levels, padded with NaN."""
    fractions: Annotated[Floats, Key("shares")]

    @classmethod
    def from_features(cls, inputs: RawFeatures, time_name: str | None = None) -> Self:
        """Return the profile of `inputs`. `time_name` gets no deciles, since new rows are expected to be later."""
        values = _take_values(inputs, _sample_rows(inputs))
        sorted_values, present_counts = np.sort(values, axis=1), np.count_nonzero(~np.isnan(values), axis=1)
        reference_values = np.take_along_axis(
            sorted_values,
            present_counts[:, None] * np.arange(1, _REFERENCE_COUNT + 1) // (_REFERENCE_COUNT + 1),
            1,
        )
        for feature in inputs.categorical_features:
            levels, counts = np.unique(sorted_values[feature, : present_counts[feature]], return_counts=True)
            most_frequent = levels[np.argsort(-counts, kind="stable")[:_REFERENCE_COUNT]]
            reference_values[feature] = np.append(
                most_frequent, np.full(_REFERENCE_COUNT - len(most_frequent), np.nan)
            )
        limits = _compute_limits(
            inputs.extremes, reference_values[inputs.numeric_features], _OUT_OF_RANGE_MARGIN
        )
        reference_values[[feature.name == time_name for feature in inputs.features]] = np.nan
        return cls(
            values.shape[1],
            inputs.extremes,
            limits,
            reference_values,
            _compute_fractions(inputs, values, reference_values),
        )

    def check_features(self, inputs: RawFeatures) -> list[Finding]:
        """Return findings on how `inputs` differ from the training rows: for each feature, only the most severe."""
        if not inputs.n_rows or not inputs.features:
            return []
        is_empty = self._find_empty_features(inputs)
        empty = {inputs.features[index].name: "" for index in np.flatnonzero(is_empty)}
        out_of_range = self._describe_values_beyond(self.limits, inputs)
        deciles = self.reference_values[inputs.numeric_features]
        limits = _compute_limits(self.extremes, deciles, _EXTRAPOLATION_MARGIN)
        # Later values are expected of dates, and of the `time` column, which has no deciles.
        limits[:, np.isin(inputs.numeric_features, inputs.date_features) | np.isnan(deciles[:, 0])] = np.nan
        beyond_margin = self._describe_values_beyond(limits, inputs)
        extrapolated = {
            name: description for name, description in beyond_margin.items() if name not in out_of_range
        }
        reported = empty | out_of_range | extrapolated
        shifted = {
            shift.feature: shift.description
            for shift in self.find_shifts(inputs)
            if shift.feature not in reported
        }
        findings = []
        if empty:
            message = (
                f"Empty in every row, unlike in training: {_format_column_list(empty)}. The model "
                "treated them as missing, so "
                "its predictions may be poor. Check that these columns were filled in."
            )
            findings.append(Finding(code="empty_columns", message=message))
        if out_of_range:
            message = (
                f"Far outside the training range: {_format_column_list(out_of_range)}. Check the units "
                "before you trust those rows."
            )
            findings.append(Finding(code="values_out_of_range", message=message))
        if extrapolated:
            message = (
                f"Outside the training range: {_format_column_list(extrapolated)}. The model "
                "extrapolates in those rows, so its "
                "error there may exceed its estimate."
            )
            findings.append(Finding(code="extrapolation", message=message))
        if shifted:
            message = (
                f"Distributed unlike the training rows: {_format_column_list(shifted)}. The model may "
                "do worse here than its "
                "own job estimated. Only its score against these rows' actual outcomes shows whether it does."
            )
            findings.append(Finding(code="shifted_columns", message=message))
        return findings

    def find_shifts(self, inputs: RawFeatures) -> list[DistributionShift]:
        """Return the features whose shift is large and exceeds sampling error, by descending distance.

        Dates are excluded, since new rows are expected to be later.
        """
        if inputs.n_rows < _MIN_SHIFT_ROW_COUNT or not inputs.features:
            return []
        rows = _sample_rows(inputs)
        fractions = _compute_fractions(inputs, _take_values(inputs, rows), self.reference_values)
        differences = np.abs(fractions - self.fractions)
        differences[inputs.date_features, :-1] = 0
        # Hoeffding's bound on the difference of two fractions, with a union bound over all fractions compared.
        sampling_bound = np.sqrt(
            np.log(2 * fractions.size / _FALSE_POSITIVE_RATE) / 2 * (1 / len(rows) + 1 / self.sample_size)
        )
        distances, shifts = differences.max(axis=1), []
        for index in np.flatnonzero(distances >= max(sampling_bound, _MIN_SHIFT_DISTANCE)):
            feature = inputs.features[index]
            # If missing values explain the difference, report them instead of the values that they displace.
            is_due_to_missing = differences[index, -1] >= 0.8 * distances[index]
            fraction_index = _REFERENCE_COUNT + 1 if is_due_to_missing else int(differences[index].argmax())
            description = (
                f"{_describe_event(feature, self.reference_values[index], fraction_index)} in "
                f"{self.fractions[index, fraction_index]:.0%} of the training rows, "
                f"and in {fractions[index, fraction_index]:.0%} of these"
            )
            shifts.append(DistributionShift(feature.name, float(distances[index]), description))
        return sorted(shifts, key=lambda shift: -shift.distance)

    def _find_empty_features(self, inputs: RawFeatures) -> Bools:
        """Return which features are entirely missing in `inputs`, where the training rows make that unlikely."""
        is_empty = np.zeros(len(inputs.features), dtype=bool)
        is_empty[inputs.numeric_features] = np.isnan(inputs.numeric_matrix).all(axis=0)
        is_empty[inputs.categorical_features] = (inputs.codes == inputs.level_starts[:-1]).all(axis=0)
        return np.asarray(is_empty & (self.fractions[:, -1] ** inputs.n_rows < _FALSE_POSITIVE_RATE))

    def _describe_values_beyond(self, limits: Floats, inputs: RawFeatures) -> dict[str, str]:
        """Return, by feature name, a description of the values of `inputs` outside `limits`."""
        (minimum, maximum), (low, high) = self.extremes, limits
        descriptions = {}
        is_outside = (inputs.numeric_matrix < low) | (inputs.numeric_matrix > high)
        for index in np.flatnonzero(is_outside.any(axis=0)).tolist():
            feature, values = (
                inputs.features[inputs.numeric_features[index]],
                inputs.get_numeric_column(index),
            )
            rows = np.flatnonzero(is_outside[:, index])
            first, start, end = (
                _format_value(feature, value) for value in (values[rows[0]], minimum[index], maximum[index])
            )
            descriptions[feature.name] = f"{first} in {describe_rows(rows)}; training had {start} to {end}"
        return descriptions


def _format_value(feature: Feature, value: float) -> str:
    if feature.type == "datetime":
        return str(np.datetime64(round(value * SECONDS_PER_DAY), "s")).removesuffix("T00:00:00")
    return format_time_of_day(round(value * SECONDS_PER_DAY)) if feature.type == "time" else f"{value:.6g}"


def _describe_event(feature: Feature, reference_values: Sequence[float] | Floats, fraction_index: int) -> str:
    """Return a description of the rows that column `fraction_index` of `_compute_fractions` counts."""
    if fraction_index > _REFERENCE_COUNT:
        return "empty"
    if feature.is_text:
        return "filled in"
    if fraction_index == _REFERENCE_COUNT:
        return "one of its commonest levels"
    return (
        repr(feature.levels[int(reference_values[fraction_index])])
        if feature.is_categorical
        else f"at most {_format_value(feature, reference_values[fraction_index])}"
    )


def _format_column_list(details: dict[str, str]) -> str:
    entries = [f"{name!r} ({detail})" if detail else repr(name) for name, detail in details.items()]
    suffix = f" and {len(entries) - _MAX_LISTED_COLUMNS:,} more" if len(entries) > _MAX_LISTED_COLUMNS else ""
    return ", ".join(entries[:_MAX_LISTED_COLUMNS]) + suffix
