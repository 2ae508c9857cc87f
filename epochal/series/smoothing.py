"""Classical forecasts of many windows at once: seasonal adjustment, then exponential smoothing.

Arrays are [window, step], and NaN marks a step without a value.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from epochal.tables.columns import Array

_DECOMPOSITION_PASSES = 3
_ALPHAS = (0.02, 0.1, 0.2, 0.35, 0.55, 0.8, 1.0)
# Each method is a grid of (alpha, beta, damping, share of the window's slope to start with).
_METHODS = [
    [(alpha, 0.0, 1.0, 0.0) for alpha in _ALPHAS],  # simple exponential smoothing
    [(alpha, 0.0, 1.0, 0.5) for alpha in _ALPHAS],  # Theta (Hyndman and Billah's form)
    [(alpha, 0.0, 1.0, 1.0) for alpha in _ALPHAS],  # with drift
    [(a, a * b, 0.9, 1.0) for a, b in product((0.2, 0.5, 0.9), (0.1, 0.4))],  # damped trend
]
METHODS = len(_METHODS)
_SHRINKAGE = 0.7
_TINY = 1e-30


class Smoothed(NamedTuple):
    forecasts: Array  # [window, method, step ahead]
    fitted: Array  # [window, method, step]: each step as forecast from the one before
    season: Array  # [window, step], and then the steps ahead
    alpha: Array  # [window]: the share of a surprise that stays in the level


def smooth(windows: Array, seasons: list[int], decay: float, horizon: int) -> Smoothed:
    """`decay` is the weight of a season, relative to the one after it."""
    last = last_given(windows)[:, None]
    windows, length = windows - last, windows.shape[1]  # so that a constant is exactly 0
    season = np.zeros((len(windows), length + horizon))
    for period in seasons:
        periods_decay = decay ** (period / seasons[-1])
        season += _seasonal_pattern(windows - season[:, :length], period, periods_decay, horizon)
    forecasts, fitted, alpha = _exponential_smoothing(windows - season[:, :length], horizon)
    rest = (season + last)[:, None]
    return Smoothed(forecasts + rest[..., length:], fitted + rest[..., :length], season, alpha)


def last_given(windows: Array) -> Array:
    """Or 0, in a window without values."""
    places = windows.shape[1] - 1 - np.isnan(windows)[:, ::-1].argmin(axis=1)
    return np.nan_to_num(windows[np.arange(len(windows)), places])


def mean(values: Array, axis: int = -1, weights: Array | float = 1.0) -> Array:
    """Of the values that are there, or 0."""
    is_given = ~np.isnan(values)
    total = (np.where(is_given, values, 0) * weights).sum(axis)
    return ratio(total, (is_given * weights).sum(axis))


def ratio(values: Array, scale: Array) -> Array:
    """0 where the scale is."""
    result: Array = values / np.where(scale > 0, scale, np.inf)
    return result


def moving_average(values: Array, width: int) -> Array:
    """Centred, and over fewer steps at the edges. An even width halves its outermost two."""
    length, margin = values.shape[1], width // 2

    def sums(terms: Array) -> Array:
        running = np.zeros((len(terms), length + 2 * margin + 1))
        running[:, margin + 1 :][:, :length] = terms.cumsum(axis=1)
        running[:, margin + 1 + length :] = running[:, margin + length, None]
        halves = [
            running[:, margin + reach + 1 :][:, :length] - running[:, margin - reach :][:, :length]
            for reach in (margin, (width - 1) // 2)
        ]
        return np.asarray(halves[0] + halves[1])

    is_given = ~np.isnan(values)
    return ratio(sums(np.where(is_given, values, 0)), sums(is_given))


def in_cycles(values: Array, period: int) -> Array:
    """As [window, cycle, phase]. The step after the last has phase 0."""
    padded = np.pad(values, [(0, 0), (-values.shape[1] % period, 0)], constant_values=np.nan)
    return padded.reshape(len(values), -1, period)


def _seasonal_pattern(windows: Array, period: int, decay: float, horizon: int) -> Array:
    """Each phase's departure from the moving average, shrunk as far as it could be noise."""
    length = windows.shape[1]
    phases = np.arange(-length, horizon) % period
    slope = mean(windows[:, period:] - windows[:, :-period]) / period
    level = windows - slope[:, None] * np.arange(1 - length, 1)
    weights = decay ** np.arange(-(-length // period))[::-1, None]
    pattern = np.zeros((len(windows), period))
    for _ in range(_DECOMPOSITION_PASSES):  # at the edges, the average needs the pattern removed
        trend = moving_average(level - pattern[:, phases[:length]], period)
        cycles = in_cycles(level - trend, period)
        pattern = mean(cycles, 1, weights)
    is_given = ~np.isnan(cycles)
    repeats = np.maximum(is_given.sum(axis=1) - 1, 0).sum(axis=1)
    noise = ratio(np.nansum((cycles - mean(cycles, 1)[:, None]) ** 2, axis=(1, 2)), repeats)
    shares = ratio(is_given * weights, (is_given * weights).sum(axis=1, keepdims=True))
    uncertainty = noise * (shares**2).sum(axis=1).mean(axis=1)
    kept = np.maximum(1 - ratio(_SHRINKAGE * uncertainty, (pattern**2).mean(axis=1)), 0)
    kept *= repeats >= period / 2
    return np.asarray(kept[:, None] * pattern[:, phases])


def _exponential_smoothing(windows: Array, horizon: int) -> tuple[Array, Array, Array]:
    """Each method's grid is averaged by likelihood, which is steadier than taking its best."""
    alpha, beta, damping, drift = np.concatenate(_METHODS).T[..., None]
    times = np.where(np.isnan(windows), np.nan, np.arange(windows.shape[1]))
    times -= mean(times)[:, None]
    slope = ratio(mean(times * windows), mean(times**2))
    # From here on, arrays are [step, grid point, window], or a part of that.
    values, is_given = np.nan_to_num(windows).T.copy(), ~np.isnan(windows).T.copy()
    counts = is_given.cumsum(axis=0)
    # The first values are averaged, so that a slow level does not cling to the very first.
    least_alpha, is_scored = ratio(is_given, counts), is_given & (counts > 1)
    level, trend = np.zeros((len(alpha), len(windows))), drift * slope
    fitted, squares = np.zeros((len(values), *level.shape)), np.zeros(level.shape)
    for step in range(int(is_given.any(axis=1).argmax()), len(values)):
        fitted[step] = level = level + trend
        error = (values[step] - level) * is_given[step]
        level = level + np.maximum(alpha, least_alpha[step]) * error
        error *= is_scored[step]
        trend = np.where(counts[step] > 0, damping * (trend + beta * error), trend)
        squares += error * error
    evidence = -counts[-1] / 2 * np.log(ratio(squares, squares.max(axis=0)) + _TINY)
    weights = np.zeros((METHODS, *level.shape))
    start = 0
    for at, method in enumerate(_METHODS):
        grid = slice(start, start := start + len(method))
        weights[at, grid] = np.exp(evidence[grid] - evidence[grid].max(axis=0))
    weights = (weights / weights.sum(axis=1, keepdims=True)).transpose(2, 0, 1)
    trend_steps = (damping ** np.arange(horizon)).cumsum(axis=1)
    forecasts = weights @ level.T[..., None] + (weights * trend.T[:, None]) @ trend_steps
    fitted = np.where(is_scored.T[:, None], weights @ fitted.transpose(2, 1, 0), np.nan)
    return forecasts, fitted, (weights @ alpha).mean(axis=(1, 2))
