"""Finding the header among a page's first rows. The first is one, unless it is like the rest."""

import re
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from itertools import pairwise, zip_longest
from statistics import median_low
from typing import Literal, NamedTuple
from unicodedata import normalize

from epochal.problems import Notice, Problem
from epochal.tables.matching import match_columns
from epochal.tables.numbers import number_in
from epochal.tables.spelling import MISSING_VALUES, PADDING, quote

TOP_ROWS = 100
_ROWS_TO_COMPARE, _COLUMNS_TO_COMPARE = 30, 100
_DATE = re.compile(r"\d{1,4}([-/.])\d\d?\1\d{2,4}.*")
_NUMBER = re.compile(r"[-+(]?\W{0,2}(\d[\d.,' ]*?(?:e[-+]?\d+)?)-? ?[^\w+]{0,2}", re.IGNORECASE)
_OTHER_VALUE = re.compile(r"\W{0,3}\d[\d\WTZ]*")  # such as 08:00, 2021/22, 0-14 and 65+
_UNNAMED = re.compile(r"column_\d+_*")

Row = list[str]


@dataclass(frozen=True)
class Header:
    skipped_rows: int  # above the table
    first_data_row: int
    names: list[str]  # '' for a column without one
    warnings: list[Notice] = field(default_factory=list)


def rows_to_look_at(stated: int | Literal["none"] | None) -> int:
    return TOP_ROWS + (stated if isinstance(stated, int) else 0)


def find_header(
    top: list[Row], stated: int | Literal["none"] | None, expected: Collection[str] | None
) -> Header:
    """`stated` is the user's option `header`. In prediction, `expected` are the model's columns."""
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

    known = [name for name in expected or () if not _UNNAMED.fullmatch(name)]
    if known and (at := _row_that_names(known, top)) is not None:
        return _named(at, at + 1, top[at], _titles_notice(top[:at]))
    first = next(at for at, row in enumerate(top) if any(row))
    if names := _indexed_names(*top[first : first + 3]):
        return _named(first, first + 3, names, [_joined_notice(first, 3)])

    at = _first_table_row(top)
    above, row, below = top[at - 1] if at else [], top[at], top[at + 1 :]
    is_data, is_clear = _is_data(row, below)
    if expected and not known and not count_headings(row, below):
        is_data = True  # as it was in training
    if is_data and _filled(above) >= min(2, len(above) or 2):
        return _named(at - 1, at, above, _titles_notice(top[: at - 1]))  # it looked like a title
    warnings = _titles_notice(top[:at])
    if is_data:
        detail = (
            f"Row {at + 1} holds values, so the columns are named column_1, column_2, ... If it "
            f"is the header, say `header={at + 1}`."
        )
        return Header(at, at, [""] * len(row), [*warnings, Notice(code="no_header", detail=detail)])
    is_spread = _filled(above) > 1 and any(above[_filled(above) :])
    if is_spread and (_has_repeats(row) or _spans(above)):
        return _of_two_rows(top, at - 1)
    if below and count_headings(below[0], below[1:]) > 1 and _groups(row, below[0]):
        return _of_two_rows(top, at)
    if not is_clear:
        detail = f"Row {at + 1} is taken for the header. If it holds values, say `header=none`."
        warnings.append(Notice(code="header_guessed", detail=detail))
    return _named(at, at + 1, row, warnings)


def _row_that_names(columns: list[str], top: list[Row]) -> int | None:
    """The fullest row that has all these names: a title may be the name of a lone column."""
    rows = [at for at, row in enumerate(top) if _filled(row) >= len(columns)][:_ROWS_TO_COMPARE]
    rows.sort(key=lambda at: -_filled(top[at]))
    return next(
        (at for at in rows if len(match_columns(columns, set(top[at]))) == len(columns)), None
    )


def _indexed_names(*rows: Row) -> Row | None:
    """Under a header of two levels, pandas gives the names of the index a row of their own."""
    if len(rows) < 3:
        return None
    upper, lower, index = rows
    width = _filled(index)
    if not (0 < width < len(upper) and all(index[:width])) or any(upper[:width]):
        return None
    are_levels = not any(lower[:width]) or (_filled(upper) > 1 and _groups(upper, lower))
    return index[:width] + _joined(upper, lower)[width:] if are_levels else None


def _of_two_rows(top: list[Row], at: int) -> Header:
    """A row that begins with a phrase is a title, if the next names every column without it."""
    upper, lower = top[at : at + 2]
    if " " in upper[0] and all(lower) and not (_has_repeats(upper) or _has_repeats(lower)):
        return _named(at + 1, at + 2, lower, _titles_notice(top[: at + 1]))
    warnings = [*_titles_notice(top[:at]), _joined_notice(at, 2)]
    return _named(at, at + 2, _joined(upper, lower), warnings)


def _joined_notice(at: int, count: int) -> Notice:
    detail = f"Rows {at + 1} to {at + count} together name the columns. `header` names one row."
    return Notice(code="header_joined", detail=detail)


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
        if at + 1 in blanks and _filled(below) >= usual:
            # One word among numbers may be a gap, if this row will do as a header too.
            is_header = count_headings(top[at], further) and top[at][0][-1:] != ":"
            if count_headings(below, further) > bool(is_header):
                return True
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
    if _DATE.fullmatch(cell):
        return "date"
    if _NUMBER.fullmatch(cell):
        return "number"
    return "value" if _OTHER_VALUE.fullmatch(cell) else "text"


