"""Answers in their rows' places: each with its row's number and id, and none moved by a gap."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from itertools import chain
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import polars as pl
from pydantic import BaseModel, Field, field_validator
from pydantic_core import to_json

from epochal.features.schema import Columns
from epochal.inference.answers import Answer, RowAnswer, inert
from epochal.inference.bad_rows import ROW_NUMBER, find_bad_rows, without_row
from epochal.limits import Limits
from epochal.memory import reserve
from epochal.model.document import ModelFile
from epochal.model.tensors import Outputs
from epochal.problems import Cause, Notice, Problem, TooLarge
from epochal.tables.columns import Array, Column, Scalars, starts
from epochal.tables.ids import is_id_name
from epochal.tables.listing import list_cells
from epochal.tables.matching import find_name, match_columns
from epochal.tables.reading import Cells
from epochal.tables.spelling import quote, suggest
from epochal.tables.values import as_text, from_values

if TYPE_CHECKING:
    import pyarrow as pa

_NO_ANSWER = -1
_INDEX_BYTES, _LISTED_CELL_BYTES = 40, 200
_SIGNED_NUMBER = r"^[-+][\d.,]+([eE][-+]?\d+)?$"  # which no spreadsheet runs


class Placing(BaseModel, extra="forbid"):
    """Fields of a JSON request, parameters beside a file, and keywords of `predict`."""

    keep: list[str] | None = Field(
        None, description="Columns to copy into the answer. Default: the id columns"
    )
    # No default but None, since generated clients would put it into every URL.
    on_error: Literal["refuse", "report"] | None = Field(
        None, description="`report` gives a bad row an error in its own line. Default: `refuse`"
    )

    @field_validator("keep", mode="before")
    @classmethod
    def _as_names(cls, given: Any) -> Any:
        """A URL cannot hold an empty list, so there an empty name stands for it."""
        listed = [given] if isinstance(given, str) else given
        return [name for name in listed if name != ""] if isinstance(listed, list) else listed

    @property
    def is_placed(self) -> bool:
        """Whether rows in JSON, whose answers are in order anyway, ask for any of this."""
        return self.keep is not None or self.on_error is not None

    def kept_of(self, names: Iterable[str], file: ModelFile) -> list[str]:
        """The columns to copy, of those that the data has."""
        given = dict.fromkeys(names)
        if self.keep is None:
            known = match_columns(file.id_columns, given).values()
            return [name for name in given if is_id_name(name) or name in known]
        kept = []
        for name in self._wanted(given):
            if (found := find_name(name, given)) is None:
                detail = f"The data has no column {quote(name)} to keep. {suggest(name, given)}"
                raise Problem("unknown_column", detail, field="keep", column=name)
            kept.append(found)
        return list(dict.fromkeys(kept))

    def kept_inputs(self, file: ModelFile) -> list[str]:
        """The model's own columns that will be copied."""
        inputs = [column.name for column in file.input_schema]
        if self.keep is None:
            return self.kept_of(inputs, file)
        return list(match_columns(inputs, self._wanted(inputs)))

    def _wanted(self, given: Collection[str]) -> list[str]:
        """Commas part names, unless a column has them in its own."""
        names = ([name] if find_name(name, given) else name.split(",") for name in self.keep or ())
        return list(chain.from_iterable(names))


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
        reserve(_LISTED_CELL_BYTES * longest * (2 + len(self.kept)), "The rows' places as JSON")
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
            table = [_gathered(column, lines) for column in table]
        return table + own if lengths is None else [own[0], *table[1:], *own[1:]]

    def to_arrow(self) -> pa.Table:
        """The schema's metadata also has `kept`: the name in the data of each copied column."""
        table = super().to_arrow()
        stop = table.num_columns - (self.errors is not None)
        names = table.column_names[stop - len(self.kept) : stop]
        kept = {name: column.name for name, column in zip(names, self.kept, strict=True)}
        return table.replace_schema_metadata(table.schema.metadata | {"kept": to_json(kept)})


