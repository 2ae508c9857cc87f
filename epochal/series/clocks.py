"""Changes of the clocks, in data that does not name its time zone."""

import numpy as np
import polars as pl

from epochal.tables.columns import Array
from epochal.tables.zones import offsets_of_zone

# One zone for each widespread rule of summer time.
_ZONES = [
    *(f"Europe/{city}" for city in ("Berlin", "London", "Helsinki")),
    *(f"America/{city}" for city in ("New_York", "Chicago", "Denver", "Los_Angeles", "Anchorage")),
    *(f"America/{city}" for city in ("Halifax", "St_Johns", "Santiago", "Sao_Paulo")),
    *("Australia/Sydney", "Australia/Adelaide", "Pacific/Auckland"),
    *("Asia/Jerusalem", "Africa/Cairo", "Atlantic/Azores"),
]


def find_zone(clock_times: Array, offsets: Array) -> str | None:
    """A zone whose clocks change as these offsets do."""
    instants, first = np.unique(clock_times - offsets, return_index=True)
    if np.isnan(offsets).any() or len(np.unique(offsets)) < 2:
        return None
    fitting = (zone for zone in _ZONES if (offsets_of_zone(instants, zone) == offsets[first]).all())
    return next(fitting, None)


def is_zone(name: str) -> bool:
    try:
        offsets_of_zone(np.zeros(1), name)
    except pl.exceptions.PolarsError:
        return False
    return True


def occur_twice(clock_times: Array) -> Array:
    """Which of these times lie in an hour that is repeated somewhere as the clocks go back."""
    moments = pl.Series(clock_times * 1000).cast(pl.Int64).cast(pl.Datetime("ms")).dt
    repeated = np.zeros(len(clock_times), bool)
    for zone in _ZONES:
        first = moments.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
        last = moments.replace_time_zone(zone, ambiguous="latest", non_existent="null")
        repeated |= first.ne_missing(last).to_numpy()
    return repeated
