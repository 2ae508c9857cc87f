"""Encoders: each turns columns of one type into numbers, and is fitted on the training rows.

`check` warns of cells that are unlike any in training.
"""

import math
from collections.abc import Iterable
from functools import cached_property
from itertools import chain, islice, starmap
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from epochal.features import scaling, steps
from epochal.features.bins import Binning, Bins
from epochal.features.broken_input import Extent, GapShare, check_gaps
from epochal.features.ranges import Ranges
from epochal.features.scaling import Scaling
from epochal.features.schema import Block, Columns, scalars, side_by_side
from epochal.features.tags import Tags
from epochal.features.text import Text
from epochal.problems import Notice
from epochal.tables.columns import NO_KEY, Array, Arrays, Keyed, Scalars, starts
from epochal.tables.levels import MISSING, UNSEEN, LevelIndex, find_levels, label_at
from epochal.tables.spelling import quote
from epochal.tables.summary import moment
from gpu_engine import Definition

OWN_SLOTS = 128  # the commonest levels get an input each; the rest share as many more
MAX_STEPS = 32  # of a sequence that is flattened
_MOST_NAMED = 5
_DAY = 86_400.0
_YEAR = 365.2425 * _DAY


def _check_widths(width: int, *parts: Scaling | Bins | Ranges | None) -> None:
    for part in filter(None, parts):
        part.check_width(width)


class Numbers(Definition):
    """All number columns, scaled in one pass; a 0/1 missing flag for each of `flagged`; bins."""

    type: Literal["number"] = "number"
    columns: list[str]
    scaling: Scaling
    flagged: list[NonNegativeInt] = Field([], description="Places in `columns`.")
    bins: Bins | None = None
    ranges: Ranges | None = None
    gap_shares: list[GapShare] | None = None

    @model_validator(mode="after")
    def _fits(self) -> Self:
        _check_widths(len(self.columns), self.scaling, self.bins, self.ranges)
        if self.gap_shares is not None and len(self.gap_shares) != len(self.columns):
            raise ValueError("each column needs one share of gaps")
        if max(self.flagged, default=0) >= len(self.columns):
            raise ValueError("a flag has no column")
        return self

    @classmethod
    def fit(cls, columns: list[Scalars], rows: Array, scale: bool, bins: Binning) -> Self:
        values = [column.numbers()[rows] for column in columns]
        fitted = scaling.robust(values)
        return cls(
            columns=[column.name for column in columns],
            scaling=fitted if scale else scaling.unchanged(fitted.fill),
            flagged=[at for at, numbers in enumerate(values) if scale and np.isnan(numbers).any()],
            bins=Bins.fit(values, bins),
            ranges=Ranges.fit(values) if scale else None,
            gap_shares=[float(np.isnan(numbers).mean()) for numbers in values],
        )

    @property
    def width(self) -> int:
        return len(self.columns) + len(self.flagged) + (self.bins.width if self.bins else 0)

    @cached_property
    def usual_gaps(self) -> list[float | None]:
        """A model of format 1 shows only by its flags which columns had none."""
        if self.gap_shares is not None:
            return [*self.gap_shares]
        return [
            0 if self.ranges and at not in self.flagged else None for at in range(len(self.columns))
        ]

    def check(self, columns: Columns) -> list[Notice]:
        if isinstance(columns, Block):
            values = side_by_side(columns, self.columns)
            far = self.ranges.check(self.columns, values) if self.ranges else []
            return far + self._check_gaps(values.T) if np.count_nonzero(np.isnan(values)) else far
        by_name = {name: scalars(columns, name).numbers() for name in self.columns}
        far = self.ranges.check_columns(by_name) if self.ranges else []
        return far + self._check_gaps(by_name.values())

    def _check_gaps(self, columns: Iterable[Array]) -> list[Notice]:
        each = zip(self.columns, map(np.isnan, columns), self.usual_gaps, strict=True)
        return list(islice(chain.from_iterable(starmap(check_gaps, each)), _MOST_NAMED))

    def encode(self, columns: Columns) -> list[Array]:
        values = side_by_side(columns, self.columns)
        flags = [np.isnan(values[:, self.flagged])] if self.flagged else []
        bins = [self.bins.apply(values, self.scaling.fill)] if self.bins else []
        return [self.scaling.apply(values), *flags, *bins]


