"""The primitives. A computation is a graph of values; back ends know these classes alone."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from numpy.typing import NDArray

type Array = NDArray[Any]
type Extents = tuple[int, ...]
type Operand = Value | float
Operation = Literal[
    "add", "subtract", "multiply", "divide", "maximum", "less", "equal", "where",
    "copy", "sqrt", "exp", "log", "tanh", "cos", "floor",
]  # fmt: skip

ROWS = -1
"""The extent of the batch axis. It is known only at run time, so one program serves any batch."""

TIME_AXIS = 1

_serials = itertools.count()


@dataclass(eq=False, repr=False)
class Value:
    """A tensor of floats. Arithmetic on values builds the graph; comparisons give 1 or 0."""

    shape: Extents
    operands: tuple[Value, ...]
    # Creation order, which keeps every walk over the graph repeatable.
    serial: int = field(default_factory=_serials.__next__, init=False)

    def __add__(self, other: Operand) -> Value:
        return apply("add", self, other)

    def __sub__(self, other: Operand) -> Value:
        return apply("subtract", self, other)

    def __rsub__(self, other: float) -> Value:
        return apply("subtract", other, self)

    def __mul__(self, other: Operand) -> Value:
        return apply("multiply", self, other)

    def __truediv__(self, other: Operand) -> Value:
        return apply("divide", self, other)

    def __rtruediv__(self, other: float) -> Value:
        return apply("divide", other, self)

    def __neg__(self) -> Value:
        return self * -1.0

    def __lt__(self, other: Operand) -> Value:
        return apply("less", self, other)

    def __gt__(self, other: Operand) -> Value:
        return apply("less", other, self)

    __radd__ = __add__
    __rmul__ = __mul__


@dataclass(eq=False, repr=False)
class Constant(Value):
    number: float


@dataclass(eq=False, repr=False)
class Table(Value):
    """A constant array."""

    numbers: Array


@dataclass(eq=False, repr=False)
class Counter(Value):
    """The number of rows in this batch, or of steps before this one."""

    name: Literal["rows", "step"]


@dataclass(eq=False, repr=False)
class Input(Value):
    """This batch's rows of a named array."""

    name: str


@dataclass(eq=False, repr=False)
class State(Value):
    """A named tensor that outlives the step, as it was when the step began."""

    name: str


@dataclass(eq=False, repr=False)
class Random(Value):
    """Uniform draws from [0, 1): a pure function of seed, step, stream and position."""

    stream: int


@dataclass(eq=False, repr=False)
class Map(Value):
    """An element-wise operation, broadcasting as NumPy does. `maximum` passes NaN on."""

    operation: Operation


@dataclass(eq=False, repr=False)
class CustomGradient(Map):
    """A copy whose gradient skips its operand and goes, through `rule`, to `source` if any."""

    source: Value | None
    rule: Callable[[Value], Value]


@dataclass(eq=False, repr=False)
class MatMul(Value):
    """Contracts the last `depth` axes of one operand with the first `depth` of the other."""

    depth: int


@dataclass(eq=False, repr=False)
class Reduce(Value):
    """Folds the operand over every axis along which this value's shape would be broadcast."""

    operation: Literal["add", "maximum"]

    @property
    def axes(self) -> tuple[int, ...]:
        whole = self.operands[0].shape
        kept = (1,) * (len(whole) - len(self.shape)) + self.shape
        return tuple(axis for axis, extent in enumerate(whole) if extent != kept[axis])


@dataclass(eq=False, repr=False)
class View(Value):
    """The operand's elements, indexed another way. Compiled back ends move no data for it."""


@dataclass(eq=False, repr=False)
class Broadcast(View):
    pass


@dataclass(eq=False, repr=False)
class Reshape(View):
    pass


@dataclass(eq=False, repr=False)
class Transpose(View):
    axes: tuple[int, ...]


@dataclass(eq=False, repr=False)
class Slice(View):
    starts: tuple[int, ...]


@dataclass(eq=False, repr=False)
class Window(View):
    """Patches of an image: (rows, height, width, channels) to (rows, y, x, dy, dx, channels)."""

    stride: tuple[int, int]


@dataclass(eq=False, repr=False)
class Fold(Value):
    """The reverse of `Window`: adds each patch into the place that it came from."""

    stride: tuple[int, int]


@dataclass(eq=False, repr=False)
class Assemble(Value):
    """The operands side by side, each at its `starts`, and `fill` wherever none of them lies."""

    starts: tuple[tuple[int, ...], ...]
    fill: float


@dataclass(eq=False, repr=False)
class Gather(Value):
    """For operands (table, indices): the table's row for each index."""


@dataclass(eq=False, repr=False)
class Scatter(Value):
    """The reverse of `Gather`. For operands (rows, indices): a table of the rows' sums."""


@dataclass(eq=False, repr=False)
class Delay(Value):
    """`source` one time step earlier (later, if `reverse`); the operand at the first step.

    `source` is set afterwards and usually depends on this value. Such a cycle is a scan over
    time. Only the values on the cycle run step by step: whatever else is computed from whole
    sequences, such as input projections and weight gradients, stays outside the loop.
    """

    reverse: bool
    source: Value = field(init=False)


@dataclass(frozen=True)
class Program:
    """What one step computes for a batch of at most `batch_size` rows."""

    batch_size: int
    outputs: Mapping[str, Value]
    updates: Mapping[State, Value] = field(default_factory=dict)

    @property
    def results(self) -> list[Value]:
        return [*self.outputs.values(), *self.updates.values()]


def as_value(operand: Operand) -> Value:
    return operand if isinstance(operand, Value) else Constant((), (), float(operand))


def broadcast(operand: Operand, shape: Extents) -> Value:
    value = as_value(operand)
    return value if value.shape == shape else Broadcast(shape, (_unbroadcast(value),))


def apply(operation: Operation, *operands: Operand) -> Value:
    values = [as_value(operand) for operand in operands]
    # Work on the small values and broadcast the result, so that nothing is computed twice.
    small = tuple(_unbroadcast(value) for value in values)
    result = Map(common_shape(*small), small, operation)
    return broadcast(result, common_shape(*values))


def common_shape(*values: Value) -> Extents:
    shape = []
    for extents in itertools.zip_longest(*(value.shape[::-1] for value in values), fillvalue=1):
        distinct = set(extents) - {1}
        if len(distinct) > 1:
            raise ValueError(f"cannot broadcast {[value.shape for value in values]}")
        shape.append(distinct.pop() if distinct else 1)
    return tuple(shape[::-1])


def sized(shape: Extents, rows: int) -> Extents:
    return tuple(rows if extent == ROWS else extent for extent in shape)


def element_count(shape: Extents, rows: int = 1) -> int:
    return math.prod(sized(shape, rows))


def _unbroadcast(value: Value) -> Value:
    return value.operands[0] if isinstance(value, Broadcast) else value
