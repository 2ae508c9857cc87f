"""Rows in any order, as series of evenly spaced values."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from epochal.features.targets import Label
from epochal.problems import Notice, Problem
from epochal.series.calendar import Calendar
from epochal.tables.columns import Array, Scalars
from epochal.tables.levels import LevelIndex, find_levels
from epochal.tables.spelling import quote
from epochal.tables.summary import moment

_OFF_STEP = 0.1  # a day across a change of the clocks is an hour short
_MOST_STEPS_A_ROW = 2


@dataclass(frozen=True)
class Series:
    label: Label | None
    values: Array  # one for each step, with gaps filled in
    is_given: Array
    last_time: float

    @property
    def title(self) -> str:
        return "The series" if self.label is None else f"The series {quote(self.label)}"


@dataclass(frozen=True)
class Timeline:
    """The rows that have a value, sorted by series and then by time."""

    time: Scalars
    values: Array
    labels: list[Label | None]
    rows: Array
    owners: Array  # the series of each of `rows`

    @classmethod
    def of(cls, time: Scalars, value: Scalars, series: Scalars | None) -> Self:
        labels: list[Label | None] = [None]
        owners = np.zeros(len(time), np.intp)
        if series is not None:
            levels = find_levels(series)
            names = sorted(levels.labels)
            owners = LevelIndex(names, levels.match_case).look_up(series)
            labels = [plain(float(name)) if series.type == "number" else name for name in names]
        rows = np.flatnonzero(~np.isnan(value.numbers()))
        if not len(rows):
            detail = f"No row has a value in {quote(value.name)}."
            raise Problem("series_too_short", detail, column=value.name)
        _check_present(time, rows[np.isnan(time.numbers()[rows])])
        _check_present(series or time, rows[owners[rows] < 0])
        rows = rows[np.lexsort((time.numbers()[rows], owners[rows]))]
        timeline = cls(time, value.numbers().astype(np.float64), labels, rows, owners[rows])
        timeline._check_distinct(has_series=series is not None)
        return timeline

    def calendar(self) -> Calendar:
        return Calendar.fit(self._times, np.diff(self.owners) == 0, self.time.type == "datetime")

    def series(self, calendar: Calendar, warnings: list[Notice]) -> list[Series]:
        bounds = np.flatnonzero(np.diff(self.owners)) + 1
        parts = zip(np.split(self.rows, bounds), self.owners[[0, *bounds]], strict=True)
        found = [self._evenly(rows, self.labels[owner], calendar) for rows, owner in parts]
        if gaps := sum(np.count_nonzero(~each.is_given) for each in found):
            detail = (
                f"Steps without a value ({gaps:,}) are filled in from their neighbours. If they "
                "stand for 0, add rows that say so."
            )
            warnings.append(Notice(code="gaps_filled", detail=detail, column=self.time.name))
        return found

    @property
    def _times(self) -> Array:
        return np.asarray(self.time.numbers()[self.rows], np.float64)

    def _check_distinct(self, has_series: bool) -> None:
        repeats = np.flatnonzero((np.diff(self._times) == 0) & (np.diff(self.owners) == 0))
        if len(repeats):
            at = repeats[0]
            advice = "" if has_series else ", or name their series' column in `forecast.series`"
            cause = f"is also in row {self.rows[at] + 1}. Combine such rows{advice}"
            raise Problem("repeated_time", **self._fault(self.rows[at + 1], cause))

    def _evenly(self, rows: Array, label: Label | None, calendar: Calendar) -> Series:
        times = self.time.numbers()[rows].astype(np.float64)
        gaps = np.diff(calendar.places(times))
        steps = gaps.round()
        if len(uneven := np.flatnonzero((np.abs(gaps - steps) > _OFF_STEP) | (steps < 1))):
            at = uneven[0]
            cause = (
                f"is not a whole number of steps ({calendar.step:g} {calendar.unit}) after row "
                f"{rows[at] + 1}. Give one row for each step"
            ).replace(" number)", ")")
            raise Problem("uneven_times", **self._fault(rows[at + 1], cause))
        if steps.sum() > _MOST_STEPS_A_ROW * len(rows):
            cause = "ends a gap, and most steps of its series have no row. Give one for each step"
            raise Problem("uneven_times", **self._fault(rows[steps.argmax() + 1], cause))
        places = np.concatenate([[0], steps.cumsum()]).astype(np.intp)
        values = np.interp(np.arange(places[-1] + 1), places, self.values[rows])
        return Series(label, values, np.bincount(places) > 0, float(times[-1]))

    def _fault(self, row: int, cause: str) -> dict[str, Any]:
        time = spell(float(self.time.numbers()[row]), self.time.type == "datetime")
        detail = f"Row {row + 1}, column {quote(self.time.name)}: the time {time} {cause}."
        return {"detail": detail, "row": int(row) + 1, "column": self.time.name}


def _check_present(column: Scalars, lacking: Array) -> None:
    if len(lacking):
        row = int(lacking[0])
        detail = f"Row {row + 1}, column {quote(column.name)} is empty, and a forecast needs it."
        raise Problem("unreadable_value", detail, row=row + 1, column=column.name)


def plain(number: float) -> int | float:
    return int(number) if number.is_integer() and abs(number) < 2**53 else float(f"{number:.14g}")


def spell(time: float, is_date: bool) -> str | int | float:
    return moment(time) if is_date else plain(time)
