"""Charts as marks positioned in percent, so that they fill any width while their text keeps its size."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from engine.evaluation.intervals.estimates import Histogram
from engine.evaluation.intervals.methods import Interval
from service.reports.charts.scales import Axis, Scale, Tick
from service.reports.number_formatting import is_finite

type Values = Iterable[float | None]
type MarkShape = Literal["line", "dashes", "dots", "ring", "band", "bars", "box"]
type Color = int | Literal["gray"]
type Coordinates = tuple[float, float]

COLOR_COUNT = 8
_MAX_MARKED_POINTS = 15


@dataclass(frozen=True)
class Mark:
    shape: MarkShape
    points: list[Coordinates]
    label: str
    color: Color


@dataclass(frozen=True)
class Drawing:
    marks: list[Mark]
    """Points are percentages from the top left."""
    x_ticks: list[Tick]
    y_ticks: list[Tick]


@dataclass
class Plot:
    """A chart with two axes. Points with an undefined coordinate are omitted from every mark."""

    title: str
    note: str
    x_axis: Axis
    y_axis: Axis
    size: Literal["small", "half", "wide"] = "half"
    _marks: list[Mark] = field(default_factory=list)
    _vertical_lines: list[Mark] = field(default_factory=list)
    _horizontal_lines: list[Mark] = field(default_factory=list)

    def add_mark(self, shape: MarkShape, xs: Values, ys: Values, label: str = "", color: Color = 0) -> None:
        if points := [(x, y) for x, y in zip(xs, ys, strict=True) if is_finite(x) and is_finite(y)]:
            self._marks.append(Mark(shape, points, label, color))

    def add_line(self, xs: Sequence[float], ys: Sequence[float | None], label: str, color: Color = 0) -> None:
        """Add a line, with a dot at each point if there are few."""
        self.add_mark("line", xs, ys, label, color)
        if len(xs) <= _MAX_MARKED_POINTS:
            self.add_mark("dots", xs, ys, color=color)

    def add_path(self, xs: Sequence[float], ys: Sequence[float | None], label: str, color: Color) -> None:
        """Add a line without dots, or a dot if there is only one point."""
        self.add_mark("line" if len(xs) > 1 else "dots", xs, ys, label, color)

    def add_band(self, xs: Sequence[float], lows: Values, highs: Values, label: str) -> None:
        """Add the area between `lows` and `highs`, at the `xs` where both are finite."""
        points = [point for point in zip(xs, lows, highs, strict=True) if all(map(is_finite, point))]
        outline = [*((x, low) for x, low, _ in points), *((x, high) for x, _, high in reversed(points))]
        self.add_mark("band", [x for x, _ in outline], [y for _, y in outline], label)

    def add_histogram(self, histogram: Histogram, label: str = "") -> None:
        if histogram.counts:
            xs = [edge for edge in histogram.edges for _ in range(2)]
            self.add_mark("bars", xs, [0, *(count for count in histogram.counts for _ in range(2)), 0], label)

    def add_box(self, xs: Coordinates, ys: Coordinates, label: str, color: Color) -> None:
        self.add_mark("box", [xs[0], xs[1], xs[1], xs[0]], [ys[0], ys[0], ys[1], ys[1]], label, color)

    def add_vertical_line(
        self, x: float | None, label: str, color: Color = "gray", shape: MarkShape = "dashes"
    ) -> None:
        if is_finite(x):
            self._vertical_lines.append(Mark(shape, [(x, 0)], label, color))

    def add_horizontal_line(self, y: float | None, label: str) -> None:
        if is_finite(y):
            self._horizontal_lines.append(Mark("dashes", [(0, y)], label, "gray"))

    def build_drawing(self) -> Drawing:
        """Return the marks and ticks, with data coordinates converted to percentages."""
        x_scale = Scale(
            self.x_axis, (x for mark in self._marks + self._vertical_lines for x, _ in mark.points)
        )
        y_scale = Scale(
            self.y_axis,
            (y for mark in self._marks + self._horizontal_lines for _, y in mark.points),
            starts_at_zero=any(mark.shape == "bars" for mark in self._marks),
        )

        def to_percent_from_top(y: float) -> float:
            return round(100 - y_scale.to_percent(y), 2)

        edges = 0.0, 100.0
        marks = [
            replace(mark, points=[(edge, to_percent_from_top(mark.points[0][1])) for edge in edges])
            for mark in self._horizontal_lines
        ]
        marks += [
            replace(mark, points=[(x_scale.to_percent(x), to_percent_from_top(y)) for x, y in mark.points])
            for mark in self._marks
        ]
        marks += [
            replace(mark, points=[(x_scale.to_percent(mark.points[0][0]), edge) for edge in edges])
            for mark in self._vertical_lines
        ]
        y_ticks = [(round(100 - position, 2), label) for position, label in y_scale.compute_ticks()]
        return Drawing(marks, x_scale.compute_horizontal_ticks(), y_ticks)


@dataclass(frozen=True)
class IntervalRow:
    label: str
    estimate: float | None
    interval: Interval | None
    color: Color = 0
    remark: str = ""

    @property
    def finite_ends(self) -> list[float]:
        return [end for end in self.interval or () if is_finite(end)]

    def compute_extent(self, scale: Scale) -> Coordinates:
        """Return the ends of the interval in percent of `scale`. An open end extends to the edge."""
        low, high = self.interval or (None, None)
        return scale.to_percent(low) if is_finite(low) else 0, scale.to_percent(high) if is_finite(
            high
        ) else 100


@dataclass(frozen=True)
class IntervalChart:
    """A forest plot: labeled estimates with their intervals, one per row on a common axis."""

    title: str
    note: str
    axis_label: str
    rows: list[IntervalRow]
    reference: float | None = None
    reference_label: str = ""

    def build_scale(self) -> Scale:
        values = [self.reference, *(value for row in self.rows for value in (row.estimate, *row.finite_ends))]
        return Scale(Axis(self.axis_label), filter(is_finite, values))
