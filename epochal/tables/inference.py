"""Giving columns their types: by guessing from the cells, or as a job or a model asks."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from epochal.problems import Notice, Problem
from epochal.tables import dates
from epochal.tables.columns import Array, Column, ColumnType, Scalars
from epochal.tables.numbers import read_numbers
from epochal.tables.options import PLAIN, Decimal, Notation, ReadOptions
from epochal.tables.plain import CODE, guess_plain, read_plain
from epochal.tables.spelling import MISSING_PATTERN, MISSING_VALUES, TRUTH, label_key, quote
from epochal.tables.values import LARGEST, unreadable

_SAMPLE = 200
_ISO = Notation(date_format=dates.ISO)
_DIGIT = re.compile(r"\d")
_WANTED = {"number": "a finite number", "datetime": "a date", "boolean": "true or false"}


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
    written = [
        column
        for column in columns
        if isinstance(column, Scalars) and column.text is not None and column.values is None
        if not _has_given_format(column.text, hints)
    ]
    plain = guess_plain(written, hints.options.decimal)
    warnings: list[Notice] = []
    readers = [partial(_guess, plain.get(c.name, c), warnings=warnings) for c in columns]
    return read_together(readers, hints), warnings


def _guess(column: Column, hints: Hints, warnings: list[Notice]) -> Column:
    if not isinstance(column, Scalars) or column.text is None or column.type != "text":
        return column
    text = _without_gaps(column.text)
    cells = text.drop_nulls()
    if cells.is_empty():
        return replace(column, type="number", values=np.full(len(text), np.nan))
    sample = _sample(cells)
    examples = sample.to_list()
    if sum(map(bool, map(_DIGIT.search, examples))) > len(sample) / 2:
        typed = _as_values(column, text, sample, hints)
        failed = np.empty(0) if typed is None else _failed(typed, text)
        if typed is not None and (not len(failed) or _are_slips(len(failed), text)):
            warnings += [_slips_notice(typed, text, failed)] if len(failed) else []
            return typed
    if _is_truth(examples) and _is_truth(cells.unique()):
        return _as_booleans(column)
    words = sum(len(cell.split()) for cell in examples) / len(examples)
    is_prose = words >= 4 and cells.n_unique() > max(len(cells) / 2, 10)
    return replace(column, type="text" if is_prose else "category")


def _sample(cells: pl.Series) -> pl.Series:
    return cells.gather_every(max(1, len(cells) // _SAMPLE))


def _has_given_format(text: pl.Series, hints: Hints) -> bool:
    """Whether most cells are dates in the user's `date_format`, which may look like numbers."""
    if not (date_format := hints.options.date_format):
        return False
    sample = _sample(_without_gaps(text).drop_nulls())
    return dates.read_dates(sample, date_format).count() > len(sample) / 2


def _as_values(column: Scalars, text: pl.Series, sample: pl.Series, hints: Hints) -> Scalars | None:
    """The column as dates or as numbers, if most of a sample can be read so."""
    if _has_given_format(sample, hints):
        return _as_dates(column, text, hints, PLAIN)
    numeric = sample.cast(pl.Float64, strict=False).count()
    if numeric < len(sample):
        readings = read_numbers(sample)
        numeric = max(readings.point.count(), readings.comma.count())
    if numeric > len(sample) / 2:
        return None if text.str.contains(CODE).any() else _as_numbers(column, text, hints, None)
    if sample.str.contains(dates.LOOKS_LIKE_A_DATE).sum() > len(sample) / 2:
        return _as_dates(column, text, hints, PLAIN)
    return None


def _is_truth(cells: Iterable[str]) -> bool:
    words = set(map(str.lower, cells))
    return words <= TRUTH.keys() and (
        {TRUTH[word] for word in words} == {0, 1} or words <= {"true", "false"}
    )


def _are_slips(failed: int, text: pl.Series) -> bool:
    """Whether cells that cannot be read are slips among values, and not labels as '3+' is."""
    present = text.count()
    if text.str.contains(r"(?i)^[-+]?inf(?:inity)?$").sum() == failed:
        return True
    varied = text.n_unique() > min(20, present / 2)
    return varied and failed <= max(1, present / 20) and failed < present / 2


def _slips_notice(column: Scalars, text: pl.Series, failed: Array) -> Notice:
    first = unreadable(column.name, int(failed[0]), text[int(failed[0])], _WANTED[column.type])
    return Notice(
        code="unreadable_values",
        detail=f"{first.detail} Such cells ({len(failed)}) count as missing. If the column holds "
        "labels, give it the type `category` in the job's `columns`.",
        column=column.name,
    )


