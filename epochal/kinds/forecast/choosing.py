"""All that stands beside a forecast's network, chosen by backtests on the steps that train."""

from collections.abc import Iterable

import numpy as np

from epochal.features.schema import Columns, ColumnSchema
from epochal.kinds.forecast.request import SeriesColumns
from epochal.kinds.forecast.windows import (
    Backtest,
    before_held_out,
    sample_ends,
    until,
    with_values,
)
from epochal.memory import reserve
from epochal.problems import Notice, Problem
from epochal.series.calendar import DAY, WEEK, YEAR
from epochal.series.covariates import Covariate, Cycle, term_count
from epochal.series.effects import Effects, Sample
from epochal.series.forecaster import Described, Forecaster, key_of
from epochal.series.frames import INTERMITTENT_ZEROS
from epochal.series.scoring import PRIOR_WIDTHS, mean_change
from epochal.series.smoothing import mean, ratio
from epochal.series.timeline import Missing, Series
from epochal.spec.job import ForecastSpec
from epochal.tables.columns import Array

_LONGEST_SEASON = 2_016  # a week of five minutes
_LONGEST_PERIOD = 1_000
_STANDARD_ERRORS = 3
_FEWEST_STEPS = 4
_SHORT_MEMORY, _LONG_MEMORY = (6, 0.75), (16, 0.95)  # seasons in a window, and their decay
_SHORTEST_WINDOW, _LONG_WINDOW = 32, 1_100
_CLEAR_GAIN = 0.98  # a default gives way only to this share of its error
_TRIAL_WINDOWS, _TRIAL_CELLS, _TRIAL_SERIES = 600, 2**16, 200
_LEVEL_WIDTH = 28
_SHARE_OF_ONES = 0.1