class _OneColumn(Definition):
    column: str
    gap_share: GapShare | None = None

    @property
    def columns(self) -> list[str]:
        return [self.column]

    @property
    def usual_gaps(self) -> list[float | None]:
        return [self.gap_share]

    def _check_gaps(self, is_gap: Array) -> list[Notice]:
        return check_gaps(self.column, is_gap, self.usual_gaps[0])


class Boolean(_OneColumn):
    """True is 1, false is `false`, and a missing value is half-way between."""

    type: Literal["boolean"] = "boolean"
    false: float

    @classmethod
    def fit(cls, column: Scalars, rows: Array, scale: bool) -> Self:
        gap_share = float(np.isnan(column.numbers()[rows]).mean())
        return cls(column=column.name, false=-1 if scale else 0, gap_share=gap_share)

    @property
    def width(self) -> int:
        return 1

    def check(self, columns: Columns) -> list[Notice]:
        return self._check_gaps(np.isnan(scalars(columns, self.column).numbers()))

    def encode(self, columns: Columns) -> list[Array]:
        truth = scalars(columns, self.column).numbers()[:, None]
        return [self.false + np.where(np.isnan(truth), 0.5, truth) * (1 - self.false)]


class Category(_OneColumn):
    """A 1 in the slot of the row's level. An unseen level is all zeros.

    Without `slots`, for an embedding: the level's place from 1, or 0 if it is missing or unseen.
    """

    type: Literal["category"] = "category"
    levels: list[str]
    slots: list[NonNegativeInt] | None
    missing_slot: NonNegativeInt | None = None
    match_case: bool = False

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.slots is not None and len(self.slots) != len(self.levels):
            raise ValueError("each level needs one slot")
        return self

    @classmethod
    def fit(cls, column: Scalars, rows: Array) -> Self:
        levels = find_levels(column.take(rows))
        slots = [
            at if at < OWN_SLOTS else OWN_SLOTS + at % OWN_SLOTS for at in range(len(levels.labels))
        ]
        has_gaps = sum(levels.counts) < len(rows)
        return cls(
            column=column.name,
            levels=levels.labels,
            slots=slots,
            missing_slot=max(slots, default=-1) + 1 if has_gaps else None,
            match_case=levels.match_case,
            gap_share=1 - sum(levels.counts) / len(rows),
        )

    @property
    def usual_gaps(self) -> list[float | None]:
        had_none = self.slots is not None and self.missing_slot is None
        return [0 if had_none else self.gap_share]

    @cached_property
    def width(self) -> int:
        return max([*(self.slots or ()), self.missing_slot or 0]) + 1

    @cached_property
    def _lookup(self) -> tuple[LevelIndex, Array]:
        slots = np.array([*(self.slots or ()), -1, -1])  # for UNSEEN and MISSING: no slot
        if self.missing_slot is not None:
            slots[MISSING] = self.missing_slot
        return LevelIndex(self.levels, self.match_case), slots

    def check(self, columns: Columns) -> list[Notice]:
        column = scalars(columns, self.column)
        levels = self._lookup[0].look_up(column)
        if not np.count_nonzero(levels < 0):
            return []
        gaps = self._check_gaps(levels == MISSING)
        if not len(unseen := np.flatnonzero(levels == UNSEEN)):
            return gaps
        detail = (
            f"Row {unseen[0] + 1}, column {quote(self.column)}: "
            f"{quote(label_at(column, int(unseen[0])))} was not seen in training. Rows with "
            f"such labels ({len(unseen)}) are answered from their other columns."
        )
        return [*gaps, Notice(code="unseen_category", detail=detail, column=self.column)]

    def encode(self, columns: Columns) -> list[Array]:
        index, slots = self._lookup
        levels = index.look_up(scalars(columns, self.column))
        if self.slots is None:
            return [np.maximum(levels + 1, 0)[:, None]]
        return [slots[levels][:, None] == np.arange(self.width)]