def retype(column: Column, wanted: ColumnType, hints: Hints, known: Notation | None) -> Column:
    """Read a column as `wanted`, or name the first cell that cannot be.

    `known` is how a model's training data wrote this column. It settles what is ambiguous.
    """
    if column.type == wanted:
        return column
    if not isinstance(column, Scalars) or wanted in ("array", "keyed"):
        raise Problem(
            "wrong_column_type",
            f"Column {quote(column.name)} is of type {column.type}, and {wanted} is needed.",
            column=column.name,
        )
    column = column.with_text()
    if wanted in ("category", "text"):
        return replace(column, type=wanted)
    if wanted == "number" and (column.text is None or column.type == "boolean"):
        return replace(column, type=wanted)
    if wanted == "datetime" and (seconds := dates.from_few_iso(column)) is not None:
        return replace(column, type=wanted, values=seconds, notation=_ISO)
    if wanted == "datetime" and (seconds := dates.from_serials(column)) is not None:
        return replace(column, type=wanted, values=seconds, notation=PLAIN)
    if wanted == "number" and (plain := read_plain([column], hints.options.decimal)):
        return plain[column.name]
    if column.text is None:
        codes, labels = column.labels()
        column = replace(column, text=pl.Series(labels).gather(codes))
    assert column.text is not None
    if wanted == "boolean":
        return _as_booleans(column)
    text = _without_gaps(column.text)
    if wanted == "number":
        typed = _as_numbers(column, text, hints, known)
    else:
        typed = _as_dates(column, text, hints, known or Notation(date_format=dates.DIGITS_ONLY))
    if len(failed := _failed(typed, text)):
        raise unreadable(column.name, int(failed[0]), text[int(failed[0])], _WANTED[wanted])
    return typed


def _without_gaps(text: pl.Series) -> pl.Series:
    is_gap = text.str.contains(MISSING_PATTERN)
    return text.set(is_gap.fill_null(False), None) if is_gap.any() else text


def _failed(column: Scalars, text: pl.Series) -> Array:
    return np.flatnonzero(np.isnan(column.numbers()) & text.is_not_null().to_numpy())


def _as_booleans(column: Scalars) -> Scalars:
    codes, labels = replace(column, type="category").labels()
    truths = []
    for at, label in enumerate(labels):  # in the order of their first rows
        truths.append(TRUTH.get(label_key(label), np.nan))
        if math.isnan(truths[-1]) and label.lower() not in MISSING_VALUES:
            raise unreadable(column.name, int(np.argmax(codes == at)), label, _WANTED["boolean"])
    return replace(column, type="boolean", values=np.array(truths)[codes])


def _as_numbers(column: Scalars, text: pl.Series, hints: Hints, known: Notation | None) -> Scalars:
    # In a workbook or JSON, real numbers may stand among the text. They need no reading.
    native = column.values if column.type in ("text", "category") else None
    if native is not None:
        text = text.set(pl.Series(~np.isnan(native)), None)
    values, notation = _read_written_numbers(column.name, text, hints, known)
    numbers = values.to_numpy(writable=True)
    if native is not None:
        numbers = np.where(np.isnan(native), numbers, native)
    numbers[np.abs(numbers) > LARGEST] = np.nan
    return replace(column, type="number", values=numbers, notation=notation)


def _read_written_numbers(
    name: str, text: pl.Series, hints: Hints, known: Notation | None
) -> tuple[pl.Series, Notation]:
    readings = read_numbers(text)
    decimal = hints.options.decimal or readings.evidence()
    if decimal is None and (row := readings.first_ambiguous()) is not None:
        decimal = _likely_mark(text[row], hints, known or PLAIN) if hints.complete else None
        if decimal is None:
            raise Ambiguous(
                "ambiguous_number",
                f"Row {row + 1}, column {quote(name)}: {quote(text[row])} could be "
                f"{readings.point[row]} or {readings.comma[row]}. Say which mark is the decimal "
                "one with the option `decimal=.` or `decimal=,`.",
                field="decimal",
                row=row + 1,
                column=name,
            )
    if known is not None:
        unit = known.unit
    else:
        units = readings.units.filter(readings.units != "")
        unit = units.mode().sort()[0] if len(units) > text.count() / 2 else None
    # A cell in another unit is not comparable with the rest.
    values = readings.under(decimal or ".").set(~readings.units.is_in(["", unit or ""]), None)
    return values, Notation(decimal=decimal, unit=unit)


def _likely_mark(cell: str, hints: Hints, known: Notation) -> Decimal | None:
    """Settle a cell like 1,234 or 1.234. Files with decimal commas are seldom split by commas."""
    is_usual = hints.delimiter != ";" and "," not in cell
    by_delimiter: Decimal | None = "." if hints.delimiter == "," else None
    return hints.decimal or by_delimiter or known.decimal or ("." if is_usual else None)


def _as_dates(column: Scalars, text: pl.Series, hints: Hints, known: Notation) -> Scalars:
    def typed(date_format: str, seconds: pl.Series) -> Scalars:
        notation = Notation(date_format=date_format)
        return replace(column, type="datetime", values=seconds.to_numpy(), notation=notation)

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
    most = max(in_sample.values())
    readings = {
        date_format: dates.read_dates(text, date_format)
        for date_format, count in in_sample.items()
        if count > most / 2
    } or {dates.ISO: seconds}
    most = max(reading.count() for reading in readings.values())
    best, *rivals = (pattern for pattern, reading in readings.items() if reading.count() == most)
    if not (hints.complete and best in favoured) and most > text.count() / 2:
        for rival in rivals:
            for row in readings[best].ne_missing(readings[rival]).arg_true().head(1):
                raise Ambiguous(
                    "ambiguous_date",
                    f"Row {row + 1}, column {quote(column.name)}: in {quote(text[row])} the order "
                    "of day, month and year is not clear. Say which with the option "
                    f"`date_format={best}` or `date_format={rival}`.",
                    field="date_format",
                    row=row + 1,
                    column=column.name,
                )
    return typed(best, readings[best])
