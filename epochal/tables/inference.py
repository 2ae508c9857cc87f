"""Guessing a column's type and notation from all of its cells, and from the rest of its file."""

import math
import re
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
import polars as pl

from epochal.problems import Notice, Problem
from epochal.tables import dates
from epochal.tables.columns import Array, Column, Scalars
from epochal.tables.gaps import label_gaps, markers_in, with_missing, without_gaps
from epochal.tables.numbers import NumberReadings, likeliest_numbers, read_numbers, read_seconds
from epochal.tables.options import PLAIN, Decimal, Notation, ReadOptions
from epochal.tables.plain import CODE, guess_plain
from epochal.tables.spelling import (
    MISSING_VALUES,
    TRUTH,
    are_truth_words,
    label_key,
    quote,
)
from epochal.tables.summary import moment
from epochal.tables.values import LARGEST, unreadable

_SAMPLE = 200
_MOST_MARKERS = 5  # different words among numbers
# A word, or one sign of a script that has no spaces.
_WORD = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]|\b[^\W\d_]{2,}\b")
WANTED = {"number": "a finite number", "datetime": "a date", "boolean": "true or false"}
_DIGIT = re.compile(r"\d")


class Ambiguous(Problem):
    """Cells that have two readings. Another column of the same file may settle which."""


@dataclass(frozen=True)
class Hints:
    """What is known of a file's notation: from the user, its other columns and its format."""

    options: ReadOptions = ReadOptions()  # noqa: RUF009 (immutable)
    decimal: Decimal | None = None
    date_format: str | None = None
    delimiter: str | None = None
    complete: bool = False  # the other columns have been heard

    def learn(self, columns: Iterable[Column]) -> "Hints":
        """Add what all the columns that could be read agree on."""
        notations = [column.notation for column in columns if isinstance(column, Scalars)]
        marks = {notation.decimal for notation in notations} - {None}
        formats = {notation.date_format for notation in notations} - {None, dates.ISO}
        return replace(
            self,
            complete=True,
            decimal=marks.pop() if len(marks) == 1 else None,
            date_format=formats.pop() if len(formats) == 1 else None,
        )


def read_together(readers: Sequence[Callable[[Hints], Column]], hints: Hints) -> list[Column]:
    """Read each column, and the ambiguous ones again with what the others have shown."""
    columns: list[Column | None] = []
    for read in readers:
        try:
            columns.append(read(hints))
        except Ambiguous:
            columns.append(None)
    clear = [column for column in columns if column is not None]
    if len(clear) == len(columns):
        return clear
    hints = hints.learn(clear)
    pairs = zip(columns, readers, strict=True)
    return [read(hints) if column is None else column for column, read in pairs]


def guess_types(columns: list[Column], hints: Hints) -> tuple[list[Column], list[Notice]]:
    missing = tuple(hints.options.missing)
    columns = [with_missing(column, missing) for column in columns]
    written = [
        column
        for column in columns
        if isinstance(column, Scalars) and column.text is not None and column.values is None
        if not (column.quoted or _are_dates_of_digits(column.text, hints))
    ]
    plain = guess_plain(written, hints.options.decimal)
    warnings: list[Notice] = []
    readers = [partial(_guess, plain.get(c.name, c), warnings=warnings) for c in columns]
    typed = read_together(readers, hints)
    is_marked = cache(partial(_writes_na_among_numbers, typed))
    for at, column in enumerate(typed):
        if isinstance(column, Scalars) and column.type == "category" and column.text is not None:
            typed[at] = column = _with_label_gaps(column, is_marked, warnings)
        if isinstance(column, Scalars) and missing:
            typed[at] = replace(column, notation=column.notation.but(missing=missing))
    return typed, warnings


def _writes_na_among_numbers(columns: list[Column]) -> bool:
    numbers = (c for c in columns if isinstance(c, Scalars) and c.type in ("number", "datetime"))
    return any(
        "NA" in column.notation.gaps or (column.text is not None and (column.text == "NA").any())
        for column in numbers
    )


