"""Telling a table's rows from the rest of its page: units, totals, notes and empty rows."""

import re
from collections.abc import Collection

import numpy as np

from epochal.problems import Notice
from epochal.tables.columns import Array, Column, Scalars
from epochal.tables.header import TOP_ROWS, Header, no_rows
from epochal.tables.numbers import number_in
from epochal.tables.spelling import MISSING_VALUES
from epochal.tables.totals import find_totals

_MOST_NAMED = 10
# As in "Source: the registry", "* provisional" and "(40 rows)".
NOTE = re.compile(r"[^\W\d][\w ]*: |[*©†(].*[^\W\d]")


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
    columns: list[Column], header: Header, expected: Collection[str] | None, is_written: Array
) -> tuple[list[Column], Array, list[Notice]]:
    """Drop what is on the page but is not data. Also return each row's number on the page.

    In prediction, with the model's columns `expected`, no row is judged by the rows beside it.
    `is_written` marks those that are no blank line, and may expect an answer though empty.
    """
    filled = {column.name: _filled(column) for column in columns}
    named = {*header.names, *(expected or ())}
    columns = [column for column in columns if column.name in named or filled[column.name].any()]
    cells = np.zeros(len(is_written), np.int32)  # how many each row fills
    for is_filled in filled.values():
        cells += is_filled
    is_lone = expected is not None and len(columns) == 1
    rows, warnings = np.flatnonzero(cells | (is_written & is_lone)), list(header.warnings)
    if not len(rows):
        raise no_rows()

    def leave_out(chosen: Array, what: str) -> Array:
        if len(numbers := rows[chosen] + header.first_data_row + 1):
            listed = ", ".join(map(str, numbers[:_MOST_NAMED]))
            listed += ", ..." * (len(numbers) > _MOST_NAMED)
            detail = f"Left out as {what}: row{'s' * (len(numbers) > 1)} {listed} of the file."
            warnings.append(Notice(code="row_left_out", detail=detail))
        return np.delete(rows, chosen)

    if expected is None:
        if len(rows) > 2 and any(header.names) and _is_units_row(columns, rows):
            rows = leave_out(np.array([0]), "the columns' units")
        rows = leave_out(_find_headers(columns, rows), "repeats of the header")
        rows = leave_out(_find_notes(columns, rows, cells, is_written), "notes below the table")
        gaps = np.zeros(len(cells), np.int32)  # in the columns that are usually filled
        for is_filled in filled.values():
            if np.count_nonzero(is_filled) > 0.6 * len(rows):
                gaps += ~is_filled
        is_total, doubtful = find_totals(columns, rows, gaps[rows])
        if doubtful is not None:
            detail = (
                f"Row {rows[doubtful] + header.first_data_row + 1} of the file is near the sum of "
                "the rows above, and is kept. If it is their total, delete it."
            )
            warnings.append(Notice(code="possible_total", detail=detail))
        rows = leave_out(np.flatnonzero(is_total), "totals, or lines that go with them")
    elif not is_lone:
        empty = np.flatnonzero(is_written & (cells == 0))
        if len(between := empty[(rows[0] < empty) & (empty < rows[-1])]):
            detail = (
                f"Rows of empty cells get no answer: {len(between):,}, the first being row "
                f"{between[0] + 1}. Write NA in such a row to have it answered."
            )
            warnings.append(Notice(code="row_left_out", detail=detail))
    if len(rows) < len(columns[0]):
        columns = [column.take(rows) for column in columns]
    return columns, rows + header.first_data_row + 1, warnings


def _find_headers(columns: list[Column], rows: Array) -> Array:
    """Rows that say every column's name. Among labels alone, or numbers alone, that may be data."""
    found = np.arange(len(rows))
    for column in columns:
        if not len(found) or not isinstance(column, Scalars) or column.text is None:
            return found[:0]
        is_name = (column.text == column.name).fill_null(False).to_numpy()
        found = found[is_name[rows[found]]]
    firsts = ((column.name, _cell(column, int(rows[0]))) for column in columns)
    differs = any(number_in(name) is None and number_in(cell) is not None for name, cell in firsts)
    return found if differs else found[:0]


def _find_notes(columns: list[Column], rows: Array, cells: Array, is_written: Array) -> Array:
    """The last rows, if each is one text in the first column and something sets them apart."""
    first = len(rows)
    while len(columns) > 1 and first > 1 and cells[rows[first - 1]] == 1:
        cell = _cell(columns[0], int(rows[first - 1]))
        is_value = not re.search(r"[^\W\d]", cell) or cell.lower() in MISSING_VALUES
        if is_value and is_written[rows[first - 1]]:
            break
        first -= 1
    spacing = 2 if first > 1 and (np.diff(rows[:first]) > 1).all() else 1
    for at, row in enumerate(rows[first:].tolist(), first):
        is_apart = row - rows[at - 1] > spacing or not is_written[row]
        if is_apart or NOTE.match(_cell(columns[0], row)):
            return np.arange(at, len(rows))
    return np.arange(0)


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
    """Whether the first row is all words, and heads two columns of numbers, as no gap would."""
    over_numbers = []
    for column in columns:
        first, *below = (_cell(column, int(row)) for row in rows[:3])
        if re.search(r"\d\d|^\W?\d", first):
            return False
        if None not in map(number_in, below):
            over_numbers.append((first, column))
    return len(over_numbers) > 1 and any(
        word.casefold() not in MISSING_VALUES
        and all(_cell(column, int(row)) != word for row in rows[1:TOP_ROWS])
        for word, column in over_numbers
    )
