"""Convolution and pooling, on rows of [height, width, channels]."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, Discriminator, Field, Tag

from gpu_engine.definition.activations import Activation, name_of, relu
from gpu_engine.definition.base import OMIT_IF_NONE, Count
from gpu_engine.definition.layers.base import AffineLayer, Layer
from gpu_engine.definition.scope import Pooling, Scope
from gpu_engine.graph import functions as fn
from gpu_engine.graph.values import ROWS, Value

MAX_WINDOW = 1024
_SMALL_WINDOW = 16


def _both_ways(given: Any) -> Any:
    return (given, given) if isinstance(given, int) else given


def _padding_form(given: Any) -> str:
    return "by-name" if isinstance(given, str) else "in-cells"


Side = Annotated[int, Field(ge=1, le=MAX_WINDOW)]
Pair = Annotated[
    tuple[Side, Side], BeforeValidator(_both_ways, json_schema_input_type=Side | tuple[Side, Side])
]
Padding = Annotated[
    Annotated[Literal["valid", "same"], Tag("by-name")]
    | Annotated[int, Field(ge=0, le=MAX_WINDOW), Tag("in-cells")],
    Discriminator(_padding_form),
]


def _as_image(scope: Scope, x: Value) -> Value:
    scope.expect(x, "[height, width, channels] or [height, width]", ranks=(2, 3))
    return fn.reshape(x, (*x.shape, 1)[:4])


def _margins(image: Value, size: Pair, stride: Pair, padding: Padding) -> list[tuple[int, int]]:
    margins = []
    for extent, window, step in zip(image.shape[1:3], size, stride, strict=True):
        if padding == "same":
            missing = max((math.ceil(extent / step) - 1) * step + window - extent, 0)
        else:
            missing = 0 if padding == "valid" else 2 * padding
        margins.append((missing // 2, missing - missing // 2))
    return [(0, 0), *margins, (0, 0)]


def _patches(
    scope: Scope, x: Value, size: Pair, stride: Pair, padding: Padding, fill: float = 0
) -> Value:
    image = _as_image(scope, x)
    # A window more than twice the image's size would mostly cover padding.
    if any(
        side > max(2 * n, _SMALL_WINDOW) for side, n in zip(size, image.shape[1:3], strict=True)
    ):
        raise scope.misfit(x, f"an image nearer in size to its window of [{size[0]}, {size[1]}]")
    padded = fn.pad(image, _margins(image, size, stride, padding), fill)
    if padded.shape[1] < size[0] or padded.shape[2] < size[1]:
        raise scope.misfit(x, f"at least [{size[0]}, {size[1]}, channels], padding included")
    return fn.window(padded, size, stride)


class Conv2d(AffineLayer):
    """[height, width, channels] -> [height', width', filters]."""

    type: Literal["conv2d"] = "conv2d"
    filters: Count
    kernel: Pair = (3, 3)
    stride: Pair = (1, 1)
    padding: Padding = "valid"
    activation: Activation = "relu"

    def lower(self, scope: Scope, x: Value, others: Sequence[Value]) -> Value:
        patches = _patches(scope, x, self.kernel, self.stride, self.padding)
        return self.affine(scope, patches, 3, self.filters)


class _Pool2d(Layer):
    size: Pair = (2, 2)
    stride: Annotated[Pair | None, OMIT_IF_NONE] = Field(None, description="Default: the size")
    padding: Padding = "valid"

    def patches(self, scope: Scope, x: Value, fill: float) -> Value:
        if isinstance(self.padding, int) and self.padding >= min(self.size):
            raise scope.refusal("needs less padding than its size")
        return _patches(scope, x, self.size, self.stride or self.size, self.padding, fill)

    def recorded(
        self, scope: Scope, fold: Literal["maximum", "mean"], x: Value, result: Value
    ) -> Value:
        stride = self.stride or self.size
        margins = _margins(x, self.size, stride, self.padding)[1:3]
        scope.context.poolings[result] = Pooling(fold, x, self.size, stride, margins)
        return result


def _pooled(patches: Value) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The shape with each window folded to one cell, and the same as an image."""
    _, down, across, _, _, channels = patches.shape
    return (ROWS, down, across, 1, 1, channels), (ROWS, down, across, channels)


class MaxPool2d(_Pool2d):
    type: Literal["max_pool2d"] = "max_pool2d"

    def lower(self, scope: Scope, x: Value, others: Sequence[Value]) -> Value:
        # Adding a bias and ReLU are monotonic, so they give the same result after the pooling.
        # There, they and their gradients have far fewer values to work on.
        activation, before = scope.context.activated.get(x, ("", x))
        is_image = len(x.shape) == 4 and x not in scope.context.lengths
        is_rectified = is_image and name_of(activation) == "relu"
        source, bias = (
            scope.context.biased.get(before, (before, None)) if is_rectified else (x, None)
        )
        patches = self.patches(scope, source, -math.inf)
        folded, image = _pooled(patches)
        pooled = fn.max_to(patches, folded)
        if is_rectified:
            pooled = relu(pooled if bias is None else pooled + bias)
        return self.recorded(scope, "maximum", x, fn.reshape(pooled, image))


class AvgPool2d(_Pool2d):
    """The mean of each window's real cells: padding does not count."""

    type: Literal["avg_pool2d"] = "avg_pool2d"

    def lower(self, scope: Scope, x: Value, others: Sequence[Value]) -> Value:
        patches = self.patches(scope, x, 0)
        folded, image = _pooled(patches)
        mean = fn.sum_to(patches, folded)
        stride = self.stride or self.size
        margins = _margins(x, self.size, stride, self.padding)
        for axis in (1, 2):
            starts = np.arange(folded[axis]) * stride[axis - 1] - margins[axis][0]
            cells = np.minimum(starts + self.size[axis - 1], x.shape[axis]) - np.maximum(starts, 0)
            mean *= fn.table((1 / cells).reshape(-1, *[1] * (5 - axis)))
        return self.recorded(scope, "mean", x, fn.reshape(mean, image))
