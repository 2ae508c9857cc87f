"""The commonest kind of column, bare numbers, read without a query for each column.

Columns are laid end to end in blocks, so a table of thousands of short columns costs no more than
one of a few long ones. Whatever is doubtful is left to `epochal.tables.numbers`.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
import polars as pl

from epochal.tables.columns import Array, Column, Scalars
from epochal.tables.options import PLAIN, Decimal, Notation
from epochal.tables.spelling import MISSING_PATTERN
from epochal.tables.values import LARGEST

_BLOCK_CELLS = 2**18
POINTED = Notation(decimal=".")
_MAY_MARK_THOUSANDS = r"^[-+]?[1-9]\d{0,2}\.\d{3}$"
# A leading zero marks a code, and so do more digits than a float can hold.
CODE = r"^(?:0\d+|\d{16,})$"


def guess_plain(columns: list[Scalars], decimal: Decimal | None) -> dict[str, Scalars]:
    """Those of these columns of text that hold bare numbers, in the form in which to store them."""
    found = {}
    for block in _blocks(columns, decimal):
        for at, column in block.plain_columns().items():
            if not block.has_codes[at]:
                is_needless = block.prints_back[at].all() and not column.quoted
                found[column.name] = _without_text(column) if is_needless else column
    return found


def read_plain(columns: Iterable[Column], decimal: Decimal | None) -> dict[str, Scalars]:
    """Those of these columns that are text, and all bare numbers or gaps, as numbers."""
    written = [each for each in columns if isinstance(each, Scalars) and each.values is None]
    blocks = _blocks(written, decimal)
    return {each.name: each for block in blocks for each in block.plain_columns().values()}


def _blocks(columns: list[Scalars], decimal: Decimal | None) -> Iterator[_Block]:
    count = max(1, _BLOCK_CELLS // max(1, len(columns[0]))) if columns else 1
    for start in range(0, len(columns), count):
        yield _Block(columns[start : start + count], decimal)


def _without_text(column: Scalars) -> Scalars:
    """Small whole numbers are kept in two bytes."""
    numbers = column.numbers()
    if np.abs(numbers).max() < 2**15 and ((whole := numbers.astype(np.int16)) == numbers).all():
        numbers = whole
    return replace(column, values=numbers, text=None)


class _Block:
    """Equally long columns of text. Its arrays are [columns] or [columns, rows]."""

    def __init__(self, columns: list[Scalars], decimal: Decimal | None) -> None:
        self._columns, self._decimal = columns, decimal
        self._cells = pl.concat([column.text for column in columns if column.text is not None])
        self._parsed = self._cells.cast(pl.Float64, strict=False)
        self._numbers = self._grid(self._parsed)

    def plain_columns(self) -> dict[int, Scalars]:
        """The columns that have only one reading, by their places."""
        is_number = np.abs(self._numbers) <= LARGEST
        is_other = ~is_number & self._grid(self._cells.is_not_null())
        is_plain = np.ones(len(self._columns), bool)
        # The first such cell rules out most columns of labels.
        for among in (np.arange(is_other.shape[1]) == is_other.argmax(axis=1)[:, None], True):
            suspects = is_other & among & is_plain[:, None]
            is_plain &= (self._matching(MISSING_PATTERN, suspects) == suspects).all(axis=1)
        if not is_plain.any():
            return {}
        points = self._grid(self._cells.str.find(".", literal=True).cast(pl.Int32).fill_null(-1))
        is_pointed = is_number & (points >= 0)
        has_points = np.asarray(is_pointed.any(axis=1))
        if self._decimal == ",":
            is_plain &= ~has_points
        else:
            lengths = self._grid(self._cells.str.len_bytes().fill_null(0))
            has_three_places = (~is_pointed | (points + 4 == lengths)).all(axis=1, keepdims=True)
            may_group = self._matching(_MAY_MARK_THOUSANDS, is_pointed & has_three_places)
            is_plain &= ~has_points | (is_pointed & ~may_group).any(axis=1)
        return {
            at: replace(
                self._columns[at],
                type="number",
                values=self._numbers[at],
                notation=POINTED if has_points[at] else PLAIN,
            )
            for at in np.flatnonzero(is_plain).tolist()
        }

    @cached_property
    def prints_back(self) -> Array:
        """Which cells are written as their numbers would be, with or without a final '.0'."""
        printed = self._parsed.fill_nan(None).cast(pl.String)
        is_same = printed.eq_missing(self._cells)
        if not is_same.all():
            is_same |= printed.str.strip_suffix(".0").eq_missing(self._cells)
        return self._grid(is_same)

    @cached_property
    def has_codes(self) -> Array:
        suspects = ~self.prints_back | (self._numbers >= 1e15)
        return np.asarray(self._matching(CODE, suspects).any(axis=1))

    def _matching(self, pattern: str, among: Array) -> Array:
        """Which cells match a pattern. Only those `among` are asked."""
        matches = np.zeros(among.shape, bool)
        if among.any():
            asked = self._cells.filter(pl.Series(among.ravel()))
            matches[among] = asked.str.contains(pattern).to_numpy()
        return matches

    def _grid(self, cells: pl.Series) -> Array:
        return cells.to_numpy().reshape(len(self._columns), -1)
