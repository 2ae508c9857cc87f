"""Finding the header among a page's first rows. A header differs in kind from what is under it."""

import re
from collections import Counter
from dataclasses import dataclass, field
from itertools import pairwise, zip_longest
from statistics import median_low
from typing import Literal
from unicodedata import normalize

from epochal.problems import Notice, Problem
from epochal.tables.numbers import number_in
from epochal.tables.spelling import MISSING_VALUES, PADDING, quote

TOP_ROWS = 100
_ROWS_TO_COMPARE, _COLUMNS_TO_COMPARE = 30, 100
# Numbers with their signs and units, dates and times.
_VALUE = re.compile(r"[-+(]?\W{0,2}\d[\d.,:/' T+Z-]*(?:e[-+]?\d+)? ?\W{0,2}", re.IGNORECASE)
_DATE = re.compile(r"\d{1,4}([-/.])\d\d?\1\d{2,4}.*")

Row = list[str]


@dataclass(frozen=True)
class Header:
    skipped_rows: int  # above the table
    first_data_row: int
    names: list[str]  # '' for a column without one
    warnings: list[Notice] = field(default_factory=list)


def rows_to_look_at(stated: int | Literal["none"] | None) -> int:
    return TOP_ROWS + (stated if isinstance(stated, int) else 0)


def find_header(top: list[Row], stated: int | Literal["none"] | None) -> Header:
    """`stated` is the user's option `header`."""
    top = [[normalize("NFC", cell.strip(PADDING)) for cell in row] for row in top]
    if not any(map(any, top)):
        raise no_rows()
    if stated == "none":
        return Header(0, 0, [""] * len(next(filter(any, top))))
    if stated is not None:
        if stated > len(top) or not any(top[stated - 1]):
            detail = f"Row {stated} is empty, so it cannot be the header."
            raise Problem("invalid_option", detail, field="header")
        return _named(stated - 1, stated, top[stated - 1], [])

    at = _first_table_row(top)
    if (
        _is_data(top[at], top[at + 1 :])
        and at
        and _filled(top[at - 1]) >= min(2, len(top[at - 1]) or 2)
    ):
        at -= 1  # what looked like a title is all the header there is
    elif at and _filled(top[at - 1]) > 1 and (_has_repeats(top[at]) or _spans(top[at - 1])):
        at -= 1  # the upper of two header rows
    warnings = _titles_notice(top[:at])
    row, below = top[at], top[at + 1 :]
    if _is_data(row, below):
        detail = (
            f"Row {at + 1} holds values, so the columns are named column_1, column_2, ... If it "
            f"is the header, say `header={at + 1}`."
        )
        return Header(at, at, [""] * len(row), [*warnings, Notice(code="no_header", detail=detail)])
    if len(below) > 1 and heads_values(below[0], below[1:]) and _groups(row, below[0]):
        detail = f"Rows {at + 1} and {at + 2} together name the columns. `header` names one row."
        warnings.append(Notice(code="header_joined", detail=detail))
        return _named(at, at + 2, _joined(row, below[0]), warnings)
    return _named(at, at + 1, row, warnings)


