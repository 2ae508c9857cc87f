"""Finding the table on a page: titles above it, units below its header, totals at its end."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from statistics import median_low
from unicodedata import normalize

import numpy as np

from epochal.problems import Notice, Problem
from epochal.tables.columns import Array, Column, Scalars
from epochal.tables.spelling import MISSING_VALUES, PADDING, quote

TOP_ROWS = 100
_NUMBER = re.compile(r"[-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d+)?")
_TOTAL = re.compile(r"(?:grand )?totals?:?|sum:?|summe:?|gesamt:?", re.IGNORECASE)


@dataclass(frozen=True)
class Header:
    skipped_rows: int  # above the table
    first_data_row: int
    names: list[str]  # '' for a column without one


def find_header(top: list[list[str]]) -> Header:
    """Find the header among a page's first rows: the first row that is not a title or a note."""
    top = [[normalize("NFC", cell.strip(PADDING)) for cell in row] for row in top]
    filled = [sum(map(bool, row)) for row in top]
    if not any(filled):
        raise no_rows()
    counts = [count for count in filled if count]
    usual = median_low(counts[len(counts) // 2 :])  # the later rows are surely the table's own
    blanks = [at for at, count in enumerate(filled[:20]) if not count]

    def is_above_table(at: int) -> bool:
        if not filled[at]:
            return True
        below = next(filter(any, top[at + 1 :]), [])
        if filled[at] == 1 and len(below) > 2 and all(below):  # however sparse the rows are
            return True
        if filled[at] + (not top[at][0]) >= usual:  # an index column has no name
            return False
        return filled[at] <= max(1, usual / 2) or any(
            blank > at and max(filled[at:blank]) < usual for blank in blanks
        )

    at = next(at for at in range(len(top)) if not is_above_table(at))
    if at and filled[at - 1] and all(map(_NUMBER.fullmatch, top[at])):
        at -= 1  # what looked like a title is all the header there is
    elif _is_data(top[at]):
        return Header(at, at, [""] * len(top[at]))
    names = top[at]
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            places = [str(place + 1) for place, other in enumerate(names) if other == name]
            raise Problem(
                "duplicate_column",
                f"Columns {' and '.join(places[:2])} are both named {quote(name)}. The header must "
                "be one row that gives each column its own name.",
                column=name,
            )
    return Header(at, at + 1, names)


def _is_data(row: list[str]) -> bool:
    """Whether a first row is mostly numbers that do not run in order, as years or channels do."""
    numbers = [float(cell.replace(",", ".")) for cell in row if _NUMBER.fullmatch(cell)]
    if len(numbers) <= sum(map(bool, row)) / 2:
        return False
    steps = {np.sign(after - before) for before, after in pairwise(numbers)}
    is_series = len(numbers) >= 5 or all(number.is_integer() for number in numbers)
    return not (is_series and steps in ({1}, {-1}))


def no_rows() -> Problem:
    return Problem("no_rows", "The data is empty: it has no rows of values.")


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
) -> tuple[list[Column], list[Notice]]:
    """Drop what is on the page but is not data.

    In prediction, `is_asked` marks the rows that may expect an answer though they are empty.
    """
    filled = {column.name: _filled(column) for column in columns}
    columns = [
        column for column in columns if column.name in header.names or filled[column.name].any()
    ]
    is_filled = np.any(list(filled.values()), axis=0)
    rows = np.flatnonzero(is_filled)
    if not len(rows):
        raise no_rows()
    warnings = []
    if header.first_data_row == header.skipped_rows:
        detail = "The first row holds values, so the columns are named column_1, column_2, ..."
        warnings.append(Notice(code="no_header", detail=detail))
    if len(rows) > 2 and _is_units_row(columns, rows):
        detail = "The row below the header holds units and no values, and was left out."
        warnings.append(Notice(code="row_left_out", detail=detail))
        rows = rows[1:]
    if len(rows) > 2 and _is_totals_row(columns, int(rows[-1])):
        detail = "The last row holds totals, and was left out."
        warnings.append(Notice(code="row_left_out", detail=detail))
        rows = rows[:-1]
    if is_asked is not None:
        empty = np.flatnonzero(is_asked & ~is_filled)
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
    return columns, warnings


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
        if all(map(_NUMBER.fullmatch, below)):
            over_numbers.append(first.casefold())
    return len(over_numbers) > 1 and not MISSING_VALUES.issuperset(over_numbers)


def _is_totals_row(columns: list[Column], last: int) -> bool:
    """Whether the last row begins with a word for a total that its column has nowhere else."""
    column = next(column for column in columns if _cell(column, last))
    word = _cell(column, last)
    if not _TOTAL.fullmatch(word):
        return False
    assert isinstance(column, Scalars)
    assert column.text is not None
    return (column.text == word).sum() == 1
