"""Errors of forecasts, and the widths of intervals that would have held them."""

import math
from typing import Any, NamedTuple

import numpy as np

from epochal.features import metrics
from epochal.series.forecaster import COVERAGES, key_of
from epochal.series.smoothing import mean, ratio
from epochal.series.timeline import Series
from epochal.tables.columns import Array

PRIOR_WIDTHS = [-math.log(1 - coverage) for coverage in COVERAGES]  # a Laplace distribution's
_PRIOR_VALUES = 10
_WIDEST = 4  # times the prior, for each series that was held out


class Truth(NamedTuple):
    """How windows went on, and what to compare a forecast of that with."""

    keys: Array  # [window]: its series
    futures: Array  # [window, step], NaN where there is no value
    naive: Array  # the last season repeated
    scales: Array  # [window]: its series' mean change over a season, before any of its futures

    @classmethod
    def of(cls, series: Series, ends: Array, horizon: int, seasons: Seasons) -> Truth:
        key, values = key_of(series.label), series.values
        padded = np.append(values, np.full(horizon, np.nan))
        futures = padded[ends[:, None] + np.arange(horizon)]
        naive = _last_season(values, ends, seasons.of_model, horizon)
        scale = mean_change(values[: ends[0]], seasons.of_calendar)
        return cls(np.full(len(ends), key), futures, naive, np.full(len(ends), scale))

    @classmethod
    def joined(cls, parts: list[Truth]) -> Truth:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def report(self, forecasts: Array) -> dict[str, Any]:
        scores, by_series = self._scores(forecasts)
        scores["baseline"] = self._scores(self.naive)[0]
        return scores if list(by_series) == [""] else scores | {"series": by_series}

    def _scores(self, forecasts: Array) -> tuple[dict[str, Any], dict[str, Any]]:
        """MASE is the mean over the series that have one: a series that never changed has none."""
        is_given = ~np.isnan(self.futures)
        keys, first, owners = np.unique(self.keys, return_index=True, return_inverse=True)
        totals = np.bincount(owners, np.nansum(np.abs(forecasts - self.futures), axis=1))
        counts, scales = np.bincount(owners, is_given.sum(axis=1)), self.scales[first]
        errors = totals / np.where(counts > 0, counts, np.nan)
        scaled = errors / np.where(scales > 0, scales, np.nan)
        by_series = {
            key: {"mase": mase, "mae": mae}
            for key, mase, mae in zip(keys.tolist(), scaled.tolist(), errors.tolist(), strict=True)
        }
        mase = None if np.isnan(scaled).all() else float(mean(scaled))
        in_units = metrics.regression(self.futures[is_given, None], forecasts[is_given, None])
        return {"mase": mase, **in_units}, by_series


class Seasons(NamedTuple):
    """MASE goes by the calendar's, so that models with different seasons can be compared."""

    of_model: int
    of_calendar: int


def mean_change(values: Array, season: int) -> float:
    """Over a season or, failing that, from one value to the next."""
    given = values[~np.isnan(values)]
    over_season = float(mean(np.abs(values[season:] - values[:-season])))
    return over_season or float(mean(np.abs(np.diff(given))))


def interval_widths(truth: Truth, forecasts: Array, spreads: Array) -> list[float]:
    """Split conformal prediction. Few held-out values lean on `PRIOR_WIDTHS`."""
    misses = truth.futures - forecasts
    is_given = ~np.isnan(misses) & (spreads > 0)
    values = len(misses) + misses.shape[1] - 1  # at least: windows overlap
    prior = np.array(PRIOR_WIDTHS)
    if not is_given.any():
        return PRIOR_WIDTHS
    found = np.quantile(ratio(np.abs(misses), spreads)[is_given], COVERAGES)
    # One event, such as a new level, can spoil most of a single series' windows.
    found = np.minimum(found, _WIDEST * len(np.unique(truth.keys)) * prior)
    return list(map(float, (values * found + _PRIOR_VALUES * prior) / (values + _PRIOR_VALUES)))


def _last_season(values: Array, ends: Array, season: int, horizon: int) -> Array:
    """Each phase's latest value before each end or, where it has none, the latest of all."""
    padded = np.concatenate(
        [np.full(season, np.nan), values, np.full(-len(values) % season, np.nan)]
    )
    places = np.where(np.isnan(padded), 0, np.arange(len(padded)))
    of_phase = np.maximum.accumulate(places.reshape(-1, season)).ravel()
    chosen = of_phase[ends[:, None] + np.arange(horizon) % season]
    latest = np.maximum.accumulate(places)[ends[:, None] + season - 1]
    return np.asarray(padded[np.where(chosen > 0, chosen, latest)])
