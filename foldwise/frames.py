"""Converts data frames to Parquet, which keeps their types, and results back to frames of the same library."""

import io
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any, Self

import narwhals as nw
import pyarrow as pa
from pyarrow import parquet

from foldwise.column_names import stringify_keys
from foldwise.errors import FoldwiseError, wrap_errors

_MAX_DECIMAL_DIGITS = 38


@dataclass(frozen=True, eq=False)
class UserFrame:
    native: Any
    """A pandas, polars or Arrow frame. The named levels of a pandas index are among its columns too."""
    index_names: Sequence[str] = ()

    @classmethod
    def from_table(cls, table: Any) -> Self:
        """A dictionary of columns, or anything else that Arrow can read, becomes a frame of the default library."""
        frame = nw.from_native(table, pass_through=True)
        if isinstance(frame, nw.LazyFrame):
            frame = frame.collect()
        if not isinstance(frame, nw.DataFrame):
            if not isinstance(table, Mapping) and not hasattr(table, "__arrow_c_stream__"):
                raise FoldwiseError(
                    f"A {type(table).__name__} is not a table. Give a pandas, polars or Arrow frame, a dictionary "
                    "of columns, or the path of a file."
                )
            return cls(from_arrow(pa.table(stringify_keys(table) if isinstance(table, Mapping) else table)))
        native = frame.to_native()
        if not frame.implementation.is_pandas():
            return cls(native)
        levels = [name for name in native.index.names if name is not None and name not in native.columns]
        columns = {
            str(name): native.index.get_level_values(native.index.names.index(name)) for name in levels
        }
        return cls(native.assign(**columns) if columns else native, list(columns))

    @property
    def frame(self) -> nw.DataFrame[Any]:
        frame: nw.DataFrame[Any] = nw.from_native(self.native, eager_only=True)
        return frame

    @property
    def is_pandas(self) -> bool:
        return bool(self.frame.implementation.is_pandas())

    @property
    def column_names(self) -> list[Any]:
        return self.frame.columns

    @property
    def row_count(self) -> int:
        return len(self.frame)

    def to_parquet(self) -> bytes:
        return to_parquet(_to_arrow(self.native))

    def without_rows(self) -> Self:
        return replace(self, native=self.frame.head(0).clone().to_native())

    def find_columns(self, names: Iterable[str]) -> dict[str, Any]:
        """Return the frame's name for each of `names`, which are the server's, omitting those that it lacks."""
        return match_names(names, self.column_names)

    def get_dtype(self, name: Any) -> Any:
        """Return the native dtype of the column `name`, or None in Arrow."""
        return getattr(self.native[name], "dtype", None)

    def get_arrow_columns(self, names: Iterable[str]) -> dict[str, pa.ChunkedArray]:
        """Return the column for each of `names` as it was uploaded, omitting those that the frame lacks."""
        frame_names = self.find_columns(names)
        index_by_name = {name: index for index, name in enumerate(self.column_names)}
        selection = self.frame[:, [index_by_name[name] for name in frame_names.values()]]
        return (
            dict(zip(frame_names, _to_arrow(selection.to_native()).columns, strict=True))
            if frame_names
            else {}
        )

    def restore_labels(self, table: pa.Table, target: str) -> pa.Table:
        """Return `table` with its labels in the type of `target`. The server holds a category of numbers as text."""
        column = self.get_arrow_columns([target]).get(target)
        if column is None:
            return table
        for name in {"actual", "predicted"} & set(table.column_names):
            table = table.set_column(
                table.column_names.index(name), name, _restore_type(table[name], column.type)
            )
        return table

    def restore_types(self, table: pa.Table, names: Iterable[str]) -> pa.Table:
        """Return `table` with the labels and times of its columns `names` in the types of this frame's."""
        for name, column in self.get_arrow_columns(names).items():
            table = table.set_column(
                table.column_names.index(name), name, _restore_type(table[name], column.type)
            )
        return table

    def build_result(self, table: pa.Table, keep: Sequence[str] = (), rows: Any = None) -> Any:
        """Return `table` as a frame of this library, with the index and the `keep` columns of `rows` (default: all)."""
        source = self.frame if rows is None else self.frame[rows]
        if len(source) != len(table):
            raise FoldwiseError(f"The frame has {len(source):,} rows, but the server read {len(table):,}.")
        native = from_arrow(table, source.implementation)
        if self.is_pandas:
            native.index = source.to_native().index
        result, frame_names = nw.from_native(native, eager_only=True), self.find_columns(keep)
        if absent := [name for name in keep if name not in frame_names]:
            raise FoldwiseError(f"keep: the frame has no column {', '.join(map(repr, absent[:20]))}.")
        for name, frame_name in frame_names.items():
            while name in result.columns:
                name += "_kept"
            result = result.with_columns(source.get_column(frame_name).alias(name))
        return result.to_native()


