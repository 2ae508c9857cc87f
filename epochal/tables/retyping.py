"""Reading a column as the type that a user declares, or that a model was trained on."""

from dataclasses import replace

import numpy as np
import polars as pl

from epochal.problems import Notice, Problem
from epochal.tables import dates
from epochal.tables.columns import TEXT_TYPES, Array, Arrays, Column, ColumnType, Scalars
from epochal.tables.gaps import blank_out, markers_in, without_gaps
from epochal.tables.hints import Hints
from epochal.tables.notation import (
    WANTED,
    ambiguous_date,
    ambiguous_number,
    as_booleans,
    failed_rows,
    guess_dates,
    guess_numbers,
    in_unit,
    usual_mark,
    with_century,
    with_numbers,
    with_parse_errors_as_gaps,
    written_cells,
)
from epochal.tables.numbers import read_numbers, read_seconds
from epochal.tables.options import Notation
from epochal.tables.spelling import TRUTH, quote
from epochal.tables.tags import from_numbers, to_numbers
from epochal.tables.values import UnreadableCells
from epochal.tables.zones import offsets_in, on_clocks_of


def declare(column: Column, wanted: ColumnType, hints: Hints, warnings: list[Notice]) -> Column:
    """The user's type is final. Its notation is still guessed from the whole column."""
    if wanted == "array":
        column = to_numbers(column)
    if column.type == wanted != "category":
        return column
    column = _as_scalars(column, wanted).with_text()
    declared = Notation(missing=column.notation.missing)
    if wanted in TEXT_TYPES:
        # Among labels every text is a label, but what was a gap among numbers stays one.
        had_values = column.type not in TEXT_TYPES
        gaps = markers_in(column.text) if had_values and column.text is not None else ()
        return replace(column, type=wanted, notation=declared.but(gaps=gaps))
    if wanted == "number" and (column.text is None or column.type == "boolean"):
        return replace(column, type=wanted, notation=declared.but(binary=column.type == "boolean"))
    column, text = _as_written(column)
    if wanted == "boolean":
        return as_booleans(column)
    if wanted == "number":
        typed = guess_numbers(column, text, hints)
    elif _is_all_numbered(text):
        typed = _read_dates(column, text, hints, Notation(offsets=()))
    else:
        typed = guess_dates(column, text, hints, Notation(date_format=dates.DIGITS_ONLY))
    # Words are gaps. A cell with digits, such as '3+', has a value that would be lost.
    failed = failed_rows(typed, text)
    if len(failed) < text.count():
        failed = failed[text.gather(failed).str.contains(r"\d").to_numpy()]
    _refuse_first(typed, text, failed)
    typed = with_century(with_parse_errors_as_gaps(typed, text, warnings), text, warnings)
    return replace(typed, notation=typed.notation.but(missing=declared.missing))


def conform(
    column: Column, wanted: ColumnType, known: Notation, hints: Hints, warnings: list[Notice]
) -> Column:
    """Read each cell by itself, as training wrote this column. One that does not fit is refused."""
    if wanted == "array":
        column = to_numbers(column)
    if isinstance(column, Scalars):
        column = _without_known_gaps(column, wanted, known, hints, warnings)
    if wanted == "datetime" == column.type and isinstance(column, Scalars):
        # A dataset of format 1 holds such times in UTC, but has their text.
        if column.notation.offsets is not None or not known.offsets or column.text is None:
            return on_clocks_of(column, known)
    elif column.type == wanted:
        return column
    column = _as_scalars(column, wanted).with_text()
    if wanted in TEXT_TYPES:
        return replace(column, type=wanted, notation=known)
    if wanted == "number" and (column.text is None or column.type == "boolean"):
        return replace(column, type=wanted)
    if wanted == "datetime" and (seconds := dates.from_few_iso(column)) is not None:
        return replace(column, type=wanted, values=seconds, notation=known)
    column, text = _as_written(column)
    if wanted == "boolean":
        return as_booleans(column)
    if wanted == "number":
        typed = _read_numbers(column, text, hints, known, warnings)
    else:
        typed = on_clocks_of(_read_dates(column, text, hints, known), known)
    _refuse_first(typed, text, failed_rows(typed, text))
    return typed


def _as_scalars(column: Column, wanted: ColumnType) -> Scalars:
    if wanted == "tags" and isinstance(column, Arrays):
        return from_numbers(column)
    if not isinstance(column, Scalars) or wanted in ("array", "keyed"):
        detail = f"Column {quote(column.name)} is of type {column.type}, and {wanted} is needed."
        raise Problem("wrong_column_type", detail, column=column.name)
    return column


