"""Sums and maxima, always in the same order."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from gpu_engine.backends.cpu.body import Body, Cursor
from gpu_engine.backends.cpu.ir import Register, Variable
from gpu_engine.backends.cpu.nest import Nest, Point, vectors_in
from gpu_engine.backends.cpu.vector_math import OPERATIONS
from gpu_engine.graph.values import ROWS, Reduce

_VECTORS_SIDE_BY_SIDE = 4
_SHORT_AXIS = 2  # axes up to this length are unrolled, which covers most pooling windows


def write_reduction(body: Body, nest: Nest, core: Reduce) -> None:
    kernel = body.kernel
    last, innermost = len(kernel.shape) - 1, len(nest.extents) - 1
    folded = [access for access in kernel.loads.values() if any(access.strides[last + 1 :])]

    def is_contiguous(axis: int) -> bool:
        return max((access.strides[axis] for access in folded), default=0) == 1

    reduction = _Reduction(body, nest, core, last)
    if innermost > last and is_contiguous(innermost) and not is_contiguous(last):
        reduction.along_vectors()
    else:
        reduction.across_vectors()


@dataclass
class _Reduction:
    body: Body
    nest: Nest
    core: Reduce
    last: int
    """The last axis of the result."""

    def across_vectors(self) -> None:
        """Each lane folds one element of the result."""
        body, nest, last = self.body, self.nest, self.last
        width = body.lanes * (1 if nest.extents[last] == ROWS else _VECTORS_SIDE_BY_SIDE)
        nest.share_out(body.kernel, {last: width})
        for outer in nest.points(range(last), {}):
            for block in nest.exact_spans(last, width):
                totals = [
                    (span, Variable(self._identity)) for span in vectors_in(block, body.lanes)
                ]
                depth_axes = range(last + 1, len(nest.extents))
                for point in nest.points(depth_axes, outer, unroll=_SHORT_AXIS):
                    for span, total in totals:
                        term = self._term(Cursor.along(last, span, point))
                        total.set(self._combine(total.get(), term))
                for span, total in totals:
                    body.finish(Cursor.along(last, span, outer), total.get())

    def along_vectors(self) -> None:
        """All lanes fold one element; a vector of such results is then finished together."""
        body, nest, last = self.body, self.nest, self.last
        nest.share_out(body.kernel, {last: body.lanes})
        results = body.function.stack(body.vector)
        results.store(self._identity)
        for outer in nest.points(range(last), {}):
            for span in nest.spans(last, body.lanes):
                for lane in body.function.loop(0, span.length):
                    results.at(lane).store(self._fold_one({**outer, last: span.start + lane}))
                body.finish(Cursor.along(last, span, outer), results.load(body.vector))

    def _fold_one(self, element: Point) -> Register:
        body, nest = self.body, self.nest
        *outer_axes, axis = range(self.last + 1, len(nest.extents))
        partial = Variable(self._identity)
        for point in nest.points(outer_axes, element):
            for span in nest.exact_spans(axis, body.lanes):
                term = self._term(Cursor.along(axis, span, point))
                live = body.mask(span.length).select(term, self._identity)
                partial.set(self._combine(partial.get(), live))
        used = body.lanes if nest.extents[axis] == ROWS else min(body.lanes, nest.extents[axis])
        total = partial.get()
        for level in reversed(range((used - 1).bit_length())):
            partners = [lane ^ (1 << level) for lane in range(body.lanes)]
            total = self._combine(total, total.shuffle(total, partners))
        return total.first_lane()

    def _term(self, cursor: Cursor) -> Register:
        (operand,) = self.core.operands
        return self.body.evaluate([operand], cursor, {})[operand]

    @property
    def _combine(self) -> Callable[[Register, Register], Register]:
        return OPERATIONS[self.core.operation]

    @property
    def _identity(self) -> Register:
        return self.body.constant(-0.0 if self.core.operation == "add" else -math.inf)
