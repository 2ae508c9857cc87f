"""JSON rows as a model's columns."""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import chain
from operator import itemgetter
from typing import Any

from epochal.features.schema import Block, Columns, ColumnSchema, bind
from epochal.limits import Limits
from epochal.problems import Notice, Problem
from epochal.tables.columns import Array, Arrays, Column
from epochal.tables.hints import Hints
from epochal.tables.matching import find_name, require_columns
from epochal.tables.records import with_members
from epochal.tables.spelling import quote
from epochal.tables.values import as_text, from_values, plain_numbers
from gpu_engine import WouldBlock

# What a column costs that is not plain numbers. Labels are looked up; the rest may need parsing.
_EFFORT_OF_LABELS, _EFFORT_OF_PARSING = 1, 16


class RowReader:
    """Reads any rows column by column, but takes plain numbers in one go where it finds them."""

    def __init__(self, schema: list[ColumnSchema]) -> None:
        self._schema = schema
        self._names = [column.name for column in schema]
        numbers = [c.name for c in schema if c.type == "number" and not c.notation.missing]
        self._places = {name: at for at, name in enumerate(numbers)}
        self._others = [column for column in schema if column.name not in self._places]
        self._numbers_of: Callable[[Any], Any] | None = None
        if len(numbers) > 1:
            self._numbers_of = itemgetter(*numbers)
        elif numbers:
            self._numbers_of = lambda row: (row[numbers[0]],)

    def read(
        self,
        rows: list[Any],
        hints: Hints,
        limits: Limits,
        warnings: list[Notice],
        most_effort: float = math.inf,
    ) -> Columns:
        """Raises `WouldBlock` if what is not plain numbers costs too much."""
        if len(self._schema) == 1:
            (only,) = self._schema
            rows = [{only.name: row} if _is_bare(row, only) else row for row in rows]
        numbers = None if hints.options.missing else self._plain_numbers(rows)
        columns: dict[str, Column] = {}
        unread = []
        for wanted in self._schema if numbers is None else self._others:
            if (vectors := _plain_vectors(rows, wanted)) is None:
                unread.append(wanted)
            else:
                columns[wanted.name] = vectors
        if unread:
            if effort(unread) > most_effort:
                raise WouldBlock
            columns |= bind(unread, _columns(rows, unread, self._names, limits), hints, warnings)
        return columns if numbers is None else Block(self._places, numbers, columns)

    def _plain_numbers(self, rows: list[Any]) -> Array | None:
        if self._numbers_of is None:
            return None
        try:
            numbers = plain_numbers(_joined(list(map(self._numbers_of, rows))))
        except KeyError, TypeError:
            return None
        return None if numbers is None else numbers.reshape(len(rows), len(self._places))


def _plain_vectors(rows: list[Any], wanted: ColumnSchema) -> Arrays | None:
    if wanted.shape is None or len(wanted.shape) > 1:
        return None
    cells = [row.get(wanted.name) if type(row) is dict else None for row in rows]
    for cell in cells:
        if type(cell) is not list or len(cell) != wanted.shape[0]:
            return None
    numbers = plain_numbers(_joined(cells))
    return None if numbers is None else Arrays(wanted.name, numbers.reshape(len(rows), -1))


def _joined(parts: list[Any]) -> Sequence[Any]:
    joined: Sequence[Any] = parts[0] if len(parts) == 1 else list(chain.from_iterable(parts))
    return joined


def effort(columns: Iterable[ColumnSchema]) -> int:
    return sum(
        _EFFORT_OF_LABELS if _holds_labels(column) else _EFFORT_OF_PARSING for column in columns
    )


def _holds_labels(column: ColumnSchema) -> bool:
    return column.type in ("category", "boolean")


def names_in(rows: list[Any]) -> Collection[str]:
    """The columns of the first row."""
    return rows[0].keys() if isinstance(rows[0], dict) else ()


def columns_of_rows(
    rows: list[Any], schema: list[ColumnSchema], limits: Limits
) -> dict[str, Column]:
    """The columns as the rows have them, before they are bound."""
    return _columns(rows, schema, [column.name for column in schema], limits)


def _columns(
    rows: list[Any], wanted: list[ColumnSchema], all_names: list[str], limits: Limits
) -> dict[str, Column]:
    try:
        cells = {column.name: [row[column.name] for row in rows] for column in wanted}
    except KeyError, TypeError:
        rows = _renamed(rows, all_names)
        cells = {column.name: [row[column.name] for row in rows] for column in wanted}
    for name in (column.name for column in wanted if column.type == "tags"):
        cells[name] = list(map(as_text, cells[name]))  # or ["007"] would be read as numbers
    return {name: from_values(name, values, limits) for name, values in cells.items()}


def _is_bare(row: Any, column: ColumnSchema) -> bool:
    if not isinstance(row, dict):
        return True
    if column.type != "keyed":
        return False
    # A keyed value is an object too, but one of numbers.
    name = find_name(column.name, row)
    return name is None or not isinstance(row[name], dict | None)


def _renamed(rows: list[Any], names: list[str]) -> list[dict[str, Any]]:
    """The rows under the model's column names. Rows with the same keys are matched once."""
    depth = max(name.count(".") for name in names)
    matches: dict[tuple[str, ...], dict[str, str]] = {}
    renamed = []
    for number, row in enumerate(rows, 1):
        if not isinstance(row, dict):
            listed = ", ".join(map(quote, names[:20]))
            detail = (
                f"Row {number} is {quote(row)}. Each row must be an object of columns: {listed}."
            )
            raise Problem("invalid_row", detail, row=number)
        row = with_members(row, depth) if depth else row
        if (keys := tuple(row)) not in matches:
            matches[keys] = require_columns(names, row, number)
        renamed.append({name: row[key] for name, key in matches[keys].items()})
    return renamed
