"""Builds a local estimator's input: the server's values, with the column names and dtypes of the user's frame."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import narwhals as nw
import pyarrow as pa
import pyarrow.compute as pc

from foldwise.frames import UserFrame, from_arrow, has_time_zone, select_default_library


@dataclass(frozen=True, eq=False)
class ColumnFormat:
    """The type in which an estimator receives one column."""

    value_type: pa.DataType
    categories: Sequence[Any] | None = None
    """For a categorical column: its categories in order, as the server spells them."""
    is_ordered: bool = False

    @classmethod
    def infer(cls, server_values: pa.ChunkedArray, user_values: pa.ChunkedArray | None) -> Self:
        """Return the format of `user_values`, as far as it can hold `server_values`, which are the same rows."""
        server_type = server_values.type
        if user_values is None:
            return cls(server_type)
        is_categorical = pa.types.is_dictionary(user_values.type)
        user_type = user_values.type.value_type if is_categorical else user_values.type
        value_type = user_type if _can_restore(server_type, user_type) else server_type
        if not is_categorical:
            return cls(value_type)
        if _is_text(user_type) and not _is_text(server_type):  # `types` has overridden the categorical dtype.
            return cls(server_type)
        encoded = user_values.unify_dictionaries().combine_chunks()
        labels = _try_cast(server_values, value_type).to_pylist()
        label_by_code = dict(zip(encoded.indices.to_pylist(), labels, strict=True))
        categories = [
            label_by_code.get(code, unused) for code, unused in enumerate(encoded.dictionary.to_pylist())
        ]
        return cls(
            value_type,
            [label for label in dict.fromkeys(categories) if label is not None],
            encoded.type.ordered,
        )

    def convert_values(self, server_values: pa.ChunkedArray) -> pa.ChunkedArray:
        """Return `server_values` as `value_type`, or unchanged if that type cannot hold them."""
        return _try_cast(server_values, self.value_type)

    def convert(self, server_values: pa.ChunkedArray) -> pa.ChunkedArray | pa.Array:
        """Return `server_values` in this format. Labels that are not among `categories` are appended to them."""
        values = self.convert_values(server_values)
        if self.categories is None or values.type != self.value_type:
            return values
        categories = pa.array(self.categories, self.value_type)
        # Encoding the categories first fixes their order and their codes.
        encoded = pa.concat_arrays([categories, *values.chunks]).dictionary_encode()
        return pa.DictionaryArray.from_arrays(
            encoded.indices[len(categories) :], encoded.dictionary, ordered=self.is_ordered
        )


@dataclass(frozen=True, eq=False)
class FrameFormat:
    """The frame in which an estimator receives its features, in training and for new rows."""

    formats: Mapping[str, ColumnFormat]
    """By the server's name for the column."""
    template: UserFrame | None
    """The user's training frame without its rows. None if the table was a file."""

    @classmethod
    def infer(cls, table: pa.Table, user_frame: UserFrame | None) -> Self:
        """Return the format for the columns of `table`, which is the server's reading of `user_frame`."""
        user_columns = user_frame.get_arrow_columns(table.column_names) if user_frame else {}
        formats = {
            name: ColumnFormat.infer(table[name], user_columns.get(name)) for name in table.column_names
        }
        return cls(formats, user_frame and user_frame.without_rows())

    def build_frame(self, table: pa.Table, source: UserFrame | None) -> Any:
        """Return the features in `table` as a frame, with the pandas index of `source` if both are pandas."""
        converted = pa.table({name: format.convert(table[name]) for name, format in self.formats.items()})
        library = self.template.frame.implementation if self.template else select_default_library()
        frame = from_arrow(converted, library)
        user_names = self.template.find_columns(converted.column_names) if self.template else {}
        dtypes = {
            name: self.template.get_dtype(user_name)
            for name, user_name in user_names.items()
            if self.template
        }
        if library.is_pandas():
            frame = _restore_pandas_dtypes(frame, dtypes).rename(columns=user_names)
            return frame.set_axis(source.native.index) if source and source.is_pandas else frame
        enums = [
            nw.col(name).cast(nw.String).cast(nw.Enum(converted[name].chunk(0).dictionary.to_pylist()))
            for name in user_names
            if library.is_polars() and self.formats[name].is_ordered
        ]
        return nw.from_native(frame, eager_only=True).with_columns(enums).rename(user_names).to_native()


def _restore_pandas_dtypes(frame: Any, user_dtypes: Mapping[str, Any]) -> Any:
    """Return `frame` with the dtypes that Arrow has no type for: `object`, and categories such as intervals."""
    for name, dtype in frame.dtypes.items():
        user_dtype = user_dtypes.get(name, dtype)
        if dtype.name == "category":
            by_text = {str(category): category for category in user_dtype.categories}
            frame[name] = frame[name].cat.rename_categories(by_text)
        elif dtype.kind == "O" and "object" in (dtype.name, user_dtype.name):
            # SimpleImputer takes NaN for a missing value, but not None.
            frame[name] = frame[name].astype(object).where(frame[name].notna())
    return frame


def _is_text(data_type: pa.DataType) -> bool:
    return bool(pa.types.is_string(data_type) or pa.types.is_large_string(data_type))


def _is_number(data_type: pa.DataType) -> bool:
    return bool(pa.types.is_integer(data_type) or pa.types.is_floating(data_type))


def _can_restore(server_type: pa.DataType, user_type: pa.DataType) -> bool:
    """Return whether a cast from `server_type` to `user_type` keeps the meaning of the values."""
    if pa.types.is_timestamp(server_type):
        return bool(pa.types.is_timestamp(user_type) or pa.types.is_date(user_type))
    if _is_text(server_type):  # The server holds a category of numbers or booleans as text.
        return _is_number(user_type) or pa.types.is_boolean(user_type)
    return _is_number(server_type) and _is_number(user_type)


def _try_cast(values: pa.ChunkedArray, data_type: pa.DataType) -> pa.ChunkedArray:
    """Return `values` as `data_type`, or unchanged if it cannot hold them. Datetimes are local clock times."""
    if has_time_zone(data_type):
        values = pc.assume_timezone(values, data_type.tz, ambiguous="earliest", nonexistent="latest")
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return values.cast(data_type)
    return values
