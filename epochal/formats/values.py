"""The values that an export has beyond the engine's primitives.

An export is three graphs: columns to inputs, the network, and outputs to answers. The network
works in float32. The other two work in float64, as the service does, or a time stamp would lose
its minutes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from epochal.features.encoders import Category
from epochal.features.text import Text
from epochal.problems import Problem
from gpu_engine.graph import functions as fn
from gpu_engine.graph.values import Array, Extents, Operand, Value, as_value

STEPS = -2
"""The extent of a time axis whose length is known only at run time."""

type FunctionName = Literal["abs", "clip", "is_nan", "pow", "sign", "sin", "single"]


class CannotExport(Problem):
    def __init__(self, target: str, cause: str) -> None:
        detail = f"{target} could not reproduce this model's answers: {cause}."
        super().__init__("cannot_export", detail, field="format")


@dataclass(eq=False, repr=False)
class Cells(Value):
    """Columns of numbers side by side, with NaN for a gap. A sequence is padded with NaN."""

    columns: Sequence[str]


@dataclass(eq=False, repr=False)
class Level(Value):
    """For each row's label, the entry of `numbers` at its level, or at UNSEEN or MISSING."""

    encoder: Category
    numbers: Sequence[int]


@dataclass(eq=False, repr=False)
class Ngrams(Value):
    """A text as its encoder gives it: a vector of slots, or a sequence of indices."""

    encoder: Text


@dataclass(eq=False, repr=False)
class Length(Value):
    """Each row's number of real steps in the operand, and at least 1."""


@dataclass(eq=False, repr=False)
class Times(Value):
    """0, 1, 2, ... for each step of the operand."""


@dataclass(eq=False, repr=False)
class Function(Value):
    """An element-wise function, shaped as its first operand. `single` rounds to float32."""

    name: FunctionName


@dataclass(eq=False, repr=False)
class Take(Value):
    """These places of the operand's last axis."""

    places: Array


@dataclass(eq=False, repr=False)
class StepsAt(Value):
    """For operands (sequences, [rows, n, 1] whole numbers): those steps of each row's sequence."""


def call(name: FunctionName, x: Value, *others: Operand) -> Value:
    return Function(x.shape, (x, *map(as_value, others)), name)


def take(x: Value, places: Sequence[int]) -> Value:
    if list(places) == list(range(x.shape[-1])):
        return x
    return Take((*x.shape[:-1], len(places)), (x,), np.array(places))


def numbers(values: Sequence[float] | Array, shape: Extents = (-1,)) -> Value:
    return fn.table(np.array(values, np.float64).reshape(shape))
