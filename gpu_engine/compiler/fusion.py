"""Turns a program's graph into kernels, so that as little as possible goes through memory.

Each matmul, reduction and look-up starts a kernel. Element-wise values are computed only when
something needs them, inside the kernel that made their operands if the order allows it, and are
stored only when another kernel reads them. Views are strides; padding, joining and delaying are
further stores from the kernels that make their pieces.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpu_engine.compiler.dependencies import Dependencies
from gpu_engine.compiler.kernels import Kernel, Store
from gpu_engine.compiler.layout import Layout, packed, row_major
from gpu_engine.compiler.memory import Access, Buffer, BufferKind, Lookup, Strides
from gpu_engine.graph.order import (
    Scan,
    in_creation_order,
    needed_for,
    reachable,
    readers_of,
    schedule,
)
from gpu_engine.graph.values import (
    ROWS,
    TIME_AXIS,
    Assemble,
    Constant,
    Counter,
    Delay,
    Extents,
    Fold,
    Gather,
    Input,
    Map,
    MatMul,
    Program,
    Random,
    Reduce,
    Scatter,
    State,
    Table,
    Value,
    View,
    as_value,
    element_count,
)

Allocator = Callable[[BufferKind, Extents, int], Access]


class Place(NamedTuple):
    """Where a value lies in memory, and the kernels that put it there."""

    access: Access
    writers: frozenset[Kernel] = frozenset()


def fuse(program: Program, layout: Layout, states: dict[State, Access]) -> list[Kernel]:
    """The program's kernels, each knowing those that must run before it."""
    fuser = _Fuser(program, layout, states)
    for item in schedule(program.results):
        if isinstance(item, Scan):
            fuser.add_scan(item)
        else:
            fuser.add(item)
    return fuser.finish()


