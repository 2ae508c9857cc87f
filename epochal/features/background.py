"""The made-up rows against which answers are explained.

Each column holds evenly spaced quantiles of its training values, in an order of its own. So
reasons cannot give away which values shared a training row.
"""

from typing import Self

import numpy as np
import polars as pl
from pydantic import Field, model_validator

from epochal.features.scaling import thin_out
from epochal.features.schema import Columns, ColumnSchema, bind
from epochal.tables.columns import Array, Column, Scalars
from epochal.tables.hints import Hints
from gpu_engine import Definition

_FEWEST_ROWS, _MOST_ROWS = 8, 64
_WORK = 2e8  # multiplications to explain one row: about five milliseconds
_NUMERIC = ("number", "boolean", "datetime")


class Background(Definition):
    """A column that it lacks, such as a text or an image, is missing in every row."""

    rows: int = Field(ge=1, le=_MOST_ROWS)
    numbers: dict[str, list[float | None]] = Field({}, description="A time is seconds since 1970.")
    labels: dict[str, list[str]] = Field({})

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if any(len(cells) != self.rows for cells in (self.numbers | self.labels).values()):
            raise ValueError("each column needs a cell for each row")
        return self

    @classmethod
    def fit(cls, schema: list[ColumnSchema], columns: Columns, rows: Array, weights: int) -> Self:
        """`weights` counts those of all the model's networks, and so the work of one answer."""
        count = 2 * int(np.clip(_WORK / (len(schema) * weights + 1), _FEWEST_ROWS, _MOST_ROWS) // 2)
        rows, generator = thin_out(rows, 100), np.random.default_rng(0)
        numbers, labels = {}, {}
        for wanted in schema:
            name, column = wanted.name, columns[wanted.name]
            ranks = (generator.permutation(count) * 2 + 1) * len(rows) // (2 * count)
            if isinstance(column, Scalars) and wanted.type in _NUMERIC:
                chosen = np.sort(column.numbers()[rows])[ranks].astype(float).tolist()
                numbers[name] = [None if np.isnan(number) else number for number in chosen]
            elif isinstance(column, Scalars) and wanted.type == "category":
                codes, names = column.take(rows).labels()
                labels[name] = [names[code] for code in np.sort(codes)[ranks]]
        return cls(rows=count, numbers=numbers, labels=labels)

    def columns(self, schema: list[ColumnSchema]) -> dict[str, Column]:
        return {wanted.name: self._column(wanted) for wanted in schema}

    def _column(self, wanted: ColumnSchema) -> Column:
        name, gaps = wanted.name, [None] * self.rows
        if wanted.type in _NUMERIC:
            return Scalars(name, wanted.type, np.array(self.numbers.get(name, gaps), np.float64))
        text = pl.Series(self.labels.get(name, gaps), dtype=pl.String)
        return bind([wanted], {name: Scalars(name, "text", text=text)}, Hints())[name]


ALL_MISSING = Background(rows=2)
"""For a model that has none. Two rows, so that columns are taken in an order and its reverse."""
