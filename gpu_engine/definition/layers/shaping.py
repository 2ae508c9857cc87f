"""Layers that change a row's shape and learn nothing."""

import math
from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field

from gpu_engine.definition.base import describe_shape
from gpu_engine.definition.layers.base import Layer
from gpu_engine.definition.scope import Scope
from gpu_engine.graph import functions as fn
from gpu_engine.graph.values import ROWS, Value, element_count

MAX_RANK = 6
_FIXED = "a fixed shape; a recurrent layer or global_avg_pool gives one"


class Flatten(Layer):
    type: Literal["flatten"] = "flatten"

    def lower(self, scope: Scope, x: Value, others: Sequence[Value]) -> Value:
        scope.expect(x, _FIXED)
        return fn.reshape(x, (ROWS, element_count(x.shape)))


class Reshape(Layer):
    type: Literal["reshape"] = "reshape"
    shape: list[Annotated[int, Field(ge=-1, lt=2**31)]] = Field(
        min_length=1, max_length=MAX_RANK, description="Of one row. One -1 stands for the rest"
    )

    def lower(self, scope: Scope, x: Value, others: Sequence[Value]) -> Value:
        scope.expect(x, _FIXED)
        if 0 in self.shape or self.shape.count(-1) > 1:
            raise scope.refusal("needs a `shape` of positive sizes, with at most one -1")
        size = abs(math.prod(self.shape))
        shape = [element_count(x.shape) // size if n == -1 else n for n in self.shape]
        if element_count(x.shape) != math.prod(shape):
            needed = f"a multiple of {size}" if -1 in self.shape else size
            raise scope.misfit(x, f"{needed} values to fill {describe_shape(tuple(self.shape))}")
        return fn.reshape(x, (ROWS, *shape))


class GlobalAvgPool(Layer):
    """The mean over all real steps or pixels: [..., features] -> [features]."""

    type: Literal["global_avg_pool"] = "global_avg_pool"

    def lower(self, scope: Scope, x: Value, others: Sequence[Value]) -> Value:
        if len(x.shape) < 3:
            raise scope.misfit(x, "[steps, features] or [height, width, channels]")
        mean = scope.context.mean_to(x, (ROWS, *[1] * (len(x.shape) - 2), x.shape[-1]), like=x)
        return fn.reshape(mean, (ROWS, x.shape[-1]))
