"""How a kernel's indices are counted, and the sizes at which another kind of kernel is used."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from gpu_engine.compiler.kernels import Kernel
from gpu_engine.compiler.memory import Access, Buffer, ceil_div
from gpu_engine.graph.values import ROWS, element_count

WARP = 32
VECTOR = 4
"""Floats in the widest load."""

_MOST_PARTS = 128


@dataclass(frozen=True)
class Tuning:
    """How a step is cut into launches. It changes the order of sums, and nothing else."""

    threads: int = 512
    """In every block. Grids have one dimension, which takes 2**31 - 1 blocks."""

    busy_threads: int = 2**16
    """Enough to fill a GPU. A sum with fewer results is shared among more threads."""

    terms_per_part: int = 32
    """The least that a thread must add up for a second pass to be worth its launch."""

    resident_until: int = 2**20
    """Up to so many operations a step, one block runs whole steps out of its shared memory."""

    chained_until: int = 2**16
    """Up to so many operations a block, a kernel joins the blocks that each own some rows."""

    looped_until: int = 2**18
    """The same, for one time step of a recurrence."""

    kept_weights: int = 48
    """How many of a recurrence's weights each thread keeps in registers."""

    cublas_from: int = 2**27
    """Products with at least this many multiplications go to cuBLAS."""

    wide_from: int = 2**30
    """From this many elements on, indices take 64 bits."""

    def parts(self, threads: int, terms_per_thread: int) -> int:
        """Into how many parts to split the sums of a kernel that has so many threads."""
        wanted = ceil_div(self.busy_threads, threads)
        return max(1, min(wanted, terms_per_thread // self.terms_per_part, _MOST_PARTS))


@dataclass(frozen=True)
class Setting:
    batch_size: int
    tuning: Tuning

    @property
    def rows_per_block(self) -> int:
        """In a launch whose blocks each own some rows."""
        return ceil_div(self.batch_size, ceil_div(self.tuning.busy_threads, self.tuning.threads))


@dataclass(frozen=True)
class Space:
    """Some axes of a kernel, flattened into one linear index. The last axis moves fastest."""

    extents: dict[int, int]

    @classmethod
    def of(cls, kernel: Kernel, axes: Iterable[int], guide: Access) -> Self:
        """Orders the axes as `guide` lies in memory, so that a warp's accesses coalesce.

        The batch axis comes first, so that numbers are only ever divided by constants.
        """
        extents = kernel.shape + kernel.depth
        ordered = sorted(axes, key=lambda a: (extents[a] != ROWS, -(guide.strides[a] or math.inf)))
        return cls({axis: extents[axis] for axis in ordered if extents[axis] != 1})

    @classmethod
    def of_results(cls, kernel: Kernel) -> Self:
        return cls.of(kernel, range(len(kernel.shape)), kernel.stores[0].access)

    @classmethod
    def of_depth(cls, kernel: Kernel, guide: Access) -> Self:
        return cls.of(kernel, range(len(kernel.shape), len(kernel.shape + kernel.depth)), guide)

    def count(self, rows: int) -> int:
        return element_count(tuple(self.extents.values()), rows)

    @property
    def size(self) -> str:
        """The count, in C."""
        return f"(rows * {self.count(1)})" if self.has_rows else str(self.count(1))

    @property
    def has_rows(self) -> bool:
        return ROWS in self.extents.values()

    def steps(self, unit: int = 1) -> dict[int, int]:
        """How far the number moves along each axis."""
        steps = {}
        for axis, extent in reversed(self.extents.items()):
            steps[axis] = unit
            unit *= extent
        return steps

    def stride_in(self, access: Access) -> int:
        """How far the access moves along the fastest axis."""
        return access.strides[list(self.extents)[-1]] if self.extents else 0

    def is_even_in(self, access: Access) -> bool:
        """Whether the access moves by the same stride from each number to the next."""
        steps = self.steps(self.stride_in(access))
        return all(access.strides[axis] == step for axis, step in steps.items())

    def has_vectors_in(self, access: Access) -> bool:
        """Whether every four numbers, from a multiple of four on, are one aligned load."""
        if self.stride_in(access) != 1:
            return False
        fastest, extent = list(self.extents.items())[-1]
        others = [stride for axis, stride in enumerate(access.strides) if axis != fastest]
        return all(n % VECTOR == 0 for n in (extent, access.offset, access.time_stride, *others))


def power_of_two_within(number: int) -> int:
    return 1 << (max(1, number).bit_length() - 1)


def workspace(kernel: Kernel, steps: dict[int, int], size: int, parts: int = 1) -> Access:
    """Room for a kernel's results on their way to another launch. One more axis counts parts."""
    strides = [steps.get(axis, 0) for axis in range(len(kernel.shape))]
    return Access(Buffer("scratch", size * parts), (*strides, size))
