"""How tensors are laid out in their buffers."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from gpu_engine.compiler.memory import LINE, Access, Buffer, BufferKind, round_up
from gpu_engine.graph.order import needed_for
from gpu_engine.graph.values import ROWS, TIME_AXIS, Delay, Extents, MatMul, Program, sized


@dataclass(frozen=True)
class Layout:
    """Row-major, but with the first two axes swapped for two kinds of tensor."""

    for_caches: bool
    """A CPU wants rows padded to cache lines. A GPU wants them packed, as cuBLAS takes them."""

    sequence_lengths: frozenset[int]
    """Sequences of a scan are time-major, so that each step works on one block of memory."""

    narrow_weights: frozenset[Extents]
    """Weights with few outputs are column-major, so that their updates fill whole vectors."""

    @classmethod
    def for_programs(cls, programs: Iterable[Program], *, for_caches: bool) -> Self:
        lengths, narrow = set(), set()
        for program in programs:
            for value in needed_for(program.results):
                if isinstance(value, Delay):
                    # A delay's own buffer also holds the initial state.
                    lengths |= {value.shape[TIME_AXIS], value.shape[TIME_AXIS] + 1}
                elif isinstance(value, MatMul) and (weight := value.operands[1]) in program.updates:
                    *inputs, outputs = weight.shape
                    if for_caches and len(inputs) == 1 and outputs < LINE <= inputs[0]:
                        narrow.add(weight.shape)
        return cls(for_caches, frozenset(lengths), frozenset(narrow))

    def allocate(self, kind: BufferKind, shape: Extents, rows: int, name: str = "") -> Access:
        is_sequence = len(shape) == 3 and shape[0] == ROWS and shape[1] in self.sequence_lengths
        swapped = is_sequence or shape in self.narrow_weights
        buffer = Buffer(kind, name=name)
        return _laid_out(buffer, shape, rows, padded=self.for_caches, swapped=swapped)


def row_major(kind: BufferKind, shape: Extents, rows: int) -> Access:
    return _laid_out(Buffer(kind), shape, rows, padded=True, swapped=False)


def packed(kind: BufferKind, shape: Extents, rows: int, name: str = "") -> Access:
    """Row-major without padding, as NumPy has it."""
    return _laid_out(Buffer(kind, name=name), shape, rows, padded=False, swapped=False)


def _laid_out(buffer: Buffer, shape: Extents, rows: int, *, padded: bool, swapped: bool) -> Access:
    axes = [1, 0, *range(2, len(shape))] if swapped else list(range(len(shape)))
    strides, size = [0] * len(shape), 1
    for position, axis in reversed(list(enumerate(axes))):
        # Pixels stay side by side, so that a window's whole width is one run of vectors.
        is_long_pixel = len(shape) > 3 and size > LINE
        if padded and position == len(shape) - 2 and size > LINE // 2 and not is_long_pixel:
            size = round_up(size, LINE)
        # Rows that are a large power of two apart would all compete for a few cache sets.
        if padded and position in (0, len(shape) - 2) and size % (8 * LINE) == 0:
            size += LINE
        strides[axis] = size
        size *= sized(shape, rows)[axis]
    buffer.size = size
    buffer.row_stride = strides[shape.index(ROWS)] if ROWS in shape else 0
    return Access(buffer, tuple(strides))
