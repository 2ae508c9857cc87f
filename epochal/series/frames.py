"""A window's first guess at the steps after it, and what the network reads to correct that guess.

The network answers for one step of one window at a time. All that it reads is relative to the
guess and in units of the window's usual change, so one network serves series of any size.
"""

from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from pydantic import Field, PositiveInt, model_validator

from epochal.memory import stop_if_abandoned
from epochal.series.layout import MOST_STEPS
from epochal.series.smoothing import METHODS, Smoothed, last_given, mean, ratio, smooth
from epochal.tables.columns import Array
from gpu_engine import Definition

_CELLS_AT_ONCE = 2**17
_LAG_EDGES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96)
_SEASONS_BACK = 3
# Of the methods on the values, and then on their logarithms.
_WITH_TREND = np.array([0, 1, 1, 1, 0, 1, 0, 1]) + 1e-3
_WITHOUT_TREND = np.array([1, 0, 0, 0, 1, 0, 0, 0]) + 1e-3
_ERROR_POWER = 4  # it matters only where one method fits far better than the others
_LARGEST_LOG_GROWTH = 3
INTERMITTENT_ZEROS = 0.25

WINDOW_FEATURES = len(_LAG_EDGES) - 1 + 14
STEP_FEATURES = 2 * METHODS + 2 * _SEASONS_BACK + 4


class Frame(NamedTuple):
    guess: Array  # [window, step]
    spread: Array  # [window, step]: the error to expect of the guess
    scale: Array  # [window, 1]
    is_intermittent: Array  # [window, 1]
    window_features: Array
    step_features: Array  # [window, step, feature]


