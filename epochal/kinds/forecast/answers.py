"""A forecast model's next steps, and its score on the last steps of known series."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import polars as pl

from epochal.features.metrics import json_safe
from epochal.features.schema import Columns, bind
from epochal.inference.answers import Answer, inert
from epochal.model.document import ModelFile, TrainedModel
from epochal.model.tensors import ANY, Datatype, Outputs, TensorSpec
from epochal.problems import Notice, Problem
from epochal.series.forecaster import Forecaster
from epochal.series.timeline import Series, spell
from epochal.tables.columns import Array, Arrays
from epochal.tables.hints import Hints

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True)
class Forecast(Answer):
    predictions: list[dict[str, Any]]
    warnings: list[Notice]
    forecaster: Forecaster

    def __len__(self) -> int:
        return len(self.predictions)

    @property
    def line(self) -> Literal["future"]:
        return "future"

    def to_arrow(self) -> pa.Table:
        import pyarrow as pa
        import pyarrow.compute as pc

        table, notation = super().to_arrow(), self.forecaster.time.notation
        if notation.zone is None:
            return table
        if notation.offsets is None:  # the times are in UTC
            times = table["time"].cast(pa.timestamp("us", notation.zone))
        else:
            times = pc.assume_timezone(
                table["time"], notation.zone, ambiguous="earliest", nonexistent="latest"
            )
        return table.set_column(table.column_names.index("time"), "time", times)

    def to_lists(self) -> dict[str, list[Any]]:
        return {"predictions": self.predictions}

    def to_tensors(self, file: ModelFile) -> Outputs:
        def values(spec: TensorSpec) -> Array:
            key = "value" if spec.name == "prediction" else spec.name
            cast = str if spec.datatype == "BYTES" else float
            return np.array([[cast(step[key])] for step in self.predictions], object)

        return [(spec, values(spec)) for spec in forecast_tensors(self.forecaster)]

    def columns(self, for_csv: bool) -> list[pl.Series]:
        frame = pl.DataFrame(self.predictions, infer_schema_length=None)
        if for_csv:
            return [inert(column) if column.dtype == pl.String else column for column in frame]
        if self.forecaster.time.type == "datetime":
            times = pl.Series("time", np.array(frame["time"].to_list(), "datetime64[us]"))
            frame = frame.with_columns(times)
        return frame.get_columns()


def forecast_tensors(forecaster: Forecaster) -> list[TensorSpec]:
    types: dict[str, Datatype] = {
        "prediction": "FP64",
        "time": "BYTES" if forecaster.time.type == "datetime" else "FP64",
    }
    if forecaster.series:
        types["series"] = "BYTES"
    return [TensorSpec(name=name, datatype=types[name], shape=[ANY, 1]) for name in types]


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
    for each, steps_ahead in zip(series, values.tolist(), strict=True):
        times = forecaster.calendar.after(each.last_time, forecaster.horizon).tolist()
        label = {} if each.label is None else {"series": each.label}
        predictions += [
            {**label, "time": spell(time, is_dated), "value": value}
            for time, value in zip(times, steps_ahead, strict=True)
        ]
    return Forecast(predictions, warnings, forecaster)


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
