"""Warnings and errors about series, which training and prediction share."""

from collections.abc import Mapping, Sequence

import numpy as np

from epochal.features.targets import Label
from epochal.kinds.forecast.windows import Backtest, with_values
from epochal.problems import Notice, Problem
from epochal.series.forecaster import Described, Forecaster, key_of
from epochal.series.history import Tail
from epochal.series.timeline import NO_ROW, Series
from epochal.tables.spelling import quote

_MOST_NAMED = 20
_FEWEST_VALUES = 8


def naming(
    code: str, series: Sequence[Series], what: str, column: str | None = None
) -> list[Notice]:
    """A warning, if there are any such series."""
    if not series:
        return []
    names = ", ".join(quote(each.label) for each in series[:_MOST_NAMED] if each.label is not None)
    if len(series) > _MOST_NAMED:
        names += f" and {len(series) - _MOST_NAMED:,} more"
    detail = f"{what} Series: {names}." if names else what
    return [Notice(code=code, detail=detail, column=column)]


def about_rows(forecaster: Forecaster, series: list[Series]) -> list[Notice]:
    """For rows that are not there, or are not used."""
    time = forecaster.time.name
    found = about_gaps(series, time) if forecaster.missing == "interpolate" else []
    found += about_closed_times(series, time)
    if forecaster.known:
        unused = [each for each in series if each.later_rows > _rows_ahead(each)]
        what = f"Rows to come are not used, but for those of the next {forecaster.horizon} steps."
    else:
        unused = [each for each in series if each.later_rows]
        what = (
            "Rows after the last value are not used, as the model has no `forecast.known` columns. "
            f"The forecast is for the {forecaster.horizon} steps after that value."
        )
    return found + naming("future_rows_unused", unused, what, forecaster.value.name)


def about_gaps(series: list[Series], time: str) -> list[Notice]:
    gaps = sum(len(each.values) - each.count for each in series)
    what = (
        f"Steps without a value ({gaps:,}) are bridged from their neighbours. If they stand for 0, "
        "or nothing was open, say so in `forecast.missing`."
    )
    return naming(
        "gaps_filled", [each for each in series if each.count < len(each.values)], what, time
    )


def about_closed_times(series: list[Series], time: str) -> list[Notice]:
    what = "Rows at times that training never had, such as a day of rest, are left out."
    return naming("closed_times", [each for each in series if each.closed_rows], what, time)


def no_values(column: str) -> Problem:
    return Problem("series_too_short", f"No row has a value in {quote(column)}.", column=column)


def about_lengths(forecaster: Forecaster, counted: list[tuple[Series, int]]) -> list[Notice]:
    """`counted` has each series with the number of values that its forecast rests on."""
    enough = min(max(_FEWEST_VALUES, 2 * forecaster.season), forecaster.window // 2)
    what = f"With fewer than {enough} recent values, a forecast is rough, and may lack its season."
    short = [series for series, count in counted if 0 < count < enough]
    empty = [series for series, count in counted if not count]
    return naming("short_series", short, what) + naming(
        "series_left_out", empty, "Without any value there is no forecast."
    )


def about_scored(
    forecaster: Forecaster,
    series: list[Described],
    backtest: Backtest,
    tails: Mapping[Label | None, Tail],
) -> list[Notice]:
    """For an evaluation's series that are not scored, or on steps that the model has learnt."""
    keys, horizon = set(backtest.truth.keys.tolist()), forecaster.horizon
    unscored = [each.series for each in series if key_of(each.series.label) not in keys]
    learnt = [
        each.series
        for each in with_values(series)
        if (tail := tails.get(each.series.label))
        and forecaster.calendar.places(np.array([each.series.last_time]), tail.last_time)
        < horizon - 0.5
    ]
    what = (
        f"The last {horizon} steps do not all lie after the end of training, so the metrics may "
        "flatter. Send later rows too."
    )
    return naming("scored_on_training", learnt, what) + naming(
        "series_left_out",
        unscored,
        f"Only a series with values before its last {horizon} steps is scored.",
    )


def _rows_ahead(series: Series) -> int:
    return int(np.count_nonzero(series.rows[len(series.values) :] != NO_ROW))
