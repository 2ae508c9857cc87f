"""Finding the one way in which a column writes its numbers, dates or truth values."""

import math
import time
from dataclasses import replace

import numpy as np
import polars as pl

from epochal.problems import Notice
from epochal.tables import dates
from epochal.tables.columns import Array, Scalars
from epochal.tables.hints import Ambiguous, Hints
from epochal.tables.numbers import NumberReadings, read_numbers, read_seconds
from epochal.tables.options import Decimal, Notation
from epochal.tables.spelling import MISSING_VALUES, TRUTH, label_key, quote
from epochal.tables.summary import moment
from epochal.tables.values import LARGEST, UnreadableCells, unreadable
from epochal.tables.zones import offsets_in, with_offsets

_SAMPLE = 200
_FLAG = r"^[bcdefnprsuz]{1,3}$"  # Eurostat's: p for provisional, e for estimated, and so on
WANTED = {"number": "a finite number", "datetime": "a date", "boolean": "true or false"}


def guess_numbers(column: Scalars, text: pl.Series, hints: Hints) -> Scalars:
    """Read the column in the one notation that fits most of its cells."""
    text = written_cells(column, text)
    sample = sample_of(text.drop_nulls())
    if read_seconds(sample).count() > len(sample) / 2:
        return with_numbers(column, read_seconds(text), Notation(clock=True))
    readings = read_numbers(text)
    decimal = hints.options.decimal or readings.evidence()
    if decimal is None and (row := readings.first_ambiguous()) is not None:
        if hints.complete:
            by_file = "." if hints.delimiter == "," else readings.by_size()
            decimal = hints.decimal or by_file or usual_mark(text[row], hints)
        if decimal is None:
            raise ambiguous_number(column.name, row, text[row], readings)
    units = readings.units.filter(readings.units != "")
    unit = units.mode().sort()[0] if len(units) > readings.units.count() / 2 else None
    flags = units.filter(units.str.contains(_FLAG) & units.ne_missing(unit)).unique().sort()
    # Flags mark some of many amounts. Elsewhere such letters are units, or parts of labels.
    if len(units) == readings.units.count() or text.n_unique() <= min(20, text.count() / 2):
        flags = flags.clear()
    notation = Notation(decimal=decimal, unit=unit, flags=tuple(flags))
    return with_numbers(
        column, in_unit(readings.under(decimal or "."), readings, notation), notation
    )


def usual_mark(cell: str, hints: Hints) -> Decimal | None:
    """Settle a cell like 1,234 or 1.234. Files with decimal commas are seldom split by commas."""
    is_usual = hints.delimiter == "," or (hints.delimiter != ";" and "," not in cell)
    return "." if is_usual else None


def ambiguous_number(name: str, row: int, cell: str, readings: NumberReadings) -> Ambiguous:
    detail = (
        f"Row {row + 1}, column {quote(name)}: {quote(cell)} could be {readings.point[row]} or "
        f"{readings.comma[row]}. Say which mark is the decimal one with the option `decimal=.` or "
        "`decimal=,`."
    )
    return Ambiguous("ambiguous_number", detail, "decimal", row + 1, name)


def in_unit(numbers: pl.Series, readings: NumberReadings, notation: Notation) -> pl.Series:
    """A cell in another unit is not comparable with the rest."""
    allowed = ["", notation.unit or "", *notation.flags]
    return numbers.set(~readings.units.is_in(allowed).fill_null(True), None)


def written_cells(column: Scalars, text: pl.Series) -> pl.Series:
    """In a workbook or JSON, real numbers may stand among the text. They need no reading."""
    return text if column.values is None else text.set(pl.Series(~np.isnan(column.values)), None)


def with_numbers(column: Scalars, written: pl.Series, notation: Notation) -> Scalars:
    numbers = written.to_numpy(writable=True)
    if column.values is not None:
        numbers = np.where(np.isnan(column.values), numbers, column.values)
    numbers[np.abs(numbers) > LARGEST] = np.nan
    return replace(column, type="number", values=numbers, notation=notation)


