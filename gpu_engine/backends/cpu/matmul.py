"""Matrix products: a tile of sums in registers, then the fused expression on each of them."""

import itertools
import math
from dataclasses import dataclass

from gpu_engine.backends.cpu.body import Body, Cursor
from gpu_engine.backends.cpu.elementwise import each_vector
from gpu_engine.backends.cpu.ir import FLOAT, Index, Register, Variable
from gpu_engine.backends.cpu.nest import Nest, Point, Span, vectors_in
from gpu_engine.backends.cpu.target import Target
from gpu_engine.backends.cpu.tiling import Tile, choose_tile
from gpu_engine.graph.values import ROWS, sized

_CACHED_FLOATS = 8192  # a right factor up to this size stays in the first-level cache
_SHORT_ROW = 4  # a row of up to this many vectors is unrolled


def write_outer_product(body: Body, nest: Nest) -> None:
    """With one term in each sum, as in a weight gradient from one row, a tile gains nothing."""
    left, right = body.kernel.factors
    for cursor in each_vector(body, nest, _SHORT_ROW):
        body.finish(cursor, body.load(left, cursor) * body.load(right, cursor))


def write_matmul(body: Body, nest: Nest, target: Target, batch_size: int, threads: int) -> None:
    kernel = body.kernel
    right = kernel.factors[1]
    extents = sized(kernel.shape, batch_size)
    column_axis = len(extents) - 1
    # The tile runs along the innermost axis on which the right factor stays the same.
    row_axes = [axis for axis in range(column_axis) if right.strides[axis] == 0]
    row_axis = row_axes.pop() if row_axes else None
    rows = 1 if row_axis is None else extents[row_axis]
    by_panels = kernel.by_columns and row_axis is not None and threads > 1
    is_batch = row_axis is not None and kernel.shape[row_axis] == ROWS and not by_panels
    tile = choose_tile(rows, math.ceil(rows / threads) if is_batch else rows, extents[-1], target)
    width = tile.vectors * body.lanes
    writer = _TileWriter(body, nest, tile, row_axis, rows)
    if by_panels:
        writer.write_thread_panels()
        return

    block_sizes = {column_axis: width} | ({} if row_axis is None else {row_axis: tile.rows})
    nest.share_out(kernel, block_sizes)
    column_axes = [axis for axis in range(column_axis) if right.strides[axis]]
    right_size = math.prod(sized(kernel.depth, batch_size)) * extents[-1]
    # A large right factor is read a panel at a time, and each panel serves all rows.
    outside, inside = (row_axes, []) if right_size <= _CACHED_FLOATS else ([], row_axes)
    for outer in nest.points(sorted([*outside, *column_axes]), {}):
        for columns in nest.exact_spans(column_axis, width):
            for point in nest.points(inside, outer):
                for span in [Span(0, 1)] if row_axis is None else nest.spans(row_axis, tile.rows):
                    writer.write(point, span, vectors_in(columns, body.lanes))


@dataclass
class _TileWriter:
    body: Body
    nest: Nest
    tile: Tile
    row_axis: int | None
    row_capacity: int

    def write_thread_panels(self) -> None:
        nest, lanes, height = self.nest, self.body.lanes, self.tile.rows
        for columns in nest.exact_spans(1, self.tile.vectors * lanes):
            vectors = vectors_in(columns, lanes)
            panel = Span(columns.start // lanes, len(vectors))
            row_bounds = nest.rows_in_panel(height, panel, math.ceil(nest.extents[1] / lanes))
            for span in nest.spans(0, height, row_bounds):
                self.write({}, span, vectors)

    def write(self, point: Point, rows: Span, vectors: list[Span]) -> None:
        body, function = self.body, self.body.function
        # A short last tile moves back over rows that exist, and keeps only the sums that it needs.
        is_whole = rows.length == self.tile.rows
        last_start = self.row_capacity - self.tile.rows
        first = rows.start if is_whole else function.minimum(rows.start, last_start)
        self._prefetch_state(point, rows, vectors)
        sums = self._multiply(self._at_row(point, first), vectors)

        # Spill the sums to the stack, so that the fused expression is emitted once, in a loop.
        spilled = function.stack(body.vector, len(sums))
        for slot, total in enumerate(sums):
            spilled.at(slot, body.vector).store(total)
        skipped = 0 if is_whole else rows.start - first
        for row in function.loop(0, rows.length):
            line = spilled.at((skipped + row) * len(vectors), body.vector)
            for slot, span in enumerate(vectors):
                cursor = self._cursor(self._at_row(point, rows.start + row), span)
                body.finish(cursor, line.at(slot, body.vector).load(body.vector))

    def _prefetch_state(self, point: Point, rows: Span, vectors: list[Span]) -> None:
        """Prefetch large weights and their optimizer state while their gradient is summed."""
        body = self.body
        targets = [store.access for store in body.kernel.stores]
        large = [a for a in targets if a.buffer.kind == "state" and a.buffer.size > _CACHED_FLOATS]
        for row in body.function.loop(0, rows.length if large else 0):
            for access, span in itertools.product(large, vectors):
                cursor = self._cursor(self._at_row(point, rows.start + row), span)
                body.address(access, cursor.point).prefetch()

    def _multiply(self, corner: Point, vectors: list[Span]) -> list[Register]:
        """The tile's sums, row by row."""
        body, nest = self.body, self.nest
        rank, size = len(body.kernel.shape), self.tile.rows * len(vectors)
        depth_axes = range(rank, len(nest.extents))
        can_chain = bool(depth_axes) and nest.extents[-1] != ROWS
        chains = [
            [Variable(body.constant(-0.0)) for _ in range(size)]
            for _ in range(self.tile.chains if can_chain else 1)
        ]
        if len(chains) == 1:
            for point in nest.points(depth_axes, corner):
                self._add_products(chains[0], point, vectors)
        else:
            for point in nest.points(depth_axes[:-1], corner):
                for span in nest.exact_spans(depth_axes[-1], len(chains)):
                    for chain, (index, _) in zip(chains, vectors_in(span, 1), strict=False):
                        self._add_products(chain, {**point, depth_axes[-1]: index}, vectors)
        first, *rest = ([variable.get() for variable in chain] for chain in chains)
        return [sum((chain[i] for chain in rest), start=total) for i, total in enumerate(first)]

    def _add_products(self, sums: list[Variable], point: Point, vectors: list[Span]) -> None:
        body = self.body
        left, right = body.kernel.factors
        columns = [body.load(right, self._cursor(point, span)) for span in vectors]
        corner = body.address(left, point)
        row_stride = 0 if self.row_axis is None else left.strides[self.row_axis]
        for row in range(self.tile.rows):
            factor = corner.at(row * row_stride).load(FLOAT).splat(body.lanes)
            for total, column in zip(sums[row * len(vectors) :], columns, strict=False):
                total.set(factor.intrinsic("fmuladd", column, total.get()))

    def _at_row(self, point: Point, row: Index) -> Point:
        return point if self.row_axis is None else {**point, self.row_axis: row}

    def _cursor(self, point: Point, span: Span) -> Cursor:
        return Cursor.along(len(self.body.kernel.shape) - 1, span, point)
