"""Dates and times written as text, read as seconds since 1970 by the clock that they show."""

import re
from datetime import UTC, date, datetime

import numpy as np
import polars as pl

from epochal.problems import Problem
from epochal.tables.columns import Array, Scalars
from epochal.tables.numbers import SECONDS_OF_DAY
from epochal.tables.zones import offsets_in

ISO, QUARTERS = "%Y-%m-%d", "%Y-Q%q"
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
    *("%m/%Y", "%m.%Y", "%m-%Y", "%Y/%m", "%B-%Y", "%B-%y", "%B %y", "%YM%m", QUARTERS),
]
_MONTHS = {each for each in FORMATS if "%d" not in each}
# Digits alone are a date only where the user says that the column holds dates.
DIGITS_ONLY = "%Y%m%d"
_FIRST_SERIAL, _SERIAL_OF_1970, _LAST_SERIAL = 10_000, 25_569, 80_000  # 1927 to 2119
LOOKS_LIKE_A_DATE = r"^(?:\d{1,4}[-/. ]\w{1,9}|\p{L}{3,9}[ -]\d|Q[1-4]|\d{4}[QM]\d)"
DOTTED_MONTH = r"^(?:0[1-9]|1[0-2])\.(?:19|20)\d\d$"  # which also reads as a number

# What most programs write. It is read without being taken apart.
_ISO_SECONDS = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9]{2}:[0-9]{2}:[0-5][0-9]$"
_PLAIN_ISO = re.compile(r"[1-9]\d{3}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::[0-5]\d)?)?", re.ASCII)
_FEW_CELLS = 100
_DAY = 86_400
_USUAL_FIRST_YEAR = 1970
_PARTS = (
    r"(?i)^(?<date>.+?)(?:(?:T|,? +)(?<hours>[01]?\d|2[0-3]):(?<minutes>[0-5]\d)"
    r"(?::(?<seconds>[0-5]\d(?:\.\d+)?))? ?(?<half>[AP]M)?"
    r" ?(?:Z|UTC|GMT|[-+]\d\d:?(?:\d\d)?)?)?$"
)


def possible_formats(text: pl.Series) -> list[str]:
    """The formats whose punctuation these cells have."""
    characters = set("".join(text.str.head(40)))
    marks = {each: "Q" if each == QUARTERS else re.sub("%.", "", each) for each in FORMATS}
    return [each for each in FORMATS if characters.issuperset(marks[each])]


def order_of(date_format: str | None) -> str | None:
    """For a format such as %d/%m/%Y, in which either could come first: which one does."""
    return date_format[:2] if date_format in _DAY_OR_MONTH_FIRST else None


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
    patterns = dict.fromkeys([date_format, ISO])
    readings = [_seconds(pl.col("date"), pattern) + SECONDS_OF_DAY for pattern in patterns]
    if date_format not in FORMATS:  # the user's own pattern may include the time
        whole = _seconds(pl.lit(text), date_format)
        if re.search("%[:#]?z", date_format) and (offsets := offsets_in(text)) is not None:
            whole += pl.lit(pl.Series(offsets))  # such a pattern gives UTC
        readings.insert(0, whole)
    return parts.select(pl.coalesce(readings)).to_series()


def _seconds(text: pl.Expr, pattern: str) -> pl.Expr:
    if pattern == QUARTERS:
        return _seconds(_first_month(text), "%Y-%m")
    # A month begins on its first day.
    whole, cells = (f"{pattern}|%d", text + "|1") if pattern in _MONTHS else (pattern, text)
    moment = cells.str.to_datetime(whole, time_unit="ms", strict=False, cache=False)
    # %Y would take the 24 of 1/2/24 for the year 24, and %y the 3 of version 1.2.3 for 2003.
    is_year = moment.dt.year() >= 1000
    if pattern.endswith("%y") or pattern.startswith("%y"):
        is_year = text.str.contains(r"\d\d$" if pattern.endswith("%y") else r"^\d\d")
    return pl.when(is_year).then(moment.dt.epoch("ms") / 1000)


