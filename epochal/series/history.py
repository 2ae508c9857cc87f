"""The end of each series in training, from which a model forecasts when it is given no rows."""

from dataclasses import replace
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

_ROUNDING = 1e-6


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

    def completed(self, forecaster: Forecaster, sent: Described) -> Described:
        """The series of a request, with what training knew of it and the request does not say."""
        stored, series, known = self.future(forecaster), sent.series, sent.known.copy()
        if series.last_time == self.last_time:
            ahead = slice(len(series.values), None)
            known[ahead] = _filled(known[ahead], stored.known)
            if not len(series.values):
                series = replace(series, last_offset=stored.series.last_offset)
        usual, traits = _filled(stored.usual, sent.usual), _filled(sent.traits, stored.traits)
        described = Described(series, known, usual, traits)
        if not len(earlier := self._before(forecaster, described)):
            return described
        unknown = np.full((len(earlier), known.shape[1]), np.nan)
        series = replace(
            series,
            values=np.append(earlier, series.values),
            rows=np.append(np.full(len(earlier), NO_ROW), series.rows),
            stored_steps=len(earlier),
        )
        whole = Described(series, np.concatenate([unknown, known]), usual, traits)
        # The known columns of those steps were not stored, so their means stand in.
        effects = forecaster.effects_on(whole)[: len(earlier)]
        factor, summand = forecaster.effects.as_line(effects)
        series.values[: len(earlier)] = earlier * factor + summand
        return whole

    def steps_until(self, forecaster: Forecaster, series: Series) -> int:
        """From the end of training to the end of this series."""
        places = forecaster.calendar.places(np.array([series.last_time]), self.last_time)
        return round(float(places[0]))

    def _before(self, forecaster: Forecaster, sent: Described) -> Array:
        """The values before those sent, without effects, if these go on from the stored ones."""
        values, window = np.array(self.values, float), forecaster.window
        between = self.steps_until(forecaster, sent.series) - len(sent.series.values)
        if between >= 0:
            gap = np.full(min(between, window), 0 if forecaster.missing == "zero" else np.nan)
            values = np.append(values, gap)[-window:]
        elif len(values) > -between and _agree(values[between:], forecaster.adjust(sent)[0]):
            values = values[:between]
        else:
            return np.empty(0)
        return values if np.isfinite(values).any() else np.empty(0)


class History(Definition):
    tails: list[Tail] = Field(min_length=1)
    plain_dates: bool = Field(description="Whether the times had the type date.")

    @property
    def by_series(self) -> dict[Label | None, Tail]:
        return {tail.series: tail for tail in self.tails}


def _agree(stored: Array, sent: Array) -> bool:
    """Half of their common steps will do, since the latest figures are often revised."""
    stored, sent = stored[: len(sent)], sent[: len(stored)]
    matches = np.isclose(stored, sent, rtol=_ROUNDING, atol=0)[~np.isnan(stored + sent)]
    return bool(2 * matches.sum() >= len(matches) > 0)


def _filled(values: Array, others: Array) -> Array:
    return np.where(np.isnan(values), others, values)


def _listed(numbers: Array) -> Numbers:
    return np.where(np.isnan(numbers), None, numbers).tolist()  # type: ignore[call-overload,no-any-return]
