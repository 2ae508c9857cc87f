"""Months, weeks and quarters that are written as a year and a count, such as 202401 or 2024-W01."""

import re
from datetime import UTC, date, datetime
from typing import Literal

import numpy as np

from epochal.tables.columns import Array, Scalars
from epochal.tables.values import unreadable

Period = Literal["YYYYMM", "YYYYWW", "YYYYQ", "YYYY-Www", "YYYY-Qq"]

_YEAR = r"((?:19|20)\d\d)"
# In this order, so that counts which never pass 12 are months.
_PATTERNS: dict[Period, str] = {
    "YYYYMM": rf"{_YEAR}(\d\d)",
    "YYYYWW": rf"{_YEAR}(\d\d)",
    "YYYYQ": rf"{_YEAR}(\d)",
    "YYYY-Www": rf"{_YEAR}[- ]?[Ww](\d\d?)",
}


def find_period(column: Scalars) -> Period | None:
    """The way of writing that fits every cell, if one does."""
    labels = list(filter(None, column.labels()[1]))
    fitting = (each for each in _PATTERNS if all(_start(label, each) for label in labels))
    return next(fitting, None)


def period_starts(column: Scalars, period: Period) -> Array:
    """As seconds since 1970, with NaN for an empty cell."""
    codes, labels = column.labels()
    starts = [_start(label, period) for label in labels]
    for at, (label, start) in enumerate(zip(labels, starts, strict=True)):
        if label and start is None:
            raise unreadable(column.name, int(np.argmax(codes == at)), label, f"a time as {period}")
    since_1970 = np.array(starts, "datetime64[s]") - np.datetime64(0, "s")
    return np.asarray(since_1970 / np.timedelta64(1, "s"))[codes]


def spell_period(seconds: float, period: Period) -> int | str:
    day = datetime.fromtimestamp(seconds, UTC)
    (week_year, week, _), quarter = day.isocalendar(), (day.month + 2) // 3
    spellings: dict[Period, int | str] = {
        "YYYYMM": 100 * day.year + day.month,
        "YYYYWW": 100 * week_year + week,
        "YYYYQ": 10 * day.year + quarter,
        "YYYY-Www": f"{week_year}-W{week:02}",
        "YYYY-Qq": f"{day.year}-Q{quarter}",
    }
    return spellings[period]


def _start(label: str, period: Period) -> date | None:
    if not (parts := re.fullmatch(_PATTERNS[period], label)):
        return None
    year, count = map(int, parts.groups())
    try:
        if "W" in period:
            return date.fromisocalendar(year, count, 1)
        return date(year, 3 * count - 2 if period == "YYYYQ" else count, 1)
    except ValueError:
        return None
