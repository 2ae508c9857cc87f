"""What training saw of each number. Beyond that, a network's answer levels off."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Self

import numpy as np

from epochal.problems import Notice
from epochal.tables.columns import Array
from epochal.tables.spelling import quote
from gpu_engine import Definition

_MARGIN = 0.1  # of the range: new rows often lie a little outside it
_MOST_NAMED = 5


class Ranges(Definition):
    low: list[float]
    high: list[float]

    @classmethod
    def fit(cls, columns: list[Array]) -> Self:
        ends = [(np.fmin.reduce(values), np.fmax.reduce(values)) for values in columns]
        low, high = np.nan_to_num(np.array(ends, np.float64)).T.tolist()
        return cls(low=low, high=high)

    def check_width(self, width: int) -> None:
        if not len(self.low) == len(self.high) == width:
            raise ValueError(f"the ranges do not fit {width} numbers")

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        low, high = np.array(self.low), np.array(self.high)
        margin = np.where(high > low, _MARGIN * (high - low), np.inf)  # a constant is not read
        return low - margin, high + margin

    def check_columns(self, columns: Mapping[str, Array]) -> list[Notice]:
        """As `check`, but only those columns are copied that have something to warn of."""
        names, (low, high) = list(columns), self.bounds
        far = [
            at
            for at, values in enumerate(columns.values())
            if np.fmin.reduce(values) < low[at] or np.fmax.reduce(values) > high[at]
        ][:_MOST_NAMED]
        if not far:
            return []
        part = Ranges(low=[self.low[at] for at in far], high=[self.high[at] for at in far])
        values = np.array([columns[names[at]] for at in far]).T
        return part.check([names[at] for at in far], values)

    def check(
        self, names: list[str], values: Array, spell: Callable[[float], str] = "{:g}".format
    ) -> list[Notice]:
        """Warn of [rows, numbers] that lie far outside, once for each column's name."""
        low, high = self.bounds
        is_far = (values < low) | (values > high)
        if not np.count_nonzero(is_far):
            return []
        places = {names[at]: at for at in np.flatnonzero(is_far.any(axis=0))}
        warnings = []
        for name, at in list(places.items())[:_MOST_NAMED]:
            rows = np.flatnonzero(is_far[:, at])
            value = values[rows[0], at]
            # The range's ends are values of training rows, which the predict key may not read.
            detail = (
                f"Row {rows[0] + 1}, column {quote(name)}: {spell(value)} is far "
                f"{'below' if value < low[at] else 'above'} the training range. "
                f"The model does not follow a trend that far, so distrust such rows ({len(rows)}), "
                "or train on rows like them."
            )
            warnings.append(Notice(code="outside_training_range", detail=detail, column=name))
        return warnings
