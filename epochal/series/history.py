"""The end of each series in training, from which a model forecasts when it is given no rows."""

from typing import Self

import numpy as np
from pydantic import Field

from epochal.features.targets import Label
from epochal.series.covariates import term_count
from epochal.series.forecaster import Described, Forecaster
from epochal.series.timeline import NO_ROW, Series
from epochal.tables.columns import Array
from gpu_engine import Definition

Numbers = list[float | None]


class Tail(Definition):
    series: Label | None
    last_time: float
    offset: float | None
    values: Numbers = Field(description="At most a window, without the effects.")
    usual: Numbers = Field(description="The means of its known terms.")
    traits: Numbers
    known: list[Numbers] = Field(description="The terms of the steps ahead, if rows gave any.")

    @classmethod
    def of(cls, forecaster: Forecaster, described: Described) -> Self:
        series = described.series
        known = described.known[len(series.values) :]
        return cls(
            series=series.label,
            last_time=series.last_time,
            offset=None if np.isnan(series.last_offset) else series.last_offset,
            values=_listed(forecaster.adjust(described)[0][-forecaster.window :]),
            usual=_listed(described.usual),
            traits=_listed(described.traits),
            known=[] if np.isnan(known).all() else list(map(_listed, known)),
        )

    def fits(self, forecaster: Forecaster) -> bool:
        return (
            len(self.known) in (0, forecaster.reach)
            and all(len(each) == term_count(forecaster.known) for each in (self.usual, *self.known))
            and len(self.traits) == term_count(forecaster.traits)
        )

    def future(self, forecaster: Forecaster) -> Described:
        """The series with only its steps ahead."""
        offset, rows = np.nan if self.offset is None else self.offset, [NO_ROW] * forecaster.reach
        series = Series(self.series, np.empty(0), np.array(rows), self.last_time, offset, 0)
        unknown = np.full((forecaster.reach, term_count(forecaster.known)), np.nan)
        known = np.array(self.known, float) if self.known else unknown
        return Described(series, known, np.array(self.usual, float), np.array(self.traits, float))


class History(Definition):
    tails: list[Tail] = Field(min_length=1)
    plain_dates: bool = Field(description="Whether the times had the type date.")

    @property
    def by_series(self) -> dict[Label | None, Tail]:
        return {tail.series: tail for tail in self.tails}


def _listed(numbers: Array) -> Numbers:
    return np.where(np.isnan(numbers), None, numbers).tolist()  # type: ignore[call-overload,no-any-return]
