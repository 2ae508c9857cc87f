"""Columns from Python values (JSON, workbook cells) and from NumPy arrays."""

import math
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import date
from itertools import chain
from types import NoneType
from typing import Any

import numpy as np
import orjson
import polars as pl

from epochal.limits import Limits
from epochal.problems import Problem
from epochal.tables.columns import NO_KEY, Array, Arrays, Column, Keyed, Scalars
from epochal.tables.spelling import PADDING, quote

_PLAIN_TYPES = {int, float, NoneType}
_MAX_AXES = 8
MOST_CODES = 20  # a column with more distinct numbers holds amounts
_INDEX = re.compile(r"0|[1-9][0-9]{0,9}")
_FIRST_INEXACT = np.array(2.0**53)
# Networks compute in float32, in which anything larger is infinite.
LARGEST = float(np.finfo(np.float32).max)


def from_values(name: str, values: Sequence[Any], limits: Limits) -> Column:
    """Build a column from what its cells are. Text is left as text, to be typed later."""
    if (numbers := plain_numbers(values)) is not None:
        return Scalars(name, "number", numbers)
    kinds = set(map(type, values)) - {NoneType}
    if (list in kinds or dict in kinds) and _are_mostly_nested(values):
        values = [None if value != value else value for value in values]  # NaN for a whole cell
        try:
            column = from_nested(name, values, limits)
            if not _are_tags(column, values):
                return column
        except Problem as problem:
            if problem.code != "unreadable_value" or not _holds_text(values):
                raise
    cells = [value.strip(PADDING) if type(value) is str else as_text(value) for value in values]
    try:
        text = pl.Series([cell or None for cell in cells], dtype=pl.String)
    except UnicodeError as error:
        raise _not_unicode(name) from error
    native = None
    if {float, str} <= kinds:
        native = np.array([value if type(value) is float else np.nan for value in values])
    return Scalars(name, "text", native, text, quoted=kinds == {str})


def plain_numbers(values: Sequence[Any]) -> Array | None:
    """The cells as floats, if all are numbers or null.

    Long ids and infinities are not: they go the way of text, which keeps every digit.
    """
    if not _PLAIN_TYPES.issuperset(map(type, values)):
        return None
    try:
        numbers = np.array(values, np.float64)
    except OverflowError:
        return None
    return None if np.count_nonzero(np.abs(numbers) >= _FIRST_INEXACT) else numbers


def as_text(value: Any) -> str:
    match value:
        case None:
            return ""
        case bool():
            return "true" if value else "false"
        case float():
            return "" if math.isnan(value) else repr(value).removesuffix(".0")
        case date():
            return value.isoformat().removesuffix("T00:00:00")
        case list() | dict():
            try:
                return orjson.dumps(value, default=str).decode()
            except TypeError:  # nested too deeply, or a number of over 64 bits
                return "[...]"
    return str(value).strip(PADDING)


def _are_mostly_nested(values: Sequence[Any]) -> bool:
    """Whether a single value would be the odd one out here, and not a list or an object."""
    nested = [type(value) in (list, dict) for value in values if value and value == value]
    return not nested or 2 * sum(nested) + nested[0] > len(nested)


def _holds_text(values: Sequence[Any]) -> bool:
    """Whether these cells are something else than nested numbers, judging by the first."""
    first = next((value for value in values if value), None)
    if isinstance(first, dict):
        return any(isinstance(item, str | list | dict) for item in first.values())
    while isinstance(first, list) and first:
        first = first[0]
    return isinstance(first, str | dict)


def _are_tags(column: Column, values: Sequence[Any]) -> bool:
    """Strings of digits are labels in a list too. Mostly different fractions are numbers."""
    if not isinstance(column, Arrays) or column.coerced_row is None:
        return False
    members = list(chain.from_iterable(filter(None, values)))
    if set(map(type, members)) != {str}:
        return False
    distinct = set(members)
    are_varied = len(distinct) > max(MOST_CODES, len(members) / 2)
    return not (are_varied and any("." in member for member in distinct))