def fit_forecaster(
    forecast: ForecastSpec,
    named: SeriesColumns,
    columns: Columns,
    share: float,
    warnings: list[Notice],
) -> Forecaster:
    forecaster = _plainest(forecast, named, warnings)
    everything = with_values(forecaster.read(columns, {}))
    longest = max(len(each.series.values) for each in everything)
    if longest < (needed := max(_FEWEST_STEPS, forecast.horizon + 1)):
        detail = (
            f"Too few steps to learn from: a horizon of {forecast.horizon} needs a series of at "
            f"least {needed}, and the longest has {longest}. Add rows, or shorten the horizon."
        )
        raise Problem("series_too_short", detail, field="forecast.horizon")
    series = before_held_out(forecaster, everything, share)
    trial = sorted(series, key=_steps, reverse=True)[:: -(-len(series) // _TRIAL_SERIES)]
    # The season is settled first, so that a job which names the same season chooses the same.
    season = forecast.season or _find_season(forecaster, trial, longest)
    forecaster = _best(
        trial, (_with_seasons(forecaster, each) for each in _ending_in(forecaster, season))
    )
    forecaster = _with_terms(forecaster, trial)
    forecaster = _best(
        trial, [forecaster, _with_seasons(forecaster, forecaster.seasons, _LONG_MEMORY)]
    )
    forecaster = _best(trial, [forecaster, forecaster.model_copy(update={"trend": False})])
    zeros = [
        np.count_nonzero(each.series.values == 0) / max(1, each.series.count) for each in everything
    ]
    learns_means = bool(np.median(zeros) > INTERMITTENT_ZEROS)
    return with_effects(forecaster, series).model_copy(update={"learns_means": learns_means})


def with_effects(forecaster: Forecaster, series: list[Described]) -> Forecaster:
    """With its coefficients fitted to these series."""
    if not forecaster.term_count:
        return forecaster
    # The terms and their filtered copy; then each series' precision, which is copied to be solved.
    cells = 2 * sum(map(_steps, series)) + 4 * len(series) * forecaster.term_count
    reserve(8 * cells * forecaster.term_count, "Fitting the effects")
    samples = [
        Sample(key_of(each.series.label), values, forecaster.terms(each)[: len(values)])
        for each in series
        if len(values := each.series.values)
    ]
    season, width = forecaster.season, float(_LEVEL_WIDTH)
    if "year" in forecaster.cycles:
        width = forecaster.calendar.steps_in(YEAR)
    width = season * max(2, round(width / season))
    effects = Effects.fit(samples, season, width, forecaster.effects.multiply)
    return forecaster.model_copy(update={"effects": effects})


def _plainest(forecast: ForecastSpec, named: SeriesColumns, warnings: list[Notice]) -> Forecaster:
    timeline, calendar = named.timeline, named.timeline.calendar()
    missing = forecast.missing
    if missing is None:
        series = timeline.series(calendar, "interpolate", 0, {})
        missing = _guess_missing(series, named.time.name, warnings)
        if missing == "interpolate":
            timeline.check_not_mostly_gaps(series)
    known = list(map(Covariate.fit, named.known))
    return Forecaster(
        time=ColumnSchema.of(named.time),
        value=ColumnSchema.of(named.value),
        series=None if named.series is None else ColumnSchema.of(named.series),
        calendar=calendar,
        horizon=forecast.horizon,
        missing=missing,
        known=known,
        traits=list(map(Covariate.fit, named.traits)),
        cycles=[],
        effects=Effects(multiply=False, common=[0.0] * term_count(known), by_series={}),
        seasons=[],
        window=_SHORTEST_WINDOW,
        decay=1,
        trend=True,
        skips_spikes=True,
        never_negative=bool(np.nanmin(timeline.values) >= 0),
        learns_means=False,
        widths=PRIOR_WIDTHS,
    )


def _guess_missing(series: list[Series], time: str, warnings: list[Notice]) -> Missing:
    """Counts that are often 1 and never 0 come from a log, which has no row for nothing."""
    values = np.concatenate([each.values for each in series])
    given = values[~np.isnan(values)]
    are_counts = given.min() == 1 and (given == given.round()).all()
    ones, gaps = np.count_nonzero(given == 1), len(values) - len(given)
    if not (are_counts and ones >= _SHARE_OF_ONES * len(given) and gaps >= _SHARE_OF_ONES * ones):
        return "interpolate"
    detail = (
        f"Steps without a row ({gaps:,}) count as 0, since the values are small counts and none is "
        "0. If they are unknown, set `forecast.missing` to `interpolate`."
    )
    warnings.append(Notice(code="gaps_as_zero", detail=detail, column=time))
    return "zero"


def _find_season(forecaster: Forecaster, series: list[Described], longest: int) -> int:
    """The calendar's longest that fits, unless another does clearly better."""
    limit = min(longest / 2, _LONGEST_SEASON)
    usual = [each for each in reversed(forecaster.calendar.seasons) if each <= limit]
    period = _period(max(series, key=lambda each: each.series.count).series.values)
    unusual = [period] if all(period % each for each in usual) else []
    candidates = [
        _with_seasons(forecaster, _ending_in(forecaster, season)[0])
        for season in dict.fromkeys([*usual, 1, *unusual])
    ]
    # A season must not win by the longer window that comes with it.
    window = {"window": max(each.window for each in candidates)}
    return _best(series, [each.model_copy(update=window) for each in candidates]).season


def _ending_in(forecaster: Forecaster, season: int) -> list[list[int]]:
    """A week of hours may be made of days."""
    inner = [each for each in forecaster.calendar.seasons if each < season and not season % each]
    return [*([each, season] for each in inner[-1:]), [season] if season > 1 else []]


def _with_seasons(
    forecaster: Forecaster, seasons: list[int], memory: tuple[int, float] = _SHORT_MEMORY
) -> Forecaster:
    (count, decay), season = memory, max(seasons, default=1)
    least = _SHORTEST_WINDOW * count // _SHORT_MEMORY[0]
    count = max(3, min(count, _LONG_WINDOW // season))
    window = max(count * season, least, min(2 * forecaster.horizon, _LONG_WINDOW))
    return forecaster.model_copy(update={"seasons": seasons, "window": window, "decay": decay})


def _with_terms(forecaster: Forecaster, series: list[Described]) -> Forecaster:
    """Whether effects multiply, and which cycles have any. Each is tried on steps new to it."""
    earlier = [until(forecaster, each, 3 * _steps(each) // 4) for each in series]
    calendar, span = forecaster.calendar, max(map(_steps, earlier))
    step = calendar.step if calendar.unit == "seconds" else np.inf
    fitting: dict[Cycle, bool] = {
        "year": step <= WEEK and span >= 1.15 * calendar.steps_in(YEAR),
        "month": step <= DAY and span >= calendar.steps_in(YEAR) / 4,
    }

    def best_with(cycles: list[Cycle], *rivals: Forecaster) -> Forecaster:
        ways = [True, False] if forecaster.never_negative else [False]
        effects = [Effects(multiply=way, common=[], by_series={}) for way in ways]
        candidates = [
            with_effects(forecaster.model_copy(update={"cycles": cycles, "effects": each}), earlier)
            for each in effects
        ]
        return _best(series, [*rivals, *candidates], start=3 / 4)

    best = best_with([]) if forecaster.known else forecaster
    for cycle in (cycle for cycle, fits in fitting.items() if fits):
        best = best_with([*best.cycles, cycle], best)
    return best


def _best(
    series: list[Described], candidates: Iterable[Forecaster], start: float = 1 / 2
) -> Forecaster:
    """The first, unless a later one guesses clearly better from `start` of each series on."""
    best, *rivals = candidates
    if not rivals:
        return best
    widest = max(each.window for each in (best, *rivals)) + best.reach
    most = min(_TRIAL_WINDOWS, max(_TRIAL_CELLS // widest, 24))
    ends = sample_ends(
        [np.arange(max(2, int(start * _steps(each))), _steps(each)) for each in series], most
    )
    least = _guessing_error(best, series, ends)
    for rival in rivals:
        if (error := _guessing_error(rival, series, ends)) < _CLEAR_GAIN * least:
            best, least = rival, error
    return best


def _guessing_error(forecaster: Forecaster, series: list[Described], ends: list[Array]) -> float:
    """Root mean square in each window, since absolute errors would favour 0 for rare sales."""
    if (backtest := Backtest.of(forecaster, series, ends)) is None:
        return 0
    windows, truth = backtest.windows, backtest.truth
    sizes = {key_of(each.series.label): mean_change(each.series.values, 1) for each in series}
    scales = np.array([sizes[key] for key in truth.keys])
    guesses = backtest.frame.guess * windows.factor + windows.summand
    return float(ratio(np.sqrt(mean((guesses - truth.futures) ** 2)), scales).mean())


def _steps(described: Described) -> int:
    return len(described.series.values)


def _period(values: Array) -> int:
    """The highest peak in the detrended series' autocorrelation, or 1 if that could be noise."""
    places = np.flatnonzero(~np.isnan(values))
    if len(places) < 12:
        return 1
    rest = np.zeros(len(values))
    rest[places] = values[places] - np.polynomial.Polynomial.fit(places, values[places], 2)(places)
    spectrum = np.abs(np.fft.rfft(rest, 2 * len(values))) ** 2
    likeness = np.fft.irfft(spectrum)[: min(len(values) // 3, _LONGEST_PERIOD) + 2]
    middle = likeness[1:-1]
    peaks = np.flatnonzero((middle > likeness[:-2]) & (middle >= likeness[2:])) + 1
    peaks = peaks[likeness[peaks] > _STANDARD_ERRORS * likeness[0] / np.sqrt(len(places))]
    return int(peaks[likeness[peaks].argmax()]) if len(peaks) else 1
