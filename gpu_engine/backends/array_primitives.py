"""Each primitive as NumPy calls. CuPy takes the same lines."""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from gpu_engine.graph import noise
from gpu_engine.graph.values import (
    ROWS,
    Array,
    Assemble,
    Broadcast,
    Constant,
    Counter,
    Delay,
    Extents,
    Fold,
    Gather,
    Input,
    Map,
    MatMul,
    Random,
    Reduce,
    Reshape,
    Scatter,
    Slice,
    State,
    Table,
    Transpose,
    Value,
    Window,
    element_count,
    sized,
)


class Batch(NamedTuple):
    """All that a step reads from outside the graph."""

    rows: int
    inputs: Mapping[str, Array]
    state: Mapping[str, Array]
    seed: int = 0
    step: int = 0


@dataclass(frozen=True)
class Primitives:
    xp: Any
    dtype: Any

    def function(self, value: Value, shape: Extents) -> Callable[..., Any]:
        """(batch, *operands) -> the value. Inside a scan, `shape` is that of one time step."""
        xp, dtype = self.xp, self.dtype
        match value:
            case Constant() | Table():
                numbers = value.number if isinstance(value, Constant) else value.numbers
                constant = xp.asarray(numbers, dtype)
                return lambda batch: constant
            case Counter():
                return lambda batch: xp.asarray(getattr(batch, value.name), dtype)
            case Input():
                return lambda batch: batch.inputs[value.name]
            case State():
                return lambda batch: batch.state[value.name]
            case Random():
                return partial(self._random, value)
            case Map():
                return self._map(value)
            case MatMul():
                if value.depth == 1 and all(len(x.shape) == 2 for x in value.operands):
                    return lambda batch, left, right: left @ right
                return lambda batch, left, right: xp.tensordot(left, right, value.depth)
            case Reduce():
                fold, axes = xp.sum if value.operation == "add" else xp.max, value.axes
                return lambda batch, x: fold(x, axis=axes).reshape(shape)
            case Broadcast() | Delay():
                return lambda batch, x: xp.broadcast_to(x, sized(shape, batch.rows))
            case Reshape():
                return lambda batch, x: x.reshape(shape)
            case Transpose():
                return lambda batch, x: x.transpose(value.axes)
            case Slice():
                return lambda batch, x: x[_region(value.starts, shape)]
            case Window():
                return partial(self._window, value)
            case Fold():
                return partial(self._fold, value)
            case Assemble():
                return partial(self._assemble, value, shape)
            case Gather():
                return lambda batch, rows, indices: rows[indices.astype(xp.int32)]
            case Scatter():
                return partial(self._scatter, shape)
        raise NotImplementedError(type(value).__name__)

    def _map(self, value: Map) -> Callable[..., Any]:
        if value.operation == "copy":
            return lambda batch, x: x
        function = getattr(self.xp, value.operation)
        if value.operation in ("less", "equal"):
            return lambda batch, a, b: function(a, b).astype(self.dtype)
        return lambda batch, *operands: function(*operands)

    def _random(self, value: Random, batch: Batch) -> Any:
        seed, step = (self.xp.asarray([n % 2**32], "uint32") for n in (batch.seed, batch.step))
        positions = self.xp.arange(element_count(value.shape, batch.rows), dtype="uint32")
        bits = noise.fraction_bits(seed, step, value.stream, positions)
        return bits.astype(self.dtype).reshape(value.shape) * 2.0**-noise.FRACTION_BITS

    def _window(self, value: Window, batch: Batch, image: Array) -> Any:
        patches = self.xp.empty(sized(value.shape, batch.rows), self.dtype)
        for cell, pixels in _window_cells(value.shape, value.stride):
            patches[cell] = image[pixels]
        return patches

    def _fold(self, value: Fold, batch: Batch, patches: Array) -> Any:
        image = self.xp.zeros(sized(value.shape, batch.rows), self.dtype)
        for cell, pixels in _window_cells(patches.shape, value.stride):
            image[pixels] += patches[cell]
        return image

    def _assemble(self, value: Assemble, shape: Extents, batch: Batch, *pieces: Array) -> Any:
        whole = self.xp.full(sized(shape, batch.rows), value.fill, self.dtype)
        for starts, piece in zip(value.starts, pieces, strict=True):
            whole[_region(starts, piece.shape)] = piece
        return whole

    def _scatter(self, shape: Extents, batch: Batch, rows: Array, indices: Array) -> Any:
        sums = self.xp.zeros(shape, self.dtype)
        self.xp.add.at(sums, indices.astype(self.xp.int32), rows)
        return sums


def _region(starts: tuple[int, ...], shape: Extents) -> tuple[slice, ...]:
    return tuple(
        slice(None) if extent == ROWS else slice(start, start + extent)
        for start, extent in zip(starts, shape, strict=True)
    )


def _window_cells(patches: Extents, stride: tuple[int, int]) -> list[tuple[Any, Any]]:
    """For each cell of the window: where it lies in the patches, and in the image."""
    _, down, across, height, width, _ = patches
    every = slice(None)
    return [
        (
            (every, every, every, dy, dx),
            (
                every,
                slice(dy, dy + down * stride[0], stride[0]),
                slice(dx, dx + across * stride[1], stride[1]),
            ),
        )
        for dy, dx in itertools.product(range(height), range(width))
    ]