def from_nested(name: str, values: Sequence[Any], limits: Limits) -> Column:
    """Lists or objects of numbers, which may be in quotes."""
    first = next(value for value in values if isinstance(value, list | dict))
    for row, value in enumerate(values):
        if value is not None and type(value) is not type(first):
            raise unreadable(name, row, value, f"like other rows' {quote(first)}")
    column = (_arrays if isinstance(first, list) else _keyed)(name, values, limits)
    if isinstance(column, Scalars):
        return column
    cells = [value.values() if isinstance(value, dict) else value or () for value in values]
    if not _needs_coercion(chain.from_iterable(cells)):
        return column
    return replace(column, coerced_row=list(map(_needs_coercion, cells)).index(True))


def _needs_coercion(members: Iterable[Any]) -> bool:
    return not {bool, str}.isdisjoint(map(type, members))


def unreadable(name: str, row: int, value: object, wanted: str) -> Problem:
    detail = f"Row {row + 1}, column {quote(name)}: {quote(value)} is not {wanted}."
    return Problem("unreadable_value", detail, row=row + 1, column=name)


class UnreadableCells(Problem):
    """It reads as the refusal of the first, and knows of the others in its column."""

    def __init__(self, name: str, rows: Array, text: pl.Series, wanted: str) -> None:
        """`text` has the cells of `rows`."""
        self.rows, self._text, self._wanted = rows, text, wanted
        first = unreadable(name, int(rows[0]), text[0], wanted)
        super().__init__(first.code, first.detail, row=first.row, column=name)

    def each(self) -> Iterator[Problem]:
        for row, cell in zip(self.rows.tolist(), self._text, strict=True):
            yield unreadable(str(self.column), row, cell, self._wanted)


def _numbers(values: list[Any]) -> Array | None:
    """Return nested lists as floats, or None if they are ragged or hold anything else."""
    try:
        array = np.array(values, np.float64)  # takes null for NaN, and numbers in quotes
    except ValueError, TypeError, OverflowError, RuntimeError:
        return None
    return None if array.ndim > _MAX_AXES or _out_of_range(array) else array


def _out_of_range(array: Array) -> bool:
    if array.dtype.kind != "f" or not array.size:
        return False
    low, high = np.fmin.reduce(array, axis=None), np.fmax.reduce(array, axis=None)
    return float(low) < -LARGEST or float(high) > LARGEST


def _arrays(name: str, values: Sequence[Any], limits: Limits) -> Column:
    lengths = np.array([len(value or ()) for value in values])
    if not lengths.any():  # as an array each is a gap, but as tags only a null is
        text = pl.Series([None if value is None else "[]" for value in values], dtype=pl.String)
        return Scalars(name, "number", np.full(len(values), np.nan), text)
    steps = _numbers(list(chain.from_iterable(value or () for value in values)))
    if steps is not None and steps.size:
        return from_steps(name, steps, lengths, limits)
    step_shape = None
    for row, value in enumerate(values):
        array = _numbers(value) if value else None
        if value and (array is None or not array.size):
            raise unreadable(name, row, value, "a regular array of finite numbers")
        if array is not None:
            step_shape = array.shape[1:] if step_shape is None else step_shape
            if array.shape[1:] != step_shape:
                raise unreadable(name, row, value, f"of shape {['n', *step_shape]}, as others are")
    raise AssertionError("arrays that do not stack have a row at fault")


def from_steps(name: str, steps: Array, lengths: Array, limits: Limits) -> Arrays:
    """Build a column from all rows' steps end to end: of one shape, if the lengths allow."""
    present = lengths > 0
    longest = int(lengths.max())
    limits.check_sequence(longest, name)
    if (lengths[present] != longest).any():
        return Arrays(name, steps, lengths)
    stacked = steps.reshape(-1, longest, *steps.shape[1:])
    if present.all():
        return Arrays(name, stacked)
    limits.check_unpacked(8 * len(lengths) * stacked[0].size, f"Column {quote(name)}")
    filled = np.full((len(lengths), *stacked.shape[1:]), np.nan)
    filled[present] = stacked
    return Arrays(name, filled)