class _Fuser:
    def __init__(self, program: Program, layout: Layout, states: dict[State, Access]) -> None:
        self._order = Dependencies()
        self._program = program
        self._layout = layout
        self._readers = readers_of(needed_for(program.results))
        self._row_numbers = Buffer("order")
        self._homes: dict[Value, Kernel] = {}  # the kernel that has a value in registers
        self._places: dict[Value, Place] = {state: Place(a) for state, a in states.items()}
        self._copies: dict[tuple[Value, Allocator], Place] = {}
        self._scans: dict[Value, Scan] = {}

    def add(self, value: Value) -> None:
        match value:
            case Input():
                whole = packed("input", value.shape, 1, value.name)
                order = Access(self._row_numbers, (1, *[0] * (len(value.shape) - 1)))
                self._add_lookup(value, Place(whole), Place(order))
            case Gather():
                table, indices = map(self._locate, value.operands)
                self._add_lookup(value, table, _with_last_axis(indices))
            case MatMul():
                self._add_matmul(value)
            case Reduce():
                self._add_reduce(value)
            case Assemble():
                self._add_assemble(value)
            case Fold():
                self._add_fold(value)
            case Scatter():
                self._add_scatter(value)

    def add_scan(self, scan: Scan) -> None:
        """A delay and its source share one buffer of steps + 1, offset by one step: no copy."""
        self._scans.update(dict.fromkeys(scan.values, scan))
        ahead = {}
        for delay in scan.delays:
            whole = self._allocate(_with_steps(delay, scan.steps + 1))
            early, late = (whole.shifted(_at_time(delay, time)) for time in (0, 1))
            delayed, ahead[delay] = (late, early) if scan.reverse else (early, late)
            start = whole.shifted(_at_time(delay, scan.steps if scan.reverse else 0))
            first = self._fill(_with_steps(delay, 1), start, delay.operands[0])
            self._places[delay] = Place(delayed, frozenset([first]))
        for value in scan.values:
            self.add(value)
        writers = {delay: self._write(delay.source, ahead[delay]) for delay in scan.delays}
        for delay, writer in writers.items():
            place = self._places[delay]
            self._places[delay] = place._replace(writers=place.writers | {writer})

    def finish(self) -> list[Kernel]:
        for name, value in self._program.outputs.items():
            self._store(self._home(value), value, packed("output", value.shape, 1, name))
        # All readers of the old state must be known before any of it is overwritten.
        homes = {state: self._home(value) for state, value in self._program.updates.items()}
        readers = self._readers_by_buffer()
        for state, value in self._program.updates.items():
            self._assign(state, value, homes[state], readers[self._places[state].access.buffer])
        readers = self._readers_by_buffer()
        for kernel in self._order.ages:
            kernel.stores = [
                store
                for store in kernel.stores
                if store.access.buffer.kind != "scratch" or readers[store.access.buffer]
            ]
        return list(self._order.ages)

    def _readers_by_buffer(self) -> dict[Buffer, set[Kernel]]:
        readers = defaultdict(set)
        for kernel in self._order.ages:
            for access in kernel.reads:
                readers[access.buffer].add(kernel)
        return readers

    def _add_lookup(self, value: Value, table: Place, indices: Place) -> None:
        kernel = self._homes[value] = self._kernel_for(value)
        kernel.loads[value] = _looked_up(table.access, indices.access)
        self._order.wait(kernel, table.writers | indices.writers)

    def _add_matmul(self, value: MatMul) -> None:
        left_value, right_value = value.operands
        left, right = self._locate(left_value), self._locate(right_value)
        by_columns = right.access.strides[-1] > 1 and right_value.shape[-1] > 1
        if (
            self._layout.for_caches
            and by_columns
            and not self._is_dot(value, left.access, right.access)
        ):
            right = self._copy(right_value, row_major)  # its columns are read as vectors
        depth, rows = value.depth, len(left_value.shape) - value.depth
        columns = len(value.shape) - rows
        kernel = self._homes[value] = self._kernel_for(value)
        kernel.core, kernel.depth = value, right_value.shape[:depth]
        kernel.factors = (
            left.access.restrided(lambda s: (*s[:rows], *[0] * columns, *s[rows:])),
            right.access.restrided(lambda s: (*[0] * rows, *s[depth:], *s[:depth])),
        )
        self._order.wait(kernel, left.writers | right.writers)

    def _is_dot(self, value: MatMul, left: Access, right: Access) -> bool:
        """For a single row, transposing the matrix would cost more than the product."""
        row, matrix = value.operands
        is_one_row = row.shape[:-1] == (ROWS,) and self._program.batch_size == 1
        is_along_terms = left.strides[-1] == right.strides[0] == 1 and row.shape[-1] > 1
        return is_one_row and len(matrix.shape) == 2 and is_along_terms

    def _add_reduce(self, value: Reduce) -> None:
        (operand,), axes = value.operands, value.axes
        rank = len(operand.shape)
        # What only this reduction reads is computed as it goes, and never stored.
        _, sources = self._expression(operand, lambda v: len(set(self._readers[v])) == 1)
        places = {source: self._locate(source) for source in sources}
        kernel = self._homes[value] = self._kernel_for(value)
        kernel.core, kernel.depth = value, tuple(operand.shape[axis] for axis in axes)

        def reduced_last(strides: Strides) -> Strides:
            free = (0 if i in axes else strides[i] for i in range(rank - len(value.shape), rank))
            return (*free, *(strides[axis] for axis in axes))

        for source, place in places.items():
            kernel.loads[source] = place.access.broadcast(source.shape, rank).restrided(
                reduced_last
            )
            self._order.wait(kernel, place.writers)

    def _add_assemble(self, value: Assemble) -> None:
        whole = self._allocate(value.shape)
        covered = sum(element_count(piece.shape) for piece in value.operands)
        fill = set()
        if covered < element_count(value.shape):
            fill.add(self._fill(value.shape, whole, as_value(value.fill)))
        writers = set()
        for piece, starts in zip(value.operands, value.starts, strict=True):
            writer = self._write(piece, whole.shifted(starts))
            self._order.wait(writer, fill)
            writers.add(writer)
        self._places[value] = Place(whole, frozenset(writers))

    def _add_fold(self, value: Fold) -> None:
        (patches,), whole = value.operands, self._allocate(value.shape)
        size = patches.shape[3:5]
        tiles_exactly = size == value.stride and element_count(patches.shape) == element_count(
            value.shape
        )
        writer = self._home(patches)
        self._store(writer, patches, whole.windowed(value.stride), accumulate=not tiles_exactly)
        if not tiles_exactly:
            self._order.wait(writer, [self._fill(value.shape, whole, as_value(0))])
        self._places[value] = Place(whole, frozenset([writer]))

    def _add_scatter(self, value: Scatter) -> None:
        rows, whole = value.operands[0], self._allocate(value.shape)
        indices = _with_last_axis(self._locate(value.operands[1]))
        self._locate(rows)
        writer = self._order.new_kernel(rows.shape, None)
        self._load(writer, rows)
        self._store(writer, rows, _looked_up(whole, indices.access), accumulate=True)
        self._order.wait(writer, indices.writers | {self._fill(value.shape, whole, as_value(0))})
        self._places[value] = Place(whole, frozenset([writer]))

    def _assign(self, state: State, value: Value, home: Kernel, readers: set[Kernel]) -> None:
        """Overwrite in the kernel that computes the new value, if the old one is dead by then."""
        target = self._places[state].access
        elsewhere = [*home.factors, *(a for v, a in home.loads.items() if v is not state)]
        is_read_elsewhere = any(access.buffer is target.buffer for access in elsewhere)
        if is_read_elsewhere or not self._order.can_wait(home, readers - {home}):
            home = self._order.new_kernel(value.shape, None)
            self._load(home, value)
        self._order.wait(home, readers - {home})
        self._store(home, value, target)

    def _home(self, value: Value) -> Kernel:
        """A kernel of the value's shape that computes or loads it. Fuses it into one if it can."""
        if value in self._homes:
            return self._homes[value]
        inlined, sources = self._expression(value, lambda _: True)
        scan = self._scans.get(value)
        hosts = [self._homes[v] for v in sources if v in self._homes and v.shape == value.shape]
        hosts.sort(key=self._order.ages.__getitem__, reverse=True)
        host = next((k for k in hosts if k.scan is scan and self._can_join(k, sources)), None)
        kernel = host or self._kernel_for(value)
        for source in sources:
            if self._homes.get(source) is not kernel:
                self._load(kernel, source)
        # A value from outside a scan is computed again if needed: it must not wait for the loop.
        for part in inlined:
            if part.shape == value.shape and self._scans.get(part) is scan:
                self._homes[part] = kernel
        return kernel

    def _expression(
        self, root: Value, may_inline: Callable[[Value], bool]
    ) -> tuple[list[Value], list[Value]]:
        """The element-wise values to compute along with `root`, and the values they start from."""

        def is_inlined(value: Value) -> bool:
            is_new = value not in self._homes and isinstance(value, Map | Random)
            return _is_cheap(value) or (is_new and value.shape == root.shape and may_inline(value))

        found = in_creation_order(reachable([root], lambda v: v.operands if is_inlined(v) else ()))
        inlined = [value for value in found if is_inlined(value)]
        sources = [value for value in found if not is_inlined(value)]
        # A random number is made from its element's position, which is loaded like an operand.
        return inlined, sources + [value for value in inlined if isinstance(value, Random)]

    def _can_join(self, host: Kernel, sources: list[Value]) -> bool:
        """Whether the sources that `host` does not compute can all be ready before it runs."""
        writers: set[Kernel] = set()
        for source in sources:
            if source not in self._homes:
                writers |= self._locate(source).writers
            if (home := self._homes.get(source, host)) is not host:
                writers.add(home)
        return self._order.can_wait(host, writers)

    def _locate(self, value: Value) -> Place:
        """Where the value lies in memory. It is put there if it was not yet."""
        if value in self._places:
            return self._places[value]
        if isinstance(value, View):
            return self._locate_view(value)
        if isinstance(value, Random):
            return Place(packed("position", value.shape, self._program.batch_size))
        if isinstance(value, Table | Constant):
            access = packed("table", value.shape, 1)
            numbers = value.numbers if isinstance(value, Table) else value.number
            access.buffer.contents = np.asarray(numbers, np.float32)
            return self._places.setdefault(value, Place(access))
        return self._copy(value, self._layout.allocate)

    def _locate_view(self, view: View) -> Place:
        (source,) = view.operands
        place = self._locate(source)
        if place.access.viewed(view) is None:
            place = self._copy(source, packed)
        access = place.access.viewed(view)
        assert access, "a packed tensor can take any shape"
        return Place(access, place.writers)

    def _copy(self, value: Value, allocate: Allocator) -> Place:
        """Copy the value to a new buffer. It keeps its first place, where state is updated."""
        if (value, allocate) not in self._copies:
            access = allocate("scratch", value.shape, self._program.batch_size)
            self._copies[value, allocate] = Place(access, frozenset([self._write(value, access)]))
        return self._copies[value, allocate]

    def _write(self, value: Value, access: Access) -> Kernel:
        """Store the value there. Later readers will find it there, if it has no place yet."""
        writer = self._home(value)
        self._store(writer, value, access)
        if value in self._homes:
            self._places.setdefault(value, Place(access, frozenset([writer])))
        return writer

    def _fill(self, shape: Extents, access: Access, value: Value) -> Kernel:
        kernel = self._order.new_kernel(shape, None)
        if not isinstance(value, Constant):
            self._load(kernel, value)
        self._store(kernel, value, access)
        return kernel

    def _load(self, kernel: Kernel, value: Value) -> None:
        if value not in kernel.loads:
            access, writers = self._locate(value)
            kernel.loads[value] = _with_depth(
                access.broadcast(value.shape, len(kernel.shape)), kernel
            )
            self._order.wait(kernel, writers)

    def _store(
        self, kernel: Kernel, value: Value, access: Access, *, accumulate: bool = False
    ) -> None:
        kernel.stores.append(Store(value, _with_depth(access, kernel), accumulate))

    def _allocate(self, shape: Extents) -> Access:
        return self._layout.allocate("scratch", shape, self._program.batch_size)

    def _kernel_for(self, value: Value) -> Kernel:
        return self._order.new_kernel(value.shape, self._scans.get(value))