class Method(Definition):
    """How windows are smoothed."""

    seasons: list[PositiveInt] = Field(max_length=2, description="In steps, shortest first.")
    window: int = Field(ge=_SEASONS_BACK, le=MOST_STEPS)
    decay: float = Field(gt=0, le=1, description="A season's weight, relative to the next.")
    trend: bool

    @model_validator(mode="after")
    def _holds_its_seasons(self) -> Self:
        if self.window < _SEASONS_BACK * max(self.seasons, default=1):
            raise ValueError(f"the window must hold {_SEASONS_BACK} seasons")
        return self

    @property
    def season(self) -> int:
        return self.seasons[-1] if self.seasons else 1

    def first_guess(self, windows: Array, horizon: int) -> Frame:
        size, parts = max(1, _CELLS_AT_ONCE // (self.window + horizon)), []
        for start in range(0, len(windows), size):
            stop_if_abandoned()
            parts.append(self._frame(windows[start : start + size], horizon))
        return Frame(*map(np.concatenate, zip(*parts, strict=True)))

    def _frame(self, windows: Array, horizon: int) -> Frame:
        is_positive = ~(windows <= 0).any(axis=1, keepdims=True)
        smoothed, adjusted = self._smooth(windows, is_positive, horizon)
        recency = 0.9 ** (np.arange(self.window)[::-1] / max(self.season / 2, self.window / 48))
        errors = mean(np.abs(smoothed.fitted - windows[:, None]), weights=recency)
        tiny = 1e-9 * errors.max(axis=1, keepdims=True)
        merit = ratio(errors.min(axis=1, keepdims=True) + tiny, errors + tiny) ** _ERROR_POWER
        weights = (_WITH_TREND if self.trend else _WITHOUT_TREND) * np.maximum(merit, 1e-30)
        weights = (weights / weights.sum(axis=1, keepdims=True))[..., None]
        guess, fitted = ((weights * each).sum(axis=1) for each in smoothed[:2])
        changes, surprises = (
            windows[:, self.season :] - windows[:, : -self.season],
            windows - fitted,
        )
        scale = _scale(windows, changes)
        ahead = np.arange(horizon)
        noise = mean(np.abs(surprises), weights=recency)[:, None]
        # With few values, a small error is luck.
        count = np.count_nonzero(~np.isnan(windows), axis=1, keepdims=True)
        noise += np.abs(last_given(windows))[:, None] * 0.3 / np.maximum(count, 1) ** 2
        discord = (weights * (smoothed.forecasts - guess[:, None]) ** 2).sum(axis=1)
        spread = np.sqrt(noise**2 * (1 + ahead * smoothed.alpha[:, None] ** 2) + discord)
        zeros = mean(np.where(np.isnan(windows), np.nan, windows == 0))[:, None]

        lately = slice(-max(self.season, 4), None)
        lags = adjusted[:, ::-1] - last_given(adjusted)[:, None]
        in_units = [
            *(mean(lags[:, near:far]) for near, far in pairwise(_LAG_EDGES)),
            *np.nan_to_num(surprises[:, -3:]).T,
            mean(surprises[:, lately]),
            smoothed.season.std(axis=1),
        ]
        sizes = [*errors[:, [0, 2, 3, 6]].T, mean(np.abs(changes[:, lately]))]
        window_features = [
            ratio(np.stack(in_units, 1), scale),
            np.log(ratio(np.stack(sizes, 1), scale) + 0.01),
            np.log(np.maximum(count, 1)) - 3,
            5 * ratio(scale, np.abs(mean(windows[:, lately]))[:, None] + scale),
            is_positive - zeros,
            mean(np.sign(changes))[:, None],
        ]
        steps_in_units = [*np.moveaxis(smoothed.forecasts - guess[:, None], 1, 0)]
        for back in range(1, _SEASONS_BACK + 1):
            alike = ahead % self.season - back * self.season
            steps_in_units += [windows[:, alike] - guess, surprises[:, alike]]
        steps_in_units.append(smoothed.season[:, self.window :])
        distances = [
            np.log(ahead + 1) - 1,
            1 / (ahead + 1),
            ahead // self.season / (horizon / self.season + 1),
        ]
        step_features = [
            *(np.nan_to_num(ratio(each, scale)) for each in steps_in_units),
            *(np.broadcast_to(each, guess.shape) for each in distances),
        ]
        return Frame(
            guess,
            spread,
            scale,
            zeros > INTERMITTENT_ZEROS,
            np.arcsinh(np.hstack(window_features)).astype(np.float32),
            np.arcsinh(np.stack(step_features, 2)).astype(np.float32),
        )

    def _smooth(self, windows: Array, is_positive: Array, horizon: int) -> tuple[Smoothed, Array]:
        """The methods on the values and on their logarithms, and the windows without seasons.

        Where a window has no logarithm, its values stand in.
        """
        logs = np.log(np.where(is_positive, windows, 1))
        both = smooth(np.concatenate([windows, logs]), self.seasons, self.decay, horizon)
        plain = Smoothed(*(each[: len(windows)] for each in both))
        logged = Smoothed(*(each[len(windows) :] for each in both))
        most = np.fmax.reduce(logs, axis=1)[:, None, None] + _LARGEST_LOG_GROWTH

        def joined(values: Array, of_logs: Array) -> Array:
            grown = np.where(
                is_positive[..., None], np.exp(np.minimum(of_logs, np.nan_to_num(most))), values
            )
            return np.concatenate([values, grown], axis=1)

        past = slice(self.window)
        adjusted = np.where(
            is_positive, windows / np.exp(logged.season[:, past]), windows - plain.season[:, past]
        )
        forecasts, fitted = (
            joined(plain.forecasts, logged.forecasts),
            joined(plain.fitted, logged.fitted),
        )
        return plain._replace(forecasts=forecasts, fitted=fitted), adjusted


def _scale(windows: Array, changes: Array) -> Array:
    """The mean change over a season or, in a window that is too short for one, over any steps."""
    spread = mean(np.abs(windows - mean(windows)[:, None]))
    has_changes = ~np.isnan(changes).all(axis=1)
    return np.where(has_changes, mean(np.abs(changes)), spread)[:, None]
