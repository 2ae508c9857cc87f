"""Rows in any order, as series of evenly spaced values."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np

from epochal.features.targets import Label
from epochal.memory import reserve, stop_if_abandoned
from epochal.problems import Problem
from epochal.series.calendar import HOUR, Calendar, plain
from epochal.series.clocks import occur_twice
from epochal.series.periods import Period, period_starts
from epochal.tables.columns import Array, Scalars
from epochal.tables.levels import find_levels, label_at
from epochal.tables.spelling import label_key, quote
from epochal.tables.summary import moment

Missing = Literal["interpolate", "zero", "closed"]

NO_ROW = -1
_STEP_BYTES = 32  # its value and its row, and a copy of each
_OFF_STEP = 0.1  # a day across a change of the clocks is an hour short
_MOST_STEPS_A_ROW, _STEPS_ALWAYS_KEPT = 50, 1_000


@dataclass(frozen=True)
class Series:
    label: Label | None
    values: Array  # one for each step, NaN where none is known. Empty if all rows are to come
    rows: Array  # the row of each of those steps and of those ahead, or NO_ROW
    last_time: float
    last_offset: float  # from UTC, or NaN
    later_rows: int  # how many rows without a value follow the last step
    closed_rows: int = 0  # how many were left out, as the calendar is closed at their time
    stored_steps: int = 0  # how many of the first steps come from the model, not from the rows

    @property
    def count(self) -> int:
        return int(np.count_nonzero(~np.isnan(self.values)))


@dataclass(frozen=True)
class Timeline:
    """The rows that have a time and a series, sorted by series and then by time."""

    column: Scalars
    period: Period | None
    labels: list[Label | None]
    rows: Array
    owners: Array
    times: Array
    offsets: Array
    values: Array

    @classmethod
    def of(
        cls, time: Scalars, value: Scalars, series: Scalars | None, period: Period | None
    ) -> Self:
        labels: list[Label | None] = [None]
        owners = np.zeros(len(time), np.intp)
        if series is not None:
            labels, owners = _owners(series)
        times = (
            period_starts(time, period) if period and time.type != "datetime" else time.numbers()
        )
        offsets = np.full(len(time), np.nan) if time.offsets is None else time.offsets
        has_value = ~np.isnan(value.numbers())
        _check_present(time, has_value & np.isnan(times))
        _check_present(series or time, has_value & (owners < 0))
        rows = np.flatnonzero(~np.isnan(times) & (owners >= 0))
        rows = rows[np.lexsort((-offsets[rows], times[rows], owners[rows]))]
        numbers = (np.asarray(each[rows], np.float64) for each in (times, offsets, value.numbers()))
        return cls(time, period, labels, rows, owners[rows], *numbers)

    def calendar(self) -> Calendar:
        given = self._where(~np.isnan(self.values))
        are_dates = self.column.type == "datetime" or self.period is not None
        calendar = Calendar.fit(given.times, np.diff(given.owners) == 0, given.offsets, are_dates)
        zone = self.column.notation.zone or calendar.zone
        return calendar.model_copy(update={"period": self.period, "zone": zone})

    def series(
        self, calendar: Calendar, missing: Missing, ahead: int, ends: Mapping[Label | None, float]
    ) -> list[Series]:
        """`ends` has the last times of series that need have only rows to come."""
        timeline = self
        if calendar.follows:
            timeline = replace(self, times=self.times - np.nan_to_num(self.offsets))
            timeline = timeline._where(np.lexsort((timeline.times, self.owners)))
        timeline._where(~np.isnan(timeline.values))._check_distinct(calendar)
        is_open = calendar.is_open(timeline.times)
        end = timeline.times[is_open & ~np.isnan(timeline.values)].max(initial=-np.inf)
        found, steps = [], 0
        bounds = np.flatnonzero(np.diff(timeline.owners)) + 1
        for places in np.split(np.arange(len(self.rows)), bounds) if len(self.rows) else ():
            stop_if_abandoned()
            label = self.labels[timeline.owners[places[0]]]
            part = timeline._where(places[is_open[places]])
            one = part._past(label, calendar, end if missing == "zero" else None, ends.get(label))
            one = part._with_empty_rows(one, calendar, ahead)
            reserve(_STEP_BYTES * (steps := steps + len(one.rows)), "The series")
            is_empty = np.isnan(timeline.values[places])
            later = np.count_nonzero(is_empty & ~(timeline.times[places] <= one.last_time))
            closed = np.count_nonzero(~is_empty & ~is_open[places])
            found.append(replace(one, later_rows=int(later), closed_rows=int(closed)))
        return found

    def check_not_mostly_gaps(self, series: list[Series]) -> None:
        """That is a mistyped time, or else the user must say what the gaps mean."""
        if any(2 * each.count >= len(each.values) for each in series if each.count):
            return
        given = self._where(~np.isnan(self.values))
        widest = (np.diff(given.times) * (np.diff(given.owners) == 0)).argmax() + 1
        cause = (
            "ends a gap, and most steps have no row. Correct it, or say what such steps mean in "
            "`forecast.missing`"
        )
        raise Problem("uneven_times", **given._fault(int(widest), cause))

    def _where(self, chosen: Array) -> Self:
        arrays = self.rows, self.owners, self.times, self.offsets, self.values
        return type(self)(self.column, self.period, self.labels, *(each[chosen] for each in arrays))

    def _check_distinct(self, calendar: Calendar) -> None:
        repeats = np.flatnonzero((np.diff(self.times) == 0) & (np.diff(self.owners) == 0))
        if len(repeats) and calendar.unit == "seconds" and calendar.step <= HOUR:
            earlier, later = self.offsets[repeats], self.offsets[repeats + 1]
            is_second = np.where(
                np.isnan(earlier), occur_twice(self.times[repeats]), earlier > later
            )
            repeats = repeats[~is_second | np.isin(repeats - 1, repeats)]
        if len(repeats):
            at = int(repeats[0])
            is_single = self.labels == [None]
            advice = ", or name their series' column in `forecast.series`" if is_single else ""
            cause = f"is also in row {self.rows[at] + 1}. Combine such rows{advice}"
            raise Problem("repeated_time", **self._fault(at + 1, cause))

    def _past(
        self, label: Label | None, calendar: Calendar, zero_until: float | None, end: float | None
    ) -> Series:
        """Of a timeline with one series. Steps without a row are 0 up to `zero_until`, if given."""
        given = self._where(~np.isnan(self.values))
        if not len(given.rows):
            last_time = np.nan if end is None else end
            return Series(label, np.empty(0), np.empty(0, np.intp), last_time, np.nan, 0)
        places, last_time = given._steps(calendar), float(given.times[-1])
        length = int(places[-1]) + 1
        if zero_until is not None:
            idle = int(calendar.places(np.array([zero_until]), last_time)[0] + _OFF_STEP)
            length += idle
            last_time = float(calendar.shifted(last_time, np.array([idle]))[0])
        # One stray time must not make a series of millions of gaps.
        start = max(0, length - max(_MOST_STEPS_A_ROW * len(places), _STEPS_ALWAYS_KEPT))
        given, length = given._where(places >= start), length - start
        places = (places[places >= start] - start).astype(np.intp)
        counts = np.bincount(places, minlength=length)  # two, in an hour that the clocks repeat
        values = np.full(length, np.nan if zero_until is None else 0.0)
        np.divide(np.bincount(places, given.values, length), counts, out=values, where=counts > 0)
        rows = np.full(length, NO_ROW)
        rows[places] = given.rows
        offset = self.offsets[~np.isnan(self.values)][-1]
        return Series(label, values, rows, last_time, float(offset), 0)

    def _steps(self, calendar: Calendar) -> Array:
        gaps = np.diff(calendar.places(self.times, self.times[0]))
        steps = gaps.round()
        is_uneven = (np.abs(gaps - steps) > _OFF_STEP) | ((steps < 1) & (np.diff(self.times) > 0))
        if is_uneven.any():
            at = int(is_uneven.argmax())
            cause = (
                f"is not a whole number of steps ({calendar.step:g} {calendar.unit}) after row "
                f"{self.rows[at] + 1}. Give one row for each step"
            ).replace(" number)", ")")
            raise Problem("uneven_times", **self._fault(at + 1, cause))
        return np.concatenate([[0], steps.cumsum()])

    def _with_empty_rows(self, series: Series, calendar: Calendar, ahead: int) -> Series:
        """Place the rows without a value. Those of the future say what is known about it."""
        length, values = len(series.values), series.values
        rows = np.concatenate([series.rows, np.full(ahead, NO_ROW)])
        empty = self._where(np.isnan(self.values))
        if len(empty.rows) and not np.isnan(series.last_time):
            exact = calendar.places(empty.times, series.last_time) + length - 1
            places = exact.round()
            fits = (np.abs(exact - places) <= _OFF_STEP) & (places >= 0) & (places < len(rows))
            places, empty = places[fits].astype(np.intp), empty._where(fits)
            is_free = rows[places] == NO_ROW
            rows[places[is_free]] = empty.rows[is_free]
            values[places[is_free & (places < length)]] = np.nan
        return replace(series, values=values, rows=rows)

    def _fault(self, at: int, cause: str) -> dict[str, Any]:
        row, column = int(self.rows[at]), self.column
        time = moment(self.times[at]) if column.type == "datetime" else label_at(column, row)
        detail = f"Row {row + 1}, column {quote(column.name)}: the time {time} {cause}."
        return {"detail": detail, "row": row + 1, "column": column.name}


def _owners(series: Scalars) -> tuple[list[Label | None], Array]:
    """The labels, and each row's place among them. `NA` is a label like any other."""
    levels = find_levels(series)
    names = sorted(levels.labels)
    places = {label_key(name, levels.match_case): at for at, name in enumerate(names)}
    codes, cells = series.labels()
    owners = np.array([places.get(label_key(cell, levels.match_case), -1) for cell in cells])
    return [plain(float(name)) if series.type == "number" else name for name in names], owners[
        codes
    ]


def _check_present(column: Scalars, is_lacking: Array) -> None:
    if is_lacking.any():
        row = int(is_lacking.argmax())
        detail = f"Row {row + 1}, column {quote(column.name)} is empty, and a forecast needs it."
        raise Problem("unreadable_value", detail, row=row + 1, column=column.name)
