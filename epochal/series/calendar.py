"""The even steps at which a series is measured."""

from typing import Literal, Self

import numpy as np
from pydantic import PositiveFloat

from epochal.tables.columns import Array
from gpu_engine import Definition

_DAY = 86_400
_ONE_DAY, _ONE_MONTH = np.timedelta64(1, "D"), np.timedelta64(1, "M")
_SEASONS = {"months": (12,), "weekdays": (5,), "seconds": (3_600, _DAY, 7 * _DAY, 364 * _DAY)}


class Calendar(Definition):
    unit: Literal["number", "seconds", "weekdays", "months"]
    step: PositiveFloat
    month_end: bool = False

    @classmethod
    def fit(cls, times: Array, follows: Array, are_dates: bool) -> Self:
        """`times` rise within each series. `follows` marks those in the same series as the next."""
        gaps = np.diff(times)[follows]
        step = _commonest(gaps)
        if not are_dates:
            return cls(unit="number", step=step)
        days = _days(times)
        if step >= 28 * _DAY and (gaps % step).any():
            months = days.astype("datetime64[M]")
            month_end = bool(((days + _ONE_DAY).astype("datetime64[M]") > months).all())
            step = _commonest(np.diff(months.astype(np.int64))[follows])
            return cls(unit="months", step=max(step, 1), month_end=month_end)
        if step == _DAY and np.is_busday(days).all():
            return cls(unit="weekdays", step=1)
        return cls(unit="seconds", step=step)

    @property
    def seasons(self) -> list[int]:
        """The numbers of steps in which such series tend to repeat."""
        steps = [period / self.step for period in _SEASONS.get(self.unit, ())]
        return [int(count) for count in steps if count > 1 and count.is_integer()]

    def places(self, times: Array) -> Array:
        """How many steps each time is after the first. It is whole for a time on the calendar."""
        if self.unit == "months":
            times = _days(times).astype("datetime64[M]").astype(np.int64)
        elif self.unit == "weekdays":
            days = _days(times)
            times = np.busday_count(days[0], days) - 0.5 * ~np.is_busday(days)
        places: Array = (times - times[0]) / self.step
        return places

    def after(self, time: float, count: int) -> Array:
        ahead = np.arange(1, count + 1) * self.step
        if self.unit in ("number", "seconds"):
            return time + ahead
        day = _days(np.array([time]))
        if self.unit == "weekdays":
            days = np.busday_offset(day, ahead.astype(np.int64), roll="backward")
        else:
            month = day.astype("datetime64[M]")
            months = month + ahead.astype(np.int64) * _ONE_MONTH
            days = (months + _ONE_MONTH).astype("datetime64[D]") - _ONE_DAY
            if not self.month_end:
                days = np.minimum(days, months + (day - month))
        times: Array = days.astype(np.int64) * _DAY + time % _DAY
        return times


def _days(seconds: Array) -> Array:
    return (seconds // _DAY).astype(np.int64).astype("datetime64[D]")


def _commonest(gaps: Array) -> float:
    """The mean of the commonest gaps, which may differ by the rounding of the times."""
    if not len(gaps):
        return 1
    rounded = np.round(np.log(np.maximum(gaps, 1e-300)), 2)
    values, counts = np.unique(rounded, return_counts=True)
    return float(f"{gaps[rounded == values[counts.argmax()]].mean():.12g}")
