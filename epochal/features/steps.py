"""Targets with a value for each step of a sequence.

Such a target is unrolled to one entry a step, all rows end to end, and is then a target like any
other. Only the network sees padding.
"""

from typing import Any

import numpy as np

from epochal.problems import Problem
from epochal.tables.columns import Array, Arrays, Column, Scalars, starts
from epochal.tables.spelling import quote


def lengths_of(column: Column) -> Array:
    """Each row's number of steps, as the network reads it: a missing sequence has one."""
    assert isinstance(column, Arrays)
    if column.lengths is None:
        return np.full(len(column), column.values.shape[1])
    lengths: Array = np.maximum(column.lengths, 1)
    return lengths


def misfits(target: Arrays, sequence: Column) -> Array:
    """The rows whose target has another number of steps than their sequence."""
    return np.flatnonzero((lengths_of(target) != lengths_of(sequence)) & ~target.gaps())


def unroll(target: Column, sequence: Column) -> Column:
    """One target for each step. A row without a target gets a missing value for each."""
    name, lengths = target.name, lengths_of(sequence)
    if not isinstance(target, Arrays):
        detail = f"Column {quote(name)} needs a list, with an entry for each step."
        raise Problem("wrong_column_type", detail, column=name)
    if len(wrong_rows := misfits(target, sequence)):
        row = int(wrong_rows[0])
        detail = (
            f"Row {row + 1}: {quote(name)} has {lengths_of(target)[row]} steps, and "
            f"{quote(sequence.name)} has {lengths[row]}. Each step needs one target."
        )
        raise Problem("wrong_shape", detail, row=row + 1, column=name)
    is_given = ~target.gaps()
    given = target.values if target.lengths is not None else target.values[is_given]
    values = np.full((lengths.sum(), *filter(None, target.shape[1:])), np.nan)
    values[np.repeat(is_given, lengths)] = given.reshape(-1, *values.shape[1:])
    return Scalars(name, "number", values) if values.ndim == 1 else Arrays(name, values)


def row_of(step: int, lengths: Array) -> int:
    return int(np.searchsorted(starts(lengths), step, side="right")) - 1


def real(lengths: Array) -> Array:
    """[rows, longest]: which steps are not padding."""
    return np.asarray(np.arange(lengths.max()) < lengths[:, None])


def pad(steps: Array, lengths: Array) -> Array:
    padded = np.zeros((len(lengths), lengths.max(), *steps.shape[1:]), steps.dtype)
    padded[real(lengths)] = steps
    return padded


def by_row(steps: list[Any], lengths: Array) -> list[list[Any]]:
    ends = np.cumsum(lengths).tolist()
    return [steps[start:end] for start, end in zip([0, *ends], ends, strict=False)]
