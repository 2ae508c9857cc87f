"""Telling a table's rows from the rest of its page: units, totals, notes and empty rows."""

import re

import numpy as np

from epochal.problems import Notice
from epochal.tables.columns import Array, Column, Scalars
from epochal.tables.header import Header, no_rows
from epochal.tables.numbers import number_in
from epochal.tables.spelling import MISSING_VALUES
from epochal.tables.totals import find_totals

_MOST_NAMED = 10


def name_columns(names: list[str], width: int) -> list[str]:
    """Name the columns that have no name for their place, as column_1."""
    taken = set(names)
    result = []
    for at in range(width):
        name = names[at] if at < len(names) else ""
        if not name:
            name = f"column_{at + 1}"
            while name in taken:
                name += "_"
        result.append(name)
    return result


def tidy(
    columns: list[Column], header: Header, is_asked: Array | None
) -> tuple[list[Column], Array, list[Notice]]:
    """Drop what is on the page but is not data. Also return each row's number on the page.

    In prediction, `is_asked` marks the rows that may expect an answer though they are empty.
    """
    filled = {column.name: _filled(column) for column in columns}
    named = set(header.names)
    columns = [column for column in columns if column.name in named or filled[column.name].any()]
    cells = np.zeros(len(next(iter(filled.values()))), np.int32)  # how many each row fills
    for is_filled in filled.values():
        cells += is_filled
    rows, warnings = np.flatnonzero(cells), list(header.warnings)
    if not len(rows):
        raise no_rows()

    def leave_out(chosen: Array, what: str) -> Array:
        if len(numbers := rows[chosen] + header.first_data_row + 1):
            listed = ", ".join(map(str, numbers[:_MOST_NAMED])) + ", ..." * (
                len(numbers) > _MOST_NAMED
            )
            detail = f"Left out as {what}: row{'s' * (len(numbers) > 1)} {listed} of the file."
            warnings.append(Notice(code="row_left_out", detail=detail))
        return np.delete(rows, chosen)

    if len(rows) > 2 and any(header.names) and _is_units_row(columns, rows):
        rows = leave_out(np.array([0]), "the columns' units")
    rows = leave_out(_find_notes(columns, rows, cells), "notes below the table")
    usually_filled = [
        mask for mask in filled.values() if 0.7 * len(rows) < np.count_nonzero(mask) < len(rows)
    ]
    is_sparse = ~np.all([mask[rows] for mask in usually_filled] or [np.ones(len(rows))], axis=0)
    rows = leave_out(np.flatnonzero(find_totals(columns, rows, is_sparse)), "totals of other rows")
    if is_asked is not None:
        empty = np.flatnonzero(is_asked & (cells == 0))
        if len(columns) == 1:
            rows = np.union1d(rows, empty)
        elif len(between := empty[(rows[0] < empty) & (empty < rows[-1])]):
            detail = (
                f"Rows of empty cells get no answer: {len(between):,}, the first being row "
                f"{between[0] + 1}. Write NA in such a row to have it answered."
            )
            warnings.append(Notice(code="row_left_out", detail=detail))
    if len(rows) < len(columns[0]):
        columns = [column.take(rows) for column in columns]
    return columns, rows + header.first_data_row + 1, warnings


def _find_notes(columns: list[Column], rows: Array, cells: Array) -> Array:
    """The last rows, if each is one text in the first column and an empty row sets them apart."""
    first = len(rows)
    while len(columns) > 1 and first > 1 and cells[rows[first - 1]] == 1:
        cell = _cell(columns[0], int(rows[first - 1]))
        if not re.search(r"[^\W\d]", cell) or cell.lower() in MISSING_VALUES:
            break
        first -= 1
    apart = np.flatnonzero(np.diff(rows[first - 1 :]) > 1)
    return np.arange(first + apart[0] if len(apart) else len(rows), len(rows))


def _filled(column: Column) -> Array:
    if not isinstance(column, Scalars):
        return ~column.gaps()
    if column.text is None:
        return ~np.isnan(column.numbers())
    if not column.text.has_nulls():  # which spares a wide table a query for each column
        return np.ones(len(column), bool)
    return column.text.is_not_null().to_numpy()


def _cell(column: Column, row: int) -> str:
    assert isinstance(column, Scalars)
    if column.text is None:
        return "" if np.isnan(column.numbers()[row]) else str(column.numbers()[row])
    return column.text[row] or ""


def _is_units_row(columns: list[Column], rows: Array) -> bool:
    """Whether the first row has words, and nothing else, over two or more columns of numbers."""
    over_numbers = []
    for column in columns:
        first, *below = (_cell(column, int(row)) for row in rows[:3])
        if re.search(r"\d\d|^\W?\d", first):
            return False
        if None not in map(number_in, below):
            over_numbers.append(first.casefold())
    return len(over_numbers) > 1 and not MISSING_VALUES.issuperset(over_numbers)
