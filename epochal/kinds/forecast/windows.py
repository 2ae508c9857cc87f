"""Windows of a series as rows to learn from, and the season and trend that suit them."""

from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from epochal.features.schema import Columns, ColumnSchema
from epochal.problems import Notice, Problem
from epochal.series.forecaster import Forecaster
from epochal.series.timeline import Series, Timeline
from epochal.spec.job import ForecastSpec
from epochal.tables.columns import Array, Arrays, Column, Scalars

_FEWEST_WINDOWS = 4
_USUAL_WINDOW, _LONGEST_SEASON = 24, 1_000
_MOST_CELLS, _CELLS_TO_CHOOSE_ON = 2**22, 2**19


def fit_forecaster(
    forecast: ForecastSpec, time: Scalars, value: Scalars, owner: Scalars | None, share: float
) -> Forecaster:
    """Fit all that stands beside the network, on the steps before the held-out `share`."""
    timeline = Timeline.of(time, value, owner)
    calendar = timeline.calendar()
    series = timeline.series(calendar, [])
    lowest = min(float(each.values.min()) for each in series)
    simplest = Forecaster(
        time=ColumnSchema.of(time),
        value=ColumnSchema.of(value),
        series=None if owner is None else ColumnSchema.of(owner),
        calendar=calendar,
        horizon=forecast.horizon,
        season=1,
        window=2,
        trend=False,
        log_unit=None,
        never_negative=lowest >= 0,
    )
    pasts = [each.values[: _training_steps(each, forecast.horizon, share)] for each in series]
    # The season is settled first, so that a job which names the same season chooses the same.
    season = forecast.season or _choose(simplest, pasts, None, lowest).season
    return _choose(simplest, pasts, season, lowest)


@dataclass(frozen=True)
class Windows:
    """Spans are a window and the horizon after it. Only held-out steps follow a held window."""

    training_spans: Array
    held_spans: Array
    held_is_given: Array  # which steps of each held horizon had a row

    @classmethod
    def of(
        cls, forecaster: Forecaster, columns: Columns, share: float, warnings: list[Notice]
    ) -> Self:
        series = forecaster.read(columns, warnings)
        window, span = forecaster.window, forecaster.window + forecaster.horizon
        ends = [(each, _training_steps(each, forecaster.horizon, share)) for each in series]
        held = [(each, end - window) for each, end in ends if end >= window]
        warnings += _left_out([each for each, end in ends if end < window], span)
        is_given = _spans([each.is_given[start:] for each, start in held], span, _MOST_CELLS)
        return cls(
            _spans([each.values[:end] for each, end in ends], span, _MOST_CELLS),
            _spans([each.values[start:] for each, start in held], span, _MOST_CELLS),
            is_given[:, window:],
        )


def as_columns(forecaster: Forecaster, spans: Array) -> dict[str, Column]:
    """What the network reads of each span's window, and the corrections that it should give."""
    frame = forecaster.frame(spans[:, : forecaster.window])
    corrections = forecaster.corrections(frame, spans[:, forecaster.window :])
    return {"input": Arrays("input", frame.inputs), "output": Arrays("output", corrections)}


def _training_steps(series: Series, horizon: int, share: float) -> int:
    steps = len(series.values)
    return max(0, steps - max(horizon, round(share * steps)))


def _choose(
    simplest: Forecaster, pasts: list[Array], season: int | None, lowest: float
) -> Forecaster:
    """The season, trend and scale whose first guesses are best on the training steps."""
    horizon = simplest.horizon
    room = sorted(map(len, pasts))[len(pasts) // 2] - horizon - _FEWEST_WINDOWS + 1
    seasons = [season] if season else [1, *simplest.calendar.seasons, _period(max(pasts, key=len))]
    longest = min(room, 2 * max(_LONGEST_SEASON, season or 0))
    windows = {
        steps: steps * max(2, min(max(_USUAL_WINDOW, horizon), room // 2) // steps)
        for steps in seasons
        if 2 * steps <= longest
    }
    if not windows:
        needed = 2 * (season or 1) + 2 * horizon + _FEWEST_WINDOWS - 1
        detail = (
            f"Too few steps to learn from: a horizon of {horizon} needs series of at least "
            f"{needed}, the last of which are held out. Add rows, or shorten the horizon or season."
        )
        raise Problem("series_too_short", detail, field="forecast.horizon")
    spans = _spans(pasts, max(windows.values()) + horizon, _CELLS_TO_CHOOSE_ON)

    def error(candidate: Forecaster) -> float:
        with np.errstate(over="ignore"):
            guess = candidate.values(spans[:, -horizon - candidate.window : -horizon], 0)
        return float(np.abs(guess - spans[:, -horizon:]).mean())

    units = [None, lowest / 10] if lowest > 1e-30 else [None]
    candidates = [
        {"season": steps, "window": window, "trend": trend, "log_unit": unit}
        for (steps, window), trend, unit in product(windows.items(), [False, True], units)
    ]
    return min((simplest.model_copy(update=each) for each in candidates), key=error)


def _period(values: Array) -> int:
    """The highest peak in the autocorrelation of the detrended series, or 1."""
    if len(values) < 12:
        return 1
    places = np.arange(len(values))
    rest = values - np.polyval(np.polyfit(places, values, 2), places)
    spectrum = np.abs(np.fft.rfft(rest, 2 * len(values))) ** 2
    likeness = np.fft.irfft(spectrum)[: min(len(values) // 3, _LONGEST_SEASON) + 2]
    middle = likeness[1:-1]
    peaks = np.flatnonzero((middle > likeness[:-2]) & (middle >= likeness[2:])) + 1
    return int(peaks[likeness[peaks].argmax()]) if len(peaks) else 1


def _spans(series: list[Array], length: int, most_cells: int) -> Array:
    """Stretches of `length` steps: all of them, or a sample that is the same each time."""
    views = [sliding_window_view(each, length) for each in series if len(each) >= length]
    share, generator = most_cells / sum(view.size for view in views), np.random.default_rng(0)
    return np.concatenate([view[generator.random(len(view)) < share] for view in views])


def _left_out(short: list[Series], span: int) -> list[Notice]:
    if not short:
        return []
    detail = (
        f"{short[0].title} has {len(short[0].values)} steps, too few for a window and a horizon "
        f"of {span} in all. Such series ({len(short)}) are left out of training."
    )
    return [Notice(code="series_left_out", detail=detail)]