def _as_written(column: Scalars) -> tuple[Scalars, pl.Series]:
    """The column with its text and without an earlier reading, and that text without its gaps."""
    if (text := column.text) is None:
        codes, labels = column.labels()
        text = pl.Series(labels).gather(codes)
    values = column.values if column.type in ("text", "category") else None
    return replace(column, text=text, values=values), without_gaps(text)


def _refuse_first(typed: Scalars, text: pl.Series, rows: Array) -> None:
    if len(rows):
        raise UnreadableCells(typed.name, rows, text.gather(rows), WANTED[typed.type])


def _without_known_gaps(
    column: Scalars, wanted: ColumnType, known: Notation, hints: Hints, warnings: list[Notice]
) -> Scalars:
    if declared := [*known.missing, *hints.options.missing]:
        column, _ = blank_out(column, declared)
    if not known.gaps or wanted not in ("number", "datetime"):
        return column
    written = column.text
    column, rows = blank_out(column, known.gaps)
    if len(rows) and written is not None and without_gaps(written.gather(rows)).count():
        detail = (
            f"Row {rows[0] + 1}, column {quote(column.name)}: {quote(written[int(rows[0])])} "
            f"counts as missing, as it did in training. Such cells: {len(rows):,}."
        )
        warnings.append(Notice(code="unreadable_values", detail=detail, column=column.name))
    return column


def _read_numbers(
    column: Scalars, text: pl.Series, hints: Hints, known: Notation, warnings: list[Notice]
) -> Scalars:
    text = written_cells(column, text)
    readings = read_numbers(text)
    numbers, decimal = readings.either(), hints.options.decimal or known.decimal
    if hints.options.decimal:
        numbers = readings.under(hints.options.decimal)
    elif (row := readings.first_ambiguous()) is not None:
        if decimal is None:
            is_unsettled = numbers.is_null() & readings.point.is_not_null()
            for at in is_unsettled.arg_true():
                if not usual_mark(text[at], hints):
                    raise ambiguous_number(column.name, at, text[at], readings)
        elif readings.evidence() not in (None, decimal):
            detail = (
                f"Row {row + 1}, column {quote(column.name)}: {quote(text[row])} is read as "
                f"{readings.under(decimal)[row]:g}, as in training, though other cells have "
                f"another decimal mark. If all have, say `decimal={readings.evidence()}`."
            )
            warnings.append(Notice(code="mixed_notation", detail=detail, column=column.name))
        numbers = numbers.fill_null(readings.under(decimal or "."))
    numbers = in_unit(numbers, readings, known)
    if known.clock:
        numbers = numbers.fill_null(read_seconds(text))
    if known.binary:
        truths = text.str.to_lowercase().replace_strict(
            TRUTH, default=None, return_dtype=pl.Float64
        )
        numbers = numbers.fill_null(truths)
    return with_numbers(column, numbers, known)


def _is_all_numbered(text: pl.Series) -> bool:
    seconds, _ = dates.from_numbers(text.cast(pl.Float64, strict=False).to_numpy())
    return bool(np.count_nonzero(~np.isnan(seconds)) == text.count())


def _read_dates(column: Scalars, text: pl.Series, hints: Hints, known: Notation) -> Scalars:
    """In the user's format, training's or ISO. A cell in any other must have just one reading."""

    def read(cells: pl.Series, date_format: str) -> pl.Series:
        seconds = dates.read_dates(cells, date_format)
        if "%y" not in date_format:
            return seconds
        moved = dates.in_century(seconds.to_numpy(), cells, known.first_year)
        return pl.Series(moved, nan_to_null=True)

    stated = hints.options.date_format or known.date_format or dates.ISO
    seconds, offsets = read(text, stated), offsets_in(text)
    if seconds.count() < text.count():
        rest = text.set(seconds.is_not_null(), None)
        numbered, in_utc = dates.from_numbers(rest.cast(pl.Float64, strict=False).to_numpy())
        offsets = in_utc if offsets is None else np.where(np.isnan(offsets), in_utc, offsets)
        order, found, first = dates.order_of(stated), pl.Series(numbered, nan_to_null=True), stated
        for other in dates.possible_formats(rest.drop_nulls().unique()):
            if order is None or dates.order_of(other) in (None, order):
                reading = read(rest, other)
                if len(rows := (found != reading).arg_true()):
                    raise ambiguous_date(column.name, rows[0], text[rows[0]], first, other)
                first = other if reading.count() else first
                found = found.fill_null(reading)
        seconds = seconds.fill_null(found)
    return replace(
        column, type="datetime", values=seconds.to_numpy(), offsets=offsets, notation=known
    )