def _first_table_row(top: list[Row]) -> int:
    """The first row that is not a title or a note."""
    filled = list(map(_filled, top))
    counts = [count for count in filled if count]
    usual = median_low(counts[len(counts) // 2 :])  # the later rows are surely the table's own
    blanks = [at for at, count in enumerate(filled[:20]) if not count]

    def is_above_table(at: int) -> bool:
        if not filled[at]:
            return True
        below, *further = [row for row in top[at + 1 :] if any(row)] or [[]]
        if filled[at] == 1 and len(below) > 2 and all(below):  # however sparse the rows are
            return True
        if at + 1 in blanks and _filled(below) >= usual and heads_values(below, further):
            return True  # a full header follows, set apart from this row
        if filled[at] + (not top[at][0]) >= usual:  # an index column has no name
            return False
        return filled[at] <= max(1, usual / 2) or any(
            blank > at and max(filled[at:blank]) < usual for blank in blanks
        )

    return next(at for at in range(len(top)) if not is_above_table(at))


def _filled(row: Row) -> int:
    return sum(map(bool, row))


def _kind(cell: str) -> str | None:
    if cell.lower() in MISSING_VALUES:
        return None
    return "date" if _DATE.fullmatch(cell) else "number" if _VALUE.fullmatch(cell) else "text"


def _columns(row: Row, below: list[Row]) -> list[tuple[str, list[str], str | None]]:
    """Each of the row's cells, with the cells under it and their usual kind."""
    columns = []
    for at, cell in enumerate(row[:_COLUMNS_TO_COMPARE]):
        under = [each[at] for each in below[:_ROWS_TO_COMPARE] if at < len(each) and each[at]]
        kinds = Counter(filter(None, map(_kind, under))).most_common(1)
        if _kind(cell):
            columns.append((cell, under, kinds[0][0] if kinds else None))
    return columns


def heads_values(row: Row, below: list[Row]) -> bool:
    """Whether the row is all words, and has them over each column of numbers or dates."""
    columns = _columns(row, below)
    has_values = any(kind in ("number", "date") for _, _, kind in columns)
    return has_values and all(_kind(cell) == "text" for cell, _, _ in columns)


def _is_data(row: Row, below: list[Row]) -> bool:
    columns = _columns(row, below)
    if any(kind in ("number", "date") and _kind(cell) != kind for cell, _, kind in columns):
        return False
    words = [(cell, under) for cell, under, _ in columns if _kind(cell) == "text"]
    recurring = sum(cell in under for cell, under in words)
    values = [(cell, under) for cell, under, _ in columns if _kind(cell) != "text"]
    if not values:  # a header may be repeated on each page, but labels recur in other company
        others = [each for each in below if each != row]
        return 2 * sum(cell in under for cell, under, _ in _columns(row, others)) > len(words) > 1
    if any(kind == "text" and _kind(cell) != "text" for cell, _, kind in columns):
        return False
    return bool(recurring) or (4 * len(values) >= len(words) and not _name_columns(values))


def _name_columns(values: list[tuple[str, list[str]]]) -> bool:
    """Whether numbers in a first row run in order, as years do, and are unlike those under them."""
    numbers = [number for cell, _ in values if (number := number_in(cell)) is not None]
    steps = {after - before for before, after in pairwise(numbers)}
    if len(numbers) < len(values) or len({step > 0 for step in steps}) > 1 or 0 in steps:
        return False
    if len(numbers) >= 5 and (len(steps) == 1 or not _fit_in(numbers, values)):
        return True
    are_whole = all(cell.isdigit() for cell, _ in values)
    are_years = all(1800 <= number <= 2200 for number in numbers)
    are_places = steps == {1} and numbers[0] in (0, 1)
    return are_whole and (are_years or are_places) and not _fit_in(numbers, values)


def _fit_in(numbers: list[float], values: list[tuple[str, list[str]]]) -> bool:
    """Whether each number is written like those under it, and lies near their range."""
    for number, (cell, cells) in zip(numbers, values, strict=True):
        under = [each for each in map(number_in, cells) if each is not None]
        if not under or (cell.isdigit() and not any(map(str.isdigit, cells))):
            return False
        margin = max(under) - min(under) + 1
        if not min(under) - margin <= number <= max(under) + margin:
            return False
    return True


def _has_repeats(row: Row) -> bool:
    return len(set(filter(None, row))) < _filled(row)


def _spans(row: Row) -> bool:
    """Whether the row's cells are words that each stand over several columns."""
    places = [at for at, cell in enumerate(row) if cell]
    are_words = all(_kind(row[at]) == "text" and not row[at].endswith(":") for at in places)
    return are_words and all(after - at > 1 for at, after in pairwise([*places, len(row)]))


def _groups(upper: Row, lower: Row) -> bool:
    """Whether the upper row names groups of the lower row's columns, and is not over its units."""
    return _filled(upper[1:]) < _filled(lower[1:]) or _has_repeats(upper)


def _joined(upper: Row, lower: Row) -> Row:
    """A merged cell stands only in the first of its columns."""
    names, group = [], ""
    for above, name in zip_longest(upper, lower, fillvalue=""):
        group = above or (group if name else "")
        names.append(name if group == name else f"{group} {name}".strip())
    return names


def _titles_notice(above: list[Row]) -> list[Notice]:
    rows = [number for number, row in enumerate(above, 1) if any(row)]
    if not rows:
        return []
    first = next(filter(None, above[rows[0] - 1]))
    detail = (
        f"Rows above the table are left out ({len(rows)}), from row {rows[0]}: {quote(first)}. "
        "`header` gives the header's row number."
    )
    return [Notice(code="row_left_out", detail=detail)]


def _named(skipped_rows: int, first_data_row: int, row: Row, warnings: list[Notice]) -> Header:
    """A repeated name is numbered, as note_2."""
    names, taken, seen = [], set(row), Counter[str]()
    for place, name in enumerate(row, 1):
        seen[name] += 1
        if name and seen[name] > 1:
            numbered = f"{name}_{seen[name]}"
            while numbered in taken:
                numbered += "_"
            detail = (
                f"Column {place} repeats the name {quote(name)}, and is called {quote(numbered)}."
            )
            warnings = [*warnings, Notice(code="column_renamed", detail=detail, column=numbered)]
            name = numbered
        names.append(name)
    return Header(skipped_rows, first_data_row, names, warnings[:20])


def no_rows() -> Problem:
    return Problem("no_rows", "The data is empty: it has no rows of values.")
