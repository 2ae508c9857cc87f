"""How each column's training values were spread, as counts in a few bins.

Other rows are counted in the same bins, which is all that is needed to see them drift.
"""

from functools import cached_property
from itertools import accumulate, pairwise
from typing import Annotated, Self

import numpy as np
import polars as pl
from pydantic import Field, NonNegativeInt, model_validator

from epochal.features.schema import Columns, ColumnSchema
from epochal.features.tags import MOST_TAGS, find_tags
from epochal.tables.columns import Array, Arrays, Column, Keyed, Scalars, starts
from epochal.tables.levels import MISSING, UNSEEN, LevelIndex, find_levels
from epochal.tables.spelling import quote
from epochal.tables.tags import each_tag
from gpu_engine import Definition
from gpu_engine.definition.base import OMIT_IF_NONE

MOST_ROWS = 50_000
_QUANTILES = np.arange(1, 10) / 10
_MOST_LABELS = 30
_FEWEST_ROWS_FOR_A_BIN, _COMMON_VALUE_SHARE = 5, 0.05
_TOLERANCE = 0.1  # of the way from a common value to its neighbour: it may come back rounded


class ColumnProfile(Definition):
    name: str
    edges: list[float] = Field([], description="Rising. Each is the first value of a bin.")
    labels: list[str] | None = Field(None, description="A bin each, before that of all others.")
    tags: Annotated[list[str] | None, OMIT_IF_NONE] = Field(
        None, description="The tags that are counted in a row. Default: all."
    )
    match_case: bool = False
    counts: list[NonNegativeInt] = Field(description="Rows in each bin, and then the gaps.")

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if len(self.counts) != len(self.edges if self.labels is None else self.labels) + 2:
            raise ValueError("each bin needs one count")
        if not 0 < sum(self.counts) < 2**53:
            raise ValueError("the counts are not those of a table's rows")
        return self

    @classmethod
    def fit(cls, column: Column, rows: Array) -> Self:
        if isinstance(column, Scalars) and column.type == "category":
            column = column.take(rows)
            levels = find_levels(column)
            common = sum(count >= _FEWEST_ROWS_FOR_A_BIN for count in levels.counts[:_MOST_LABELS])
            labels = levels.labels[:common]
            bins = _label_bins(column, LevelIndex(labels, levels.match_case), len(labels))
            counts = np.bincount(bins, minlength=len(labels) + 2).tolist()
            return cls(name=column.name, labels=labels, match_case=levels.match_case, counts=counts)
        if isinstance(column, Scalars) and column.type == "tags":
            return cls._of_tags(column.take(rows))
        return cls._of_values(column, _measure(column)[rows])

    @classmethod
    def _of_tags(cls, column: Scalars) -> Self:
        levels = find_tags(column)
        too_rare = max(levels.counts[MOST_TAGS:], default=0)

        def above(rows: int) -> list[str]:
            return levels.labels[: sum(count > rows for count in levels.counts)]

        # A new row has had no say in which tags are known, so a training row must have none.
        values = _count_tags(column, LevelIndex(above(too_rare + 1), levels.match_case))
        known = {"tags": above(too_rare), "match_case": levels.match_case}
        return cls._of_values(column, values).model_copy(update=known)

    @classmethod
    def _of_values(cls, column: Column, values: Array) -> Self:
        edges = _edges(values[np.isfinite(values)], column.type)
        counts = np.bincount(_number_bins(values, edges), minlength=len(edges) + 2).tolist()
        return cls(name=column.name, edges=edges.tolist(), counts=counts)

    def count(self, column: Column, rows: Array | None) -> Array:
        if rows is not None and isinstance(column, Scalars):  # arrays are too large to copy
            column, rows = column.take(rows), None
        if self.labels is not None and isinstance(column, Scalars):
            bins = _label_bins(column, self._index, len(self.labels))
        elif self.tags is not None and isinstance(column, Scalars):
            bins = _number_bins(_count_tags(column, self._index), self._edges)
        else:
            values = _measure(column)
            bins = _number_bins(values if rows is None else values[rows], self._edges)
        return np.bincount(bins, minlength=len(self.counts))

    @cached_property
    def _index(self) -> LevelIndex:
        return LevelIndex(self.labels or self.tags or [], self.match_case)

    @cached_property
    def _edges(self) -> Array:
        return np.array(self.edges)

    def describe_bin(self, at: int) -> str:
        if at == len(self.counts) - 1:
            return "missing"
        if self.labels is not None:
            return quote(self.labels[at]) if at < len(self.labels) else "a rare or new label"
        low, high = [None, *self.edges, None][at : at + 2]
        what = "" if self.tags is None else "known tags "
        if low is None:
            return "present" if high is None else f"{what}below {high:.4g}"
        return what + (f"{low:.4g} or more" if high is None else f"from {low:.4g} to {high:.4g}")