def _with_label_gaps(
    column: Scalars, is_marked: Callable[[], bool], warnings: list[Notice]
) -> Scalars:
    assert column.text is not None
    if column.quoted or not (markers := markers_in(column.text)):
        return column
    is_settled = "NA" not in markers or is_marked()
    gaps = label_gaps(column, is_settled)
    if not is_settled:
        detail = (
            f"In {quote(column.name)}, NA counts as missing. If it is a label, give the column the "
            "type `category` in the job's `columns`."
            if "NA" in gaps
            else f"In {quote(column.name)}, NA is a label. If it marks a gap, say `missing=NA`."
        )
        warnings.append(Notice(code="ambiguous_marker", detail=detail, column=column.name))
    return replace(column, notation=column.notation.but(gaps=gaps))


def _guess(column: Column, hints: Hints, warnings: list[Notice]) -> Column:
    if not isinstance(column, Scalars) or column.text is None or column.type != "text":
        return column
    text = without_gaps(column.text)
    cells = text.drop_nulls()
    if cells.is_empty() and not (column.quoted and column.text.count()):
        return replace(column, type="number", values=np.full(len(text), np.nan))
    sample = _sample(cells)
    examples = sample.to_list()
    with_digits = pl.Series([cell for cell in examples if _DIGIT.search(cell)], dtype=pl.String)
    if len(with_digits) > len(sample) / 10:
        typed = _as_values(column, text, with_digits, hints)
        if typed is not None and _are_gaps(typed, text):
            if typed.type == "number" and column.quoted and not _are_amounts(typed, text):
                warnings.append(_digits_notice(column))
                return replace(column, type="category")
            typed = with_parse_errors_as_gaps(typed, text, warnings)
            return with_century(typed, text, warnings)
    if examples and are_truth_words(examples) and are_truth_words(cells.unique()):
        return as_booleans(column)
    return replace(column, type="text" if _is_prose(examples, cells) else "category")


def _is_prose(examples: list[str], cells: pl.Series) -> bool:
    """Texts and ids both differ from row to row, but texts are made of words that recur."""
    if cells.n_unique() <= max(len(cells) / 2, 10):
        return False
    if sum(len(cell.split()) for cell in examples) >= 4 * len(examples):
        return True
    counts = Counter(word for cell in set(examples) for word in set(_WORD.findall(cell.lower())))
    shared = [count for count in counts.values() if 1 < count < 0.9 * len(set(examples))]
    return len(shared) >= 5 and sum(shared) >= 1.5 * len(set(examples))


def _are_gaps(typed: Scalars, text: pl.Series) -> bool:
    """Whether the cells that cannot be read are gaps among values, and not labels as '3+' is."""
    failed = text.gather(failed_rows(typed, text))
    failed = failed.filter(~failed.str.contains(r"(?i)^[-+]?inf(?:inity)?$"))
    if failed.is_empty():
        return True
    present = text.count()
    values = present - len(failed)
    if text.n_unique() - failed.n_unique() <= min(20, values / 2) or values < 2:
        return False
    words = failed.filter(~failed.str.contains(r"\d"))
    if words.n_unique() <= _MOST_MARKERS and values >= 10:  # such as 'unknown', however often
        failed = failed.filter(failed.str.contains(r"\d"))
    return len(failed) <= max(1, present / 20) and len(failed) < values


def _are_amounts(typed: Scalars, text: pl.Series) -> bool:
    """Strings of digits are labels. Mostly different fractions or prices can only be numbers."""
    notation = typed.notation
    is_varied = text.n_unique() > text.count() / 2
    is_spelled_once = len(np.unique(typed.numbers())) >= text.n_unique()  # not 1.1 beside 1.10
    return notation.clock or bool(
        notation.unit or (notation.decimal and is_varied and is_spelled_once)
    )


