"""Signs that rows to predict for were broken on their way: lost values, and another scale.

Below `FEWEST_ROWS_TO_COMPARE`, a warning depends on single rows. So requests that small can be
answered together, and none loses its warning.
"""

import math
from typing import Annotated, Self

import numpy as np
from pydantic import Field, NonNegativeFloat

from epochal.problems import Notice
from epochal.tables.columns import Array, Arrays, starts
from epochal.tables.spelling import quote
from gpu_engine import Definition

GapShare = Annotated[float, Field(ge=0, le=1, description="Of the training rows.")]

FEWEST_ROWS_TO_COMPARE = 10
FEWEST_NUMBERS_FOR_SPREAD = 16
MORE_GAPS, STANDARD_ERRORS = 0.25, 4
_NARROWER, _MARGIN = 10, 0.5


def check_gaps(name: str, is_gap: Array, usual: float | None) -> list[Notice]:
    """Warn of gaps where training had none, or of far more than its `usual` share."""
    if usual is None or not (count := np.count_nonzero(is_gap)):
        return []
    rows = len(is_gap)
    noise = STANDARD_ERRORS * math.sqrt(usual * (1 - usual) / rows)
    is_far_more = count / rows - usual > max(MORE_GAPS * (1 - usual), noise)
    if usual and not (rows >= FEWEST_ROWS_TO_COMPARE and is_far_more):
        return []
    in_training = f"{100 * usual:.2g}%" if usual else "none"
    detail = (
        f"Row {is_gap.argmax() + 1}, column {quote(name)}: the value is missing, as in {count:,} "
        f"of these {rows:,} rows and in {in_training} of the training rows. The model fills it "
        "in, so check the data's source before trusting such answers."
    )
    return [Notice(code="missing_values", detail=detail, column=name)]


class Extent(Definition):
    """The scale of an array's numbers, such as pixels from 0 to 255."""

    low: float
    high: float
    spread: NonNegativeFloat = Field(description="Nearly all rows span at least this much.")

    @classmethod
    def fit(cls, column: Arrays) -> Self | None:
        lows, highs = _ends_of_rows(column)
        if not len(spreads := (highs - lows)[highs > lows]):
            return None
        spread = float(np.quantile(spreads, 0.01))
        return cls(low=float(np.nanmin(lows)), high=float(np.nanmax(highs)), spread=spread)

    @property
    def bounds(self) -> tuple[float, float, float]:
        """The lowest number, the highest, and the least spread that pass without a warning."""
        margin = _MARGIN * (self.high - self.low)
        return self.low - margin, self.high + margin, self.spread / _NARROWER

    def check(self, name: str, column: Arrays) -> list[Notice]:
        (lows, highs), (low, high, spread) = _ends_of_rows(column), self.bounds
        is_odd = (lows < low) | (highs > high) | ((highs > lows) & (highs - lows < spread))
        if not len(rows := np.flatnonzero(is_odd)):
            return []
        # To one digit: the ends are values of training rows, which the predict key may not read.
        low, high = (float(f"{end:.1g}") for end in (self.low, self.high))
        detail = (
            f"Row {rows[0] + 1}, column {quote(name)}: its numbers run from {lows[rows[0]]:g} to "
            f"{highs[rows[0]]:g}, and those in training from about {low:g} to {high:g}. Send "
            f"such rows ({len(rows)}) on the scale of the training data."
        )
        return [Notice(code="unexpected_scale", detail=detail, column=name)]


def _ends_of_rows(column: Arrays) -> tuple[Array, Array]:
    """Each row's least and greatest number, or NaN if it has too few to show a scale."""
    size = math.prod(column.values.shape[1:])
    flat = column.values.reshape(len(column.values), size)
    if column.lengths is None and size >= FEWEST_NUMBERS_FOR_SPREAD:
        least, greatest = (pick.reduce(flat, axis=1) for pick in (np.fmin, np.fmax))
        return least.astype(np.float64), greatest.astype(np.float64)
    lengths = np.ones(len(column), np.intp) if column.lengths is None else column.lengths
    ends, has_steps = np.full((2, len(column)), np.nan), lengths > 0
    if size * lengths.max(initial=0) >= FEWEST_NUMBERS_FOR_SPREAD:
        for end, pick in zip(ends, (np.fmin, np.fmax), strict=True):
            end[has_steps] = pick.reduceat(pick.reduce(flat, axis=1), starts(lengths)[has_steps])
        ends[:, size * lengths < FEWEST_NUMBERS_FOR_SPREAD] = np.nan
    return ends[0], ends[1]
