"""Finding the rows whose numbers add up other rows, whatever their labels say."""

import re

import numpy as np

from epochal.tables.columns import Array, Column, Scalars
from epochal.tables.numbers import likeliest_numbers
from epochal.tables.values import LARGEST

_MOST_COLUMNS, _HEAD_ROWS = 8, 2_000
_FEWEST_TERMS = 3
_ROUNDING = 1e-4  # of a sum whose terms are shown rounded
_ROUGHLY, _FEWEST_ROUGH_TERMS = 0.25, 20  # for a total that was typed in, or is out of date
_WORD = re.compile(r"(?:grand )?totals?:?|sum:?|summe:?|gesamt:?", re.IGNORECASE)


def find_totals(columns: list[Column], rows: Array, is_sparse: Array) -> Array:
    """Which of `rows` are totals or subtotals. `is_sparse` marks those with unusual gaps."""
    is_total = np.zeros(len(rows), bool)
    is_total[-1] = len(rows) > 2 and _is_labelled(columns, rows)
    if len(rows) <= _FEWEST_TERMS:
        return is_total
    numeric = [column for column in columns[:-200:-1] if _holds_numbers(column, rows)][
        :_MOST_COLUMNS
    ]
    if not numeric:
        return is_total
    if len(rows) > 2 * _HEAD_ROWS:  # a long table is read whole only if its ends give cause
        ends = _numbers(numeric, np.r_[rows[:_HEAD_ROWS], rows[-1]])
        is_large = np.abs(ends[[0, -1]]) > 0.5 * np.abs(np.nansum(ends[1:-1], axis=0))
        is_unusual = np.abs(ends[[0, -1]]) > np.nan_to_num(np.abs(ends[1:-1])).max(axis=0)
        if (
            not (is_large & is_unusual).any()
            and not _subtotals(ends[:-1], is_sparse[:_HEAD_ROWS]).any()
        ):
            return is_total
    numbers = _numbers(numeric, rows)
    is_total |= _subtotals(numbers, is_sparse)
    for end in (len(rows) - 1, 0):
        terms = ~is_total
        terms[end] = False
        is_total[end] |= _is_grand_total(numbers[end], numbers[terms], bool(is_sparse[end]))
    return is_total


def _holds_numbers(column: Column, rows: Array) -> bool:
    if not isinstance(column, Scalars):
        return False
    text = column.text
    return text is None or any(
        re.fullmatch(r"\D{0,4}\d[\d.,' ]*\D{0,5}", text[int(row)] or "") for row in rows[1:3]
    )


def _numbers(columns: list[Column], rows: Array) -> Array:
    """[row, column], with NaN for what is no number."""
    parts = [column.take(rows) for column in columns if isinstance(column, Scalars)]
    read = [
        part.numbers() if part.text is None else likeliest_numbers(part.text).to_numpy()
        for part in parts
    ]
    numbers = np.array(read, np.float64).T
    return np.where(np.abs(numbers) <= LARGEST, numbers, np.nan)


def _subtotals(numbers: Array, is_sparse: Array) -> Array:
    """Rows that add up those since the last such row. One alone could be chance."""
    found, start = np.zeros(len(numbers), bool), 0
    while start < len(numbers):
        block = numbers[start : start + _HEAD_ROWS]
        filled = np.nan_to_num(block)
        sums = np.cumsum(filled, axis=0) - filled
        terms = np.cumsum(filled != 0, axis=0) - (filled != 0)
        # After the first two, a group may be of any size.
        matches = _are_equal(block, sums) & (terms >= (1 if found.sum() > 1 else 2))
        is_whole = ~(np.abs(block - sums) > _ROUGHLY * np.abs(sums)).any(axis=1)
        evidence = matches.sum(axis=1) + is_sparse[start : start + _HEAD_ROWS]
        is_long = (matches & (terms > _FEWEST_TERMS)).any(axis=1)
        is_sum = (evidence >= 2) & (is_whole | is_long)
        is_sum |= (matches & (terms >= 2 * _FEWEST_TERMS) & (np.abs(block) >= 100)).any(axis=1)
        if not is_sum.any():
            break
        start += int(is_sum.argmax()) + 1
        found[start - 1] = True
    # Subtotals close every group, so they reach the end of the table but for a grand total.
    is_closed = start >= len(numbers) - 1 or len(numbers) == _HEAD_ROWS
    return found if found.sum() > 1 and is_closed else np.zeros(len(numbers), bool)


def _is_grand_total(row: Array, others: Array, is_sparse: bool) -> bool:
    sums, terms = np.nansum(others, axis=0), np.count_nonzero(np.nan_to_num(others), axis=0)
    largest = np.nan_to_num(np.abs(others)).max(axis=0, initial=0)
    matches = _are_equal(row, sums) & (terms >= _FEWEST_TERMS) & (np.abs(row) > largest)
    if matches.sum() + is_sparse >= 2 or (matches & (np.abs(row) > 3 * largest)).any():
        return True
    is_near = np.abs(row - sums) <= _ROUGHLY * np.abs(sums)
    return is_sparse and bool(
        (is_near & (terms >= _FEWEST_ROUGH_TERMS) & (np.abs(row) > 5 * largest)).any()
    )


def _are_equal(numbers: Array, sums: Array) -> Array:
    return np.asarray((np.abs(numbers - sums) <= _ROUNDING * np.abs(sums)) & (sums != 0))


def _is_labelled(columns: list[Column], rows: Array) -> bool:
    """Whether the last row begins with a word for a total that its column has nowhere else."""
    for column in columns:
        if not isinstance(column, Scalars) or column.text is None:
            continue
        if word := column.text[int(rows[-1])]:
            return bool(_WORD.fullmatch(word)) and (column.text == word).sum() == 1
    return False
