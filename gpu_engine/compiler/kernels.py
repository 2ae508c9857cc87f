"""A kernel: one loop nest that loads, computes a fused expression, and stores."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from gpu_engine.compiler.memory import Access, Buffer, Strides
from gpu_engine.graph.order import Scan, in_creation_order, reachable
from gpu_engine.graph.values import ROWS, TIME_AXIS, Extents, MatMul, Reduce, Value, element_count

Sharing = Literal[
    "rows",  # each thread takes its rows of the batch, the same in every such kernel
    "parts",  # each thread takes a part of some axis
    "none",  # the first thread does it all
]


class Store(NamedTuple):
    value: Value
    access: Access
    accumulate: bool = False


@dataclass(eq=False)
class Kernel:
    """For each index of `shape`: fold `core` over `depth`, then compute and make the stores.

    A stored value is computed from its operands in the graph, down to `core`, the values in
    `loads`, and constants. Each access has a stride for each axis of `shape`, then of `depth`.
    """

    shape: Extents
    scan: Scan | None
    core: MatMul | Reduce | None = None
    depth: Extents = ()
    factors: tuple[Access, ...] = ()
    """The two operands of a MatMul."""

    loads: dict[Value, Access] = field(default_factory=dict)
    stores: list[Store] = field(default_factory=list)
    needs: set["Kernel"] = field(default_factory=set)
    """The kernels that must run first."""

    by_columns: bool = False
    """Whether threads divide the last axis of `shape`, whichever they would choose otherwise."""

    group_rows: int = 0
    """If set, the kernel runs once per group of this many rows, as if groups were time steps."""

    @property
    def reads(self) -> list[Access]:
        direct = [*self.factors, *self.loads.values()]
        every = [*direct, *(store.access for store in self.stores)]
        return direct + [access.lookup.indices for access in every if access.lookup]

    @property
    def accesses(self) -> list[Access]:
        return [*self.reads, *(store.access for store in self.stores)]

    @property
    def buffers(self) -> list[Buffer]:
        found = dict.fromkeys(access.buffer for access in self.accesses)
        return [buffer for buffer in found if buffer.kind != "position"]

    @property
    def sharing(self) -> Sharing:
        if any(store.access.lookup for store in self.stores):
            return "none"  # two rows may hold the same index
        if self.by_columns or self.group_rows:
            return "parts"
        if ROWS in self.shape and self.shape.index(ROWS) in self.independent_axes:
            return "rows"
        return "parts" if element_count(self.shape) > 1 else "none"

    @property
    def independent_axes(self) -> list[int]:
        """The axes that threads can split: those along which no store adds to one address."""
        totals = [store.access for store in self.stores if store.accumulate]
        return [
            axis
            for axis, extent in enumerate(self.shape)
            if extent == 1 or all(access.strides[axis] for access in totals)
        ]

    def expression(self, values: Iterable[Value]) -> list[Value]:
        """All that is computed or loaded on the way to the values, operands first."""

        def operands(value: Value) -> tuple[Value, ...]:
            return () if value is self.core or value in self.loads else value.operands

        return in_creation_order(reachable(values, operands))

    def loads_for(self, values: Iterable[Value]) -> dict[Value, Access]:
        return {step: self.loads[step] for step in self.expression(values) if step in self.loads}

    def iterations(self, rows: int) -> int:
        """Of its innermost loop, in one time step, once it is simplified."""
        return element_count(self.shape + self.depth, rows)

    def operations(self, rows: int) -> int:
        """Its iterations in one step of training."""
        return self.iterations(rows) * (self.scan.steps if self.scan else 1)

    def simplify(self, batch_size: int) -> None:
        """Merge axes, sort them in memory order, and make the last one safe to vectorize."""
        extents = [1 if n == ROWS and batch_size == 1 else n for n in self.shape + self.depth]
        if self.scan:
            extents[TIME_AXIS] = 1
            self.change_accesses(lambda a: replace(a, time_stride=a.strides[TIME_AXIS]))
        rank = len(self.shape)
        free = self._merged(extents, range(rank), [store.access for store in self.stores])
        depth = self._merged(extents, range(rank, len(extents)), self.reads[::-1])
        axes: list[int | None] = [*free, *depth]
        self.shape, self.depth = tuple(free.values()), tuple(depth.values())
        last = next(reversed(free), None)
        if last is not None and free[last] != ROWS and self.factors:
            left, right = self.factors
            if (left.strides[last], right.strides[last]) == (1, 0):
                self.factors = right, left  # the transposed product
        if last is None or not self._can_vectorize(last):
            axes.insert(len(free), None)
            self.shape += (1,)

        def kept(strides: Strides) -> Strides:
            return tuple(0 if axis is None else strides[axis] for axis in axes)

        self.change_accesses(lambda access: replace(access, strides=kept(access.strides)))

    def change_accesses(self, change: Callable[[Access], Access]) -> None:
        self.factors = tuple(access.transformed(change) for access in self.factors)
        self.loads = {value: access.transformed(change) for value, access in self.loads.items()}
        self.stores = [s._replace(access=s.access.transformed(change)) for s in self.stores]

    def _merged(self, extents: list[int], axes: range, guides: list[Access]) -> dict[int, int]:
        """The extent of each axis that remains once evenly spaced neighbours are joined.

        They are in the order that they have in the first guide that moves along all of them.
        """
        ordered = [axis for axis in axes if extents[axis] != 1]
        guide = next((a for a in guides if all(a.strides[axis] for axis in ordered)), None)
        is_fixed = any(a.lookup for a in self.accesses) or any(s.accumulate for s in self.stores)
        if guide and not is_fixed:
            ordered.sort(key=lambda axis: -guide.strides[axis])
        merged: dict[int, int] = {}
        for axis in ordered:
            extent, outer = extents[axis], next(reversed(merged), None)
            if (
                outer is not None
                and ROWS not in (extent, merged[outer])
                and all(a.strides[outer] == a.strides[axis] * extent for a in self.accesses)
            ):
                extent *= merged.pop(outer)
            merged[axis] = extent
        return merged

    def _can_vectorize(self, axis: int) -> bool:
        """A left factor and a looked-up index are read as one number for all lanes."""
        scalars = [access.lookup.indices for access in self.accesses if access.lookup]
        return all(access.strides[axis] == 0 for access in [*self.factors[:1], *scalars])


@dataclass(eq=False)
class Loop:
    """Kernels that run in turn for each time step."""

    scan: Scan
    kernels: list[Kernel]
    sharing: Sharing


Task = Kernel | Loop


def kernels_of(task: Task) -> list[Kernel]:
    return task.kernels if isinstance(task, Loop) else [task]