class Datetime(_OneColumn):
    """The scaled time, the sines and then cosines of its phases, a missing flag, and bins."""

    type: Literal["datetime"] = "datetime"
    scaling: Scaling
    periods: list[PositiveFloat] = Field(description="In seconds.")
    flagged: bool
    bins: Bins | None = None
    ranges: Ranges | None = None

    @model_validator(mode="after")
    def _fits(self) -> Self:
        _check_widths(1, self.scaling, self.bins, self.ranges)
        return self

    @classmethod
    def fit(cls, column: Scalars, rows: Array, bins: Binning) -> Self:
        seconds = column.numbers()[rows]
        moments = np.unique(seconds[~np.isnan(seconds)])
        span = moments[-1] - moments[0] if len(moments) > 1 else 0
        gap = np.diff(moments).min(initial=np.inf)
        periods = []
        if span >= _YEAR * 0.9 and gap < _YEAR / 2:
            periods += [_YEAR, _YEAR / 2]
        if span >= 7 * _DAY and gap < 7 * _DAY:
            periods += [7 * _DAY, 3.5 * _DAY]
        if len(np.unique(moments % _DAY)) > 1:
            periods += [_DAY, _DAY / 2]
        return cls(
            column=column.name,
            scaling=scaling.robust([seconds]),
            periods=periods,
            flagged=bool(np.isnan(seconds).any()),
            bins=Bins.fit([seconds], bins),
            ranges=Ranges.fit([seconds]),
            gap_share=float(np.isnan(seconds).mean()),
        )

    @property
    def width(self) -> int:
        return 1 + 2 * len(self.periods) + self.flagged + (self.bins.width if self.bins else 0)

    def check(self, columns: Columns) -> list[Notice]:
        seconds = scalars(columns, self.column).numbers()[:, None]
        far = self.ranges.check(self.columns, seconds, moment) if self.ranges else []
        return far + self._check_gaps(np.isnan(seconds[:, 0]))

    def encode(self, columns: Columns) -> list[Array]:
        seconds = scalars(columns, self.column).numbers()[:, None]
        angles = seconds * (2 * np.pi / np.array(self.periods))
        cycles = np.nan_to_num(np.concatenate([np.sin(angles), np.cos(angles)], axis=1))
        bins = [self.bins.apply(seconds, self.scaling.fill)] if self.bins else []
        return [self.scaling.apply(seconds), cycles, *([np.isnan(seconds)] * self.flagged), *bins]


class Tensor(_OneColumn):
    """An array, scaled along its last axis.

    To be flattened, a sequence is stretched to `steps` evenly spaced points, and the logarithm of
    its length over `steps` is added. So no part of it is cut, however long it is.
    """

    type: Literal["array"] = "array"
    shape: tuple[PositiveInt | None, ...] = Field(min_length=1)
    scaling: Scaling
    steps: PositiveInt | None = None
    ranges: Ranges | None = None
    extent: Extent | None = None

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if None in self.shape[1:] or (self.shape[0] is None) == (self.steps is None):
            raise ValueError("only the first size may be null, and then `steps` is needed")
        self.scaling.check_width(self.shape[-1] or 1)
        if self.ranges:
            self.ranges.check_width(self.width)
        return self

    @classmethod
    def fit(cls, column: Arrays, rows: Array, scale: bool, is_image: bool) -> Self:
        sample = column.take(scaling.thin_out(rows, column.values.size / len(column)))
        # Bytes are pixels too. All places of an image are alike; a third axis is its colours.
        has_colours = len(column.shape) == 3
        has_pixels = is_image or sample.values.dtype == np.uint8
        is_alike = column.shape == (None,) or (has_pixels and not has_colours)
        values = sample.values.reshape(-1, 1 if is_alike else sample.values.shape[-1])
        is_vector = len(column.shape) == 1 and not is_alike
        fitted = scaling.standard(values, scaling.KNEE if is_vector else None)
        return cls(
            column=column.name,
            shape=column.shape,
            scaling=fitted if scale else scaling.unchanged(fitted.fill),
            steps=None
            if sample.lengths is None
            else int(np.clip(np.median(sample.lengths), 2, MAX_STEPS)),
            ranges=Ranges.fit(list(values.T)) if scale and is_vector else None,
            extent=Extent.fit(sample) if scale else None,
            gap_share=float(column.gaps()[rows].mean()),
        )

    @cached_property
    def width(self) -> int:
        size = math.prod(filter(None, self.shape))
        return size if self.steps is None else self.steps * size + 1

    def check(self, columns: Columns) -> list[Notice]:
        column = columns[self.column]
        assert isinstance(column, Arrays)
        warnings = self._check_gaps(column.gaps())
        if self.ranges:
            warnings += self.ranges.check(self.columns * self.width, column.values)
        return warnings + (self.extent.check(self.column, column) if self.extent else [])

    def encode(self, columns: Columns) -> list[Array]:
        values, lengths = self._scaled(columns)
        if lengths is None or self.steps is None:
            return [values.reshape(len(values), self.width)]
        values = values.reshape(len(values), -1)
        places = np.linspace(0, 1, self.steps) * (lengths[:, None] - 1)
        first = starts(lengths)[:, None]
        before, after = (values[first + way(places).astype(np.intp)] for way in (np.floor, np.ceil))
        points = before + (after - before) * (places % 1).astype(np.float32)[..., None]
        return [points.reshape(len(lengths), -1), np.log(lengths / self.steps)[:, None]]

    def encode_shaped(self, columns: Columns) -> tuple[Array, Array | None]:
        """Return [rows, *shape] and, for sequences, which are padded with zeros, their lengths."""
        values, lengths = self._scaled(columns)
        return (values, None) if lengths is None else (steps.pad(values, lengths), lengths)

    def _scaled(self, columns: Columns) -> tuple[Array, Array | None]:
        column = columns[self.column]
        assert isinstance(column, Arrays)
        values, lengths = column.values, column.lengths
        if lengths is not None and not lengths.all():  # a missing sequence is one missing step
            values = np.insert(values.astype(np.float64), starts(lengths)[lengths == 0], np.nan, 0)
            lengths = np.maximum(lengths, 1)
        return self.scaling.apply(values), lengths