def guess_dates(column: Scalars, text: pl.Series, hints: Hints, known: Notation) -> Scalars:
    def typed(date_format: str, seconds: pl.Series) -> Scalars:
        notation = Notation(date_format=date_format)
        clock = replace(column, type="datetime", values=seconds.to_numpy(), notation=notation)
        return with_offsets(clock, offsets_in(text))

    for date_format in filter(None, [dates.ISO, hints.options.date_format]):
        seconds = dates.read_dates(text, date_format)
        if seconds.count() == text.count():
            return typed(date_format, seconds)
    given = hints.options.date_format
    if given and seconds.count() > text.count() / 2:
        return typed(given, seconds)

    favoured = list(filter(None, [hints.date_format, known.date_format]))
    sample = text.drop_nulls().unique(maintain_order=True).head(_SAMPLE)
    in_sample = {
        date_format: dates.read_dates(sample, date_format).count()
        for date_format in dict.fromkeys(favoured + dates.possible_formats(sample))
    }
    most = max(in_sample.values(), default=0)
    readings = {
        date_format: dates.read_dates(text, date_format)
        for date_format, count in in_sample.items()
        if count > most / 2
    } or {dates.ISO: seconds}
    most = max(reading.count() for reading in readings.values())
    best, *rivals = (pattern for pattern, reading in readings.items() if reading.count() == most)
    if not (hints.complete and best in favoured) and most > text.count() / 2:
        for rival in rivals:
            if len(rows := readings[best].ne_missing(readings[rival]).arg_true()):
                raise ambiguous_date(column.name, rows[0], text[rows[0]], best, rival)
    return typed(best, readings[best])


def ambiguous_date(name: str, row: int, cell: str, one: str, other: str) -> Ambiguous:
    detail = (
        f"Row {row + 1}, column {quote(name)}: in {quote(cell)} the order of day, month and year "
        f"is not clear. Say which with the option `date_format={one}` or `date_format={other}`."
    )
    return Ambiguous("ambiguous_date", detail, "date_format", row + 1, name)


def with_century(typed: Scalars, text: pl.Series, warnings: list[Notice]) -> Scalars:
    if "%y" not in (typed.notation.date_format or ""):
        return typed
    first_year = dates.choose_first_year(typed.numbers())
    seconds = dates.in_century(typed.numbers(), text, first_year)
    is_far_ahead = np.nanmax(seconds) > time.time() + 10 * 365 * 86_400
    if is_far_ahead or np.nanmin(seconds) < 0:
        detail = (
            f"{quote(typed.name)} does not give the century, and is read as "
            f"{moment(np.nanmin(seconds))} to {moment(np.nanmax(seconds))}. If that is wrong, "
            "write its years in four digits."
        )
        warnings.append(Notice(code="century_guessed", detail=detail, column=typed.name))
    return replace(typed, values=seconds, notation=typed.notation.but(first_year=first_year))


def as_booleans(column: Scalars) -> Scalars:
    codes, labels = replace(column, type="category").labels()
    truths = [TRUTH.get(label_key(label), np.nan) for label in labels]
    pairs = zip(labels, truths, strict=True)
    is_bad = [math.isnan(truth) and label.lower() not in MISSING_VALUES for label, truth in pairs]
    if any(is_bad):
        rows = np.flatnonzero(np.array(is_bad)[codes])
        cells = pl.Series(labels).gather(codes[rows])
        raise UnreadableCells(column.name, rows, cells, WANTED["boolean"])
    return replace(column, type="boolean", values=np.array(truths)[codes])


def failed_rows(column: Scalars, text: pl.Series) -> Array:
    return np.flatnonzero(np.isnan(column.numbers()) & text.is_not_null().to_numpy())


def with_parse_errors_as_gaps(typed: Scalars, text: pl.Series, warnings: list[Notice]) -> Scalars:
    """Also say what was dropped from the cells that could be read."""
    if flags := typed.notation.flags:
        detail = (
            f"In {quote(typed.name)}, letters after a number are taken for flags, and dropped: "
            f"{', '.join(flags[:10])}. If they matter, give it the type `category` in the job's "
            "`columns`."
        )
        warnings.append(Notice(code="flags_dropped", detail=detail, column=typed.name))
    if not len(failed := failed_rows(typed, text)):
        return typed
    first = unreadable(typed.name, int(failed[0]), text[int(failed[0])], WANTED[typed.type])
    detail = (
        f"{first.detail} Such cells ({len(failed)}) count as missing. If the column holds labels, "
        "give it the type `category` in the job's `columns`."
    )
    warnings.append(Notice(code="unreadable_values", detail=detail, column=typed.name))
    return replace(
        typed, notation=typed.notation.but(gaps=tuple(text.gather(failed).unique().sort()))
    )


def sample_of(cells: pl.Series) -> pl.Series:
    return cells.gather_every(max(1, len(cells) // _SAMPLE))