def _keyed(name: str, values: Sequence[Any], limits: Limits) -> Keyed:
    cells = [value or {} for value in values]
    all_keys = list(chain.from_iterable(cells))
    keys = {key: at for at, key in enumerate(_key_order(cells, all_keys) or [NO_KEY])}
    limits.check_keys(len(keys), name)
    limits.check_unpacked(8 * len(values) * len(keys), f"Column {quote(name)}")
    numbers = _numbers(list(chain.from_iterable(cell.values() for cell in cells)))
    if numbers is None or numbers.ndim != 1:
        for row, cell in enumerate(cells):
            if (members := _numbers(list(cell.values()))) is None or members.ndim != 1:
                raise unreadable(name, row, cell, "an object of finite numbers")
    assert numbers is not None
    matrix = np.zeros((len(values), len(keys)))
    rows = np.repeat(np.arange(len(values)), list(map(len, cells)))
    matrix[rows, np.fromiter(map(keys.__getitem__, all_keys), np.intp)] = numbers
    # An object of nothing but nulls is as missing as a null.
    known = np.bincount(rows, ~np.isnan(numbers), len(values))
    matrix[(known == 0) & np.array([value != {} for value in values])] = np.nan
    return Keyed(name, matrix, list(keys))


def _key_order(cells: list[dict[str, Any]], all_keys: list[str]) -> list[str]:
    """Keys as first seen. As in JavaScript, an object's whole-number keys come first, in order."""
    keys = list(dict.fromkeys(all_keys))
    indices = {key: int(key) for key in keys if _INDEX.fullmatch(key) and int(key) < 2**32 - 1}
    if not indices:
        return keys
    rows = np.repeat(np.arange(len(cells)), list(map(len, cells))).tolist()
    first_rows = dict(zip(reversed(all_keys), reversed(rows), strict=True))
    return sorted(keys, key=lambda key: (first_rows[key], indices.get(key, math.inf)))


def from_array(name: str, array: Array) -> Column:
    """Build a column from an array whose first axis is the rows. Numbers are not copied."""
    kind = array.dtype.kind
    if array.ndim == 2 and array.shape[1] == 1 and kind in "US":
        array = array[:, 0]
    if array.ndim == 1 and kind in "bUSM":
        if kind == "U" and _code_points(array).max(initial=0) > sys.maxunicode:
            raise _not_unicode(name)
        if kind == "S":
            array = np.char.decode(array, "utf-8", "replace")
        cells = np.datetime_as_string(array) if kind == "M" else array
        return from_text(name, pl.Series(cells).cast(pl.String), quoted=kind in "US")
    if kind not in "biuf" or array.ndim > _MAX_AXES or not array[:1].size:
        detail = f"Column {quote(name)} ({array.dtype}, shape {array.shape}) cannot be read."
        raise Problem("unreadable_value", detail + " Save numbers or text.", column=name)
    if _out_of_range(array):
        if array.ndim == 1:
            return from_text(name, pl.Series(array.astype(np.float64)).cast(pl.String), False)
        row = int(np.argwhere(np.abs(array, dtype=np.float64) > LARGEST)[0, 0])
        raise unreadable(name, row, array[row].ravel()[:20].tolist(), "all finite numbers")
    array = array.view(np.uint8) if kind == "b" else array
    return Scalars(name, "number", array) if array.ndim == 1 else Arrays(name, array)


def _code_points(text: Array) -> Array:
    return np.ascontiguousarray(text, text.dtype.newbyteorder("=")).view(np.uint32)


def _not_unicode(name: str) -> Problem:
    detail = f"Column {quote(name)} holds text that is not valid Unicode."
    return Problem("unreadable_value", detail, column=name)


def trimmed(cells: pl.Expr) -> pl.Expr:
    """Text without its padding, and null where nothing else is left."""
    stripped = cells.str.strip_chars(PADDING)
    return pl.when(stripped != "").then(stripped)


def from_text(name: str, text: pl.Series, quoted: bool) -> Scalars:
    return Scalars(name, "text", text=pl.select(trimmed(pl.lit(text))).to_series(), quoted=quoted)
