"""JSON: a list of objects, or one object a line."""

from collections import Counter
from itertools import chain
from types import NoneType
from typing import Any

from pydantic_core import from_json

from epochal.limits import Limits
from epochal.problems import Problem
from epochal.tables.columns import Column
from epochal.tables.options import Format
from epochal.tables.spelling import quote
from epochal.tables.values import from_values


def parse_json(text: str) -> tuple[list[Any], Format]:
    """Return the rows. NaN, which Python writes though JSON has none, is accepted as a gap."""
    try:
        return _rows_of(from_json(text)), "json"
    except ValueError as error:
        if "trailing characters" not in str(error):
            raise Problem("unreadable_file", f"The file is not valid JSON: {error}.") from error
    rows = []
    for number, line in enumerate(text.split("\n"), 1):
        try:
            if line.strip():
                rows.append(from_json(line))
        except ValueError as error:
            cause = str(error).replace("line 1 column", f"line {number} column")
            detail = f"The file is neither JSON nor JSON Lines: {cause}."
            raise Problem("unreadable_file", detail) from error
    return rows, "jsonl"


def _rows_of(document: Any) -> list[Any]:
    if isinstance(document, list):
        return document
    if isinstance(document, dict):
        wrapped = [
            value
            for value in document.values()
            if isinstance(value, list) and value and isinstance(value[0], dict)
        ]
        if len(wrapped) == 1:  # as in {"count": 2, "data": [{...}, {...}]}
            return wrapped[0]
    return [document]


def columns_of(rows: list[Any], limits: Limits) -> list[Column]:
    """Turn objects into columns, in the order first seen. An absent key is a gap."""
    for at, row in enumerate(rows):
        if not isinstance(row, dict):
            detail = f"Row {at + 1} is {quote(row)}. Each row must be an object of columns."
            raise Problem("invalid_row", detail, row=at + 1)
    columns = _columns(rows, "", limits)
    require_distinct_names(columns, limits)
    return columns


def require_distinct_names(columns: list[Column], limits: Limits) -> None:
    limits.check_columns(len(columns))
    counts = Counter(column.name for column in columns)
    if name := next((name for name, count in counts.items() if count > 1), None):
        detail = f"{quote(name)} names two columns, or a column and a member of an object."
        raise Problem("duplicate_column", detail, column=name)


def columns_of_cells(name: str, cells: list[Any], limits: Limits) -> list[Column]:
    """An object of more than numbers is a row within the row: `home.city`, `home.rooms`."""
    column = from_values(name, cells, limits)
    if column.type == "text" and set(map(type, cells)) <= {dict, NoneType}:
        return _columns([cell or {} for cell in cells], f"{name}.", limits)
    return [column]


def _columns(rows: list[dict[str, Any]], prefix: str, limits: Limits) -> list[Column]:
    keys = dict.fromkeys(chain.from_iterable(rows))
    limits.check_columns(len(keys))
    limits.check_unpacked(8 * len(rows) * len(keys), "The data")
    columns: list[Column] = []
    for key in keys:
        columns += columns_of_cells(prefix + key, [row.get(key) for row in rows], limits)
        limits.check_columns(len(columns))
        limits.check_unpacked(8 * len(rows) * len(columns), "The data")
    return columns


def with_members(row: dict[str, Any], depth: int) -> dict[str, Any]:
    """A row, with the members of its objects under their column names too."""
    members = {
        f"{key}.{name}": member
        for key, value in row.items()
        if depth and isinstance(value, dict)
        for name, member in with_members(value, depth - 1).items()
    }
    return members | row
