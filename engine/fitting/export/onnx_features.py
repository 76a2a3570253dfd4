"""Preprocessing in ONNX: from the raw columns to a learner's design matrix."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from engine.data.new_rows import LevelIndex
from engine.data.raw_features import Feature, compute_level_starts
from engine.errors import InputError
from engine.features import polynomial
from engine.features.encoders.base import Encoder
from engine.features.encoders.calendar import CYCLES, CalendarEncoder, extract_calendar_part
from engine.features.encoders.missing_indicators import MissingIndicatorEncoder
from engine.features.encoders.ranks import RankEncoder
from engine.features.encoders.sparse_one_hot import SparseOneHotEncoder
from engine.features.encoders.splines import SplineEncoder
from engine.features.encoders.target_encoding import TargetEncoder
from engine.features.encoders.trend import TrendEncoder
from engine.features.transform import AVERAGE_LEVEL, Transform
from engine.fitting.export.graph import ML, Graph, Tensor, make_int64_array
from engine.runtime.arrays import Floats, Ints

_DAYS_IN_400_YEARS = 146_097
_DAYS_FROM_MARCH_OF_YEAR_0 = 719_468


class RawColumns:
    """The graph's inputs. The members of a blend share them, and the codes of their levels."""

    def __init__(
        self,
        graph: Graph,
        features: Sequence[Feature],
        names: Sequence[str],
        spellings: Mapping[str, Sequence[str]],
    ) -> None:
        """`spellings` holds, by feature name, the training file's alternative spellings of the levels."""
        self.graph, self.features, self._spellings = graph, features, spellings
        self._inputs = [
            graph.add_input(name, feature.is_categorical)
            for name, feature in zip(names, features, strict=True)
        ]
        self._codes: dict[int, Tensor] = {}
        is_categorical = np.array([feature.is_categorical for feature in features], dtype=bool)
        self.numeric_features, self.categorical_features = (
            np.flatnonzero(~is_categorical),
            np.flatnonzero(is_categorical),
        )

    def get_numeric_columns(self, features: Ints) -> Tensor:
        return self.graph.concatenate_columns([self._inputs[feature] for feature in features])

    def get_codes(self, feature: int) -> Tensor:
        """Return the (rows, 1) codes of `feature`: 0 if missing, then its levels, and last any unseen level."""
        if feature not in self._codes:
            codes = _get_level_codes(
                self.features[feature], self._spellings.get(self.features[feature].name, ())
            )
            self._codes[feature] = _strip_spaces(self._inputs[feature]).apply(
                "LabelEncoder",
                domain=ML,
                keys_strings=list(codes),
                values_int64s=list(codes.values()),
                default_int64=len(self.features[feature].levels) + 1,
            )
        return self._codes[feature]

    def get_level_slice(self, feature: int) -> slice:
        """Return the slice of `feature` in an array that concatenates all categorical features' codes."""
        category = self.categorical_features.searchsorted(feature)
        return slice(*self._level_starts[category : category + 2])

    @cached_property
    def _level_starts(self) -> Ints:
        return compute_level_starts(self.features)

    @cached_property
    def zeros(self) -> Tensor:
        """A (rows, 1) tensor of zeros. If the graph has no input, it has one row."""
        shape = self._inputs[0].apply("Shape") if self._inputs else make_int64_array(1, 1)
        return self.graph.add_node("Expand", 0.0, shape)


def _strip_spaces(texts: Tensor) -> Tensor:
    """Return (rows, 1) `texts` without outer spaces. A temporary row stops an all-blank input from losing its axis."""
    padded = texts.apply("Concat", np.array([["-"]], dtype=object), axis=0)
    pieces = padded.graph.add_node("StringSplit", padded, n_outputs=2, maxsplit=0)
    return pieces.reshape(1).apply("Slice", make_int64_array(0), make_int64_array(-1))


def _get_level_codes(feature: Feature, spellings: Sequence[str]) -> dict[str, int]:
    """Return the code that the service gives each level of `feature`, each of `spellings`, and their case variants."""
    texts = [*spellings, *map(str, feature.levels)]
    texts += ["true", "false", "1", "0"] if feature.type == "boolean" else []
    texts += [str(float(level)) for level in feature.levels if type(level) is int]
    levels = LevelIndex([feature]).get_lookup(feature)
    cases = str.lower, str.upper, str.title, str.capitalize
    variants = dict.fromkeys([*(case(text) for case in cases for text in texts), *texts])
    codes = {text.strip(" "): levels.find_code(text) for text in variants}
    return {text: 1 + code for text, code in codes.items() if code != levels.unseen_code} | {"": 0}


