"""A forecast model's next steps, and its score on the last steps of known series."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from epochal.features.metrics import json_safe
from epochal.features.schema import Columns, bind
from epochal.model.document import TrainedModel
from epochal.problems import Notice, Problem
from epochal.series.forecaster import Forecaster
from epochal.series.timeline import Series, spell
from epochal.tables.columns import Array, Arrays
from epochal.tables.inference import Hints


@dataclass(frozen=True)
class Forecast:
    predictions: list[dict[str, Any]]
    warnings: list[Notice]
    probabilities: None = None
    likely: None = None


def forecast(
    model: TrainedModel, forecaster: Forecaster, columns: Columns, warnings: list[Notice]
) -> Forecast:
    series = _long_enough(forecaster.read(columns, warnings), forecaster.window)
    windows = np.array([each.values[-forecaster.window :] for each in series])
    with np.errstate(all="ignore"):
        values = forecaster.values(windows, _corrections(model, forecaster, windows))
    if not np.isfinite(values).all():
        raise Problem("out_of_range", "The series grows so fast that its forecast overflows.")
    is_dated = forecaster.time.type == "datetime"
    predictions = []
    for each, own in zip(series, values.tolist(), strict=True):
        times = forecaster.calendar.after(each.last_time, forecaster.horizon).tolist()
        label = {} if each.label is None else {"series": each.label}
        predictions += [
            {**label, "time": spell(time, is_dated), "value": value}
            for time, value in zip(times, own, strict=True)
        ]
    return Forecast(predictions, warnings)


def backtest(
    model: TrainedModel, forecaster: Forecaster, columns: Columns, warnings: list[Notice]
) -> tuple[int, dict[str, Any]]:
    """Forecast each series' last steps from those before. Return their number, and the metrics."""
    span = forecaster.window + forecaster.horizon
    series = _long_enough(forecaster.read(columns, warnings), span)
    spans = np.array([each.values[-span:] for each in series])
    is_given = np.array([each.is_given[-forecaster.horizon :] for each in series])
    corrections = _corrections(model, forecaster, spans[:, : forecaster.window])
    return int(is_given.sum()), json_safe(forecaster.score(spans, is_given, corrections))


def _corrections(model: TrainedModel, forecaster: Forecaster, windows: Array) -> Array:
    inputs = {"input": Arrays("input", forecaster.frame(windows).inputs)}
    preprocessing = model.file.preprocessing
    return model.predict(preprocessing.encode(bind(preprocessing.columns, inputs, Hints())))[0]


def _long_enough(series: list[Series], steps: int) -> list[Series]:
    for each in series:
        if len(each.values) < steps:
            detail = f"{each.title} has {len(each.values)} steps. Send at least its last {steps}."
            raise Problem("series_too_short", detail)
    return series
