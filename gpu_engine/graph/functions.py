"""Builders of primitives, and the mathematics that is composed directly from them."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from gpu_engine.graph.values import (
    Array,
    Assemble,
    Counter,
    CustomGradient,
    Extents,
    Gather,
    MatMul,
    Operand,
    Reduce,
    Reshape,
    Slice,
    Table,
    Transpose,
    Value,
    Window,
    apply,
    element_count,
)


def sqrt(x: Value) -> Value:
    return apply("sqrt", x)


def exp(x: Value) -> Value:
    return apply("exp", x)


def log(x: Value) -> Value:
    return apply("log", x)


def tanh(x: Value) -> Value:
    return apply("tanh", x)


def cos(x: Value) -> Value:
    return apply("cos", x)


def floor(x: Value) -> Value:
    return apply("floor", x)


def equal(a: Value, b: Operand) -> Value:
    return apply("equal", a, b)


def where(condition: Value, chosen: Operand, otherwise: Operand) -> Value:
    return apply("where", condition, chosen, otherwise)


def maximum(a: Value, b: Operand) -> Value:
    return apply("maximum", a, b)


def minimum(a: Value, b: Operand) -> Value:
    return -maximum(-a, -b)


def sign(x: Value) -> Value:
    return (x > 0) - (x < 0)


def absolute(x: Value) -> Value:
    return x * sign(x)


def expm1(x: Value) -> Value:
    """exp(x) - 1 for x <= 0, without the loss of digits near 0."""
    half = tanh(0.5 * x)
    return 2 * half / (1 - half)


def with_gradient(result: Value, source: Value, rule: Callable[[Value, Value], Value]) -> Value:
    """`result`, whose gradient reaches `source` as `rule(gradient, result)`.

    A rule that uses only the result saves memory: the source is not kept for the backward pass.
    """
    output: Value = CustomGradient(
        result.shape, (result,), "copy", source, lambda gradient: rule(gradient, output)
    )
    return output


def stop_gradient(x: Value) -> Value:
    return CustomGradient(x.shape, (x,), "copy", None, lambda gradient: gradient)


def live_rows() -> Value:
    return Counter((), (), "rows")


def table(numbers: Array) -> Value:
    return Table(numbers.shape, (), numbers)


def positions(shape: Extents) -> Value:
    """0, 1, 2, ... in row-major order."""
    return table(np.arange(element_count(shape)).reshape(shape))


def matmul(left: Value, right: Value, depth: int = 1) -> Value:
    free = len(left.shape) - depth
    if left.shape[free:] != right.shape[:depth]:
        raise ValueError(f"cannot multiply {left.shape} by {right.shape}")
    return MatMul(left.shape[:free] + right.shape[depth:], (left, right), depth)


def sum_to(x: Value, shape: Extents) -> Value:
    return x if x.shape == shape else Reduce(shape, (x,), "add")


def max_to(x: Value, shape: Extents) -> Value:
    return x if x.shape == shape else Reduce(shape, (x,), "maximum")


def sum_last(x: Value) -> Value:
    return sum_to(x, (*x.shape[:-1], 1))


def max_last(x: Value) -> Value:
    return max_to(x, (*x.shape[:-1], 1))


def log_sum_exp(x: Value) -> Value:
    """log(sum(exp(x))) along the last axis, without overflow."""
    largest = max_last(x)
    result = largest + log(sum_last(exp(x - largest)))
    return with_gradient(result, x, lambda gradient, total: gradient * exp(x - total))


def mean_last(x: Value) -> Value:
    return sum_last(x) * (1 / x.shape[-1])


def reshape(x: Value, shape: Extents) -> Value:
    return x if x.shape == shape else Reshape(shape, (x,))


def transpose(x: Value, axes: Sequence[int]) -> Value:
    return Transpose(tuple(x.shape[axis] for axis in axes), (x,), tuple(axes))


def rotate_axes(x: Value, count: int) -> Value:
    """Move the first `count` axes to the end."""
    return transpose(x, [*range(count, len(x.shape)), *range(count)])


def narrow(x: Value, axis: int, start: int, length: int) -> Value:
    starts = _replaced((0,) * len(x.shape), axis, start)
    return Slice(_replaced(x.shape, axis, length), (x,), starts)


def split_last(x: Value, count: int) -> list[Value]:
    width = x.shape[-1] // count
    return [narrow(x, -1, part * width, width) for part in range(count)]


def concat_last(parts: Sequence[Value]) -> Value:
    if len(parts) == 1:
        return parts[0]
    *offsets, width = itertools.accumulate((part.shape[-1] for part in parts), initial=0)
    leading = parts[0].shape[:-1]
    starts = tuple((0,) * len(leading) + (offset,) for offset in offsets)
    return Assemble((*leading, width), tuple(parts), starts, 0.0)


def pad(x: Value, margins: Sequence[tuple[int, int]], fill: float = 0.0) -> Value:
    """Add (before, after) cells of `fill` along each axis."""
    shape = tuple(extent + sum(margin) for extent, margin in zip(x.shape, margins, strict=True))
    starts = tuple(before for before, _ in margins)
    return x if shape == x.shape else Assemble(shape, (x,), (starts,), fill)


def window(image: Value, size: tuple[int, int], stride: tuple[int, int]) -> Value:
    rows, *area, channels = image.shape
    places = [(extent - k) // step + 1 for extent, k, step in zip(area, size, stride, strict=True)]
    return Window((rows, *places, *size, channels), (image,), stride)


def gather(rows: Value, indices: Value) -> Value:
    return Gather((*indices.shape, rows.shape[-1]), (rows, indices))


def _replaced(items: tuple[int, ...], axis: int, item: int) -> tuple[int, ...]:
    changed = list(items)
    changed[axis] = item
    return tuple(changed)