class Keys(_OneColumn):
    """A keyed object's numbers in the order of `keys`, scaled."""

    type: Literal["keyed"] = "keyed"
    keys: list[str] = Field(min_length=1)
    scaling: Scaling
    ranges: Ranges | None = None

    @model_validator(mode="after")
    def _fits(self) -> Self:
        _check_widths(len(self.keys), self.scaling, self.ranges)
        return self

    @classmethod
    def fit(cls, column: Keyed, rows: Array, scale: bool) -> Self:
        fitted = scaling.standard(column.values[rows], scaling.KNEE)
        return cls(
            column=column.name,
            keys=column.keys,
            gap_share=float(column.gaps()[rows].mean()),
            ranges=Ranges.fit(list(column.values[rows].T)) if scale else None,
            scaling=fitted if scale else scaling.unchanged(fitted.fill),
        )

    @property
    def width(self) -> int:
        return len(self.keys)

    def check(self, columns: Columns) -> list[Notice]:
        values, unseen = by_keys(columns, self.column, self.keys)
        warnings = self._check_gaps(np.isnan(values).all(axis=1))
        if unseen:
            detail = (
                f"Column {quote(self.column)}: the key {quote(unseen[0])} was not seen in "
                f"training. Such keys ({len(unseen)}) are ignored."
            )
            warnings.append(Notice(code="unseen_key", detail=detail, column=self.column))
        if self.ranges:
            warnings += self.ranges.check(self.columns * self.width, values)
        return warnings

    def encode(self, columns: Columns) -> list[Array]:
        return [self.scaling.apply(by_keys(columns, self.column, self.keys)[0])]


def by_keys(columns: Columns, name: str, keys: Iterable[str]) -> tuple[Array, list[str]]:
    """Return a keyed column's values in the order of `keys`, and the other keys that it has."""
    column = columns[name]
    assert isinstance(column, Keyed)
    places = {key: at for at, key in enumerate(column.keys)}
    absent = np.where(column.gaps(), np.nan, 0.0)[:, None]
    values = np.concatenate([column.values, absent], axis=1)
    chosen = values[:, [places.pop(key, -1) for key in keys]]
    return chosen, [key for key in places if key != NO_KEY]


Encoder = Annotated[
    Numbers | Boolean | Category | Datetime | Tensor | Keys | Text | Tags,
    Field(discriminator="type"),
]
