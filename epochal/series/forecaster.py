"""What a forecast model stores besides its network.

A window's level, trend and season give a first guess at the steps after it. The network sees the
window without its level and scale, and learns only what the guess misses. So it also works at
levels that training never reached, and one network serves series of any size.
"""

from typing import NamedTuple, Self

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from epochal.features import metrics
from epochal.features.schema import Columns, ColumnSchema, scalars
from epochal.problems import Notice
from epochal.series.calendar import Calendar
from epochal.series.timeline import Series, Timeline
from epochal.tables.columns import Array
from gpu_engine import Definition

_LARGEST_CORRECTION = 10  # in deviations: a jump after a quiet window must not drown the other rows


class Frame(NamedTuple):
    inputs: Array
    guess: Array
    scale: Array


class Forecaster(Definition):
    time: ColumnSchema
    value: ColumnSchema
    series: ColumnSchema | None
    calendar: Calendar
    horizon: PositiveInt
    season: PositiveInt
    window: int = Field(ge=2)
    trend: bool
    log_unit: PositiveFloat | None
    never_negative: bool

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.window % self.season or self.window < 2 * self.season:
            raise ValueError("the window must be two or more whole seasons")
        time = "number" if self.calendar.unit == "number" else "datetime"
        if (self.time.type, self.value.type) != (time, "number") or (
            self.series and self.series.type in ("array", "keyed")
        ):
            raise ValueError("its columns are of the wrong types")
        return self

    @property
    def columns(self) -> list[ColumnSchema]:
        return [self.time, self.value, *filter(None, [self.series])]

    def read(self, columns: Columns, warnings: list[Notice]) -> list[Series]:
        """The series in columns that were bound to `self.columns`."""
        time, value, *series = (scalars(columns, column.name) for column in self.columns)
        return Timeline.of(time, value, next(iter(series), None)).series(self.calendar, warnings)

    def frame(self, windows: Array) -> Frame:
        past, season = self._transformed(windows), self.season
        by_season = past.reshape(len(past), -1, season)
        means = by_season.mean(axis=2)
        level = means[:, -1:]
        slope = (level - means[:, :1]) / (self.window - season) * self.trend
        ahead, middle = np.arange(self.horizon), (season - 1) / 2
        profile = (by_season - means[..., None]).mean(axis=1) - slope * (np.arange(season) - middle)
        guess = level + slope * (ahead + season - middle) + profile[:, ahead % season]
        scale = past.std(axis=1, keepdims=True)
        return Frame(_over(past - level, scale).astype(np.float32), guess, scale)

    def corrections(self, frame: Frame, futures: Array) -> Array:
        """What the network should give for windows that went on in this way."""
        misses = _over(self._transformed(futures) - frame.guess, frame.scale)
        return misses.clip(-_LARGEST_CORRECTION, _LARGEST_CORRECTION).astype(np.float32)

    def values(self, windows: Array, corrections: Array | float) -> Array:
        frame = self.frame(windows)
        values: Array = frame.guess + frame.scale * corrections
        values = np.sinh(values) * self.log_unit if self.log_unit else values
        has_floor = self.never_negative & (windows.min(axis=1, keepdims=True) >= 0)
        return np.where(has_floor, np.maximum(values, 0), values)

    def score(self, spans: Array, is_given: Array, corrections: Array) -> dict[str, object]:
        """Score windows, each followed by its future, beside a repeat of the last season."""
        windows, truth = spans[:, : self.window], spans[:, self.window :][is_given, None]
        naive = windows[:, -self.season :][:, np.arange(self.horizon) % self.season]
        scores = metrics.regression(truth, self.values(windows, corrections)[is_given, None])
        return {**scores, "baseline": metrics.regression(truth, naive[is_given, None])}

    def _transformed(self, values: Array) -> Array:
        # Far above the unit this is a logarithm, but it also takes a 0 that training never had.
        return np.arcsinh(values / self.log_unit) if self.log_unit else values


def _over(values: Array, scale: Array) -> Array:
    ratio: Array = np.divide(values, scale, out=np.zeros(values.shape), where=scale > 0)
    return ratio
