"""Finding the rows whose numbers add up other rows, whatever their labels say."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import product

import numpy as np

from epochal.tables.columns import Array, Column, Scalars
from epochal.tables.numbers import likeliest_numbers
from epochal.tables.values import LARGEST

_MOST_COLUMNS, _HEAD_ROWS = 8, 2_000
_TAIL_ROWS = 6  # a total, and lines such as an average and a source
_FEWEST_TERMS = 3
_SURE = 4  # the highest rank of a subtotal
_ROUNDING = 1e-4  # of a sum whose terms are shown rounded
_ROUGHLY, _FEWEST_ROUGH_TERMS = 0.25, 20  # for a total that was typed in, or is out of date
_WORD = re.compile(r"(?:grand )?totals?:?|sum:?|summe:?|gesamt:?", re.IGNORECASE)


def find_totals(columns: list[Column], rows: Array, gaps: Array) -> tuple[Array, int | None]:
    """Mark which of `rows` are totals or go with them, and give the place of one that may be.

    `gaps` counts each row's empty cells in the columns that are usually filled.
    """
    is_total, is_sparse = np.zeros(len(rows), bool), gaps > 0
    is_total[-1] = len(rows) > 2 and _is_labelled(columns, rows)
    if len(rows) <= _FEWEST_TERMS:
        return is_total, None
    numeric = [column for column in columns[:-200:-1] if _holds_numbers(column, rows)]
    if not (numeric := numeric[:_MOST_COLUMNS]):
        return is_total, None
    is_long = len(rows) > 2 * _HEAD_ROWS
    ends = _numbers(numeric, np.r_[rows[:_HEAD_ROWS], rows[-_TAIL_ROWS:]] if is_long else rows)
    distinct = _unrelated_columns(ends)
    numbers = ends[:, distinct]
    if is_long:  # it is read whole only if its ends give cause
        sizes = np.nan_to_num(np.abs(numbers))
        outer = np.r_[sizes[:2], sizes[_HEAD_ROWS:]].max(axis=0)
        is_large = outer > 0.5 * np.abs(np.nansum(numbers[2:_HEAD_ROWS], axis=0))
        is_large &= outer > sizes[2:_HEAD_ROWS].max(axis=0)
        if not (is_large.any() or any(_runs_of_groups(numbers[:_HEAD_ROWS], is_sparse))):
            return is_total, None
        numbers = _numbers([numeric[at] for at in distinct], rows)

    for subtotals, end in _runs_of_groups(numbers, is_sparse):
        # Groups reach the end of the table, but for a grand total and the lines below that.
        rest = numbers[end:][~np.isnan(numbers[end:]).all(axis=1)]
        grand_total = np.nansum(numbers[subtotals], axis=0)
        if len(rest) <= 1 or (len(rest) <= _TAIL_ROWS and _are_equal(rest, grand_total).any()):
            is_total[subtotals] = True
            break
    is_total |= _footer(numbers, is_sparse, is_total)
    others = numbers[1:][~is_total[1:]]
    is_total[0] |= _are_grand_totals(numbers[:1], others, is_sparse[:1])[0]

    last = len(rows) - 1 - int(np.isnan(numbers[::-1]).all(axis=1).argmin())
    if _is_labelled(columns, rows[: last + 1]):
        is_total[last:] = True
    if is_total[last] or not is_sparse[last]:
        return is_total, None
    if not _is_near_sum(numbers[last], numbers[:last][~is_total[:last]]):
        return is_total, None
    # A large order may lack its note, but a total lacks most of what describes a row.
    if gaps[last] < 2 or gaps[last] < (len(columns) - len(numeric)) / 2:
        return is_total, last
    is_total[last:] = True
    return is_total, None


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


def _unrelated_columns(numbers: Array) -> list[int]:
    """Columns in proportion, as a price and its tax are, add up together: they count as one."""
    filled = np.nan_to_num(numbers).T
    shares = filled / np.abs(filled).sum(axis=1, keepdims=True).clip(1e-300)
    return [
        at
        for at, column in enumerate(shares)
        if not np.isclose(shares[:at], column, rtol=0.02, atol=0).all(axis=1).any()
    ]


def _runs_of_groups(numbers: Array, is_sparse: Array) -> Iterator[tuple[list[int], int]]:
    """Groups that follow each other from the top: their subtotals, and where the last one ends.

    Subtotals stand below their groups or above, perhaps after a grand total. One could be chance.
    """
    for is_above, start in product([False, True], [0, 1]):
        subtotals, ranks = list[int](), Counter[int]()
        while start < len(numbers) - 1 and len(subtotals) <= 4 * (ranks[_SURE] + 1):
            block = slice(start, start + _HEAD_ROWS)
            end, rank = _group(numbers[block], is_sparse[block], is_above)
            if not rank:
                break
            subtotals.append(start if is_above else start + end)
            ranks[rank] += 1
            start += end + 1
        if ranks[_SURE] and ranks[_SURE] + ranks[_SURE - 1] > 1:
            yield subtotals, start


def _group(block: Array, is_sparse: Array, is_above: bool) -> tuple[int, int]:
    """The last row of the likeliest group that begins this block, and its rank, or 0 for none.

    A match has rank 1. Several terms add 1, and a second piece of evidence adds 2.
    """
    if is_above:
        totals, parts, is_sparse = block[:1], np.nan_to_num(block[1:]), is_sparse[:1]
    else:
        totals, parts, is_sparse = block[1:], np.nan_to_num(block[:-1]), is_sparse[1 : len(block)]
    sums = np.cumsum(parts, axis=0)
    if not (matches := _are_equal(totals, sums)).any():
        return 0, 0
    # In 1, 2, 4, 8, ... each misses the sum before it by a whole term, which is no rounding.
    smallest = np.minimum.accumulate(np.where(parts == 0, np.inf, np.abs(parts)))
    matches &= np.abs(totals - sums) < 0.9 * smallest
    terms = np.cumsum(parts != 0, axis=0) * matches
    is_whole = ~_is_far(totals, sums).any(axis=1)
    is_backed = matches.sum(axis=1) + is_sparse >= 2
    is_backed |= ((terms >= 2 * _FEWEST_TERMS) & (np.abs(totals) >= 100)).any(axis=1)
    most = terms.max(axis=1)
    ranks = (1 + (most > 1) + 2 * is_backed) * (most > np.where(is_whole, 0, _FEWEST_TERMS))
    end = int(ranks.argmax())
    while is_above and end + 1 < len(parts) and not parts[end + 1].any():
        end += 1  # rows that add nothing
    return end + 1, int(ranks.max())


def _footer(numbers: Array, is_sparse: Array, is_total: Array) -> Array:
    """A grand total among the last rows, with the statistics and lines of words around it."""
    found = np.zeros(len(numbers), bool)
    for end in range(max(_FEWEST_TERMS, len(numbers) - _TAIL_ROWS), len(numbers)):
        tail, body = numbers[end:], numbers[:end][~is_total[:end]]
        totals = _are_grand_totals(tail, body, is_sparse[end:])
        if not totals.any():
            continue
        cells = np.ma.masked_invalid(body)
        low, high, middle = cells.min(0), cells.max(0), np.ma.median(cells, 0)
        statistics = [cells.mean(0), low, high, middle, cells.std(0), cells.count(0)]
        figures = np.ma.stack(statistics)[:, None]
        is_near = np.isclose(tail, figures.astype(float).filled(np.nan), rtol=0.02)
        is_near |= tail == figures.round().filled(0)
        is_statistic = (is_near | np.isnan(tail)).all(axis=2).any(axis=0)
        if totals[0] or (is_statistic[0] and is_near[0, 0].any()):  # an average may come first
            found[end:] = totals | is_statistic
            break
    return found


def _are_grand_totals(rows: Array, others: Array, is_sparse: Array) -> Array:
    sums, terms, largest = _add_up(others)
    matches = _are_equal(rows, sums) & (terms >= _FEWEST_TERMS) & (np.abs(rows) > largest)
    # A few small counts often add up by chance. The rest of the row must then be sums or means.
    is_chance = (np.abs(sums) < 100) & (sums % 1 == 0) & (terms < 10)
    means = sums / np.count_nonzero(~np.isnan(others), axis=0).clip(1)
    is_odd = _is_far(rows, sums) & _is_far(rows, means)
    matches &= (matches & ~is_chance).any(axis=1, keepdims=True) | ~is_odd.any(axis=1)[:, None]
    towers = (matches & (np.abs(rows) > 3 * largest)).any(axis=1)
    return np.asarray(towers | (matches.sum(axis=1) + is_sparse >= 2))


def _is_near_sum(row: Array, others: Array) -> bool:
    sums, terms, largest = _add_up(others)
    is_near = ~_is_far(row, sums)
    return bool((is_near & (terms >= _FEWEST_ROUGH_TERMS) & (np.abs(row) > 5 * largest)).any())


def _add_up(numbers: Array) -> tuple[Array, Array, Array]:
    """Each column's sum, its number of terms, and the size of the largest."""
    filled = np.where(np.isnan(numbers), 0, numbers)
    largest = np.abs(filled).max(axis=0, initial=0)
    return filled.sum(axis=0), np.count_nonzero(filled, axis=0), largest


def _are_equal(numbers: Array, sums: Array) -> Array:
    return np.asarray((np.abs(numbers - sums) <= _ROUNDING * np.abs(sums)) & (sums != 0))


def _is_far(numbers: Array, figures: Array) -> Array:
    """False for a gap."""
    return np.asarray(np.abs(numbers - figures) > _ROUGHLY * np.abs(figures))


def _is_labelled(columns: list[Column], rows: Array) -> bool:
    """Whether the last row begins with a word for a total that its column has nowhere else."""
    for column in columns:
        if not isinstance(column, Scalars) or column.text is None:
            continue
        if word := column.text[int(rows[-1])]:
            return bool(_WORD.fullmatch(word)) and (column.text == word).sum() == 1
    return False
