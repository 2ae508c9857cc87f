"""Single values, such as slips of the keyboard, that say nothing about a series' future."""

import numpy as np

from epochal.tables.columns import Array

_LARGE_CHANGE = 0.9  # a quantile of a window's changes, so that regular peaks set the measure
_HEIGHT = 6  # in large changes
_NEW_SHARE = 0.8  # of a spike's height, which the seasons before and after it must lack


def find_spikes(windows: Array, season: int) -> Array:
    """Values far above both neighbours, or far below. The last may be a new level, and is none."""
    before = _departures(windows, 1)
    after = _departures(windows, -1)
    heights = np.where(before * after > 0, np.minimum(np.abs(before), np.abs(after)), 0)
    changes = np.sort(np.abs(before), axis=1)  # the gaps come last
    ranks = _LARGE_CHANGE * (~np.isnan(changes)).sum(axis=1, keepdims=True)
    large = np.take_along_axis(changes, ranks.astype(np.intp), axis=1)
    is_spike = (heights > _HEIGHT * large) & (large > 0)
    for steps in (season, -season):
        is_spike &= ~(np.abs(_departures(windows, steps)) < _NEW_SHARE * heights)
    return np.asarray(is_spike)


def _departures(windows: Array, steps: int) -> Array:
    """Each value less the one so many steps before it, or NaN."""
    earlier = np.roll(windows, steps, axis=1)
    earlier[:, slice(steps) if steps > 0 else slice(steps, None)] = np.nan
    return np.asarray(windows - earlier)
