"""Buffers, and how a tensor's elements are found in one."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

from gpu_engine.graph.values import (
    ROWS,
    Array,
    Broadcast,
    Extents,
    Slice,
    Transpose,
    View,
    Window,
)

Strides = tuple[int, ...]
FLOAT_BYTES = 4
LINE = 16
"""Floats in a cache line, and in the widest vector."""

BufferKind = Literal[
    "scratch",  # in the arena, for part of a step
    "state",  # in the arena permanently, by name
    "table",  # in the arena permanently, and never written
    "input",  # the whole dataset's array of that name
    "output",  # this batch's part of the array of that name
    "order",  # this batch's row numbers, as 64-bit integers
    "position",  # nowhere: an element's address is itself the value
]


@dataclass(eq=False)
class Buffer:
    kind: BufferKind
    size: int = 0
    name: str = ""
    contents: Array | None = None
    row_stride: int = 0
    """The distance from one row of the batch to the next, or 0 without a batch axis."""


class Lookup(NamedTuple):
    """An address also moves by `stride` times the number found at `indices`."""

    indices: "Access"
    stride: int


@dataclass(frozen=True)
class Access:
    """The element at an index lies at offset + index . strides, counted in floats."""

    buffer: Buffer
    strides: Strides
    offset: int = 0
    lookup: Lookup | None = None
    time_stride: int = 0
    """Inside a scan, where the time is no longer one of a kernel's axes."""

    def transformed(self, change: Callable[["Access"], "Access"]) -> "Access":
        """The same change to this access and to the one that it looks up."""
        if self.lookup is None:
            return change(self)
        return replace(change(self), lookup=Lookup(change(self.lookup.indices), self.lookup.stride))

    def restrided(self, change: Callable[[Strides], Strides]) -> "Access":
        return self.transformed(lambda access: replace(access, strides=change(access.strides)))

    def broadcast(self, shape: Extents, rank: int) -> "Access":
        """This access to a tensor of `shape`, repeated to fill one of a higher rank."""
        strides = tuple(
            0 if n == 1 else stride for n, stride in zip(shape, self.strides, strict=True)
        )
        return replace(self, strides=(0,) * (rank - len(shape)) + strides)

    def shifted(self, starts: tuple[int, ...]) -> Self:
        moved = sum(start * stride for start, stride in zip(starts, self.strides, strict=True))
        return replace(self, offset=self.offset + moved)

    def windowed(self, stride: tuple[int, int]) -> Self:
        rows, down, across, channels = self.strides
        strides = (rows, down * stride[0], across * stride[1], down, across, channels)
        return replace(self, strides=strides)

    def reshaped(self, old: Extents, new: Extents) -> Self | None:
        """The access for the new shape, or None if strides cannot express it without a copy."""
        runs: list[tuple[int, int]] = []  # (extent, stride) of evenly spaced elements
        for extent, stride in zip(old, self.strides, strict=True):
            if runs and runs[-1][0] != ROWS and runs[-1][1] == extent * stride:
                runs[-1] = (runs[-1][0] * extent, stride)
            elif extent != 1:
                runs.append((extent, stride))
        strides = []
        for extent in reversed(new):
            remaining, stride = runs.pop() if extent != 1 else (1, 0)
            if remaining % extent:
                return None
            if remaining != extent:
                runs.append((remaining // extent, stride * extent))
            strides.append(stride)
        return replace(self, strides=tuple(strides[::-1]))

    def viewed(self, view: View) -> "Access | None":
        """The access to `view`, given this one to its operand."""
        source = view.operands[0].shape
        match view:
            case Broadcast():
                return self.broadcast(source, len(view.shape))
            case Transpose():
                return replace(self, strides=tuple(self.strides[axis] for axis in view.axes))
            case Slice():
                return self.shifted(view.starts)
            case Window():
                return self.windowed(view.stride)
        return self.reshaped(source, view.shape)


def ceil_div(number: int, unit: int) -> int:
    return -(-number // unit)


def round_up(number: int, unit: int) -> int:
    return ceil_div(number, unit) * unit
