"""A forecast model's answer, in the forms in which it is given."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import polars as pl

from epochal.features.schema import bind
from epochal.inference.answers import Answer, inert
from epochal.model.document import ModelFile, TrainedModel
from epochal.model.tensors import ANY, Datatype, Outputs, TensorSpec
from epochal.problems import Notice, Problem
from epochal.series.layout import Layout
from epochal.series.timeline import Series
from epochal.tables.columns import Array, Arrays, Scalars
from epochal.tables.hints import Hints

if TYPE_CHECKING:
    import pyarrow as pa

NO_ROWS = "it forecasts a series, and has no rows"


@dataclass(frozen=True)
class Forecast(Answer):
    predictions: list[dict[str, Any]]
    warnings: list[Notice]
    forecaster: Layout
    plain_dates: bool

    def __len__(self) -> int:
        return len(self.predictions)

    @property
    def line(self) -> Literal["future"]:
        return "future"

    def to_arrow(self) -> pa.Table:
        import pyarrow as pa
        import pyarrow.compute as pc

        table, notation = super().to_arrow(), self.forecaster.time.notation
        if notation.zone is None or not pa.types.is_timestamp(table["time"].type):
            return table
        if notation.offsets is None or self.forecaster.calendar.zone:  # the times are in UTC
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
        return frame.with_columns(self._typed(frame["time"])).get_columns()

    def _typed(self, times: pl.Series) -> pl.Series:
        """Quarters, and offsets of a zone that has no name, have no type but text."""
        column = self.forecaster.time
        if column.type != "datetime" or self.forecaster.calendar.period:
            return times
        if times.str.contains(r"T.*[-+]").any():
            if column.notation.zone is None:
                return times
            return times.str.to_datetime(time_unit="us", time_zone="UTC").dt.replace_time_zone(None)
        moments = pl.Series("time", np.array(times.to_list(), "datetime64[us]"))
        is_days = self.plain_dates and not times.str.contains("T").any()
        return moments.cast(pl.Date) if is_days and not column.notation.zone else moments


def are_plain_dates(column: Scalars) -> bool:
    """Whether it came as dates, rather than as timestamps or strings."""
    text = column.with_text().text
    return text is not None and not column.quoted and not text.str.contains(":").any()


def forecast_tensors(forecaster: Layout) -> list[TensorSpec]:
    types: dict[str, Datatype] = {
        "prediction": "FP64",
        "time": "FP64" if forecaster.time.type == "number" else "BYTES",
    }
    if forecaster.series:
        types["series"] = "BYTES"
    return [TensorSpec(name=name, datatype=types[name], shape=[ANY, 1]) for name in types]


def entries(
    layout: Layout, series: Series, numbers: dict[str, Array], is_kept: Array | None = None
) -> list[dict[str, Any]]:
    """A series' part of the answer. The arrays have `layout.reach` steps."""
    if not all(np.isfinite(each).all() for each in numbers.values()):
        raise Problem("out_of_range", "The series grows so fast that its forecast overflows.")
    future = layout.calendar.future(series.last_time, series.last_offset, layout.horizon)
    label = {} if series.label is None else {"series": series.label}
    return [
        {
            **label,
            "time": layout.calendar.spell(time, offset),
            **{name: float(values[step]) for name, values in numbers.items()},
        }
        for step, time, offset in zip(*(each.tolist() for each in future), strict=True)
        if is_kept is None or is_kept[step]
    ]


def network_outputs(model: TrainedModel, inputs: Array) -> Array:
    preprocessing = model.file.preprocessing
    columns = bind(preprocessing.columns, {"input": Arrays("input", inputs)}, Hints())
    return model.predict(preprocessing.encode(columns))[0]
