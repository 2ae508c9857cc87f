"""Warnings and errors about series, which training and prediction share."""

from collections.abc import Mapping, Sequence
from itertools import compress

import numpy as np

from epochal.features.targets import Label
from epochal.kinds.forecast.windows import Backtest
from epochal.problems import Notice, Problem
from epochal.series.covariates import term_count, term_places
from epochal.series.forecaster import Described, Forecaster, key_of
from epochal.series.history import Tail
from epochal.series.timeline import NO_ROW, Series
from epochal.tables.columns import Array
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


def about_ends(forecaster: Forecaster, series: list[Series]) -> list[Notice]:
    """For series whose whole forecast is for times that the others have behind them."""
    ends = np.array([each.last_time for each in series])
    is_over = forecaster.calendar.places(ends, ends.max()).round() <= -forecaster.horizon
    what = (
        "A forecast goes on from its series' last value, and these ended long before the latest. "
        "If they have been 0 since, train with `forecast.missing` set to `zero`."
    )
    # Numbers may count each series' own steps.
    ended = [] if forecaster.calendar.unit == "number" else list(compress(series, is_over))
    return naming("series_ended", ended, what)


def about_unlearnt(forecaster: Forecaster, series: list[Described]) -> list[Notice]:
    """For known columns, and labels in them, that change only in rows to come, if at all."""
    changes = np.zeros(term_count(forecaster.known), bool)
    for each in series:
        terms = each.known[: len(each.series.values)][~np.isnan(each.series.values)]
        changes |= np.fmax.reduce(terms) > np.fmin.reduce(terms)
    found = []
    for covariate, terms_at in term_places(forecaster.known):
        name, is_learnt = covariate.column.name, changes[terms_at]
        what = quote(name)
        if covariate.levels and is_learnt.any():
            what += f" being {' or '.join(map(quote, compress(covariate.levels, ~is_learnt)))}"
        if not is_learnt.all():
            detail = f"The effect of {what} is not learnt: that never changes in a series' past."
            found.append(Notice(code="column_unused", detail=detail, column=name))
    return found


def about_futures(forecaster: Forecaster, futures: list[tuple[Series, Array]]) -> list[Notice]:
    """`futures` has each series with the known terms of the steps that it is asked for."""
    found = []
    for covariate, terms_at in term_places(forecaster.known):
        name = covariate.column.name
        lacking = [series for series, terms in futures if np.isnan(terms[:, terms_at]).any()]
        what = (
            f"{quote(name)} is not given for all of the next {forecaster.horizon} steps, so its "
            "average stands in. Send a row for each of those steps, with a null target."
        )
        found += naming("future_unknown", lacking, what, name)
        new = [series for series, terms in futures if covariate.has_new_label(terms[:, terms_at])]
        what = f"{quote(name)} has a label ahead that training never had, so its effect is a guess."
        found += naming("future_unknown", new, what, name)
    return found


def about_scored(
    forecaster: Forecaster,
    series: list[Series],
    backtest: Backtest,
    tails: Mapping[Label | None, Tail],
) -> list[Notice]:
    """For an evaluation's series that are not scored, or on steps that the model has learnt."""
    keys, horizon = set(backtest.truth.keys.tolist()), forecaster.horizon
    unscored = [each for each in series if key_of(each.label) not in keys]
    learnt = [
        each
        for each in series
        if key_of(each.label) in keys
        and (tail := tails.get(each.label))
        and tail.steps_until(forecaster, each) < min(horizon, len(each.values))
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
