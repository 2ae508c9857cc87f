"""What a forecast model stores besides its network, and the way from its rows to its values.

The effects of known columns and of the calendar are taken out of a series. Exponential smoothing
continues what is left, the network corrects that guess, and the effects are put back.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, model_validator

from epochal.features.schema import Columns, ColumnSchema
from epochal.features.targets import Label
from epochal.memory import reserve
from epochal.series.calendar import DAY, WEEK
from epochal.series.covariates import (
    CYCLE_TERMS,
    Covariate,
    Cycle,
    cycle_terms,
    encode_rows,
    term_count,
)
from epochal.series.effects import Effects
from epochal.series.frames import STEP_FEATURES, WINDOW_FEATURES, Frame, Method
from epochal.series.layout import Layout
from epochal.series.smoothing import in_cycles, mean, ratio
from epochal.series.timeline import NO_ROW, Missing, Series
from epochal.tables.columns import Array
from epochal.tables.matching import match_columns

COVERAGES = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
OUTPUTS = 2  # the correction, and the logarithm of its error over the frame's spread

# Part of what a network learns holds only for the years that it saw. docs/quality.md has the test.
_TRUSTED_SHARE = 0.7
_LARGEST_CORRECTION = 20  # a jump after a quiet window must not drown the other rows
_LARGEST_LOG_SPREAD = 3
_CLOCK_FEATURES = 4


@dataclass(frozen=True)
class Described:
    """A series, with its other columns as numbers. Gaps are NaN."""

    series: Series
    known: Array  # [step, term], for its steps and those ahead
    usual: Array  # the means of `known`, which stand in for its gaps
    traits: Array

    @cached_property
    def filled(self) -> Array:
        return np.where(np.isnan(self.known), np.nan_to_num(self.usual), self.known)


class Windows(NamedTuple):
    past: Array  # [window, step], without the effects
    factor: Array  # [window, step ahead]
    summand: Array
    context: Array  # [window, step ahead, feature]

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class Forecaster(Method, Layout):
    missing: Missing
    known: list[Covariate]
    traits: list[Covariate] = Field(description="Columns that are constant within each series.")
    cycles: list[Cycle]
    effects: Effects
    never_negative: bool
    learns_means: bool = Field(description="If not, the network learns medians.")
    widths: list[NonNegativeFloat] = Field(
        min_length=len(COVERAGES),
        max_length=len(COVERAGES),
        description=f"Half an interval, in spreads, for each coverage of {COVERAGES}.",
    )

    @model_validator(mode="after")
    def _has_all_coefficients(self) -> Self:
        coefficients = self.effects.common, *self.effects.by_series.values()
        if any(len(each) != self.term_count for each in coefficients):
            raise ValueError("its effects need one coefficient for each term")
        return self

    @property
    def columns(self) -> list[ColumnSchema]:
        return super().columns + [each.column for each in self.known + self.traits]

    def columns_among(self, names: Collection[str]) -> list[ColumnSchema]:
        """The model remembers its series' traits, so those columns may be left out."""
        traits = [each.column.name for each in self.traits]
        absent = set(traits) - set(match_columns(traits, names))
        return [column for column in self.columns if column.name not in absent]

    @property
    def term_count(self) -> int:
        return term_count(self.known) + sum(CYCLE_TERMS[cycle] for cycle in self.cycles)

    @property
    def window_bytes(self) -> int:
        """The memory that one window takes on its way to the network."""
        return 16 * (self.window + self.reach * (self.network_sizes[0] + 8))

    @property
    def network_sizes(self) -> tuple[int, int]:
        context = term_count(self.known + self.traits) + _CLOCK_FEATURES
        return WINDOW_FEATURES + STEP_FEATURES + context, OUTPUTS

    def read(self, columns: Columns, ends: Mapping[Label | None, float]) -> list[Described]:
        rows = len(columns[self.time.name])
        series = self.split(columns, self.missing, ends)
        steps = sum(len(each.rows) for each in series)
        cells = rows * term_count(self.known + self.traits) + 2 * steps * term_count(self.known)
        reserve(8 * cells, "The series' other columns")
        known, traits = (encode_rows(each, columns, rows) for each in (self.known, self.traits))

        def described(one: Series) -> Described:
            terms = known[one.rows]
            usual = np.where(np.isnan(terms).all(axis=0), np.nan, mean(terms, 0))
            return Described(one, terms, usual, np.fmax.reduce(traits[np.append(one.rows, NO_ROW)]))

        return list(map(described, series))

    def recent_values(self, described: Described) -> int:
        return int(np.count_nonzero(~np.isnan(described.series.values[-self.window :])))

    def times(self, described: Described) -> Array:
        """Of its steps and of those ahead."""
        series = described.series
        steps = np.arange(len(series.rows)) + 1 - len(series.values)
        return self.calendar.shifted(series.last_time, steps)

    def terms(self, described: Described) -> Array:
        """[step, term] of the regression."""
        cycles = [cycle_terms(cycle, self.times(described)) for cycle in self.cycles]
        return np.hstack([described.filled, *cycles])

    def effects_on(self, described: Described) -> Array:
        """Its steps and those ahead."""
        if not self.term_count:
            return np.zeros(len(described.known))
        return self.effects.of(key_of(described.series.label), self.terms(described))

    def adjust(self, described: Described) -> tuple[Array, Array]:
        """Its values without the effects, and `effects_on` it."""
        values, effects = described.series.values, self.effects_on(described)
        if len(values) and self.term_count:
            values = self.effects.removed(values, effects[: len(values)])
        return values, effects

    def windows(self, described: Described, ends: Array) -> Windows:
        """One after each of `ends` steps."""
        adjusted, effects = self.adjust(described)
        padded = np.append(np.full(self.window, np.nan), adjusted)
        past = padded[ends[:, None] + np.arange(self.window)]
        ahead = ends[:, None] + np.arange(self.reach)
        traits = np.broadcast_to(described.traits, (*ahead.shape, len(described.traits)))
        parts = [described.filled[ahead], traits, self._clock(self.times(described)[ahead])]
        context = np.arcsinh(np.nan_to_num(np.concatenate(parts, axis=2))).astype(np.float32)
        return Windows(past, *self.effects.as_line(effects[ahead]), context)

    def frame(self, windows: Windows) -> Frame:
        return self.first_guess(windows.past, self.reach)

    def inputs(self, windows: Windows, frame: Frame) -> Array:
        """[window, step, feature]."""
        shape = (*frame.guess.shape, WINDOW_FEATURES)
        repeated = np.broadcast_to(frame.window_features[:, None], shape)
        return np.concatenate([repeated, frame.step_features, windows.context], axis=2)

    def targets(self, windows: Windows, frame: Frame, futures: Array) -> Array:
        """What the network should give for windows that went on in this way."""
        misses = (futures - windows.summand) / windows.factor - frame.guess
        corrections = ratio(misses, frame.scale).clip(-_LARGEST_CORRECTION, _LARGEST_CORRECTION)
        least = np.exp(-_LARGEST_LOG_SPREAD)
        spreads = np.log(ratio(np.abs(misses), frame.spread).clip(least, 1 / least))
        return np.stack([corrections, spreads], axis=2).astype(np.float32)

    def values(self, windows: Windows, frame: Frame, outputs: Array) -> tuple[Array, Array]:
        """The forecasts and their spreads, from the network's [window, step, output]."""
        # The median of rare sales is 0, which would never fill a shelf.
        is_corrected = self.learns_means | ~frame.is_intermittent
        corrected = frame.guess + _TRUSTED_SHARE * is_corrected * frame.scale * outputs[..., 0]
        spreads = frame.spread * spread_factors(outputs) * windows.factor
        return self._floored(windows, corrected * windows.factor + windows.summand), spreads

    def interval(
        self, windows: Windows, values: Array, spreads: Array, coverage: float
    ) -> tuple[Array, Array]:
        reach = np.interp(coverage, COVERAGES, self.widths) * spreads
        lower = self._floored(windows, values - reach)
        # Where 0 is common at this point of the season, it belongs in the interval.
        is_zero = np.where(np.isnan(windows.past), np.nan, windows.past == 0)
        zeros = mean(in_cycles(is_zero, self.season), 1)[:, np.arange(self.reach) % self.season]
        return np.where(zeros > (1 - coverage) / 2, np.minimum(lower, 0), lower), values + reach

    def _floored(self, windows: Windows, values: Array) -> Array:
        """The values that a request sends may be negative, though those of training never were."""
        is_negative = (windows.past + windows.summand.max(axis=1, keepdims=True)) < 0
        has_floor = self.never_negative & (mean(is_negative)[:, None] < 0.5)
        return np.where(has_floor, np.maximum(values, 0), values)

    def _clock(self, times: Array) -> Array:
        """The time of day and of the week, as points on circles."""
        step = self.calendar.step if self.calendar.unit == "seconds" else np.inf
        periods = np.array([DAY, WEEK])
        angles = 2 * np.pi * times[..., None] / periods
        return np.concatenate([wave(angles) * (step < periods) for wave in (np.sin, np.cos)], -1)


def spread_factors(outputs: Array) -> Array:
    """How many of the frame's spreads the network expects its error to be."""
    log_spreads = outputs[..., 1].clip(-_LARGEST_LOG_SPREAD, _LARGEST_LOG_SPREAD)
    return np.asarray(np.exp(_TRUSTED_SHARE * log_spreads))


def key_of(label: Label | None) -> str:
    return "" if label is None else str(label)
