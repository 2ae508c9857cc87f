"""A table's rows as JSON would have them, to show how a file was read."""

from typing import Any

import numpy as np

from epochal.tables.columns import TEXT_TYPES, Arrays, Column, Keyed, starts
from epochal.tables.summary import moment
from epochal.tables.table import Table
from epochal.tables.tags import split_cell


def list_rows(table: Table, after: int, limit: int) -> tuple[list[dict[str, Any]], bool]:
    """The rows that follow the file's row `after`, each with its number, and whether more do."""
    places = np.arange(1, table.rows + 1) if table.places is None else table.places
    start = int(np.searchsorted(places, after, side="right"))
    rows = np.arange(start, min(start + limit, table.rows))
    cells = {
        name: list_cells(column.take(rows)) for name, column in table.columns.items() if len(rows)
    }
    listed = [
        {"row": int(places[row]), "values": {name: cells[name][at] for name in cells}}
        for at, row in enumerate(rows)
    ]
    return listed, start + limit < table.rows


def list_cells(column: Column) -> list[Any]:
    if isinstance(column, Keyed):
        return [dict(zip(column.keys, row, strict=True)) for row in column.values.tolist()]
    if isinstance(column, Arrays):
        lengths = column.lengths
        rows = column.values if lengths is None else np.split(column.values, starts(lengths)[1:])
        return [row.tolist() for row in rows]
    if column.type == "tags":
        codes, cells = column.labels()
        return [split_cell(cells[at]) for at in codes]
    if column.type in TEXT_TYPES:
        codes, labels = column.labels()
        return [None if labels[at] in ("", *column.notation.gaps) else labels[at] for at in codes]
    values = [None if value != value else value for value in column.numbers().tolist()]
    if column.type == "number":
        return values
    if column.type == "boolean":
        return [None if value is None else bool(value) for value in values]
    offsets = [np.nan] * len(values) if column.offsets is None else column.offsets.tolist()
    return [_time(value, offset) for value, offset in zip(values, offsets, strict=True)]


def _time(seconds: float | None, offset: float) -> str | None:
    if seconds is None or np.isnan(offset):
        return None if seconds is None else moment(seconds)
    hours, minutes = divmod(abs(int(offset)) // 60, 60)
    return f"{np.datetime64(int(seconds), 's')}{'-' if offset < 0 else '+'}{hours:02}:{minutes:02}"