class _Cell(NamedTuple):
    text: str
    kind: str
    place: int
    under: list[str]
    usual_kind: str | None  # of the cells under it


def _cells(row: Row, below: list[Row]) -> list[_Cell]:
    below = [each for each in below if each != row]  # a header may be repeated on each page
    cells = []
    for at, text in enumerate(row[:_COLUMNS_TO_COMPARE]):
        if kind := _kind(text):
            under = [each[at] for each in below if at < len(each) and each[at]]
            usual = Counter(filter(None, map(_kind, under[:_ROWS_TO_COMPARE]))).most_common(1)
            cells.append(_Cell(text, kind, at, under, usual[0][0] if usual else None))
    return cells


def count_headings(row: Row, below: list[Row]) -> int:
    """For a row of words alone: how many stand over numbers or dates, and not also among them."""
    if not {"text", None}.issuperset(map(_kind, row[:_COLUMNS_TO_COMPARE])):
        return 0
    over_values = (cell for cell in _cells(row, below) if cell.usual_kind not in ("text", None))
    return sum(cell.text not in cell.under for cell in over_values)


def _is_data(row: Row, below: list[Row]) -> tuple[bool, bool]:
    """Whether a first row holds values and not names, and whether that is beyond doubt."""
    cells = _cells(row, below)
    new = [cell for cell in cells if cell.text not in cell.under]
    if any(cell.usual_kind not in (cell.kind, None) for cell in new):
        return False, True
    values = [cell for cell in cells if cell.kind != "text"]
    strangers = [cell for cell in new if cell.kind == "text"]
    recurring = len(cells) - len(values) - len(strangers)
    if not values:  # a column is often named for one of its labels, but seldom are many
        return recurring > max(2, 3 * len(strangers)), not recurring
    if recurring > len(strangers) or any(cell.kind == "date" for cell in values):
        return True, True
    # A new word means more over a few labels than over names, which are all new.
    weight = sum(1 if len(cell.under) >= 5 * len(set(cell.under)) else 1 / 4 for cell in strangers)
    has_index = not row[0] and all(each[0] for each in below if any(each))
    signs = _signs_of_names(values, below, bool(strangers) or has_index)
    return not signs and weight < len(values) + recurring, signs + bool(strangers) >= 2


def _signs_of_names(values: list[_Cell], below: list[Row], beside_names: bool) -> float:
    """Count the ways in which a row's numbers look like names. What may be chance counts half."""

    def numbers_in(row: Row) -> list[float]:
        written = (row[cell.place] for cell in values if cell.place < len(row))
        return [number for text in written if (number := _number(text)) is not None]

    def sets_apart(holds: Callable[[list[float]], bool], share_of_others: float = 0.1) -> bool:
        return holds(numbers) and sum(map(holds, others)) <= share_of_others * len(others)

    numbers = [number for cell in values if (number := _number(cell.text)) is not None]
    if len(set(numbers)) < len(values) and not _are_years(numbers):
        return 0
    if len(values) == 1 and not beside_names:
        return 0
    others = [each for row in below[:_ROWS_TO_COMPARE] if (each := numbers_in(row))]
    are_whole, are_many = all(map(float.is_integer, numbers)), len(values) >= 5
    may_stand_out = beside_names or (_are_in_order(numbers) and (are_whole or are_many))
    stand_out = may_stand_out and 2 * sum(map(_stands_out, values)) > len(values)
    signs = (sets_apart(_are_years) or sets_apart(_are_steps)) + stand_out * min(1, len(values) / 2)
    is_run = (
        sets_apart(lambda each: each in ([0], [0, 1], [1, 2]))
        or (are_many and sets_apart(_are_in_order))
        or (beside_names and are_whole and sets_apart(lambda each: each == sorted(each), 0.8))
    )
    return signs or is_run / 2


def _number(cell: str) -> float | None:
    """Without its unit."""
    if (number := number_in(cell)) is None and (found := _NUMBER.fullmatch(cell)):
        return number_in(found[1])
    return number


def _are_years(numbers: list[float]) -> bool:
    return bool(numbers) and all(each.is_integer() and 1800 <= each <= 2200 for each in numbers)


def _are_steps(numbers: list[float]) -> bool:
    steps = {round(after - before, 9) for before, after in pairwise(numbers)}
    return len(numbers) > 2 and len(steps) == 1 and 0 not in steps


def _are_in_order(numbers: list[float]) -> bool:
    return sorted(set(numbers)) in (numbers, numbers[::-1])


def _stands_out(cell: _Cell) -> bool:
    """Whether a number is written unlike all those under it, or lies far from their range."""
    number, under = (
        _number(cell.text),
        [each for each in map(_number, cell.under) if each is not None],
    )
    if number is None or not under:
        return True
    if cell.text.isdigit() != any(map(str.isdigit, cell.under)) and number.is_integer():
        return True
    margin = max(under) - min(under) + 1
    return not min(under) - margin <= number <= max(under) + margin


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
