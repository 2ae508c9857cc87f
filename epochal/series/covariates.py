"""Other columns, and the calendar, as numbers. 0 is the average."""

from collections.abc import Iterator
from typing import Literal, Self

import numpy as np
from pydantic import Field, PositiveFloat, model_validator

from epochal.features.schema import Columns, ColumnSchema, scalars
from epochal.series.calendar import DAY, YEAR
from epochal.tables.columns import Array, Scalars
from epochal.tables.levels import MISSING, LevelIndex, find_levels
from gpu_engine import Definition

Cycle = Literal["year", "month"]

_MOST_LEVELS = 32
_HARMONICS = 6
CYCLE_TERMS: dict[Cycle, int] = {"year": 2 * _HARMONICS, "month": 31}


class Covariate(Definition):
    """A number, or a flag for each of the commonest labels."""

    column: ColumnSchema
    levels: list[str] | None
    center: list[float] = Field(min_length=1)
    scale: PositiveFloat

    @model_validator(mode="after")
    def _fits(self) -> Self:
        has_labels = self.column.type in ("category", "text")
        if has_labels != bool(self.levels) or len(self.center) != len(self.levels or [0]):
            raise ValueError("it needs a center for its number, or for each of its labels")
        return self

    @classmethod
    def fit(cls, column: Scalars) -> Self:
        schema = ColumnSchema.of(column)
        if column.type in ("category", "text"):
            levels = find_levels(column)
            shares = (np.array(levels.counts) / sum(levels.counts))[:_MOST_LEVELS].tolist()
            return cls(column=schema, levels=levels.labels[:_MOST_LEVELS], center=shares, scale=1)
        numbers = column.numbers().astype(np.float64)
        center, scale = float(np.nanmean(numbers)), float(np.nanstd(numbers))
        if schema.notation.binary or column.type == "boolean":
            scale = 1
        return cls(column=schema, levels=None, center=[center], scale=scale or 1)

    def encode(self, column: Scalars) -> Array:
        """[row, term], with NaN for a gap."""
        if self.levels is None:
            return np.asarray((column.numbers()[:, None] - self.center) / self.scale)
        places = LevelIndex(self.levels, match_case=False).look_up(column)[:, None]
        flags = places == np.arange(len(self.levels))
        return np.where(places == MISSING, np.nan, flags - np.array(self.center))

    def has_new_label(self, terms: Array) -> bool:
        """Whether a row of `encode`'s had a label that training never had."""
        is_complete = 0 < len(self.levels or ()) < _MOST_LEVELS
        return is_complete and bool(((terms + self.center).sum(axis=1) < 0.5).any())


def term_count(covariates: list[Covariate]) -> int:
    return sum(len(each.center) for each in covariates)


def term_places(covariates: list[Covariate]) -> Iterator[tuple[Covariate, slice]]:
    start = 0
    for each in covariates:
        yield each, slice(start, start := start + len(each.center))


def encode_rows(covariates: list[Covariate], columns: Columns, rows: int) -> Array:
    """[row, term], and one row more for `NO_ROW`. That row is NaN, as is an absent column."""
    terms = np.full((rows + 1, term_count(covariates)), np.nan)
    for each, places in term_places(covariates):
        if each.column.name in columns:
            terms[:rows, places] = each.encode(scalars(columns, each.column.name))
    return terms


def cycle_terms(cycle: Cycle, times: Array) -> Array:
    """[time, term]: waves over the year, or flags for the day of the month."""
    if cycle == "year":
        angles = 2 * np.pi * np.outer(times / YEAR, np.arange(1, _HARMONICS + 1))
        return np.hstack([np.sin(angles), np.cos(angles)])
    days = (times // DAY).astype(np.int64).astype("datetime64[D]")
    day, next_day = (
        (each - each.astype("datetime64[M]")).astype(np.int64)
        for each in (days, days + np.timedelta64(1, "D"))
    )
    # A month's last day counts as its 31st.
    flags = np.where(next_day == 0, 30, day)[:, None] == np.arange(CYCLE_TERMS["month"])
    return np.asarray(flags - 1 / CYCLE_TERMS["month"])