def _restore_type(column: pa.ChunkedArray, uploaded_type: pa.DataType) -> pa.ChunkedArray:
    """Return the server's `column` in `uploaded_type`, if that is a category of numbers, a date or a timestamp."""
    if pa.types.is_dictionary(uploaded_type):
        is_label = pa.types.is_string(column.type) and pa.types.is_primitive(uploaded_type.value_type)
        return column.cast(uploaded_type.value_type) if is_label else column
    is_time = pa.types.is_timestamp(column.type) and (
        pa.types.is_date(uploaded_type) or pa.types.is_timestamp(uploaded_type)
    )
    has_same_clock = has_time_zone(column.type) == has_time_zone(uploaded_type)
    return column.cast(uploaded_type) if is_time and has_same_clock else column


def match_names(names: Iterable[str], candidates: Sequence[Any]) -> dict[str, Any]:
    """Return the candidate for each of `names` that has one: spelled the same, or else apart from case and spacing."""
    exact = {str(candidate): candidate for candidate in candidates}
    normalized = {_normalize_name(candidate): candidate for candidate in candidates}
    return {
        name: exact[name] if name in exact else normalized[_normalize_name(name)]
        for name in names
        if _normalize_name(name) in normalized
    }


def take_rows(native: Any, rows: Any) -> Any:
    return nw.from_native(native, eager_only=True)[rows].to_native()


def select_default_library() -> nw.Implementation:
    """Return the library to use where the user gave no frame: pandas if it is installed, else polars, else Arrow."""
    return nw.Implementation.from_backend(
        next(name for name in ("pandas", "polars", "pyarrow") if find_spec(name))
    )


def from_arrow(table: pa.Table, library: Any = None) -> Any:
    library = library or select_default_library()
    return nw.from_arrow(table, backend=library).to_native()


def drop_time_zones(table: pa.Table) -> pa.Table:
    """Return `table` with each time that has a time zone in UTC, without one."""
    fields = [
        field.with_type(pa.timestamp(field.type.unit)) if has_time_zone(field.type) else field
        for field in table.schema
    ]
    return table.cast(pa.schema(fields))


def has_time_zone(data_type: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(data_type) and data_type.tz)


def to_parquet(table: pa.Table) -> bytes:
    sink = io.BytesIO()
    parquet.write_table(table, sink)
    return sink.getvalue()


def from_parquet(content: bytes) -> pa.Table:
    with wrap_errors("The server's response is not a Parquet file"):
        return parquet.ParquetFile(pa.BufferReader(content)).read()


def _normalize_name(name: object) -> str:
    return " ".join(
        unicodedata.normalize("NFC", str(name)).replace("\xa0", " ").strip().splitlines()
    ).casefold()


def _to_arrow(native: Any) -> pa.Table:
    frame = nw.from_native(native, eager_only=True)
    if frame.implementation.is_pandas():
        return _pandas_to_arrow(native)
    conversions = []
    for name, dtype in frame.schema.items():
        if dtype in (nw.Int128, nw.UInt128):  # Arrow has no 128-bit integers.
            conversions.append(frame[name].cast(nw.Decimal(_MAX_DECIMAL_DIGITS, 0)))
        elif dtype == nw.Object:
            raise FoldwiseError(
                f"Column {name!r} holds Python objects. Convert it to numbers or text, or drop it."
            )
    return (frame.with_columns(conversions) if conversions else frame).to_arrow()


def _pandas_to_arrow(frame: Any) -> pa.Table:
    frame = frame.set_axis(list(map(str, frame.columns)), axis="columns")
    if frame.columns.has_duplicates:
        raise FoldwiseError(
            f"Several columns are named {frame.columns[frame.columns.duplicated()][0]!r} as text."
        )
    for name in frame.columns:
        column = frame[name]
        if hasattr(column, "sparse"):
            frame[name] = column.sparse.to_dense()
        elif hasattr(column, "cat") and not _is_storable(column.cat.categories):
            frame[name] = column.cat.rename_categories(str)
        elif column.dtype.kind == "O" and not _is_storable(column):
            frame[name] = column.astype("string")
    return pa.Table.from_pandas(frame, preserve_index=False)


def _is_storable(values: Any) -> bool:
    """Arrow has no type for a mix of numbers and text, and the intervals of `pandas.cut` serve as labels."""
    try:
        return not values.dtype.name.startswith("interval") and pa.array(values, from_pandas=True) is not None
    except pa.ArrowException, OverflowError:
        return False
