"""Answers and scores of the forecast models that release 0.1.0 stored."""

from dataclasses import replace

import numpy as np

from epochal.evaluation.report import Evaluation
from epochal.features.metrics import json_safe
from epochal.features.schema import Columns, bind, scalars
from epochal.inference.extras import NO_EXTRAS, Extras, no_interval
from epochal.kinds.forecast.answers import (
    NO_ROWS,
    Forecast,
    are_plain_dates,
    entries,
    network_outputs,
)
from epochal.kinds.forecast.kind import ForecastKind
from epochal.kinds.forecast.notices import about_closed_times, about_gaps, no_values
from epochal.limits import Limits
from epochal.model.document import TrainedModel
from epochal.problems import Notice, Problem
from epochal.series.first_method import WindowForecaster
from epochal.series.scoring import Seasons, Truth
from epochal.series.timeline import Series
from epochal.tables.columns import Array
from epochal.tables.hints import Hints
from epochal.tables.spelling import quote


class FirstMethodKind(ForecastKind):
    def answer(
        self,
        model: TrainedModel,
        columns: Columns,
        warnings: list[Notice],
        limits: Limits,
        extras: Extras = NO_EXTRAS,
    ) -> Forecast:
        extras.refuse_all_but_interval(NO_ROWS)
        if extras.interval:
            raise no_interval("an earlier release trained it. Train it again")
        forecaster = _forecaster(model)
        series = _read(forecaster, columns, forecaster.window, warnings)
        values = _continued(model, [_interpolated(each) for each in series])
        predictions = [
            entry
            for each, its_values in zip(series, values, strict=True)
            for entry in entries(
                forecaster, replace(each, last_offset=np.nan), {"value": its_values}
            )
        ]
        plain_dates = are_plain_dates(scalars(columns, forecaster.time.name))
        return Forecast(predictions, warnings, forecaster, plain_dates)

    def evaluate(
        self, model: TrainedModel, columns: Columns, hints: Hints, limits: Limits, explain: bool
    ) -> Evaluation:
        forecaster, horizon = _forecaster(model), _forecaster(model).horizon
        warnings: list[Notice] = []
        bound = bind(forecaster.columns, columns, hints)
        series = _read(forecaster, bound, forecaster.window + horizon, warnings)
        pasts = [_interpolated(each)[:-horizon] for each in series]
        seasons = Seasons(forecaster.season, forecaster.calendar.usual_season)
        truths = [
            Truth.of(
                replace(each, values=np.append(past, each.values[-horizon:])),
                np.array([len(past)]),
                horizon,
                seasons,
            )
            for each, past in zip(series, pasts, strict=True)
        ]
        truth = Truth.joined(truths)
        scores = json_safe(truth.report(_continued(model, pasts)))
        return Evaluation(
            rows=int((~np.isnan(truth.futures)).sum()), metrics=scores, warnings=warnings
        )


def _forecaster(model: TrainedModel) -> WindowForecaster:
    assert isinstance(model.file.forecaster, WindowForecaster)
    return model.file.forecaster


def _read(
    forecaster: WindowForecaster, columns: Columns, steps: int, warnings: list[Notice]
) -> list[Series]:
    series = [each for each in forecaster.split(columns, "interpolate", {}) if each.count]
    if not series:
        raise no_values(forecaster.value.name)
    for each in series:
        if len(each.values) < steps:
            name = "" if each.label is None else f" {quote(each.label)}"
            detail = (
                f"The series{name} has {len(each.values)} steps. Send at least its last {steps}."
            )
            raise Problem("series_too_short", detail)
    warnings += about_gaps(series, forecaster.time.name) + about_closed_times(
        series, forecaster.time.name
    )
    return series


def _interpolated(series: Series) -> Array:
    given = np.flatnonzero(~np.isnan(series.values))
    return np.asarray(np.interp(np.arange(len(series.values)), given, series.values[given]))


@np.errstate(all="ignore")  # an overflow is reported as a Problem instead
def _continued(model: TrainedModel, pasts: list[Array]) -> Array:
    forecaster = _forecaster(model)
    windows = np.array([past[-forecaster.window :] for past in pasts])
    return forecaster.values(windows, network_outputs(model, forecaster.frame(windows).inputs))
