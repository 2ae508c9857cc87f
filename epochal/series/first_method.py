"""The forecasts of release 0.1.0, which stored models still give. No new model is made this way.

A window's level, trend and season give a first guess at the steps after it. The network sees the
window without its level and scale, and corrects the guess.
"""

from typing import Annotated, NamedTuple, Self

import numpy as np
from pydantic import Discriminator, Field, PositiveFloat, PositiveInt, Tag, model_validator

from epochal.series.forecaster import Forecaster
from epochal.series.layout import Layout
from epochal.series.smoothing import ratio
from epochal.tables.columns import Array


class Frame(NamedTuple):
    inputs: Array
    guess: Array
    scale: Array


class WindowForecaster(Layout):
    season: PositiveInt
    window: int = Field(ge=2)
    trend: bool
    log_unit: PositiveFloat | None
    never_negative: bool

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.window % self.season or self.window < 2 * self.season:
            raise ValueError("the window must be two or more whole seasons")
        return self

    @property
    def network_sizes(self) -> tuple[int, int]:
        return self.window, self.horizon

    def frame(self, windows: Array) -> Frame:
        # Far above the unit this is a logarithm, but it also takes a 0 that training never had.
        past = np.arcsinh(windows / self.log_unit) if self.log_unit else windows
        season = self.season
        by_season = past.reshape(len(past), -1, season)
        means = by_season.mean(axis=2)
        level = means[:, -1:]
        slope = (level - means[:, :1]) / (self.window - season) * self.trend
        ahead, middle = np.arange(self.horizon), (season - 1) / 2
        profile = (by_season - means[..., None]).mean(axis=1) - slope * (np.arange(season) - middle)
        guess = level + slope * (ahead + season - middle) + profile[:, ahead % season]
        scale = past.std(axis=1, keepdims=True)
        return Frame(ratio(past - level, scale).astype(np.float32), guess, scale)

    def values(self, windows: Array, corrections: Array) -> Array:
        frame = self.frame(windows)
        values: Array = frame.guess + frame.scale * corrections
        values = np.sinh(values) * self.log_unit if self.log_unit else values
        has_floor = self.never_negative & (windows.min(axis=1, keepdims=True) >= 0)
        return np.where(has_floor, np.maximum(values, 0), values)


def _method_of(given: object) -> str:
    is_first = (
        "log_unit" in given if isinstance(given, dict) else isinstance(given, WindowForecaster)
    )
    return "first" if is_first else "current"


AnyForecaster = Annotated[
    Annotated[Forecaster, Tag("current")] | Annotated[WindowForecaster, Tag("first")],
    Discriminator(_method_of),
]
