"""Answers in their rows' places: each with its row's number and id, and none moved by a gap."""

from collections.abc import Callable, Collection, Iterable
from itertools import chain
from typing import Any, Literal

import numpy as np
import polars as pl
from pydantic import BaseModel, Field, field_validator

from epochal.inference.answers import RowAnswer
from epochal.inference.bad_rows import ROW_NUMBER, find_bad_rows, without_row
from epochal.inference.placed_answer import LISTED_CELL_BYTES, PlacedAnswer, gathered, inverse
from epochal.limits import Limits
from epochal.memory import reserve
from epochal.model.document import ModelFile
from epochal.problems import Cause, Notice, Problem, TooLarge
from epochal.tables.columns import Array, Column, Scalars
from epochal.tables.ids import is_id_name
from epochal.tables.listing import list_cells
from epochal.tables.matching import find_name, match_columns
from epochal.tables.reading import Cells
from epochal.tables.spelling import quote, suggest
from epochal.tables.values import as_text, from_values

_INDEX_BYTES = 40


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
        kept = [gathered(column, inverse(lines, len(places))) for column in kept]
    warnings = _with_bad_rows(result.warnings, good, errors) if errors else result.warnings
    warnings = cells.warnings + warnings
    answered = inverse(lines[good], len(places))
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
    reserve(LISTED_CELL_BYTES * len(rows) * len(names), "The columns to keep")
    values = ([_single(row.get(name)) for row in rows] for name in names)
    return [_as_written(from_values(*pair, limits)) for pair in zip(names, values, strict=True)]


def _single(cell: Any) -> Any:
    return as_text(cell) if isinstance(cell, list | dict) else cell


def _as_written(column: Column) -> pl.Series:
    if not isinstance(column, Scalars):
        reserve(LISTED_CELL_BYTES * column.values.size, f"Keeping {quote(column.name)}")
        return pl.Series(column.name, map(as_text, list_cells(column)), pl.String)
    if (text := column.with_text().text) is not None:
        return text.alias(column.name)
    numbers = pl.Series(column.name, column.numbers(), nan_to_null=True)
    whole = numbers.cast(pl.Int64, strict=False)
    return whole if whole.eq_missing(numbers).all() else numbers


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