def _first_month(quarters: pl.Expr) -> pl.Expr:
    """2021-Q2 and Q2 2021 as 2021-4."""
    parts = quarters.str.replace(r"^(Q\d)[-/ ]?(\d{4})$", "$2$1").str.extract_groups(
        r"^(\d{4})[-/ ]?Q([1-4])$"
    )
    month = parts.struct[1].cast(pl.Int32) * 3 - 2
    return parts.struct[0] + "-" + month.cast(pl.String)


def choose_first_year(seconds: Array) -> int:
    """For two-digit years: the hundred years that keep them together, and near the recent past."""
    years = np.unique(_years(seconds[~np.isnan(seconds)]) % 100)
    steps = np.diff(years, append=years[0] + 100)
    first, span = int(years[(steps.argmax() + 1) % len(years)]), 100 - int(steps.max())
    recent = date.today().year - 20
    start = min((1900 + first, 2000 + first), key=lambda year: abs(year + span / 2 - recent))
    return start - int(steps.max()) // 2


def in_century(seconds: Array, text: pl.Series, first_year: int | None) -> Array:
    """Move the dates that have a two-digit year into the hundred years from `first_year`."""
    is_short = (
        ~np.isnan(seconds)
        & ~text.str.contains(r"\d{4}[-/.]|[-/. ]\d{4}( |,|$)").fill_null(True).to_numpy()
    )
    first, moved = first_year or _USUAL_FIRST_YEAR, seconds.copy()
    days, rest = np.divmod(seconds[is_short], _DAY)
    months = days.astype("datetime64[D]").astype("datetime64[M]")
    years = _years(seconds[is_short])
    later = months + (first + (years - first) % 100 - years).astype("timedelta64[Y]")
    shift = later.astype("datetime64[D]") - months.astype("datetime64[D]")
    moved[is_short] = (days + shift.astype(np.int64)) * _DAY + rest
    return moved


def _years(seconds: Array) -> Array:
    return seconds.astype("datetime64[s]").astype("datetime64[Y]").astype(np.int64) + 1970


def from_few_iso(column: Scalars) -> Array | None:
    """Read a few cells if all are plainly ISO. Polars would take a millisecond for one."""
    if column.text is None or len(column) > _FEW_CELLS:
        return None
    cells = column.text.to_list()
    if not all(cell is None or _PLAIN_ISO.fullmatch(cell) for cell in cells):
        return None
    try:
        moments = np.array(cells, "datetime64[s]")
    except ValueError:  # no such day or hour
        return None
    return np.where(np.isnat(moments), np.nan, moments.astype(np.int64))


def from_numbers(numbers: Array) -> tuple[Array, Array]:
    """A spreadsheet's day numbers, and Unix time in seconds or milliseconds. Others are NaN.

    Also return the offsets, since Unix time is UTC. Smaller numbers may be years, or 20240131.
    """
    size = np.abs(numbers)
    is_day = (numbers >= _FIRST_SERIAL) & (numbers <= _LAST_SERIAL)
    is_seconds, is_ms = (numbers >= 1e9) & (numbers < 4e9), (size >= 1e10) & (size < 1e13)
    readings = [((numbers - _SERIAL_OF_1970) * _DAY).round(), numbers, numbers / 1000]
    seconds = np.select([is_day, is_seconds, is_ms], readings, np.nan)
    return seconds, np.where(is_seconds | is_ms, 0, np.nan)


def check_format(date_format: str) -> None:
    """Refuse a pattern that cannot read what it writes."""
    try:
        written = pl.Series([datetime(2024, 1, 31, tzinfo=UTC)]).dt.strftime(date_format)
        is_read = _seconds(pl.lit(written), date_format).is_not_null()
        if pl.select(is_read).item():
            return
    except pl.exceptions.PolarsError, pl.exceptions.PanicException:
        pass
    raise Problem(
        "invalid_option",
        f"{date_format!r} is not a date format. Give a strftime pattern such as %d/%m/%Y.",
        field="date_format",
    )