def _is_cheap(value: Value) -> bool:
    """Whether this is a scalar that is cheaper to recompute in each kernel than to load."""
    if isinstance(value, Map) and not value.shape and value.operation in ("multiply", "divide"):
        return all(isinstance(operand, State) or _is_cheap(operand) for operand in value.operands)
    return isinstance(value, Constant | Counter)


def _looked_up(table: Access, indices: Access) -> Access:
    """The table's rows at the indices, which have a stride for each axis of the result."""
    row_stride, *within_row = table.strides
    strides = (*[0] * (len(indices.strides) - len(within_row)), *within_row)
    return replace(table, strides=strides, lookup=Lookup(indices, row_stride))


def _with_last_axis(place: Place) -> Place:
    return place._replace(access=place.access.restrided(lambda strides: (*strides, 0)))


def _with_depth(access: Access, kernel: Kernel) -> Access:
    return access.restrided(lambda strides: (*strides, *[0] * len(kernel.depth)))


def _with_steps(delay: Delay, steps: int) -> Extents:
    return (*delay.shape[:TIME_AXIS], steps, *delay.shape[TIME_AXIS + 1 :])


def _at_time(delay: Delay, time: int) -> tuple[int, ...]:
    return tuple(time if axis == TIME_AXIS else 0 for axis in range(len(delay.shape)))
