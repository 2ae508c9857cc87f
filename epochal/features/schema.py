"""The columns that a model reads, and binding other data's columns to them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from pydantic import PositiveInt

from epochal.problems import Notice, Problem
from epochal.tables.columns import NO_KEY, Array, Arrays, Column, ColumnType, Keyed, Scalars
from epochal.tables.hints import Hints
from epochal.tables.matching import require_columns
from epochal.tables.options import PLAIN, Notation
from epochal.tables.plain import read_plain
from epochal.tables.retyping import conform
from epochal.tables.spelling import quote
from gpu_engine import Definition

Columns = Mapping[str, Column]


class ColumnSchema(Definition):
    name: str
    type: ColumnType
    shape: tuple[PositiveInt | None, ...] | None = None
    notation: Notation = PLAIN

    @property
    def takes_bare_numbers(self) -> bool:
        """Whether a cell such as 1.234 or -999 is surely that number."""
        notation = self.notation
        is_plain = notation.decimal != "," and not notation.missing
        return self.type == "number" and is_plain

    @classmethod
    def of(cls, column: Column) -> ColumnSchema:
        return cls(
            name=column.name,
            type=column.type,
            shape=column.shape if isinstance(column, Arrays) else None,
            notation=_notation(column) if isinstance(column, Scalars) else PLAIN,
        )


def _notation(column: Scalars) -> Notation:
    def are_binary(numbers: Array) -> bool:
        return bool(((numbers == 0) | (numbers == 1) | np.isnan(numbers)).all())

    is_number = column.type == "number"
    if is_number and are_binary(column.numbers()[:20]) and are_binary(column.numbers()):
        return column.notation.but(binary=True)
    return column.notation


class Block(Columns):
    """Columns whose numbers were read together, and lie side by side as the encoder wants them."""

    def __init__(self, places: dict[str, int], numbers: Array, others: Columns) -> None:
        self.places, self.numbers, self.others = places, numbers, others

    def __getitem__(self, name: str) -> Column:
        if name in self.places:
            return Scalars(name, "number", self.numbers[:, self.places[name]])
        return self.others[name]

    def __iter__(self) -> Iterator[str]:
        return iter([*self.places, *self.others])

    def __len__(self) -> int:
        return len(self.places) + len(self.others)


def count_rows(columns: Columns, name: str) -> int:
    return len(columns.numbers if type(columns) is Block else columns[name])


def side_by_side(columns: Columns, names: list[str]) -> Array:
    """Number columns as [rows, columns]."""
    if type(columns) is Block and list(columns.places) == names:
        return columns.numbers
    return np.array([scalars(columns, name).numbers() for name in names]).T


def bind(
    schema: Sequence[ColumnSchema],
    columns: Columns,
    hints: Hints,
    warnings: list[Notice] | None = None,
) -> dict[str, Column]:
    """Return the model's columns, each read as the model's type, under the model's names."""
    names = require_columns([wanted.name for wanted in schema], columns)
    bare = [columns[names[wanted.name]] for wanted in schema if wanted.takes_bare_numbers]
    plain = read_plain(bare, hints.options.decimal)  # together, which spares a wide table
    found = [] if warnings is None else warnings
    return {
        wanted.name: _conform(plain.get(name, columns[name]), wanted, hints, found)
        for wanted, name in ((wanted, names[wanted.name]) for wanted in schema)
    }


def _conform(column: Column, wanted: ColumnSchema, hints: Hints, warnings: list[Notice]) -> Column:
    if wanted.type in ("array", "keyed") and _is_all_null(column):
        column = _gaps(wanted, len(column))
    if wanted.type == "number":
        column = unwrapped(column)
    column = conform(column, wanted.type, wanted.notation, hints, warnings)
    if isinstance(column, Arrays) and column.shape != wanted.shape:
        return _reshaped(column, wanted)
    return column


def _is_all_null(column: Column) -> bool:
    if not isinstance(column, Scalars):
        return False
    if column.text is None or column.type == "number":
        return bool(np.isnan(column.numbers()).all())
    return not column.text.count()


def _gaps(wanted: ColumnSchema, rows: int) -> Column:
    if wanted.shape is None:
        return Keyed(wanted.name, np.full((rows, 1), np.nan), [NO_KEY])
    sizes = [size or 1 for size in wanted.shape]
    return Arrays(wanted.name, np.broadcast_to(np.nan, (rows, *sizes)))


def unwrapped(column: Column) -> Column:
    """Lists of one number, as that number."""
    if isinstance(column, Arrays) and column.shape == (1,):
        return Scalars(column.name, "number", column.values[:, 0])
    return column


def as_sequences(column: Arrays) -> Arrays:
    if column.lengths is not None:
        return column
    lengths = np.where(column.gaps(), 0, column.values.shape[1])
    steps = column.values[lengths > 0].reshape(-1, *column.values.shape[2:])
    return Arrays(column.name, steps, lengths)


def _reshaped(column: Arrays, wanted: ColumnSchema) -> Arrays:
    """Arrays that happen to be of one length are still sequences. Other shapes are refused."""
    assert wanted.shape is not None
    if column.shape[1:] == (*wanted.shape[1:], 1):  # one channel may be written or left out
        column = replace(column, values=column.values[..., 0])
    elif (*column.shape[1:], 1) == wanted.shape[1:]:
        column = replace(column, values=column.values[..., None])
    if column.shape == wanted.shape:
        return column
    sequences, fits = as_sequences(column), column.shape[1:] == wanted.shape[1:]
    if fits and wanted.shape[0] is None:
        return sequences
    lengths = sequences.lengths
    assert lengths is not None
    at = int(np.argmax((lengths > 0) & ((lengths != wanted.shape[0]) | (not fits))))
    raise Problem(
        "wrong_shape",
        f"Row {at + 1}, column {quote(column.name)}: the shape is "
        f"{[int(lengths[at]), *column.shape[1:]]}, and the model needs "
        f"[{', '.join(str(size or 'any') for size in wanted.shape)}].",
        row=at + 1,
        column=column.name,
    )


def scalars(columns: Columns, name: str) -> Scalars:
    column = columns[name]
    assert isinstance(column, Scalars)
    return column