class Profile(Definition):
    columns: list[ColumnProfile] = Field(min_length=1)

    @classmethod
    def fit(cls, columns: Columns, names: list[str], rows: Array) -> Self:
        if len(rows) > MOST_ROWS:
            rows = np.sort(np.random.default_rng(0).choice(rows, MOST_ROWS, replace=False))
        return cls(columns=[ColumnProfile.fit(columns[name], rows) for name in names])

    def fits(self, schema: list[ColumnSchema]) -> bool:
        described = [(column.name, column.labels is not None) for column in self.columns]
        return described == [(column.name, column.type == "category") for column in schema]

    def count(self, columns: Columns, rows: Array | None = None) -> Array:
        """Every column's counts end to end, of columns that were bound to the model's."""
        return np.concatenate([each.count(columns[each.name], rows) for each in self.columns])

    def split(self, counts: Array) -> list[Array]:
        """What `count` gave, for each column."""
        ends = accumulate((len(column.counts) for column in self.columns), initial=0)
        return [counts[start:stop] for start, stop in pairwise(ends)]


@np.errstate(all="ignore")
def _measure(column: Column) -> Array:
    """One number a row, or NaN for a gap: a text's length, an array's mean, or the sum of keys."""
    if isinstance(column, Keyed):
        return np.asarray(column.values.sum(axis=1, dtype=np.float64))
    if isinstance(column, Arrays):
        axes = tuple(range(1, column.values.ndim))
        means: Array = column.values.mean(axis=axes, dtype=np.float64)
        if column.lengths is None:
            return means
        totals, has_steps = np.zeros(len(column)), column.lengths > 0
        if has_steps.any():
            totals[has_steps] = np.add.reduceat(means, starts(column.lengths)[has_steps])
        return np.asarray(totals / column.lengths)
    if column.type == "tags":  # counted, with a gap as none
        return np.bincount(each_tag(column)[1], minlength=len(column)).astype(np.float64)
    if column.type == "text":
        lengths = column.written().cast(pl.String).str.len_chars().fill_null(0).to_numpy()
        return np.where(lengths, lengths, np.nan)
    return column.numbers()


def _count_tags(column: Scalars, known: LevelIndex) -> Array:
    tags, rows, _ = each_tag(column)
    return np.bincount(rows[known.look_up(tags) >= 0], minlength=len(column)).astype(np.float64)


def _edges(values: Array, column_type: str) -> Array:
    """Each common value has a bin of its own, and the other values are cut at their deciles."""
    if column_type == "datetime" or not len(values):  # new rows always have later dates
        return np.empty(0)
    distinct, counts = np.unique(values.astype(np.float64), return_counts=True)
    is_common = counts >= max(_FEWEST_ROWS_FOR_A_BIN, _COMMON_VALUE_SHARE * len(values))
    steps = np.diff(distinct) if len(distinct) > 1 else np.ones(1)
    steps = np.concatenate([steps[:1], steps, steps[-1:]])[: len(distinct) + 1]
    least = 1e-6 * np.abs(distinct)  # float32's rounding
    below, above = (np.maximum(_TOLERANCE * each, least) for each in (steps[:-1], steps[1:]))
    edges = [(distinct - below)[is_common], (distinct + above)[is_common]]
    if len(others := np.flatnonzero(~is_common)) > 1:
        ranks = np.cumsum(counts[others])
        cuts = others[np.searchsorted(ranks, _QUANTILES * ranks[-1], side="right")]
        edges.append((distinct - steps[:-1] / 2)[cuts[cuts > others[0]]])
    return np.unique(np.concatenate(edges))


def _number_bins(values: Array, edges: Array) -> Array:
    bins = np.searchsorted(edges, values, side="right")
    bins[np.isnan(values)] = len(edges) + 1
    return bins


def _label_bins(column: Scalars, index: LevelIndex, labels: int) -> Array:
    levels = index.look_up(column)
    return np.where(levels == UNSEEN, labels, np.where(levels == MISSING, labels + 1, levels))
