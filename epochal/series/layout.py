"""Which columns of a table make its series. Every forecast model stores this."""

from collections.abc import Collection, Mapping
from typing import Self

from pydantic import Field, model_validator

from epochal.features.schema import Columns, ColumnSchema, scalars
from epochal.features.targets import Label
from epochal.series.calendar import Calendar
from epochal.series.timeline import Missing, Series, Timeline
from gpu_engine import Definition

MOST_STEPS = 100_000


class Layout(Definition):
    time: ColumnSchema
    value: ColumnSchema
    series: ColumnSchema | None
    calendar: Calendar
    horizon: int = Field(ge=1, le=MOST_STEPS)

    @model_validator(mode="after")
    def _has_fitting_columns(self) -> Self:
        if self.calendar.period:
            times = {"number", "category", "text", "datetime"}
        else:
            times = {"number" if self.calendar.unit == "number" else "datetime"}
        if self.time.type not in times or self.value.type != "number":
            raise ValueError("its time or value is of the wrong type")
        if any(column.type in ("array", "keyed", "tags") for column in self.columns):
            raise ValueError("its columns must hold single values")
        return self

    @property
    def columns(self) -> list[ColumnSchema]:
        return [self.time, self.value, *filter(None, [self.series])]

    def columns_among(self, names: Collection[str]) -> list[ColumnSchema]:
        """The columns to read of data that has these."""
        return self.columns

    @property
    def reach(self) -> int:
        """How many steps to compute for `horizon` times."""
        return self.horizon + self.calendar.slack

    def split(
        self, columns: Columns, missing: Missing, ends: Mapping[Label | None, float]
    ) -> list[Series]:
        """The series in columns that were bound to `self.columns`."""
        time, value = scalars(columns, self.time.name), scalars(columns, self.value.name)
        owner = scalars(columns, self.series.name) if self.series else None
        timeline = Timeline.of(time, value, owner, self.calendar.period)
        return timeline.series(self.calendar, missing, self.reach, ends)
