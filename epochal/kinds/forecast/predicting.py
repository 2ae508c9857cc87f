"""Forecasts from the rows of a request, or from the ends of the series in training."""

from dataclasses import dataclass
from itertools import batched
from typing import Any

import numpy as np

from epochal.features.schema import Columns, scalars
from epochal.inference.extras import Extras
from epochal.kinds.forecast import notices
from epochal.kinds.forecast.answers import (
    NO_ROWS,
    Forecast,
    are_plain_dates,
    entries,
    network_outputs,
)
from epochal.limits import Limits
from epochal.memory import reserve, stop_if_abandoned
from epochal.model.document import TrainedModel
from epochal.problems import Notice
from epochal.series.covariates import term_count
from epochal.series.forecaster import Described, Forecaster, Windows
from epochal.series.history import Tail
from epochal.series.timeline import NO_ROW
from epochal.tables.columns import Array

_ENTRY_BYTES, _STEP_BYTES = 500, 24
_STEPS_AT_ONCE = 2**15


@dataclass(frozen=True)
class _Question:
    described: Described
    window: Windows

    @property
    def count(self) -> int:
        return int(np.count_nonzero(~np.isnan(self.window.past)))


def forecast(
    model: TrainedModel,
    forecaster: Forecaster,
    columns: Columns | None,
    warnings: list[Notice],
    limits: Limits,
    extras: Extras,
) -> Forecast:
    extras.refuse_all_but_interval(NO_ROWS)
    history = model.file.history
    tails = history.by_series if history else {}
    if columns is not None:
        series = forecaster.read(columns, {label: tail.last_time for label, tail in tails.items()})
        warnings += notices.about_rows(forecaster, [each.series for each in series])
        plain_dates = are_plain_dates(scalars(columns, forecaster.time.name))
    else:
        assert history is not None
        series = [tail.future(forecaster) for tail in history.tails]
        plain_dates = history.plain_dates
    limits.check_unpacked(len(series) * _ENTRY_BYTES * forecaster.reach, "The answer")
    cells = len(series) * forecaster.window * (1 + term_count(forecaster.known))
    reserve(_STEP_BYTES * cells, "The series' latest steps")
    asked = [_question(forecaster, each, tails.get(each.series.label)) for each in series]
    warnings += notices.about_lengths(forecaster, [(q.described.series, q.count) for q in asked])
    if not (asked := [each for each in asked if each.count]):
        raise notices.no_values(forecaster.value.name)
    warnings += notices.about_ends(forecaster, [each.described.series for each in asked])
    warnings += _about_unknowns(forecaster, asked)
    predictions = []
    at_once = max(1, _STEPS_AT_ONCE // forecaster.reach)
    reserve(min(at_once, len(asked)) * forecaster.window_bytes, "The series' windows")
    for block in batched(asked, at_once, strict=False):
        predictions += _answer(model, forecaster, block, extras.interval)
    return Forecast(predictions, warnings, forecaster, plain_dates)


def _question(forecaster: Forecaster, described: Described, tail: Tail | None) -> _Question:
    stop_if_abandoned()
    if tail is not None:
        described = tail.completed(forecaster, described)
    if not (steps := len(described.series.values)):
        nothing = np.empty((1, 0))
        return _Question(described, Windows(nothing, nothing, nothing, nothing))
    return _Question(described, forecaster.windows(described, np.array([steps])))


@np.errstate(all="ignore")  # an overflow is reported as a Problem instead
def _answer(
    model: TrainedModel,
    forecaster: Forecaster,
    asked: tuple[_Question, ...],
    interval: float | None,
) -> list[dict[str, Any]]:
    windows = Windows.joined([each.window for each in asked])
    frame = forecaster.frame(windows)
    inputs = forecaster.inputs(windows, frame)
    outputs = network_outputs(model, inputs.reshape(-1, inputs.shape[2]))
    values, spreads = forecaster.values(windows, frame, outputs.reshape(*frame.guess.shape, -1))
    numbers = {"value": values}
    if interval:
        numbers["lower"], numbers["upper"] = forecaster.interval(windows, values, spreads, interval)
    predictions = []
    for at, each in enumerate(asked):
        its_numbers = {name: array[at] for name, array in numbers.items()}
        is_open = _open_steps(forecaster, each)
        predictions += entries(forecaster, each.described.series, its_numbers, is_open)
    return predictions


def _open_steps(forecaster: Forecaster, question: _Question) -> Array:
    """One series may rest at times when others do not."""
    calendar, series = forecaster.calendar, question.described.series
    is_given = ~np.isnan(question.window.past[0])
    is_kept = np.ones(forecaster.reach, bool)
    if not is_given[is_given.argmax() :].all():
        times = calendar.shifted(
            series.last_time, np.arange(-forecaster.window, forecaster.reach) + 1
        )
        past, future = np.split(times, [forecaster.window])
        if (is_open := calendar.open_steps(past[is_given])) is not None:
            is_kept = is_open[calendar.week_steps(future)]
    has_row = series.rows[len(series.values) :] != NO_ROW
    return np.asarray(is_kept | has_row) if is_kept.any() else ~is_kept


def _about_unknowns(forecaster: Forecaster, asked: list[_Question]) -> list[Notice]:
    def terms_ahead(question: _Question) -> Array:
        ahead = question.described.known[len(question.described.series.values) :]
        is_asked = _open_steps(forecaster, question)[: forecaster.horizon]
        return np.asarray(ahead[: forecaster.horizon][is_asked])

    futures = [(each.described.series, terms_ahead(each)) for each in asked if forecaster.known]
    return notices.about_futures(forecaster, futures)
