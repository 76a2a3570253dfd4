"""Headers that span several rows, such as `Before` above `mean` and `sd`."""

from collections.abc import Sequence

from service.ingest.row_sample import Row, RowSample, count_nonempty_cells, is_comment

_MAX_ADJACENT_ROWS = 3


def join_header_rows(rows: Sequence[Row]) -> Row:
    """Return one name for each column, joined from the header `rows`.

    A group's name extends over the empty cells to its right that have names below them.
    """
    names: Row = []
    left = [""] * len(rows)
    for column in zip(*rows, strict=True):
        parts: Row = []
        for level, cell in enumerate(column):
            in_same_group = parts == left[:level] and any(left[level + 1 :]) and any(column[level + 1 :])
            parts.append(cell or (left[level] if in_same_group else ""))
        names.append(" ".join(dict.fromkeys(filter(None, parts))))
        left = parts
    return names


def _count_ambiguous_names(rows: Sequence[Row]) -> int:
    """Return the number of columns to which the header `rows` give an empty or duplicate name."""
    return len(rows[0]) - len(set(join_header_rows(rows)) - {""})


def _count_header_rows_below(sample: RowSample, header_index: int) -> int:
    """Return how many rows below `header_index` have words in numeric or date columns, and no number or date."""
    columns, count = sample.find_value_columns(sample.get_rows_below(header_index)), 0
    for row in sample.rows[header_index + 1 : header_index + 1 + _MAX_ADJACENT_ROWS]:
        if len(row) != sample.column_count or sample.has_values(row):
            break
        # Below a two-row header, pandas writes a row that holds only the index's name.
        names_index = count and row[0] and count_nonempty_cells(row) == 1 and not sample.rows[header_index][0]
        if not names_index and not any(
            sample.get_cell_type(row[column_index]) == "word" for column_index in columns
        ):
            break
        count += 1
    return count


def _count_header_rows_above(sample: RowSample, header_index: int) -> int:
    """Return how many rows above `header_index` could hold the names of column groups."""
    count = 0
    for row in reversed(sample.rows[max(header_index - _MAX_ADJACENT_ROWS, 0) : header_index]):
        if (
            len(row) != sample.column_count
            or not any(row[1:])
            or is_comment(row)
            or not sample.has_only_years(row)
        ):
            break
        count += 1
    return count


def find_header_span(sample: RowSample, header_index: int, n_rows: int | None) -> tuple[int, int]:
    """Return the start and stop indices of the header: `n_rows` rows, or as many as make the names unique.

    `header_index` is the header row with the most names. If those are already unique, no row is added by default.
    """
    rows, start, stop = sample.rows, header_index, header_index + 1
    if (
        len(rows[header_index]) != sample.column_count
        or n_rows == 1
        or not (n_rows or _count_ambiguous_names(rows[start:stop]))
    ):
        return start, stop
    min_start, max_stop = (
        header_index - _count_header_rows_above(sample, header_index),
        stop + _count_header_rows_below(sample, header_index),
    )
    if n_rows:
        start = min(max(max_stop - n_rows, min_start), header_index)
        return start, start + n_rows
    # An unnamed first column is common, and is no evidence that the next row belongs to the header.
    needs_more = _count_ambiguous_names([rows[header_index]]) > (not rows[header_index][0])
    if (
        needs_more
        and _count_ambiguous_names(rows[header_index:max_stop]) < _count_ambiguous_names([rows[header_index]])
    ) or (
        _count_ambiguous_names(rows[min_start:stop]) < _count_ambiguous_names([rows[header_index]])
        and max_stop > stop
        and not sample.is_units_row(rows[stop])
    ):
        stop = max_stop
    return min(
        range(header_index, min_start - 1, -1),
        key=lambda candidate_start: _count_ambiguous_names(rows[candidate_start:stop]),
    ), stop
