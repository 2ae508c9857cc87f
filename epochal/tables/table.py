"""A typed table, and the bytes in which it is stored.

Stored format, version 2: MAGIC, the length of a JSON index (8 bytes, little-endian), the index,
and then buffers that each begin on a multiple of 64 bytes. Numbers are raw arrays in C order, and
are used in place when read back. Text is one compressed Arrow IPC file a column, whose entry
may have its `unpacked` size.
Version 1 has no `places`, `offsets` or `widths`, and its notations list no gaps.
"""

import io
import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import orjson
import polars as pl

from epochal.memory import reserve
from epochal.problems import Problem
from epochal.tables.columns import Array, Arrays, Column, Keyed, Scalars
from epochal.tables.gaps import markers_in
from epochal.tables.options import Notation
from epochal.tables.spelling import quote
from epochal.tables.summary import TableSummary

MAGIC = b"epochal-table\n"
VERSION = 2
_ALIGNMENT = 64
_USUAL_PACKING = 4  # for text whose entry does not have its size


@dataclass(frozen=True)
class Table:
    columns: dict[str, Column]
    summary: TableSummary
    places: Array | None = None  # each row's number in its file, if not 1, 2, 3 and so on

    @property
    def rows(self) -> int:
        return self.summary.rows

    def describe(self) -> TableSummary:
        return self.summary

    def to_bytes(self) -> bytes:
        writer = _Writer()
        index = orjson.dumps(
            {
                "version": VERSION,
                "summary": self.summary.model_dump(mode="json", exclude_none=True),
                "places": writer.places(self.places),
                "columns": [writer.column(column) for column in self.columns.values()],
            }
        )
        index += b" " * (-(len(MAGIC) + 8 + len(index)) % _ALIGNMENT)
        return b"".join([MAGIC, len(index).to_bytes(8, "little"), index, *writer.buffers])

    @classmethod
    def from_bytes(cls, data: bytes | bytearray | memoryview) -> Self:
        view = memoryview(data)[len(MAGIC) :]
        end = 8 + int.from_bytes(view[:8], "little")
        index = orjson.loads(view[8:end])
        if index["version"] > VERSION:
            detail = "This dataset was stored by a newer release of Epochal. Upgrade to use it."
            raise Problem("newer_dataset", detail)
        columns = [_read_column(entry, view[end:]) for entry in index["columns"]]
        summary = TableSummary.model_validate(index["summary"])
        if index["version"] == 1:
            columns = list(map(_with_gaps_of_version_1, columns))
        places = index.get("places")
        if isinstance(places, int):
            places = np.arange(places, places + summary.rows)
        elif places:
            places = _read_array(places, view[end:])
        return cls({column.name: column for column in columns}, summary, places)


class _Writer:
    def __init__(self) -> None:
        self.buffers: list[bytes | memoryview] = []
        self._size = 0

    def column(self, column: Column) -> dict[str, Any]:
        entry = {"name": column.name, "type": column.type, "values": self._array(column.values)}
        if isinstance(column, Arrays):
            lengths = self._array(column.lengths)
            return entry | {"lengths": lengths, "coerced_row": column.coerced_row}
        if isinstance(column, Keyed):
            return entry | {"keys": column.keys, "coerced_row": column.coerced_row}
        return entry | {
            "text": self._text(column.with_text().text if column.widths is None else None),
            "offsets": self._array(column.offsets),
            "widths": self._array(column.widths),
            "notation": column.notation.model_dump(exclude_defaults=True),
            "quoted": column.quoted,
        }

    def places(self, places: Array | None) -> int | dict[str, Any] | None:
        """Of an unbroken run, the first is enough."""
        if places is not None and places[-1] - places[0] == len(places) - 1:
            return int(places[0])
        return self._array(places)

    def _array(self, array: Array | None) -> dict[str, Any] | None:
        if array is None:
            return None
        place = self._add(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        return place | {"dtype": array.dtype.str, "shape": array.shape}

    def _text(self, text: pl.Series | None) -> dict[str, Any] | None:
        if text is None:
            return None
        file = io.BytesIO()
        text.to_frame("text").write_ipc(file, compression="lz4")
        return self._add(file.getbuffer()) | {"unpacked": text.estimated_size()}

    def _add(self, buffer: memoryview) -> dict[str, Any]:
        place = {"offset": self._size, "size": len(buffer)}
        padding = bytes(-len(buffer) % _ALIGNMENT)
        self.buffers += [buffer, padding]
        self._size += len(buffer) + len(padding)
        return place


def _read_array(place: dict[str, Any], buffers: memoryview) -> Array:
    flat = np.frombuffer(buffers, place["dtype"], math.prod(place["shape"]), place["offset"])
    return flat.reshape(place["shape"])


def _with_gaps_of_version_1(column: Column) -> Column:
    """Its jobs keep their classes: every marker was a gap, but NA among two-letter codes."""
    if not isinstance(column, Scalars) or column.type != "category" or column.text is None:
        return column
    gaps = markers_in(column.text)
    others = column.text.filter(~column.text.is_in(gaps))
    if len(others) and others.str.contains(r"^\p{Lu}\p{Lu}$").all():
        gaps = tuple(gap for gap in gaps if gap != "NA")
    return replace(column, notation=column.notation.but(gaps=gaps))


def _read_column(entry: dict[str, Any], buffers: memoryview) -> Column:
    array = partial(_read_array, buffers=buffers)

    def text(place: dict[str, Any]) -> pl.Series:
        unpacked = place.get("unpacked", _USUAL_PACKING * place["size"])
        reserve(2 * unpacked, f"Column {quote(entry['name'])}")
        return pl.read_ipc(io.BytesIO(buffers[place["offset"] :][: place["size"]])).to_series()

    name, values = entry["name"], entry["values"] and array(entry["values"])
    if entry["type"] == "array":
        lengths = entry["lengths"] and array(entry["lengths"])
        return Arrays(name, values, lengths, coerced_row=entry["coerced_row"])
    if entry["type"] == "keyed":
        return Keyed(name, values, entry["keys"], coerced_row=entry["coerced_row"])
    notation, quoted = Notation(**entry["notation"]), entry["quoted"]
    load_text = entry["text"] and partial(text, entry["text"])
    offsets, widths = (
        array(entry[key]) if entry.get(key) else None for key in ("offsets", "widths")
    )
    column = Scalars(
        name, entry["type"], values, None, notation, quoted, load_text, offsets, widths
    )
    return column if column.type == "number" and not quoted else column.with_text()
