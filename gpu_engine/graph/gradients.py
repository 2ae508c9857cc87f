"""Reverse-mode differentiation: the backward pass as more primitives in the same graph."""

import itertools
import math
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import reduce

import numpy as np

from gpu_engine.graph import functions as fn
from gpu_engine.graph.order import in_creation_order, reachable, readers_of
from gpu_engine.graph.values import (
    ROWS,
    TIME_AXIS,
    Assemble,
    Broadcast,
    CustomGradient,
    Delay,
    Fold,
    Gather,
    Map,
    MatMul,
    Operation,
    Reduce,
    Reshape,
    Scatter,
    Slice,
    Transpose,
    Value,
    Window,
    as_value,
    broadcast,
)

# For each operand that has a gradient: (result's gradient, result, *operands) -> that gradient.
_MAP_RULES: dict[Operation, dict[int, Callable[..., Value]]] = {
    "add": {0: lambda g, y, a, b: g, 1: lambda g, y, a, b: g},
    "subtract": {0: lambda g, y, a, b: g, 1: lambda g, y, a, b: -g},
    "multiply": {0: lambda g, y, a, b: g * b, 1: lambda g, y, a, b: g * a},
    "divide": {0: lambda g, y, a, b: g / b, 1: lambda g, y, a, b: -g * y / b},
    "maximum": {
        0: lambda g, y, a, b: fn.where(a > b, g, 0),
        1: lambda g, y, a, b: fn.where(a > b, 0, g),
    },
    "where": {
        1: lambda g, y, condition, a, b: fn.where(condition, g, 0),
        2: lambda g, y, condition, a, b: fn.where(condition, 0, g),
    },
    "sqrt": {0: lambda g, y, x: 0.5 * g / y},
    "exp": {0: lambda g, y, x: g * y},
    "log": {0: lambda g, y, x: g / x},
    "tanh": {0: lambda g, y, x: g * (1 - y * y)},
    "less": {},
    "equal": {},
    "floor": {},
}


def gradients(result: Value, seed: Value, wanted: Iterable[Value]) -> dict[Value, Value]:
    """The gradient of sum(result * seed) for each wanted value that has an effect on it.

    Only values that lie on a path from a wanted value to the result get backward work.
    """
    upstream = in_creation_order(reachable([result], _sources))
    readers = readers_of(upstream, _sources)
    wanted = [value for value in wanted if value in readers]
    active = reachable(wanted, readers.__getitem__)

    parts: dict[Value, list[Value]] = defaultdict(list)
    parts[result].append(broadcast(seed, result.shape))
    # The gradient of a delay is a delay in the other direction. Its source is set at the end,
    # once the delay's total gradient is known.
    delay_gradients = {
        value: Delay(value.shape, (as_value(0),), not value.reverse)
        for value in upstream
        if isinstance(value, Delay) and value.source in active
    }
    for delay, delay_gradient in delay_gradients.items():
        parts[delay.source].append(delay_gradient)

    totals: dict[Value, Value] = {}
    for value in reversed(upstream):
        if value not in active:
            continue
        totals[value] = _total(parts[value])
        for index, source in _differentiable(value).items():
            if source in active:
                parts[source].append(
                    fn.sum_to(_operand_gradient(value, index, totals[value]), source.shape)
                )
    for delay, delay_gradient in delay_gradients.items():
        delay_gradient.source = totals[delay]
    return {value: totals[value] for value in wanted}


def _differentiable(value: Value) -> dict[int, Value]:
    """The operands that receive a gradient from this value, by position."""
    match value:
        case CustomGradient():
            return {} if value.source is None else {0: value.source}
        case Map():
            return {index: value.operands[index] for index in _MAP_RULES[value.operation]}
        case Gather():
            return {0: value.operands[0]}
    return dict(enumerate(value.operands))


def _sources(value: Value) -> list[Value]:
    delayed = [value.source] if isinstance(value, Delay) else []
    return [*_differentiable(value).values(), *delayed]


def _operand_gradient(value: Value, index: int, gradient: Value) -> Value:
    """The gradient for one operand, before any broadcast of that operand is summed away."""
    operand = value.operands[index]
    match value:
        case CustomGradient():
            return value.rule(gradient)
        case Map():
            return _MAP_RULES[value.operation][index](gradient, value, *value.operands)
        case MatMul():
            left, right = value.operands
            row_rank = len(left.shape) - value.depth
            if index == 0:
                column_rank = len(right.shape) - value.depth
                return fn.matmul(gradient, fn.rotate_axes(right, value.depth), column_rank)
            return fn.matmul(fn.rotate_axes(left, row_rank), gradient, row_rank)
        case Reduce(operation="add"):
            return broadcast(gradient, operand.shape)
        case Reduce():
            return fn.where(_is_first_maximum(value), gradient, 0)
        case Broadcast():
            return gradient
        case Reshape():
            return fn.reshape(gradient, operand.shape)
        case Transpose():
            return fn.transpose(gradient, [value.axes.index(i) for i in range(len(value.axes))])
        case Slice():
            return Assemble(operand.shape, (gradient,), (value.starts,), 0.0)
        case Assemble():
            return Slice(operand.shape, (gradient,), value.starts[index])
        case Window():
            return Fold(operand.shape, (gradient,), value.stride)
        case Gather():
            return Scatter(operand.shape, (gradient, value.operands[1]))
        case Delay():
            first = value.shape[TIME_AXIS] - 1 if value.reverse else 0
            return fn.narrow(gradient, TIME_AXIS, first, 1)
    raise NotImplementedError(f"{type(value).__name__} has no gradient")


def _is_first_maximum(largest: Reduce) -> Value:
    """1 at one place in each group, so that a tie does not multiply the gradient."""
    x = largest.operands[0]
    places = tuple(extent if axis in largest.axes else 1 for axis, extent in enumerate(x.shape))
    priority = fn.table(-np.arange(math.prod(places)).reshape(places))
    first = fn.max_to(fn.where(fn.equal(x, largest), priority, -math.inf), largest.shape)
    return fn.equal(priority, first)


def _total(parts: list[Value]) -> Value:
    """The sum of the parts. Gradients of separate slices are laid side by side, not added."""
    padded = [part for part in parts if isinstance(part, Assemble) and part.fill == 0]
    pieces = [piece for part in padded for piece in zip(part.operands, part.starts, strict=True)]
    if len(padded) > 1 and not any(_overlap(*pair) for pair in itertools.combinations(pieces, 2)):
        values, starts = zip(*pieces, strict=True)
        parts = [part for part in parts if part not in padded]
        parts.append(Assemble(padded[0].shape, values, starts, 0.0))
    total: Value = reduce(operator.add, parts)
    return total


def _overlap(one: tuple[Value, tuple[int, ...]], other: tuple[Value, tuple[int, ...]]) -> bool:
    spans = zip(one[1], one[0].shape, other[1], other[0].shape, strict=True)
    return all(n == ROWS or (a < b + m and b < a + n) for a, n, b, m in spans)
