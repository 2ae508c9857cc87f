"""Whether rows are spread as the training rows were, column by column."""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, Self

import numpy as np
from pydantic import BaseModel, Field

from epochal.features.profile import ColumnProfile, Profile
from epochal.features.schema import Columns, bind
from epochal.inference.rows import RowReader
from epochal.limits import Limits
from epochal.model.document import ModelFile
from epochal.planning.selection import hints_of
from epochal.problems import Problem
from epochal.tables import Table
from epochal.tables.columns import Array
from epochal.tables.header import no_rows
from epochal.tables.hints import Hints

THRESHOLD = 0.05
FALSE_ALARMS = 0.001  # how often chance alone gives any column a score above 0


class ColumnDrift(BaseModel):
    column: str
    score: float = Field(description="The population stability index, less what chance explains")
    drifted: bool = Field(description=f"Whether the score is above {THRESHOLD}")
    detail: str | None = Field(description="The bin that changed most, if it has drifted")


class Drift(BaseModel):
    rows: int
    drifted: bool = Field(description="Whether any column has")
    columns: list[ColumnDrift] = Field(description="Worst first")


@dataclass(frozen=True)
class Counts:
    """Rows in a profile's bins. A row that was sampled counts for those that were passed over."""

    rows: int = 0
    bins: Array | None = None
    weight: float = 0  # of the rows in `bins`, summed
    squared_weight: float = 0

    @classmethod
    def of(
        cls, profile: Profile, columns: Columns, sample: Array | None = None, weight: float = 1
    ) -> Self:
        """Each row counts `weight` times. `rows` is left to the caller, who knows of them all."""
        bins = profile.count(columns, sample)
        counted = int(bins[: len(profile.columns[0].counts)].sum())
        return cls(0, weight * bins.astype(np.float64), weight * counted, weight**2 * counted)

    def __add__(self, other: Counts) -> Counts:
        parts = [bins for bins in (self.bins, other.bins) if bins is not None]
        return Counts(
            self.rows + other.rows,
            np.sum(parts, axis=0) if parts else None,
            self.weight + other.weight,
            self.squared_weight + other.squared_weight,
        )

    def to_bytes(self) -> bytes:
        """Little-endian float64: the three totals, and then the bins."""
        totals = [self.rows, self.weight, self.squared_weight]
        return np.append(totals, () if self.bins is None else self.bins).astype("<f8").tobytes()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        numbers = np.frombuffer(data, "<f8")
        rows, weight, squared_weight = numbers[:3].tolist()
        return cls(int(rows), numbers[3:] if len(numbers) > 3 else None, weight, squared_weight)


def profile_of(file: ModelFile) -> Profile:
    if file.profile is not None:
        return file.profile
    detail = (
        "A forecast reads whole series, whose level is meant to move, so it has no drift. "
        "Evaluate it on recent values instead."
        if file.forecaster
        else "This model has no summary of its training columns: an earlier release or brain.js "
        "trained it. Train it again."
    )
    raise Problem("no_drift_profile", detail)


def drift_of_table(file: ModelFile, table: Table) -> Drift:
    return _drift_of(profile_of(file), bind(file.input_schema, table.columns, hints_of(table)))


def drift_of_rows(file: ModelFile, rows: list[Any], limits: Limits) -> Drift:
    """For rows as JSON has them."""
    if not rows:
        raise no_rows()
    return _drift_of(profile_of(file), RowReader(file.input_schema).read(rows, Hints(), limits, []))


def _drift_of(profile: Profile, bound: Columns) -> Drift:
    counts = Counts.of(profile, bound)
    return compare(profile, counts + Counts(rows=int(counts.weight)))


def compare(profile: Profile, counts: Counts) -> Drift:
    if counts.bins is None or not counts.weight:
        return Drift(rows=counts.rows, drifted=False, columns=[])
    # As many unweighted rows would tell as much (Kish, 1965).
    effective = counts.bins * counts.weight / counts.squared_weight
    deviations = NormalDist().inv_cdf(1 - FALSE_ALARMS / len(profile.columns))
    pairs = zip(profile.columns, profile.split(effective), strict=True)
    ranked = sorted((_compare(*pair, deviations) for pair in pairs), key=lambda each: each[0])
    columns = [column for _, column in ranked]
    return Drift(rows=counts.rows, drifted=columns[0].drifted, columns=columns)


def _compare(
    profile: ColumnProfile, counts: Array, deviations: float
) -> tuple[tuple[float, float], ColumnDrift]:
    """The result, after a key that sorts the worst first even among those that score 0."""
    table = np.array([profile.counts, counts])
    used = np.flatnonzero(table.any(axis=0))
    table = table[:, used]
    then, now = (table + 0.5) / (table + 0.5).sum(axis=1, keepdims=True)
    terms = (now - then) * np.log(now / then)
    evidence = _g_statistic(table) / _chi_squared_limit(max(1, len(used) - 1), deviations)
    # Both the index and G grow in step with the change, so this takes off what chance can give.
    score = float(terms.sum()) * (1 - 1 / max(1, evidence))
    detail = None
    if score > THRESHOLD:
        before, after = (table / table.sum(axis=1, keepdims=True))[:, terms.argmax()]
        what = profile.describe_bin(int(used[terms.argmax()]))
        detail = f"{what}: {before:.0%} of the training rows, {after:.0%} of these"
    result = ColumnDrift(column=profile.name, score=score, drifted=bool(detail), detail=detail)
    return (-score, -evidence), result


def _g_statistic(table: Array) -> float:
    """Of the hypothesis that both rows of counts come from one distribution."""
    expected, is_seen = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum(), table > 0
    return float(2 * (table[is_seen] * np.log(table[is_seen] / expected[is_seen])).sum())


def _chi_squared_limit(degrees: int, deviations: float) -> float:
    """The quantile that matches so many normal deviations (Wilson and Hilferty, 1931)."""
    variance = 2 / (9 * degrees)
    return degrees * (1 - variance + deviations * math.sqrt(variance)) ** 3
