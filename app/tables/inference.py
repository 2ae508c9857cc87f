"""Giving columns their types: by guessing from the cells, or as a job or a model asks."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from app.problems import Notice, Problem
from app.tables import dates
from app.tables.columns import Array, Column, ColumnType, Scalars
from app.tables.numbers import read_numbers
from app.tables.options import PLAIN, Decimal, Notation, ReadOptions
from app.tables.spelling import MISSING_VALUES, TRUTH, label_key, quote
from app.tables.values import LARGEST, unreadable

_SAMPLE = 200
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

    def learn(self, columns: Iterable[Column]) -> "Hints":
        """Add what all the columns that could be read agree on."""
        notations = [column.notation for column in columns if isinstance(column, Scalars)]
        marks = {notation.decimal for notation in notations} - {None}
        formats = {notation.date_format for notation in notations} - {None, dates.ISO}
        return replace(
            self,
            decimal=marks.pop() if len(marks) == 1 else None,
            date_format=formats.pop() if len(formats) == 1 else None,
        )


def guess_types(columns: list[Column], hints: Hints) -> tuple[list[Column], list[Notice]]:
    typed: dict[str, Column] = {}
    ambiguous = []
    warnings: list[Notice] = []
    for column in columns:
        try:
            typed[column.name] = _guess(column, hints, warnings)
        except Ambiguous:
            ambiguous.append(column)
    hints = hints.learn(typed.values())
    typed |= {column.name: _guess(column, hints, warnings) for column in ambiguous}
    return [typed[column.name] for column in columns], warnings


def _guess(column: Column, hints: Hints, warnings: list[Notice]) -> Column:
    if not isinstance(column, Scalars) or column.text is None:
        return column
    text = _without_gaps(column.text)
    cells = text.drop_nulls()
    if cells.is_empty():
        return replace(column, type="number", values=np.full(len(text), np.nan))
    sample = cells.gather_every(max(1, len(cells) // _SAMPLE))
    if sample.str.contains(r"\d").mean() > 0.5 or hints.options.date_format:  # type: ignore[operator]
        for typed in _readings(column, text, sample, hints):
            failed = _failed(typed, text)
            if not len(failed):
                return typed
            if _are_slips(len(failed), text):
                warnings.append(_slips_notice(typed, text, failed))
                return typed
    if _is_truth(sample) and _is_truth(cells):
        return _as_booleans(column)
    words = sample.str.count_matches(r"\s+").to_numpy().mean() + 1
    is_prose = words >= 4 and cells.n_unique() > max(len(cells) / 2, 10)
    return replace(column, type="text" if is_prose else "category")


def _readings(column: Scalars, text: pl.Series, sample: pl.Series, hints: Hints) -> list[Scalars]:
    """The column as dates or as numbers, if most of a sample can be read so."""
    own_format = hints.options.date_format
    if own_format and dates.read_dates(sample, own_format).count() > len(sample) / 2:
        return [_as_dates(column, text, hints, PLAIN)]
    numeric = sample.cast(pl.Float64, strict=False).count()
    if numeric < len(sample):
        readings = read_numbers(sample)
        numeric = max(readings.point.count(), readings.comma.count())
    if numeric > len(sample) / 2:
        # A leading zero marks a code, and so do more digits than a float can hold.
        is_code = text.str.contains(r"^(?:0\d+|\d{16,})$").any()
        return [] if is_code else [_as_numbers(column, text, hints, None)]
    if sample.str.contains(dates.LOOKS_LIKE_A_DATE).sum() > len(sample) / 2:
        return [_as_dates(column, text, hints, PLAIN)]
    return []


def _is_truth(cells: pl.Series) -> bool:
    words = set(cells.str.to_lowercase().unique().head(len(TRUTH) + 1))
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
    if wanted in ("category", "text"):
        return replace(column, type=wanted)
    if wanted == "number" and (column.text is None or column.type == "boolean"):
        return replace(column, type=wanted)
    if column.text is None:
        codes, labels = column.labels()
        column = replace(column, text=pl.Series(labels).gather(codes))
    assert column.text is not None
    text = _without_gaps(column.text)
    if wanted == "number":
        typed = _as_numbers(column, text, hints, known)
    elif wanted == "datetime":
        typed = _as_dates(column, text, hints, known or Notation(date_format=dates.DIGITS_ONLY))
    else:
        typed = _as_booleans(column)
    if len(failed := _failed(typed, text)):
        raise unreadable(column.name, int(failed[0]), text[int(failed[0])], _WANTED[wanted])
    return typed


def _without_gaps(text: pl.Series) -> pl.Series:
    cell = pl.first()
    is_gap = cell.str.to_lowercase().is_in(list(MISSING_VALUES))
    return text.to_frame().select(pl.when(~is_gap).then(cell)).to_series()


def _failed(column: Scalars, text: pl.Series) -> Array:
    return np.flatnonzero(np.isnan(column.numbers()) & text.is_not_null().to_numpy())


def _as_booleans(column: Scalars) -> Scalars:
    codes, labels = replace(column, type="category").labels()
    truths = np.array([TRUTH.get(label_key(label), np.nan) for label in labels])
    return replace(column, type="boolean", values=truths[codes])


def _as_numbers(column: Scalars, text: pl.Series, hints: Hints, known: Notation | None) -> Scalars:
    values = text.cast(pl.Float64, strict=False)
    may_group = hints.options.decimal == "," or hints.delimiter == ";" or hints.decimal == ","
    has_points = bool(text.str.contains(".", literal=True).any())
    if values.count() == text.count() and not (may_group and has_points):
        is_evidence = has_points and not text.str.contains(r"^[^.]*$|\.\d{3}$").all()
        notation = Notation(decimal=".") if is_evidence else PLAIN
    else:
        values, notation = _read_written_numbers(column.name, text, hints, known)
    numbers = values.to_numpy(writable=True)
    numbers[np.abs(numbers) > LARGEST] = np.nan
    typed = replace(column, type="number", values=numbers, notation=notation)
    return typed if column.quoted else _without_needless_text(typed, values)


def _without_needless_text(column: Scalars, values: pl.Series) -> Scalars:
    """Drop text that the numbers print back to, and keep whole numbers in the smallest type."""
    assert column.text is not None
    if (
        values.count() < column.text.count()
        or np.isnan(column.numbers()).sum() > values.null_count()
    ):
        return column
    printed = values.cast(pl.String).str.strip_suffix(".0")
    if not (printed == column.text.str.strip_suffix(".0")).all():
        return column
    numbers = column.numbers()
    if (np.abs(numbers) < 2**15).all() and (numbers % 1 == 0).all():
        numbers = numbers.astype(np.int16)
    return replace(column, values=numbers, text=None)


def _read_written_numbers(
    name: str, text: pl.Series, hints: Hints, known: Notation | None
) -> tuple[pl.Series, Notation]:
    readings = read_numbers(text)
    decimal = hints.options.decimal or readings.evidence()
    if decimal is None and (row := readings.first_ambiguous()) is not None:
        decimal = hints.decimal or ("." if hints.delimiter == "," else (known or PLAIN).decimal)
        if decimal is None and hints.delimiter != ";" and "," not in text[row]:
            decimal = "."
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
        for date_format in dict.fromkeys(favoured + dates.FORMATS)
    }
    most = max(in_sample.values())
    readings = {
        date_format: dates.read_dates(text, date_format)
        for date_format, count in in_sample.items()
        if count > most / 2
    } or {dates.ISO: seconds}
    most = max(reading.count() for reading in readings.values())
    best, *rivals = (pattern for pattern, reading in readings.items() if reading.count() == most)
    if best not in favoured and most > text.count() / 2:
        for rival in rivals:
            for row in readings[best].ne_missing(readings[rival]).arg_true().head(1):
                raise Ambiguous(
                    "ambiguous_date",
                    f"Row {row + 1}, column {quote(column.name)}: in {quote(text[row])} the day "
                    "or the month could come first. Say which with the option "
                    f"`date_format={best}` or `date_format={rival}`.",
                    field="date_format",
                    row=row + 1,
                    column=column.name,
                )
    return typed(best, readings[best])