@dataclass(frozen=True, eq=False)
class DesignMatrix:
    dense: Tensor
    n_dense: int
    sparse: Sequence[tuple[Tensor, Ints]]
    """For each high-cardinality category: its codes, and each code's index among that category's columns, or -1."""

    def subtract_center(self, center: Floats) -> DesignMatrix:
        return replace(self, dense=self.dense - center[: self.n_dense])

    def apply_affine(self, weights: Floats) -> Tensor:
        """Return the (rows, outputs) scores of (outputs, 1 + columns) `weights`, whose first is the intercept."""
        first = 1 + self.n_dense
        scores = self.dense @ weights[:, 1:first].T + weights[:, 0]
        for codes, column_of_code in self.sparse:
            table = weights.T[first + column_of_code] * (column_of_code >= 0)[:, None]
            scores += codes.look_up(table).reshape(len(weights))
            first += int(column_of_code.max()) + 1
        return scores


def build_design_matrix(raw: RawColumns, transform: Transform) -> DesignMatrix:
    """Return `Transform.apply` of `raw`, with the same operations in order so that trees get identical doubles."""
    _reject_text_features(transform)
    graph, parts = raw.graph, []
    if transform.n_terms:
        parts.append(
            _build_polynomial_terms(
                raw.get_numeric_columns(raw.numeric_features[transform.numeric_indices]), transform
            )
        )
    if len(transform.dense_encoders.selected_columns):
        encoded = graph.concatenate_columns(
            [
                _ENCODER_CONVERTERS[type(encoder)](raw, encoder)
                for encoder in transform.dense_encoders.encoders
            ]
        )
        parts.append(encoded.select_columns(transform.dense_encoders.selected_columns))
    if len(transform.offset):
        parts = [(graph.concatenate_columns(parts) - transform.offset) * transform.multiplier]
    for feature in raw.categorical_features[transform.categorical_indices].tolist():
        slots = transform.slot_of_level[raw.get_level_slice(feature)].astype(np.int64)
        if transform.is_ordinal:
            parts.append(raw.get_codes(feature).look_up(slots.astype(float)))
        elif len(column_indices := np.unique(slots[slots >= 0])):
            slot = raw.get_codes(feature).look_up(slots)
            parts.append(slot.apply("Equal", column_indices).to_float64())
            if len(transform.level_frequencies):
                is_unseen = slot.apply("Equal", make_int64_array(AVERAGE_LEVEL)).to_float64()
                parts[-1] += is_unseen * transform.level_frequencies[column_indices]
    sparse = []
    for encoder in transform.sparse_encoders.encoders:
        assert isinstance(encoder, SparseOneHotEncoder)
        sparse.append((raw.get_codes(int(encoder.features[0])), encoder.column_of_code))
    return DesignMatrix(graph.concatenate_columns(parts or [raw.zeros]), max(transform.n_columns, 1), sparse)


def _reject_text_features(transform: Transform) -> None:
    for encoder in (*transform.dense_encoders.encoders, *transform.sparse_encoders.encoders):
        if (feature := transform.features[encoder.features[0]]).is_text:
            raise InputError(
                f"format: the model reads {feature.name!r} as free text, and ONNX cannot split text into words in "
                "the same way. Use format=json, or run the job again with that column in `exclude`."
            )


def _build_polynomial_terms(values: Tensor, transform: Transform) -> Tensor:
    """Return the monomials of the imputed, clipped and centered `values`, in order of degree."""
    values = values.fill_missing(transform.imputation_values)
    if len(transform.clip_lower):
        values = values.apply("Max", transform.clip_lower).apply("Min", transform.clip_upper)
    if len(transform.center):
        values = (values - transform.center) / transform.half_width
    terms = polynomial.list_terms(len(transform.numeric_indices), transform.degree)
    by_degree = [values]
    for degree in range(2, transform.degree + 1):
        lower = {term: index for index, term in enumerate(term for term in terms if len(term) == degree - 1)}
        firsts, rests = zip(
            *((term[0], lower[term[1:]]) for term in terms if len(term) == degree), strict=True
        )
        by_degree.append(values.select_columns(firsts) * by_degree[-1].select_columns(rests))
    return values.graph.concatenate_columns(by_degree)


