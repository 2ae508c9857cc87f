"""Layers that change a row's shape and learn nothing."""

import math
from collections.abc import Sequence
from typing import Literal

from pydantic import Field

from gpu_engine.definition.base import Count, describe_shape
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
    shape: list[Count] = Field(min_length=1, max_length=MAX_RANK, description="Of one row")

    def lower(self, scope: Scope, x: Value, others: Sequence[Value]) -> Value:
        scope.expect(x, _FIXED)
        size = math.prod(self.shape)
        if element_count(x.shape) != size:
            raise scope.misfit(x, f"{size} values to fill {describe_shape(tuple(self.shape))}")
        return fn.reshape(x, (ROWS, *self.shape))


class GlobalAvgPool(Layer):
    """The mean over all real steps or pixels: [..., features] -> [features]."""

    type: Literal["global_avg_pool"] = "global_avg_pool"

    def lower(self, scope: Scope, x: Value, others: Sequence[Value]) -> Value:
        if len(x.shape) < 3:
            raise scope.misfit(x, "[steps, features] or [height, width, channels]")
        mean = scope.ledger.mean_to(x, (ROWS, *[1] * (len(x.shape) - 2), x.shape[-1]), like=x)
        return fn.reshape(mean, (ROWS, x.shape[-1]))
