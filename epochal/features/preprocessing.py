"""From a row's columns to a network's inputs: the same code in training and in prediction."""

import math
from functools import cached_property
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from epochal.features.bins import NO_BINS, Binning
from epochal.features.encoders import Boolean, Category, Datetime, Encoder, Keys, Numbers, Tensor
from epochal.features.scaling import unchanged
from epochal.features.schema import Columns, ColumnSchema, count_rows
from epochal.features.tags import Tags
from epochal.features.text import Text
from epochal.problems import Notice
from epochal.tables.columns import Array, Arrays, Column, Keyed, Scalars, Shape
from gpu_engine import Definition, Examples

_BLOCK_BYTES = 2**24


class Input(Definition):
    """One input of the network: its encoders' numbers side by side, or one array in a shape."""

    name: str
    encoders: list[Encoder] = Field(min_length=1)
    shaped: bool = False
    indices: bool = False

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.shaped and self.tensor is None:
            raise ValueError("only a single array can keep its shape")
        if not self.text and any(isinstance(e, Text) and not e.slots for e in self.encoders):
            raise ValueError("text without `slots` needs an input of its own")
        return self

    @classmethod
    def fit(
        cls,
        name: str,
        columns: list[Column],
        rows: Array,
        scale: bool,
        is_image: bool = False,
        bins: Binning = NO_BINS,
    ) -> Self:
        """Fit on `rows` alone. The input is flat: numbers first, then the rest in their order."""
        numbers = [c for c in columns if isinstance(c, Scalars) and c.type == "number"]
        encoders: list[Encoder] = [Numbers.fit(numbers, rows, scale, bins)] if numbers else []
        encoders += [
            _fit(column, rows, scale, is_image, bins)
            for column in columns
            if column.type != "number"
        ]
        return cls(name=name, encoders=encoders)

    @classmethod
    def of_indices(cls, name: str, columns: list[Column], rows: Array, vocabulary: int) -> Self:
        """An input for an embedding: numbers as they are, and levels or n-grams numbered."""
        first, *others = columns
        if isinstance(first, Scalars) and first.type == "text" and not others:
            return cls(name=name, encoders=[Text.fit(first, rows, vocabulary)], indices=True)
        return cls.fit(name, columns, rows, scale=False).as_indices()

    def as_indices(self) -> Self:
        encoders = [_as_indices(each) for each in self.encoders]
        return type(self)(name=self.name, encoders=encoders, indices=True)

    def in_shape(self) -> Self:
        """This input, unflattened if it is a single array with a shape to keep."""
        has_shape = self.tensor is not None and self.tensor.shape != self.shape
        return self.model_copy(update={"shaped": has_shape})

    @property
    def tensor(self) -> Tensor | None:
        """The encoder, if all that this input holds is one array."""
        first, *others = self.encoders
        return first if isinstance(first, Tensor) and not others else None

    @property
    def is_flat(self) -> bool:
        """Whether each of its places is an amount with a meaning of its own."""
        return not (self.shaped or self.indices)

    @cached_property
    def text(self) -> Text | None:
        """The encoder, if this input is one text as a sequence of indices."""
        first, *others = self.encoders
        return first if isinstance(first, Text) and not (first.slots or others) else None

    @property
    def shape(self) -> Shape:
        if self.text:
            return (None,)
        if self.shaped and self.tensor is not None:
            # Each step of a sequence of single numbers is a vector of one.
            return (
                (None, 1)
                if self.tensor.shape == (None,) and not self.indices
                else self.tensor.shape
            )
        return (sum(encoder.width for encoder in self.encoders),)

    def encode(self, columns: Columns) -> tuple[Array, Array | None]:
        if self.text:
            return self.text.encode_indices(columns)
        if self.shaped and self.tensor is not None:
            values, lengths = self.tensor.encode_shaped(columns)
            return values.reshape(*values.shape[:2], *filter(None, self.shape[1:])), lengths
        parts = [part for encoder in self.encoders for part in encoder.encode(columns)]
        if len(parts) == 1:
            return np.ascontiguousarray(parts[0], np.float32), None
        values = np.empty((len(parts[0]), sum(part.shape[1] for part in parts)), np.float32)
        return np.concatenate(parts, axis=1, out=values), None


