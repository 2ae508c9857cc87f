"""The steps at which a series is measured, and how their times are written.

A time is a number, or seconds since 1970 by the local clock.
"""

from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, NonNegativeInt, model_validator

from epochal.series.clocks import find_zone, is_zone
from epochal.series.periods import Period, spell_period
from epochal.tables.columns import Array
from epochal.tables.summary import moment
from epochal.tables.zones import offsets_of_zone
from gpu_engine import OMIT_IF_NONE, Definition

HOUR, DAY, WEEK = 3_600, 86_400, 604_800
YEAR = 365.2425 * DAY
_ONE_DAY, _ONE_MONTH = np.timedelta64(1, "D"), np.timedelta64(1, "M")
_THURSDAY = 3  # 1 January 1970, counted from Monday
_FALSE_CLOSURES = 0.03  # the chance that random gaps pass for a time that is closed
_STRAY_GAPS = 0.1


class Future(NamedTuple):
    steps: Array  # from 0. The clocks may repeat or skip some
    times: Array
    offsets: Array  # NaN where times have none


class Calendar(Definition):
    unit: Literal["number", "seconds", "months"]
    step: float = Field(gt=0)
    month_end: bool = False
    day: Annotated[Literal[29, 30] | None, OMIT_IF_NONE] = Field(
        None, description="The day of the month, if it is one that February may lack."
    )
    open: Annotated[list[NonNegativeInt] | None, OMIT_IF_NONE] = Field(
        None, min_length=1, description="The steps of a week that count, from Monday. Default: all."
    )
    period: Annotated[Period | None, OMIT_IF_NONE] = None
    zone: Annotated[str | None, OMIT_IF_NONE] = Field(None, description="Gives future offsets.")
    follows: Annotated[Literal["utc"] | None, OMIT_IF_NONE] = Field(
        None, description="If steps are even in UTC, and not by the clock."
    )

    @model_validator(mode="before")
    @classmethod
    def _from_weekdays(cls, given: Any) -> Any:
        """Stored models may have this unit."""
        if isinstance(given, dict) and given.get("unit") == "weekdays":
            return given | {"unit": "seconds", "step": DAY, "open": [0, 1, 2, 3, 4]}
        return given

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.open and not (self._divides_days and self.open[-1] < WEEK / self.step):
            raise ValueError("its open steps do not lie in a week")
        if self.open and self.open != sorted(set(self.open)):
            raise ValueError("its open steps must rise")
        if self.zone and not is_zone(self.zone):
            raise ValueError("its time zone is unknown")
        return self

    @classmethod
    def fit(cls, times: Array, follows: Array, offsets: Array, are_dates: bool) -> Self:
        """`times` rise within each series. `follows` marks those in the same series as the next."""
        gaps = np.diff(times)[follows]
        gaps = gaps[gaps > 0]
        step = _commonest(gaps)
        if not are_dates:
            return cls(unit="number", step=_dividing(gaps, step))
        zone, days = find_zone(times, offsets), _days(times)
        months = days.astype("datetime64[M]")
        month_end = bool((days == _on_day(months, 31)).all())
        is_anchored = month_end or len(np.unique(days - months)) == 1
        if step >= 28 * DAY and (is_anchored or (gaps % step).any()):
            gaps = np.diff(months.astype(np.int64))[follows]
            step = max(_dividing(gaps, _commonest(gaps)), 1)
            late: list[Literal[29, 30]] = [] if month_end else [29, 30]
            day = next((each for each in late if (days == _on_day(months, each)).all()), None)
            return cls(unit="months", step=step, month_end=month_end, day=day, zone=zone)
        calendar = cls(unit="seconds", step=_dividing(gaps, step), zone=zone)
        in_utc = np.diff(times - offsets)[follows]
        if (gaps % step).any() and not (in_utc % step).any():
            return cls(unit="seconds", step=step, zone=zone, follows="utc")
        if (is_open := calendar.open_steps(times)) is None:
            return calendar
        return calendar.model_copy(update={"open": np.flatnonzero(is_open).tolist()})

    @property
    def seasons(self) -> list[int]:
        """The numbers of steps in which such series tend to repeat, shortest first."""
        steps: list[float] = []
        if self.unit == "months":
            steps = [12 / self.step]
        elif self.open:
            each_day = set(np.unique_counts(np.array(self.open) * self.step // DAY).counts)
            steps = [*(each_day if len(each_day) == 1 else ()), len(self.open)]
        elif self.unit == "seconds":
            periods = (HOUR, DAY, WEEK) if self.step < WEEK else (52 * WEEK,)
            steps = [period / self.step for period in periods]
        return sorted({int(count) for count in steps if count > 1 and count == int(count)})

    @property
    def usual_season(self) -> int:
        """The one that scales errors: a day of hours, a week of days, a year of longer steps."""
        seasons = self.seasons
        return seasons[-2:][0] if seasons else 1

    @property
    def slack(self) -> int:
        """How many steps the clocks may skip."""
        is_local = self.zone and self.follows is None and self.unit == "seconds"
        return int(HOUR // self.step) if is_local and not self.open else 0

    def steps_in(self, seconds: float) -> float:
        """Of a calendar in seconds."""
        return seconds * len(self.open) / WEEK if self.open else seconds / self.step

    def open_steps(self, times: Array) -> Array | None:
        """For each step of a week, whether it is open. None if all are.

        A step is closed if it, its time of day, its day or the weekend never has one of these
        times, and that is unlikely to be chance.
        """
        if not self._divides_days or len(np.unique(times % self.step)) != 1:
            return None
        each_day = int(DAY // self.step)
        counts, slots = np.unique(self._counts(times)).astype(np.int64), np.arange(7 * each_day)
        chances = (counts[-1] - slots) // len(slots) - (counts[0] - 1 - slots) // len(slots)
        seen = np.bincount(counts % len(slots), minlength=len(slots))
        is_open = np.ones(len(slots), bool)
        for groups in (slots, slots % each_day, slots // each_day, slots // each_day >= 5):
            tries, is_seen = np.bincount(groups, chances), np.bincount(groups, seen) > 0
            absent = 1 - len(counts) / (tries[is_seen].sum() + 1)
            is_closed = ~is_seen & (absent**tries < _FALSE_CLOSURES / len(tries))
            is_open &= ~is_closed[groups.astype(np.intp)]
        return None if is_open.all() else is_open

    def week_steps(self, times: Array) -> Array:
        """Each time's step in its week."""
        return np.asarray(self._counts(times) % (WEEK // self.step), np.intp)

    def is_open(self, times: Array) -> Array:
        return (
            np.isin(self.week_steps(times), self.open) if self.open else np.ones(len(times), bool)
        )

    def places(self, times: Array, origin: float) -> Array:
        """How many steps each open time is after `origin`. Whole, for a time on the calendar."""
        times = np.append(times, origin)
        if self.unit == "months":
            counts = _days(times).astype("datetime64[M]").astype(np.int64) / self.step
        elif self.open:
            exact = self._counts(origin) + (times - origin) / self.step
            weeks, slots = np.divmod(exact.round(), WEEK // self.step)
            ranks = np.searchsorted(self.open, slots)
            counts = weeks * len(self.open) + ranks + exact - exact.round()
        else:
            counts = (times - origin) / self.step
        return np.asarray(counts[:-1] - counts[-1])

    def shifted(self, time: float, steps: Array) -> Array:
        """The times that lie so many steps after this one, or before it."""
        if self.open:
            slot = self.week_steps(np.array([time]))
            weeks, ranks = np.divmod(np.searchsorted(self.open, slot) + steps, len(self.open))
            return np.asarray(time + weeks * WEEK + (np.take(self.open, ranks) - slot) * self.step)
        if self.unit != "months":
            return np.asarray(time + steps * self.step)
        day = _days(np.array([time]))
        month = day.astype("datetime64[M]")
        months = month + (steps * self.step).astype(np.int64) * _ONE_MONTH
        own = int((day - month)[0] / _ONE_DAY) + 1
        days = _on_day(months, 31 if self.month_end else self.day or own)
        return np.asarray(days.astype(np.int64) * DAY + time % DAY)

    def future(self, time: float, offset: float, count: int) -> Future:
        """The next times after one that has this offset from UTC, or NaN."""
        steps = np.arange(count)
        times, offsets = self.shifted(time, steps + 1), np.full(count, offset)
        if self.zone and not np.isnan(offset):
            offsets = offsets_of_zone(times if self.follows else times - offset, self.zone)
            if self.slack:  # even in real time, which is not so by the clock
                times = times + offsets - offset
                steps = np.maximum(self.places(times, time).round().astype(np.intp) - 1, 0)
                steps = np.minimum(steps, count + self.slack - 1)
            elif not self.follows:
                offsets = offsets_of_zone(times - offsets, self.zone)
        return Future(steps, times + np.nan_to_num(offsets) if self.follows else times, offsets)

    def spell(self, time: float, offset: float = np.nan) -> str | int | float:
        if self.unit == "number":
            return plain(time)
        if self.period:
            return spell_period(time, self.period)
        if np.isnan(offset):
            return moment(time)
        hours, minutes = divmod(round(abs(offset)) // 60, 60)
        return f"{np.datetime64(int(time), 's')}{'-' if offset < 0 else '+'}{hours:02}:{minutes:02}"

    @property
    def _divides_days(self) -> bool:
        return self.unit == "seconds" and self.step >= 60 and DAY % self.step == 0

    def _counts(self, times: Array | float) -> Array:
        """Whole steps since a Monday's midnight."""
        return np.asarray((times + _THURSDAY * DAY) // self.step)


def plain(number: float) -> int | float:
    return int(number) if number.is_integer() and abs(number) < 2**53 else float(f"{number:.14g}")


def _days(seconds: Array) -> Array:
    return (seconds // DAY).astype(np.int64).astype("datetime64[D]")


def _on_day(months: Array, day: int) -> Array:
    """Or on the last day of a month that is too short."""
    last = (months + _ONE_MONTH).astype("datetime64[D]") - _ONE_DAY
    return np.asarray(np.minimum(last, months + (day - 1) * _ONE_DAY))


def _commonest(gaps: Array) -> float:
    """The mean of the commonest gaps, which may differ by the rounding of the times."""
    if not len(gaps):
        return 1
    rounded = np.round(np.log(np.maximum(gaps, 1e-300)), 2)
    values, counts = np.unique(rounded, return_counts=True)
    return float(f"{gaps[rounded == values[counts.argmax()]].mean():.12g}")


def _dividing(gaps: Array, commonest: float) -> float:
    """Where few steps have a row, the commonest gap may be several steps long."""
    if not len(gaps) or (least := gaps.min()) <= 0:
        return commonest
    is_shortest = (gaps % commonest > 0).mean() > _STRAY_GAPS and not (gaps % least).any()
    return float(least) if is_shortest else commonest
