"""Dates and times written as text, read as seconds since 1970 (UTC where a zone is given)."""

import re
from datetime import UTC, datetime

import numpy as np
import polars as pl

from epochal.problems import Problem
from epochal.tables.columns import Array, Scalars

ISO = "%Y-%m-%d"
_DAY_OR_MONTH_FIRST = [
    pattern.replace("/", mark) + year
    for mark in "/-."
    for year in ("%Y", "%y")
    for pattern in ("%d/%m/", "%m/%d/")
    if (mark, pattern) != (".", "%m/%d/")  # with dots, the day comes first wherever they are used
]
FORMATS = [
    *(ISO, "%Y/%m/%d", "%Y.%m.%d", "%Y-%m"),
    *_DAY_OR_MONTH_FIRST,
    "%y-%m-%d",
    *("%d %B %Y", "%d-%B-%Y", "%d-%B-%y", "%d %B %y", "%B %d, %Y", "%B %d %Y", "%B %Y"),
]
# Digits alone are a date only where the user says that the column holds dates.
DIGITS_ONLY = "%Y%m%d"
_FIRST_SERIAL, _SERIAL_OF_1970, _LAST_SERIAL = 10_000, 25_569, 80_000  # 1927 to 2119
LOOKS_LIKE_A_DATE = r"^(?:\d{1,4}[-/. ]\w{1,9}|\p{L}{3,9} \d)"

# What most programs write. It is read without being taken apart.
_ISO_SECONDS = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9]{2}:[0-9]{2}:[0-5][0-9]$"
_PLAIN_ISO = re.compile(r"[1-9]\d{3}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::[0-5]\d)?Z?)?", re.ASCII)
_FEW_CELLS = 100
_PARTS = (
    r"(?i)^(?<date>.+?)(?:(?:T|,? +)(?<hour>[01]?\d|2[0-3]):(?<minute>[0-5]\d)"
    r"(?::(?<second>[0-5]\d(?:\.\d+)?))? ?(?<half>[AP]M)?"
    r" ?(?:Z|UTC|GMT|(?<sign>[-+])(?<zone_hour>\d\d):?(?<zone_minute>\d\d)?)?)?$"
)


def _field(name: str) -> pl.Expr:
    return pl.col(name).cast(pl.Float64, strict=False).fill_null(0)


_HALF = pl.col("half").str.to_uppercase()
_HOUR = (
    pl.when(_HALF.is_null())
    .then(_field("hour"))
    .otherwise(_field("hour") % 12 + 12 * (_HALF == "PM"))
)
_ZONE = (_field("zone_hour") * 60 + _field("zone_minute")) * (
    pl.when(pl.col("sign") == "-").then(-60).otherwise(60)
)
_TIME_OF_DAY = _HOUR * 3600 + _field("minute") * 60 + _field("second") - _ZONE


def possible_formats(text: pl.Series) -> list[str]:
    """The formats whose punctuation these cells have."""
    characters = set("".join(text.str.head(40)))
    return [each for each in FORMATS if characters.issuperset(re.sub("%.", "", each))]


def read_dates(text: pl.Series, date_format: str) -> pl.Series:
    """Read `date_format` or ISO dates, each with or without a time of day. Others become null."""
    if date_format == ISO and text.str.contains(_ISO_SECONDS).all():
        uniform = pl.lit(text).str.replace(" ", "T", literal=True)
        return pl.select(_seconds(uniform, f"{ISO}T%H:%M:%S")).to_series()
    distinct = text.drop_nulls().unique()
    if not 0 < len(distinct) < len(text) / 2:
        return _read_each(text, date_format)
    return text.replace_strict(distinct, _read_each(distinct, date_format), return_dtype=pl.Float64)


def _read_each(text: pl.Series, date_format: str) -> pl.Series:
    parts = text.str.extract_groups(_PARTS).struct.unnest()
    date = pl.col("date")
    readings = [
        _seconds(date, pattern) + _TIME_OF_DAY for pattern in dict.fromkeys([date_format, ISO])
    ]
    if date_format not in FORMATS:  # the user's own pattern may include the time
        readings.insert(0, _seconds(pl.lit(text), date_format))
    return parts.select(pl.coalesce(readings)).to_series()


def _seconds(text: pl.Expr, pattern: str) -> pl.Expr:
    moment = text.str.to_datetime(pattern, time_unit="ms", strict=False, cache=False)
    # %Y would take the 24 of 1/2/24 for the year 24, and %y the 3 of version 1.2.3 for 2003.
    is_year = moment.dt.year() >= 1000
    if pattern.endswith("%y") or pattern.startswith("%y"):
        is_year = text.str.contains(r"\d\d$" if pattern.endswith("%y") else r"^\d\d")
    return pl.when(is_year).then(moment.dt.epoch("ms") / 1000)


def from_few_iso(column: Scalars) -> Array | None:
    """Read a few cells if all are plainly ISO. Polars would take a millisecond for one."""
    if column.text is None or len(column) > _FEW_CELLS:
        return None
    cells = column.text.to_list()
    if not all(cell is None or _PLAIN_ISO.fullmatch(cell) for cell in cells):
        return None
    try:
        moments = np.array([cell and cell.removesuffix("Z") for cell in cells], "datetime64[s]")
    except ValueError:  # no such day or hour
        return None
    return np.where(np.isnat(moments), np.nan, moments.astype(np.int64))


def from_serials(column: Scalars) -> Array | None:
    """Read a spreadsheet's day numbers, if all cells are such. Smaller numbers may be years."""
    if column.text is not None:
        cells = column.text.cast(pl.Float64, strict=False)
        if cells.count() < column.text.count():
            return None
    days = column.numbers().astype(np.float64) if column.text is None else cells.to_numpy()
    if ((days < _FIRST_SERIAL) | (days > _LAST_SERIAL)).any():
        return None
    seconds: Array = ((days - _SERIAL_OF_1970) * 86_400).round()
    return seconds


def check_format(date_format: str) -> None:
    """Refuse a pattern that cannot read what it writes."""
    try:
        written = pl.Series([datetime(2024, 1, 31, tzinfo=UTC)]).dt.strftime(date_format)
        is_read = _seconds(pl.lit(written), date_format).is_not_null()
        if pl.select(is_read).item():
            return
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
        pass
    raise Problem(
        "invalid_option",
        f"{date_format!r} is not a date format. Give a strftime pattern such as %d/%m/%Y.",
        field="date_format",
    )
