"""Windows of series with the steps that followed them: to learn from, and to be scored on."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from epochal.memory import reserve, stop_if_abandoned
from epochal.series.forecaster import OUTPUTS, Described, Forecaster, Windows
from epochal.series.frames import Frame
from epochal.series.scoring import Seasons, Truth
from epochal.series.timeline import Series
from epochal.tables.columns import Array, Arrays, Column

_FEWEST_STEPS_KEPT, _FEWEST_STEPS_SEEN = 3, 4
_MOST_WINDOWS, _FEWEST_WINDOWS = 8_000, 16
_MOST_ROWS, _MOST_CELLS = 150_000, 2**20
_HELD_BUDGET = 1 / 3


@dataclass(frozen=True)
class Backtest:
    forecaster: Forecaster
    windows: Windows
    truth: Truth

    @classmethod
    def of(cls, forecaster: Forecaster, series: list[Described], ends: list[Array]) -> Self | None:
        """Windows that end after so many steps of each series. None if none has values."""
        seasons = Seasons(forecaster.season, forecaster.calendar.usual_season)
        windows, truths = [], []
        reserve(sum(map(len, ends)) * forecaster.window_bytes, "The series' windows")
        for described, its_ends in zip(series, ends, strict=True):
            stop_if_abandoned()
            if not len(its_ends):
                continue
            values = described.series.values
            seen = np.append(0, np.cumsum(~np.isnan(values)))
            before = seen[np.maximum(its_ends - forecaster.window, 0)]
            after = seen[np.minimum(its_ends + forecaster.reach, len(values))]
            if len(usable := its_ends[(before < seen[its_ends]) & (seen[its_ends] < after)]):
                windows.append(forecaster.windows(described, usable))
                truths.append(Truth.of(described.series, usable, forecaster.reach, seasons))
        return cls(forecaster, Windows.joined(windows), Truth.joined(truths)) if windows else None

    @cached_property
    def frame(self) -> Frame:
        return self.forecaster.frame(self.windows)

    @property
    def is_given(self) -> Array:
        """[window, step]. Each of these is a row for the network."""
        return np.asarray(~np.isnan(self.truth.futures))

    @property
    def inputs(self) -> Array:
        return np.asarray(self.forecaster.inputs(self.windows, self.frame)[self.is_given])

    def columns(self) -> dict[str, Column]:
        targets = self.forecaster.targets(self.windows, self.frame, self.truth.futures)
        return {
            "input": Arrays("input", self.inputs),
            "output": Arrays("output", targets[self.is_given]),
        }

    def forecasts(self, outputs: Array) -> tuple[Array, Array]:
        """The values and spreads, from the network's outputs for `columns`."""
        by_window = np.zeros((*self.is_given.shape, OUTPUTS))
        by_window[self.is_given] = outputs
        return self.forecaster.values(self.windows, self.frame, by_window)


def training_steps(described: Described, horizon: int, share: float) -> int:
    """The rest is held out: a horizon or more, unless that would leave too little."""
    steps = len(described.series.values)
    kept = max(steps - max(horizon, round(share * steps)), steps // 3, _FEWEST_STEPS_KEPT)
    return min(steps, kept)


def before_held_out(
    forecaster: Forecaster, series: list[Described], share: float
) -> list[Described]:
    return [
        until(forecaster, each, training_steps(each, forecaster.horizon, share)) for each in series
    ]


def training_windows(forecaster: Forecaster, series: list[Described]) -> Backtest | None:
    """A window may have fewer than `horizon` steps after it, so the very last are learnt too."""
    lengths = [len(each.series.values) for each in series]
    first = min(max(_FEWEST_STEPS_SEEN, forecaster.season + 2), max(lengths) // 2)
    ends = [np.arange(first, length) for length in lengths]
    return Backtest.of(forecaster, series, sample_ends(ends, _affordable(forecaster)))


def held_out_windows(
    forecaster: Forecaster, series: list[Described], share: float
) -> Backtest | None:
    """Every series has one at least. Only held-out steps follow them."""
    most, ends = max(1, int(_HELD_BUDGET * _affordable(forecaster) / len(series))), []
    for each in series:
        first = training_steps(each, forecaster.horizon, share)
        last = max(first, len(each.series.values) - forecaster.horizon)
        ends.append(np.unique(np.linspace(last, first, most).round().astype(np.intp)))
    return Backtest.of(forecaster, series, ends)


def last_origin(series: Series, horizon: int) -> Array:
    """Where an evaluation forecasts from, if any step comes before. Only rows are scored."""
    end = max(len(series.values) - horizon, series.stored_steps)
    return np.array([end] * (end > 0), np.intp)


def with_values(series: list[Described]) -> list[Described]:
    return [each for each in series if each.series.count]


def sample_ends(ends: list[Array], most: int) -> list[Array]:
    """All of them, or a sample that is the same each time."""
    sizes = np.cumsum([len(each) for each in ends])
    is_chosen = np.random.default_rng(0).permutation(sizes[-1]) < most
    return [
        each[chosen] for each, chosen in zip(ends, np.split(is_chosen, sizes[:-1]), strict=True)
    ]


def _affordable(forecaster: Forecaster) -> int:
    windows = min(_MOST_WINDOWS, _MOST_ROWS // forecaster.reach, _MOST_CELLS // forecaster.window)
    return max(windows, _FEWEST_WINDOWS)


def until(forecaster: Forecaster, described: Described, steps: int) -> Described:
    """The series as it was after so many steps."""
    series = described.series
    time = forecaster.calendar.shifted(series.last_time, np.array([steps - len(series.values)]))
    rows = series.rows[: steps + forecaster.reach]
    series = replace(series, values=series.values[:steps], rows=rows, last_time=float(time[0]))
    return replace(described, series=series, known=described.known[: len(rows)])
