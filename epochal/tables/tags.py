"""Cells that hold any number of labels. They are kept as written, and split when they are used."""

import ast
import re
from contextlib import suppress

import numpy as np
import orjson
import polars as pl

from epochal.limits import Limits
from epochal.memory import reserve
from epochal.tables.columns import Array, Arrays, Column, Scalars, starts
from epochal.tables.spelling import MISSING_VALUES, PADDING
from epochal.tables.values import as_text, from_nested

_QUOTED = r"""("([^"\\]|\\.)*"|'([^'\\]|\\.)*')"""
_LIST = rf"^\[\s*({_QUOTED}\s*(,\s*{_QUOTED}\s*)*)?\]$"
_SEPARATORS = re.compile("[,;|]")
_LONGEST_LITERAL, _TAG_BYTES = 100_000, 48


def are_lists_of_text(cells: pl.Series) -> bool:
    """As JSON has them, or as pandas writes them to CSV."""
    if not len(cells) or not cells.str.starts_with("[").all():
        return False
    return bool(cells.str.contains(_LIST).all() and (cells != "[]").any())


def split_cell(cell: str) -> list[str] | None:
    """A list, or tags between commas, semicolons or bars. None is a gap."""
    if not cell or cell.lower() in MISSING_VALUES:
        return None
    listed = _as_list(cell) if cell.startswith("[") else None
    items = _SEPARATORS.split(cell) if listed is None else map(as_text, listed)
    return list(dict.fromkeys(filter(None, (item.strip(PADDING) for item in items))))


def _as_list(cell: str) -> list[object] | None:
    with suppress(orjson.JSONDecodeError):
        return list(orjson.loads(cell))
    if len(cell) <= _LONGEST_LITERAL and re.match(_LIST, cell):
        with suppress(SyntaxError, ValueError):
            return list(ast.literal_eval(cell))
    return None


def list_lengths(column: Scalars) -> Array:
    """With repeats. A cell that is no list has the length 0."""
    codes, cells = column.labels()
    lengths = [len(_as_list(cell) or ()) if cell.startswith("[") else 0 for cell in cells]
    return np.asarray(np.array(lengths)[codes])


def each_tag(column: Scalars) -> tuple[Scalars, Array, Array]:
    """All rows' tags end to end as labels, the row of each, and which rows are gaps."""
    codes, cells = column.labels()
    lists = list(map(split_cell, cells))
    sizes = np.array([len(tags or ()) for tags in lists], np.intp)
    counts = sizes[codes]
    reserve(_TAG_BYTES * int(counts.sum()), "Splitting tags")
    places = np.repeat(starts(sizes)[codes] - starts(counts), counts) + np.arange(counts.sum())
    tags = pl.Series([tag for tags in lists for tag in tags or ()], dtype=pl.String)
    labels = Scalars(column.name, "category", text=tags.gather(places), quoted=True)
    is_gap = np.array([tags is None for tags in lists], bool)[codes]
    return labels, np.repeat(np.arange(len(codes)), counts), is_gap


def from_numbers(column: Arrays) -> Scalars:
    """Lists of numbers, such as the ids of products, as lists of tags."""
    lengths = column.lengths
    rows = column.values if lengths is None else np.split(column.values, starts(lengths)[1:])
    cells = [as_text(list(map(as_text, row.ravel().tolist()))) for row in rows]
    text = pl.Series(cells, dtype=pl.String).set(pl.Series(column.gaps()), None)
    return Scalars(column.name, "tags", text=text, quoted=True)


def to_numbers(column: Column) -> Column:
    """Lists of numbers in quotes as arrays. Any other column stays as it is."""
    text = column.text if isinstance(column, Scalars) else None
    if text is None or not are_lists_of_text(text.drop_nulls()):
        return column
    reserve(_TAG_BYTES * int(text.str.len_bytes().cast(pl.Int64).sum()), "Reading lists")
    return from_nested(column.name, [cell and _as_list(cell) for cell in text], Limits())
