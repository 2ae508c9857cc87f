"""Layers that join several tensors, for skip connections and networks with several inputs."""

from collections.abc import Sequence
from typing import ClassVar, Literal

from gpu_engine.definition.base import describe_shape
from gpu_engine.definition.layers.base import MAX_INPUTS, Layer
from gpu_engine.definition.scope import Scope
from gpu_engine.graph import functions as fn
from gpu_engine.graph.values import Value


class _Merge(Layer):
    input_counts: ClassVar[range] = range(2, MAX_INPUTS + 1)

    def check_alike(self, scope: Scope, x: Value, others: Sequence[Value], axes: slice) -> None:
        context = scope.context
        for other in others:
            if context.row_shape(other)[axes] != context.row_shape(x)[axes]:
                needed = describe_shape(context.row_shape(x))
                raise scope.misfit(other, f"a shape that goes with its first input's {needed}")
            if context.lengths.get(other) is not context.lengths.get(x):
                raise scope.refusal("got sequences whose lengths come from different inputs")


class Add(_Merge):
    type: Literal["add"] = "add"

    def lower(self, scope: Scope, x: Value, others: Sequence[Value]) -> Value:
        self.check_alike(scope, x, others, slice(None))
        return sum(others, start=x)


class Concat(_Merge):
    """Joins along the last axis."""

    type: Literal["concat"] = "concat"

    def lower(self, scope: Scope, x: Value, others: Sequence[Value]) -> Value:
        for part in (x, *others):
            scope.features(part)
        self.check_alike(scope, x, others, slice(-1))
        return fn.concat_last([x, *others])
