"""Layers that scale each feature, most of them after bringing it to mean 0 and variance 1."""

from collections.abc import Sequence
from typing import Literal

from gpu_engine.definition.base import Fraction, Positive
from gpu_engine.definition.initializers import ONES, ZEROS
from gpu_engine.definition.layers.base import Layer
from gpu_engine.definition.scope import Scope
from gpu_engine.graph import functions as fn
from gpu_engine.graph.values import Value


class Scale(Layer):
    """A learned multiplier for each feature. With a high `lr_mult`, it selects features."""

    type: Literal["scale"] = "scale"

    def lower(self, scope: Scope, x: Value, others: Sequence[Value]) -> Value:
        return x * scope.parameter("scale", (scope.features(x),), ONES, "scale")


class _Normalization(Layer):
    epsilon: Positive = 1e-5

    def rescale(self, scope: Scope, centred: Value, variance: Value) -> Value:
        scale = scope.parameter("scale", centred.shape[-1:], ONES, "scale")
        shift = scope.parameter("shift", centred.shape[-1:], ZEROS, "bias")
        return centred * (1 / fn.sqrt(variance + self.epsilon)) * scale + shift


class BatchNorm(_Normalization):
    """Each feature or channel across the batch; in prediction, by running averages of those."""

    type: Literal["batch_norm"] = "batch_norm"
    momentum: Fraction = 0.99

    def lower(self, scope: Scope, x: Value, others: Sequence[Value]) -> Value:
        context, shape = scope.context, (scope.features(x),)
        running_mean = scope.statistic("running_mean", shape, ZEROS)
        running_variance = scope.statistic("running_variance", shape, ONES)
        if not context.training:
            return self.rescale(scope, x - running_mean, running_variance)
        mean = context.mean_to(x, shape, like=x)
        centred = x - mean
        variance = context.mean_to(centred * centred, shape, like=x)
        for running, current in ((running_mean, mean), (running_variance, variance)):
            context.assignments[running] = self.momentum * running + (1 - self.momentum) * current
        return self.rescale(scope, centred, variance)


class LayerNorm(_Normalization):
    """Each row, step or pixel across its own features."""

    type: Literal["layer_norm"] = "layer_norm"

    def lower(self, scope: Scope, x: Value, others: Sequence[Value]) -> Value:
        scope.features(x)
        centred = x - fn.mean_last(x)
        return self.rescale(scope, centred, fn.mean_last(centred * centred))
