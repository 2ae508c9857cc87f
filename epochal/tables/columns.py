"""The three ways in which a column's cells are held: single values, arrays and keyed numbers."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from epochal.tables.options import PLAIN, Notation

ColumnType = Literal["number", "category", "boolean", "datetime", "text", "tags", "array", "keyed"]
TEXT_TYPES = ("category", "text", "tags")  # whose cells have no numbers
Array = NDArray[Any]
Shape = tuple[int | None, ...]

NO_KEY = ""  # the one key of a keyed column in which no row has any

# Below this many rows, a dictionary is quicker than the fixed cost of a polars query.
_FEW_ROWS = 500


@dataclass(frozen=True, slots=True)
class Scalars:
    """One value a row. The text is kept beside the values, so that retyping loses nothing.

    `values` holds numbers, 0 and 1, or seconds since 1970 by the clock, with NaN for a gap. `text`
    holds the cells as written, and is None where they were plain numbers. A stored column of
    numbers has `load_text` in its place, since the text is larger and seldom needed.
    """

    name: str
    type: ColumnType
    values: Array | None = None
    text: pl.Series | None = None
    notation: Notation = PLAIN
    quoted: bool = False  # the file has types, and says that these cells are strings
    load_text: Callable[[], pl.Series] | None = None
    offsets: Array | None = (
        None  # of clock times: the seconds ahead of UTC, NaN where none is given
    )
    widths: Array | None = None  # of numbers that were never held as text: each cell's length

    def __len__(self) -> int:
        return len(self.numbers() if self.text is None else self.text)

    def numbers(self) -> Array:
        assert self.values is not None, "a column is typed before its values are used"
        return self.values

    def with_text(self) -> Self:
        if self.widths is not None:
            return replace(self, text=_spelled(self.numbers(), self.widths), widths=None)
        return replace(self, text=self.load_text(), load_text=None) if self.load_text else self

    def written(self) -> pl.Series:
        """The cells as text, also where they came as plain numbers or nothing but nulls."""
        if (text := self.with_text().text) is not None:
            return text
        codes, labels = self.labels()
        return pl.Series([label or None for label in labels], dtype=pl.String).gather(codes)

    def take(self, rows: Array) -> Self:
        load_text = self.load_text
        return replace(
            self,
            load_text=(lambda: load_text().gather(rows)) if load_text else None,
            offsets=None if self.offsets is None else self.offsets[rows],
            widths=None if self.widths is None else self.widths[rows],
            values=None if self.values is None else self.values[rows],
            text=None if self.text is None else self.text.gather(rows),
        )

    def labels(self) -> tuple[Array, list[str]]:
        """Return each row's index into the distinct labels, and those labels. A gap is ''."""
        if self.text is None or (self.type == "number" and not self.quoted):
            distinct, codes = np.unique(self.numbers(), return_inverse=True)
            return codes, [_number_label(number) for number in distinct]
        if len(self.text) < _FEW_ROWS:
            seen: dict[str, int] = {}
            indices = [seen.setdefault(cell or "", len(seen)) for cell in self.text.to_list()]
            return np.array(indices, np.intp), list(seen)
        text = self.text.fill_null("")
        labels = text.unique(maintain_order=True)
        return text.cast(pl.Enum(labels)).to_physical().to_numpy(), labels.to_list()


def _spelled(numbers: Array, widths: Array) -> pl.Series:
    """Decimal fractions differ from their shortest spelling only by the zeros at their end."""
    shortest = pl.lit(pl.Series(numbers, nan_to_null=True)).cast(pl.String)
    bare, width = shortest.str.strip_suffix(".0"), pl.lit(pl.Series(widths))
    is_bare = shortest.str.contains("e", literal=True) | (bare.str.len_bytes() >= width)
    return pl.select(
        pl.when(is_bare).then(bare).otherwise(shortest.str.pad_end(width, "0"))
    ).to_series()


def _number_label(number: np.number[Any]) -> str:
    return "" if np.isnan(number) else str(number + 0).removesuffix(".0")  # adding 0 clears -0


@dataclass(frozen=True, slots=True)
class Arrays:
    """An array a row, in the type that it came in. A missing array is all NaN, or has no steps.

    `values` is [rows, *shape] or, with `lengths`, the steps of all rows end to end.
    """

    name: str
    values: Array
    lengths: Array | None = None
    type: ColumnType = "array"
    coerced_row: int | None = None  # as read: the first with a boolean or text taken for a number

    def __len__(self) -> int:
        return len(self.values if self.lengths is None else self.lengths)

    @property
    def shape(self) -> Shape:
        return self.values.shape[1:] if self.lengths is None else (None, *self.values.shape[1:])

    def take(self, rows: Array) -> Self:
        if self.lengths is None:
            return replace(self, values=self.values[rows])
        lengths = self.lengths[rows]
        shifts = starts(self.lengths)[rows] - starts(lengths)
        steps = np.repeat(shifts, lengths) + np.arange(lengths.sum())
        return replace(self, values=self.values[steps], lengths=lengths)

    def gaps(self) -> Array:
        return _all_nan(self.values) if self.lengths is None else self.lengths == 0


def starts(lengths: Array) -> Array:
    """Where each sequence begins when all are laid end to end."""
    begins: Array = np.cumsum(lengths) - lengths
    return begins


@dataclass(frozen=True, slots=True)
class Keyed:
    """Names to numbers: [rows, keys], keys as first seen. An absent key is 0, a null is NaN."""

    name: str
    values: Array
    keys: list[str]
    type: ColumnType = "keyed"
    coerced_row: int | None = None  # as in `Arrays`

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: Array) -> Self:
        return replace(self, values=self.values[rows])

    def gaps(self) -> Array:
        return _all_nan(self.values)


def _all_nan(values: Array) -> Array:
    """Which rows hold nothing but NaN. Only rows that begin with one are looked at in full."""
    flat = values.reshape(len(values), values[:1].size)
    gaps: Array = np.isnan(flat[:, 0])
    if np.count_nonzero(gaps):
        gaps[gaps] = np.isnan(flat[gaps]).all(axis=1)
    return gaps


Column = Scalars | Arrays | Keyed