def answer_in_place(
    file: ModelFile,
    cells: Cells,
    placing: Placing,
    limits: Limits,
    answer: Callable[[Cells], RowAnswer],
    check: Callable[[Cells], object],
) -> PlacedAnswer:
    """`check` refuses what `answer` does, and may be quicker."""
    count = len(cells)
    own_places = np.arange(1, count + 1) if cells.places is None else cells.places
    kept = _kept_columns(file, cells, placing, limits)
    good, errors = np.arange(count), None
    if placing.on_error != "report":
        cells.page.refuse_faults()
        result = answer(cells.take(good))
    else:
        errors = {place: without_row(cause) for place, cause in cells.page.faults.items()}
        good = good[~np.isin(own_places, list(errors))]
        try:
            result = answer(cells.take(good))
        except Problem as problem:
            # A file's columns are wrong for all its rows, but each row in JSON has its own.
            if (problem.row is None and cells.rows is None) or isinstance(problem, TooLarge):
                raise
            causes = find_bad_rows(lambda rows: check(cells.take(rows)), good)
            errors |= {int(own_places[row]): cause for row, cause in causes.items()}
            good = np.setdiff1d(good, list(causes))
            result = answer(cells.take(good))

    places, lines = own_places, np.arange(count)
    if (first := cells.page.first_place) is not None:
        reserve(_INDEX_BYTES * int(own_places[-1]) * (1 + len(kept)), "The rows' places")
        places, lines = np.arange(first, own_places[-1] + 1), own_places - first
        kept = [_gathered(column, _inverse(lines, len(places))) for column in kept]
    warnings = _with_bad_rows(result.warnings, good, errors) if errors else result.warnings
    warnings = cells.warnings + warnings
    answered = _inverse(lines[good], len(places))
    return PlacedAnswer(result, warnings, places, answered, kept, errors, result.inputs)


def _kept_columns(
    file: ModelFile, cells: Cells, placing: Placing, limits: Limits
) -> list[pl.Series]:
    if cells.rows is None:
        columns = {column.name: column for column in cells.columns}
        return [_as_written(columns[name]) for name in placing.kept_of(columns, file)]
    rows = [row if isinstance(row, dict) else {} for row in cells.rows]
    names = placing.kept_of(chain.from_iterable(rows), file) if rows else []
    limits.check_columns(len(names))
    reserve(_LISTED_CELL_BYTES * len(rows) * len(names), "The columns to keep")
    values = ([_single(row.get(name)) for row in rows] for name in names)
    return [_as_written(from_values(*pair, limits)) for pair in zip(names, values, strict=True)]


def _single(cell: Any) -> Any:
    return as_text(cell) if isinstance(cell, list | dict) else cell


def _as_written(column: Column) -> pl.Series:
    if not isinstance(column, Scalars):
        reserve(_LISTED_CELL_BYTES * column.values.size, f"Keeping {quote(column.name)}")
        return pl.Series(column.name, map(as_text, list_cells(column)), pl.String)
    if (text := column.with_text().text) is not None:
        return text.alias(column.name)
    numbers = pl.Series(column.name, column.numbers(), nan_to_null=True)
    whole = numbers.cast(pl.Int64, strict=False)
    return whole if whole.eq_missing(numbers).all() else numbers


def _inert(column: pl.Series) -> pl.Series:
    if column.dtype != pl.String:
        return column
    return column.zip_with(column.str.contains(_SIGNED_NUMBER), inert(column))


def _inverse(lines: Array, count: int) -> Array:
    """For each of so many lines, its place in `lines`."""
    inverse = np.full(count, _NO_ANSWER)
    inverse[lines] = np.arange(len(lines))
    return inverse


def _gathered(column: pl.Series, lines: Array) -> pl.Series:
    return column.gather(pl.Series(lines).set(pl.Series(lines == _NO_ANSWER), None))


def _steps_of(answered: Array, lengths: Array) -> tuple[Array, Array]:
    """For each line of a table of steps: its row, and its line in the answer's own table."""
    counts = np.append(lengths, 1)[answered]  # a row without an answer has one line
    rows = np.repeat(np.arange(len(answered)), counts)
    return rows, _inverse(np.flatnonzero(answered[rows] != _NO_ANSWER), len(rows))


def _with_bad_rows(warnings: list[Notice], good: Array, errors: dict[int, Cause]) -> list[Notice]:
    """The model's warnings have counted the good rows alone."""

    def renumbered(notice: Notice) -> Notice:
        detail = ROW_NUMBER.sub(lambda row: f"Row {good[int(row[1]) - 1] + 1}", notice.detail)
        return notice.model_copy(update={"detail": detail})

    detail = (
        f"Rows that have an error in place of an answer: {len(errors):,}, the first being row "
        f"{min(errors)} of the file."
    )
    return [Notice(code="bad_rows", detail=detail), *map(renumbered, warnings)]