def _digits_notice(column: Scalars) -> Notice:
    detail = (
        f"{quote(column.name)} holds strings, so its digits are labels. If they are amounts, give "
        "it the type `number` in the job's `columns`."
    )
    return Notice(code="digits_as_labels", detail=detail, column=column.name)


def with_parse_errors_as_gaps(typed: Scalars, text: pl.Series, warnings: list[Notice]) -> Scalars:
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


def _sample(cells: pl.Series) -> pl.Series:
    return cells.gather_every(max(1, len(cells) // _SAMPLE))


def _has_given_format(text: pl.Series, hints: Hints) -> bool:
    """Whether most cells are dates in the user's `date_format`, which may look like numbers."""
    if not (date_format := hints.options.date_format):
        return False
    sample = _sample(without_gaps(text).drop_nulls())
    return dates.read_dates(sample, date_format).count() > len(sample) / 2


def _are_dates_of_digits(text: pl.Series, hints: Hints) -> bool:
    return _are_dotted_months(text) or _has_given_format(text, hints)


def _are_dotted_months(text: pl.Series) -> bool:
    first = text[0] if len(text) else None
    if first is not None and not re.match(dates.DOTTED_MONTH, first):  # spares most columns a query
        return False
    return text.count() > 1 and bool(without_gaps(text).str.contains(dates.DOTTED_MONTH).all())


def _as_values(column: Scalars, text: pl.Series, sample: pl.Series, hints: Hints) -> Scalars | None:
    """The column as dates, numbers or seconds, if most of a sample can be read so."""
    if _has_given_format(sample, hints) or _are_dotted_months(text):
        return guess_dates(column, text, hints, PLAIN)
    if likeliest_numbers(sample).count() > len(sample) / 2:
        return None if text.str.contains(CODE).any() else guess_numbers(column, text, hints)
    if read_seconds(sample).count() > len(sample) / 2:
        return guess_numbers(column, text, hints)
    if sample.str.contains(dates.LOOKS_LIKE_A_DATE).sum() > len(sample) / 2:
        return guess_dates(column, text, hints, PLAIN)
    return None


def failed_rows(column: Scalars, text: pl.Series) -> Array:
    return np.flatnonzero(np.isnan(column.numbers()) & text.is_not_null().to_numpy())


def as_booleans(column: Scalars) -> Scalars:
    codes, labels = replace(column, type="category").labels()
    truths = []
    for at, label in enumerate(labels):  # in the order of their first rows
        truths.append(TRUTH.get(label_key(label), np.nan))
        if math.isnan(truths[-1]) and label.lower() not in MISSING_VALUES:
            raise unreadable(column.name, int(np.argmax(codes == at)), label, WANTED["boolean"])
    return replace(column, type="boolean", values=np.array(truths)[codes])


def guess_numbers(column: Scalars, text: pl.Series, hints: Hints) -> Scalars:
    """Read the column in the one notation that fits most of its cells."""
    text = written_cells(column, text)
    sample = _sample(text.drop_nulls())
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
    numbers = in_unit(readings.under(decimal or "."), readings, unit)
    return with_numbers(column, numbers, Notation(decimal=decimal, unit=unit))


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


def ambiguous_date(name: str, row: int, cell: str, one: str, other: str) -> Ambiguous:
    detail = (
        f"Row {row + 1}, column {quote(name)}: in {quote(cell)} the order of day, month and year "
        f"is not clear. Say which with the option `date_format={one}` or `date_format={other}`."
    )
    return Ambiguous("ambiguous_date", detail, "date_format", row + 1, name)


def in_unit(numbers: pl.Series, readings: NumberReadings, unit: str | None) -> pl.Series:
    """A cell in another unit is not comparable with the rest."""
    return numbers.set(~readings.units.is_in(["", unit or ""]).fill_null(True), None)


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
        return dates.with_offsets(clock, dates.offsets_in(text))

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