def interpolate_linear(x: Tensor, knots: Floats, knot_values: Floats) -> Tensor:
    """Return (rows, columns, functions): piecewise-linear functions of `x`, constant beyond their outer knots.

    `knots` is (columns, knots) and `knot_values` is (columns, knots, functions). `x` must have no missing values.
    """
    n_columns, n_knots = knots.shape
    inner = np.column_stack([knots[:, 1:-1], np.full(n_columns, np.inf)])
    segment = x.count_below(inner, "GreaterOrEqual") + np.arange(n_columns) * (n_knots - 1)
    lows, widths = knots[:, :-1].ravel() / 2, np.maximum(np.diff(knots / 2).ravel(), 1e-300)
    fraction = ((x / 2 - segment.look_up(lows)) / segment.look_up(widths)).clip(0, 1)
    starts, rises = (
        array.reshape(len(lows), -1) for array in (knot_values[:, :-1], np.diff(knot_values, axis=1))
    )
    interpolated: Tensor = segment.look_up(starts) + segment.look_up(rises) * fraction.reshape(n_columns, 1)
    return interpolated


def _convert_calendar(raw: RawColumns, encoder: CalendarEncoder) -> Tensor:
    days = raw.get_numeric_columns(encoder.features)
    # The epsilon keeps a whole hour from being rounded down to the previous one.
    hours = (days.fill_missing(0) * 24 + 1e-7).apply("Floor")
    if encoder.part == "hour":
        values = hours % 24
    elif encoder.part == "weekday":
        values = (hours // 24 + 3) % 7  # Day 0, 1970-01-01, was a Thursday.
    else:
        values = _compute_part_of_year(hours // 24, encoder.part)
    table_rows = days.fill_missing(CYCLES[encoder.part].length, values).to_int64()
    return table_rows.look_up(encoder.table.astype(float)).reshape(encoder.table.shape[1])


def _compute_part_of_year(days: Tensor, part: str) -> Tensor:
    """Return the calendar `part` of `days`, which count from 1970-01-01, by a lookup of the day of the year.

    Years start in March, so that a leap day comes last, as in Howard Hinnant's algorithm civil_from_days.
    """
    day = (days + _DAYS_FROM_MARCH_OF_YEAR_0) % _DAYS_IN_400_YEARS
    year = (day - day // 1460 + day // 36_524 - day // (_DAYS_IN_400_YEARS - 1)) // 365
    since_march = day - (year * 365 + year // 4 - year // 100)
    years = np.arange(400)
    is_leap = (years % 4 == 0) & ((years % 100 != 0) | (years == 0))
    year_starts = np.array(["2003-03-01", "2004-03-01"], "datetime64[D]").astype(float)
    table = extract_calendar_part((year_starts[:, None] + np.arange(366)).ravel(), part).astype(float)
    return (year.to_int64().look_up(366.0 * is_leap) + since_march).to_int64().look_up(table)


def _convert_missing_indicators(raw: RawColumns, encoder: MissingIndicatorEncoder) -> Tensor:
    return raw.get_numeric_columns(encoder.features).apply("IsNaN").to_float64()


def _convert_trend(raw: RawColumns, encoder: TrendEncoder) -> Tensor:
    days = raw.get_numeric_columns(encoder.features).fill_missing(encoder.latest)
    return days if encoder.extrapolates else days.apply("Min", encoder.latest)


def _convert_splines(raw: RawColumns, encoder: SplineEncoder) -> Tensor:
    x, (n_features, _, n_orders) = raw.get_numeric_columns(encoder.features), encoder.knot_values.shape
    basis = interpolate_linear(x.fill_missing(0), encoder.knots, encoder.knot_values)
    basis = x.reshape(n_features, 1).fill_missing(0, basis).reshape(n_features * n_orders)
    return basis.select_columns(np.flatnonzero(np.arange(n_orders) < encoder.order_counts[:, None]))


def _convert_ranks(raw: RawColumns, encoder: RankEncoder) -> Tensor:
    x, knot_values = raw.get_numeric_columns(encoder.features), encoder.knot_values
    ranks = interpolate_linear(x.fill_missing(0), encoder.knots, knot_values[..., None]).reshape(
        len(knot_values)
    )
    return x.fill_missing(knot_values[:, knot_values.shape[1] // 2], ranks)


def _convert_target_encoder(raw: RawColumns, encoder: TargetEncoder) -> Tensor:
    encodings = [
        raw.get_codes(feature).look_up(encoder.table[raw.get_level_slice(feature)])
        for feature in encoder.features.tolist()
    ]
    return raw.graph.concatenate_columns([encoding.reshape(len(encoder.labels)) for encoding in encodings])


_ENCODER_CONVERTERS: dict[type[Encoder], Callable[[RawColumns, Any], Tensor]] = {
    CalendarEncoder: _convert_calendar,
    MissingIndicatorEncoder: _convert_missing_indicators,
    TrendEncoder: _convert_trend,
    SplineEncoder: _convert_splines,
    RankEncoder: _convert_ranks,
    TargetEncoder: _convert_target_encoder,
}
