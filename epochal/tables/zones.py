"""Time zones. A time is kept as its clock time, with its offset from UTC beside it."""

import re
from dataclasses import replace

import numpy as np
import polars as pl

from epochal.tables.columns import Array, Scalars
from epochal.tables.numbers import field_of
from epochal.tables.options import Notation

_ZONE_AT_END = (
    r"(?i)(?::\d\d|[T ]\d{4,6})(?:\.\d+)? ?(?:[AP]M)? ?"
    r"(?<zone>Z|UTC|GMT|(?<sign>[-+])(?<zone_hour>\d\d):?(?<zone_minute>\d\d)?)$"
)


_ZONE = (field_of("zone_hour") * 60 + field_of("zone_minute")) * (
    pl.when(pl.col("sign") == "-").then(-60).otherwise(60)
)


def offsets_in(text: pl.Series) -> Array | None:
    """Each time's seconds ahead of UTC, with NaN where it has no zone. None if none has."""
    if not text.str.contains(_ZONE_AT_END).any():
        return None
    ends = text.str.extract_groups(_ZONE_AT_END).struct.unnest()
    return ends.select(pl.when(pl.col("zone").is_not_null()).then(_ZONE)).to_series().to_numpy()


def offsets_of_zone(instants: Array, zone: str) -> Array:
    """The seconds by which a zone's clocks are ahead of UTC at these instants."""
    if fixed := re.fullmatch(r"([-+])(\d\d):?(\d\d)", zone):
        seconds = int(fixed[1] + "1") * (int(fixed[2]) * 3600 + int(fixed[3]) * 60)
        return np.where(np.isnan(instants), np.nan, seconds)
    moments = (
        pl.Series(instants * 1000, nan_to_null=True).cast(pl.Int64).cast(pl.Datetime("ms", "UTC"))
    )
    local = moments.dt.convert_time_zone(zone).dt
    return (
        (local.base_utc_offset() + local.dst_offset())
        .dt.total_seconds()
        .cast(pl.Float64)
        .to_numpy()
    )


def with_offsets(column: Scalars, offsets: Array | None) -> Scalars:
    """The clock times with their offsets, which the notation lists."""
    known = np.empty(0) if offsets is None else offsets[~np.isnan(offsets)]
    distinct, counts = np.unique(known.astype(np.int64), return_counts=True)
    listed = tuple(distinct[np.argsort(-counts, kind="stable")].tolist())
    return replace(column, offsets=offsets, notation=column.notation.but(offsets=listed))


def on_clocks_of(column: Scalars, known: Notation) -> Scalars:
    """Times with a zone that training did not have, as the clocks of training would show them."""
    if (offsets := column.offsets) is None or known.offsets == ():
        return column
    instants = column.numbers() - np.nan_to_num(offsets)
    if known.offsets is None:
        wanted = np.zeros(len(offsets))
    elif known.zone:
        wanted = offsets_of_zone(instants, known.zone)
    else:
        wanted = np.where(np.isin(offsets, known.offsets), offsets, known.offsets[0])
    wanted = np.where(np.isnan(offsets), np.nan, wanted)
    return replace(column, values=instants + np.nan_to_num(wanted), offsets=wanted)
