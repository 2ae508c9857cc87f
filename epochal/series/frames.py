"""A window's first guess at the steps after it, and what the network reads to correct that guess.

The network answers for one step of one window at a time. All that it reads is relative to the
guess and in units of the window's usual change, so one network serves series of any size.
Stored models depend on every number here.
"""

from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from pydantic import Field, PositiveInt, model_validator

from epochal.memory import stop_if_abandoned
from epochal.series.layout import MOST_STEPS
from epochal.series.smoothing import METHODS, Smoothed, last_given, mean, ratio, smooth
from epochal.series.spikes import find_spikes
from epochal.tables.columns import Array
from gpu_engine import Definition

_CELLS_AT_ONCE = 2**17
_LAG_EDGES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96)
_SEASONS_BACK = 3
# Of the methods on the values, and then on their logarithms.
_WITH_TREND = np.array([0, 1, 1, 1, 0, 1, 0, 1]) + 1e-3
_WITHOUT_TREND = np.array([1, 0, 0, 0, 1, 0, 0, 0]) + 1e-3
_SHOWN_ERRORS = [0, 2, 3, 6]
_FIRST_ERROR = 0.3  # expected after a single value, as a share of it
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


class _Blend(NamedTuple):
    guess: Array
    spread: Array
    surprises: Array  # [window, step]: each value less its forecast from the step before
    errors: Array  # [window, method]


class Method(Definition):
    """How windows are smoothed."""

    seasons: list[PositiveInt] = Field(max_length=2, description="In steps, shortest first.")
    window: int = Field(ge=_SEASONS_BACK, le=MOST_STEPS)
    decay: float = Field(gt=0, le=1, description="A season's weight, relative to the next.")
    trend: bool
    skips_spikes: bool = False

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
        zeros = mean(np.where(np.isnan(windows), np.nan, windows == 0))[:, None]
        is_intermittent = zeros > INTERMITTENT_ZEROS
        if self.skips_spikes:  # rare sales consist of them
            is_skipped = find_spikes(windows, self.season) & ~is_intermittent
            windows = np.where(is_skipped, np.nan, windows)
        is_positive = ~(windows <= 0).any(axis=1, keepdims=True)
        smoothed, adjusted = self._smooth(windows, is_positive, horizon)
        blend = self._blend(windows, smoothed)
        changes = windows[:, self.season :] - windows[:, : -self.season]
        scale = _scale(windows, changes)
        lately = slice(-max(self.season, 4), None)
        lags = adjusted[:, ::-1] - last_given(adjusted)[:, None]
        in_units = [
            *(mean(lags[:, near:far]) for near, far in pairwise(_LAG_EDGES)),
            *np.nan_to_num(blend.surprises[:, -3:]).T,
            mean(blend.surprises[:, lately]),
            smoothed.season.std(axis=1),
        ]
        sizes = [*blend.errors[:, _SHOWN_ERRORS].T, mean(np.abs(changes[:, lately]))]
        window_features = [
            ratio(np.stack(in_units, 1), scale),
            np.log(ratio(np.stack(sizes, 1), scale) + 0.01),
            np.log(_counts(windows)) - 3,
            5 * ratio(scale, np.abs(mean(windows[:, lately]))[:, None] + scale),
            is_positive - zeros,
            mean(np.sign(changes))[:, None],
        ]
        features = np.hstack(window_features), self._step_features(windows, smoothed, blend, scale)
        squashed = (np.arcsinh(each).astype(np.float32) for each in features)
        return Frame(blend.guess, blend.spread, scale, is_intermittent, *squashed)

    def _blend(self, windows: Array, smoothed: Smoothed) -> _Blend:
        """The methods' mean, weighted by their recent errors one step ahead."""
        recency = 0.9 ** (np.arange(self.window)[::-1] / max(self.season / 2, self.window / 48))
        errors = mean(np.abs(smoothed.fitted - windows[:, None]), weights=recency)
        tiny = 1e-9 * errors.max(axis=1, keepdims=True)
        merit = ratio(errors.min(axis=1, keepdims=True) + tiny, errors + tiny) ** _ERROR_POWER
        weights = (_WITH_TREND if self.trend else _WITHOUT_TREND) * np.maximum(merit, 1e-30)
        weights = (weights / weights.sum(axis=1, keepdims=True))[..., None]
        guess = (weights * smoothed.forecasts).sum(axis=1)
        surprises = windows - (weights * smoothed.fitted).sum(axis=1)
        noise = mean(np.abs(surprises), weights=recency)[:, None]
        # With few values, a small error is luck.
        noise += np.abs(last_given(windows))[:, None] * _FIRST_ERROR / _counts(windows) ** 2
        # Errors add up as in simple exponential smoothing, and the methods' differences join them.
        growth = 1 + np.arange(guess.shape[1]) * smoothed.alpha[:, None] ** 2
        variance = (weights * (smoothed.forecasts - guess[:, None]) ** 2).sum(axis=1)
        return _Blend(guess, np.sqrt(noise**2 * growth + variance), surprises, errors)

    def _step_features(
        self, windows: Array, smoothed: Smoothed, blend: _Blend, scale: Array
    ) -> Array:
        """Each method's forecast, the same step in earlier seasons, and how far ahead it is."""
        guess, horizon = blend.guess, blend.guess.shape[1]
        ahead = np.arange(horizon)
        in_units = [*np.moveaxis(smoothed.forecasts - guess[:, None], 1, 0)]
        for back in range(1, _SEASONS_BACK + 1):
            alike = ahead % self.season - back * self.season
            in_units += [windows[:, alike] - guess, blend.surprises[:, alike]]
        in_units.append(smoothed.season[:, self.window :])
        seasons_ahead = ahead // self.season / (horizon / self.season + 1)
        distances = [np.log(ahead + 1) - 1, 1 / (ahead + 1), seasons_ahead]
        features = [
            *(np.nan_to_num(ratio(each, scale)) for each in in_units),
            *(np.broadcast_to(each, guess.shape) for each in distances),
        ]
        return np.stack(features, 2)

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


def _counts(windows: Array) -> Array:
    return np.asarray(np.maximum((~np.isnan(windows)).sum(axis=1, keepdims=True), 1))


def _scale(windows: Array, changes: Array) -> Array:
    """The mean change over a season or, in a window that is too short for one, over any steps."""
    spread = mean(np.abs(windows - mean(windows)[:, None]))
    has_changes = ~np.isnan(changes).all(axis=1)
    return np.where(has_changes, mean(np.abs(changes)), spread)[:, None]
