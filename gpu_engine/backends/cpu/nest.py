"""A kernel's loops, and each thread's share of them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gpu_engine.backends.cpu.ir import INT, Function, Index
from gpu_engine.compiler.kernels import Kernel
from gpu_engine.compiler.memory import ceil_div
from gpu_engine.graph.values import ROWS, Extents

Point = Mapping[int, Index]
"""An index along some of a kernel's axes; the others are at 0."""

Bounds = tuple[Index, Index]


class Step(NamedTuple):
    """What every kernel is told about the step that it is part of."""

    rows: Index
    number: Index
    seed: Index
    time: Index
    thread: Index
    threads: Index

    def share_of(self, count: Index) -> Bounds:
        """The start and stop of this thread's share of `count` items."""
        return self.thread * count // self.threads, (self.thread + 1) * count // self.threads


class Span(NamedTuple):
    start: Index
    length: Index


@dataclass
class Nest:
    """A loop nest. Its methods emit loops, and yield once for each copy of the loop body."""

    function: Function
    extents: Extents
    step: Step
    shared_axis: int | None = None
    """The axis that the threads divide among them."""

    def share_out(self, kernel: Kernel, block_sizes: Mapping[int, int]) -> None:
        """Divide the batch if the kernel allows it, or else the axis with the most blocks."""
        axes = kernel.independent_axes[-1:] if kernel.by_columns else kernel.independent_axes

        def blocks(axis: int) -> float:
            extent = self.extents[axis]
            return math.inf if extent == ROWS else extent // block_sizes.get(axis, 1)

        self.shared_axis = max(axes, key=blocks, default=None)

    def points(self, axes: Sequence[int], outer: Point, *, unroll: int = 1) -> Iterator[Point]:
        if not axes:
            yield outer
            return
        for index in self.function.loop(*self._bounds(axes[0], 1), unroll=unroll):
            yield from self.points(axes[1:], {**outer, axes[0]: index}, unroll=unroll)

    def spans(self, axis: int, size: int, within: Bounds | None = None) -> Iterator[Span]:
        """Blocks along an axis, in one loop: the last block may turn out shorter."""
        start, stop = within or self._bounds(axis, size)
        is_even = self.extents[axis] != ROWS and self.extents[axis] % size == 0
        for index in self.function.loop(start, stop, size):
            yield Span(index, size if is_even else self.function.minimum(stop - index, size))

    def exact_spans(self, axis: int, size: int, *, unroll: int = 1) -> Iterator[Span]:
        """Like `spans`, but a fixed extent's short last block is emitted as separate code."""
        extent = self.extents[axis]
        if extent == ROWS:
            yield from self.spans(axis, size)
            return
        start, stop = self._bounds(axis, size)
        whole = extent - extent % size
        if whole:
            end = self.function.minimum(stop, whole)
            for index in self.function.loop(start, end, size, unroll=unroll):
                yield Span(index, size)
        if whole < extent:
            if isinstance(stop, int):
                yield Span(whole, extent - whole)
            else:
                with self.function.when(stop > whole):
                    yield Span(whole, extent - whole)

    def rows_in_panel(self, height: int, panel: Span, vectors: int) -> Bounds:
        """This thread's rows in one panel of columns. `panel` and the width count in vectors.

        Tiles are assigned panel by panel, so only a thread's first and last panels can be partial.
        """
        function = self.function
        rows = function.register(INT, self._bounds(0, 1)[1])
        tiles = (rows + (height - 1)) // height
        start, stop = (
            function.maximum(dealt - tiles * panel.start, 0) // panel.length * height
            for dealt in self.step.share_of(tiles * vectors)
        )
        return function.minimum(start, rows), function.minimum(stop, rows)

    def _bounds(self, axis: int, size: int) -> Bounds:
        extent = self.extents[axis]
        total = self.step.rows if extent == ROWS else extent
        if axis != self.shared_axis or isinstance(self.step.threads, int):
            return 0, total
        # Rows are divided alike whatever the block size, so that each stays with one thread.
        unit = 1 if extent == ROWS else size
        start, stop = self.step.share_of(total if unit == 1 else ceil_div(extent, unit))
        return start * unit, self.function.minimum(stop * unit, total)


def vectors_in(span: Span, lanes: int) -> list[Span]:
    """A span cut into vectors. One whose length is not fixed must fit a single vector."""
    start, count = span
    if not isinstance(count, int):
        return [span]
    return [Span(start + first, min(lanes, count - first)) for first in range(0, count, lanes)]
