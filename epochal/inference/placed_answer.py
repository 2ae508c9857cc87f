"""An answer with a line for each row of the user's data, in each form in which it is given."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import polars as pl
from pydantic_core import to_json

from epochal.features.schema import Columns
from epochal.inference.answers import Answer, RowAnswer, inert
from epochal.memory import reserve
from epochal.model.document import ModelFile
from epochal.model.tensors import Outputs
from epochal.problems import Cause, Notice
from epochal.tables.columns import Array, starts

if TYPE_CHECKING:
    import pyarrow as pa

_NO_ANSWER = -1
LISTED_CELL_BYTES = 200
_SIGNED_NUMBER = r"^[-+][\d.,]+([eE][-+]?\d+)?$"  # which no spreadsheet runs


@dataclass(frozen=True)
class PlacedAnswer(Answer):
    """A line for each row of the user's data, also for those that have no answer."""

    answer: RowAnswer
    warnings: list[Notice]
    places: Array  # each line's row in the user's file
    answered: Array  # each line's row in `answer`, or _NO_ANSWER
    kept: list[pl.Series]
    errors: dict[int, Cause] | None  # by place, if they were asked for
    inputs: Columns | None = None

    def __len__(self) -> int:
        return len(self.answer)

    @property
    def line(self) -> Literal["row", "step"]:
        return self.answer.line

    def parts(self) -> list[Self]:
        parts = self.answer.parts()
        firsts = starts(np.array([len(part) for part in parts]))
        ends = [*np.flatnonzero(self.answered != _NO_ANSWER)[firsts[1:]].tolist(), len(self.places)]
        longest = int(np.diff(ends, prepend=0).max())
        reserve(LISTED_CELL_BYTES * longest * (2 + len(self.kept)), "The rows' places as JSON")
        placed = []
        for part, first, start, stop in zip(parts, firsts, [0, *ends], ends, strict=False):
            answered = np.maximum(self.answered[start:stop] - first, _NO_ANSWER)
            kept, places = [column[start:stop] for column in self.kept], self.places[start:stop]
            placed.append(replace(self, answer=part, places=places, answered=answered, kept=kept))
        return placed

    def to_lists(self) -> dict[str, list[Any]]:
        lists, places = self.answer.to_lists(), self.places.tolist()
        if len(self.answer) < len(places):
            answered = self.answered.tolist()
            lists = {
                name: [None if at == _NO_ANSWER else entries[at] for at in answered]
                for name, entries in lists.items()
            }
        lists["rows"] = places
        if self.kept:
            lists["kept"] = pl.DataFrame(self.kept).to_dicts()
        if self.errors is not None:
            causes = map(self.errors.get, places)
            lists["errors"] = [cause and cause.model_dump(exclude_none=True) for cause in causes]
        return lists

    def to_tensors(self, file: ModelFile) -> Outputs:
        return self.answer.to_tensors(file)

    def columns(self, for_csv: bool) -> list[pl.Series]:
        table = self.answer.columns(for_csv)
        own = [pl.Series("row", self.places), *(_inert(c) if for_csv else c for c in self.kept)]
        if self.errors is not None:
            own = [column.alias("error_") if column.name == "error" else column for column in own]
            details = {place: cause.detail for place, cause in self.errors.items()}
            own.append(pl.Series("error", map(details.get, self.places.tolist()), pl.String))
        lines = self.answered
        if (lengths := self.answer.lengths) is not None:
            rows, lines = _steps_of(self.answered, lengths)
            own = [column.gather(rows) for column in own]
        if (lines == _NO_ANSWER).any():
            reserve(8 * len(lines) * len(table), "The answer in its rows' places")
            table = [gathered(column, lines) for column in table]
        return table + own if lengths is None else [own[0], *table[1:], *own[1:]]

    def to_arrow(self) -> pa.Table:
        """The schema's metadata also has `kept`: the name in the data of each copied column."""
        table = super().to_arrow()
        stop = table.num_columns - (self.errors is not None)
        names = table.column_names[stop - len(self.kept) : stop]
        kept = {name: column.name for name, column in zip(names, self.kept, strict=True)}
        return table.replace_schema_metadata(table.schema.metadata | {"kept": to_json(kept)})


def _inert(column: pl.Series) -> pl.Series:
    if column.dtype != pl.String:
        return column
    return column.zip_with(column.str.contains(_SIGNED_NUMBER), inert(column))


def inverse(lines: Array, count: int) -> Array:
    """For each of so many lines, its place in `lines`."""
    places = np.full(count, _NO_ANSWER)
    places[lines] = np.arange(len(lines))
    return places


def gathered(column: pl.Series, lines: Array) -> pl.Series:
    return column.gather(pl.Series(lines).set(pl.Series(lines == _NO_ANSWER), None))


def _steps_of(answered: Array, lengths: Array) -> tuple[Array, Array]:
    """For each line of a table of steps: its row, and its line in the answer's own table."""
    counts = np.append(lengths, 1)[answered]  # a row without an answer has one line
    rows = np.repeat(np.arange(len(answered)), counts)
    return rows, inverse(np.flatnonzero(answered[rows] != _NO_ANSWER), len(rows))