class Preprocessing(Definition):
    columns: list[ColumnSchema] = Field(min_length=1)
    inputs: list[Input] = Field(min_length=1)

    @model_validator(mode="after")
    def _encoders_have_columns(self) -> Self:
        schema = {column.name: column for column in self.columns}
        for encoder in (encoder for each in self.inputs for encoder in each.encoders):
            shape = encoder.shape if isinstance(encoder, Tensor) else None
            for name in encoder.columns:
                column = schema.get(name)
                if column is None or (column.type, column.shape) != (encoder.type, shape):
                    raise ValueError(f"no column {name!r} fits its {encoder.type} encoder")
        return self

    @property
    def shapes(self) -> dict[str, Shape]:
        return {each.name: each.shape for each in self.inputs}

    @property
    def width(self) -> int:
        """How many numbers a row has once encoded, counting one step of each sequence."""
        return _width(self.shapes)

    def input_of(self, column: str) -> Input | None:
        """The input that is this array column alone."""
        return next((i for i in self.inputs if i.tensor and i.tensor.column == column), None)

    def largest_shapes(self, columns: Columns) -> dict[str, Shape]:
        """The inputs' shapes, with the longest of these sequences for a length that varies."""
        shapes = self.shapes
        for each in self.inputs:
            column = columns[each.encoders[0].columns[0]]
            if each.shaped and isinstance(column, Arrays) and column.lengths is not None:
                shapes[each.name] = (int(column.lengths.max(initial=1)), *each.shape[1:])
            elif each.text:
                shapes[each.name] = (each.text.width,)
        return shapes

    def row_bytes(self, columns: Columns) -> int:
        """Of the largest row, once encoded."""
        return 4 * (self._fixed_width or _width(self.largest_shapes(columns)))

    def encoded_bytes(self, columns: Columns) -> int:
        return self.row_bytes(columns) * count_rows(columns, self.columns[0].name)

    @cached_property
    def _fixed_width(self) -> int | None:
        return None if any(None in shape for shape in self.shapes.values()) else self.width

    def check(self, columns: Columns) -> list[Notice]:
        encoders = (encoder for each in self.inputs for encoder in each.encoders)
        return [warning for encoder in encoders for warning in encoder.check(columns)]

    def encode_rows(self, columns: Columns, rows: Array) -> Examples:
        return self.encode(
            {column.name: columns[column.name].take(rows) for column in self.columns}
        )

    def blocks(self, columns: Columns, rows: Array, more_bytes_a_row: int = 0) -> list[Array]:
        """The rows in runs to encode in turn, since encoded rows take many times their room."""
        size = max(1, _BLOCK_BYTES // (self.row_bytes(columns) + more_bytes_a_row))
        return [rows[start : start + size] for start in range(0, len(rows), size)]

    def encode(self, columns: Columns) -> Examples:
        """Encode columns that were bound to `self.columns`."""
        inputs, lengths = {}, {}
        for each in self.inputs:
            inputs[each.name], input_lengths = each.encode(columns)
            if input_lengths is not None:
                lengths[each.name] = input_lengths
        return Examples(inputs, lengths=lengths)


def _width(shapes: dict[str, Shape]) -> int:
    return sum(math.prod(filter(None, shape)) for shape in shapes.values())


def _as_indices(encoder: Encoder) -> Encoder:
    if isinstance(encoder, Category):
        return Category(
            column=encoder.column,
            levels=encoder.levels,
            slots=None,
            match_case=encoder.match_case,
            gap_share=encoder.gap_share,
        )
    if isinstance(encoder, Numbers | Tensor):  # a mean is not a valid index, so missing is 0
        return encoder.model_copy(update={"scaling": unchanged([0.0])})
    return encoder


def _fit(column: Column, rows: Array, scale: bool, is_image: bool, bins: Binning) -> Encoder:
    if isinstance(column, Arrays):
        return Tensor.fit(column, rows, scale, is_image)
    if isinstance(column, Keyed):
        return Keys.fit(column, rows, scale)
    if column.type == "boolean":
        return Boolean.fit(column, rows, scale)
    if column.type == "datetime":
        return Datetime.fit(column, rows, bins)
    if column.type == "text":
        return Text.fit(column, rows)
    if column.type == "tags":
        return Tags.fit(column, rows)
    return Category.fit(column, rows)
