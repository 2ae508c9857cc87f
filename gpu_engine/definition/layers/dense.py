"""Layers that work on each row's features, at every step or pixel alike."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field

from gpu_engine.definition.activations import Activation, ActivationSettings
from gpu_engine.definition.base import OMIT_IF_NONE, Count, Fraction
from gpu_engine.definition.initializers import Initializer, Normal
from gpu_engine.definition.layers.base import AffineLayer, Layer
from gpu_engine.definition.scope import Scope
from gpu_engine.graph import functions as fn
from gpu_engine.graph.values import CustomGradient, Input, Reshape, Value

EXACT_FLOAT32_INTEGERS = 2**24


class Dense(AffineLayer):
    """Fully connected: [..., features] -> [..., units]."""

    type: Literal["dense"] = "dense"
    units: Count | None = Field(None, description="A last layer may leave it to the target")

    def lower(self, scope: Scope, x: Value, others: Sequence[Value]) -> Value:
        if self.units is None:
            raise scope.refusal("needs `units`: only the last dense layer may leave them out")
        scope.features(x)
        return self.affine(scope, x, 1, self.units)


class ActivationLayer(Layer):
    """An activation as a layer of its own."""

    type: Literal["activation"] = "activation"
    activation: Activation

    def lower(self, scope: Scope, x: Value, others: Sequence[Value]) -> Value:
        scope.features(x)
        return scope.activate(self.activation, x)


class NamedActivation(ActivationSettings, Layer):
    """The same in short: {"type": "relu"}."""

    def lower(self, scope: Scope, x: Value, others: Sequence[Value]) -> Value:
        return ActivationLayer(activation=self).lower(scope, x, others)


class Dropout(Layer):
    """In training, zeroes a share of the values and scales up the rest."""

    type: Literal["dropout"] = "dropout"
    rate: Fraction = 0.5

    def lower(self, scope: Scope, x: Value, others: Sequence[Value]) -> Value:
        if not scope.context.training or not self.rate:
            return x
        return x * fn.where(scope.random(x.shape) < self.rate, 0, 1 / (1 - self.rate))


class Embedding(Layer):
    """A learned vector for each whole number below `vocabulary`: [...] -> [..., units]."""

    type: Literal["embedding"] = "embedding"
    vocabulary: int = Field(ge=1, le=EXACT_FLOAT32_INTEGERS)
    units: Count
    initializer: Annotated[Initializer | None, OMIT_IF_NONE] = None

    def lower(self, scope: Scope, x: Value, others: Sequence[Value]) -> Value:
        source = x
        while isinstance(source, Reshape | CustomGradient):
            source = source.operands[0]
        # Compiled code does not check indices, and only an input's can be checked beforehand.
        if not isinstance(source, Input):
            raise scope.refusal("must read an input of the network, not another layer's output")
        limits = scope.context.index_limits
        limits[source.name] = min(self.vocabulary, limits.get(source.name, self.vocabulary))
        initializer = self.initializer or Normal(deviation=self.units**-0.5)
        vectors = scope.parameter("weight", (self.vocabulary, self.units), initializer, "weight")
        return fn.gather(vectors, x)
