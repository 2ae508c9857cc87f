"""What every layer has: a place in its container's wiring, and a computation."""

from collections.abc import Sequence
from typing import Annotated, ClassVar

from pydantic import Field

from gpu_engine.definition.activations import Activation, name_of
from gpu_engine.definition.base import OMIT_IF_NONE, Definition
from gpu_engine.definition.initializers import ZEROS, Initializer, suited_to
from gpu_engine.definition.scope import Name, ParameterSettings, Scope
from gpu_engine.graph import functions as fn
from gpu_engine.graph.values import Value

MAX_INPUTS = 256


class Layer(Definition):
    type: str
    name: Annotated[Name | None, OMIT_IF_NONE] = None
    inputs: Annotated[list[str] | None, OMIT_IF_NONE] = Field(
        None, description="Names of the tensors to read. Default: what the layer before gave"
    )
    outputs: Annotated[list[str] | None, OMIT_IF_NONE] = Field(
        None, max_length=1, description="A name for the result"
    )
    params: Annotated[list[ParameterSettings] | None, OMIT_IF_NONE] = Field(
        None, description="Settings for the layer's parameters, in their order"
    )
    propagate_down: Annotated[list[bool] | None, OMIT_IF_NONE] = Field(
        None, description="For each input: false blocks the gradient into it"
    )

    input_counts: ClassVar[range] = range(1, 2)

    def lower(self, scope: Scope, x: Value, others: Sequence[Value]) -> Value:
        """Describe the layer's output in primitives. `others` are the inputs after the first."""
        raise NotImplementedError


class AffineLayer(Layer):
    """A layer that computes activation(input x weight + bias)."""

    activation: Activation = "linear"
    bias: bool = True
    initializer: Annotated[Initializer | None, OMIT_IF_NONE] = Field(
        None, description="For the weights. Default: one that suits the activation"
    )

    def affine(self, scope: Scope, x: Value, depth: int, units: int) -> Value:
        """Map the last `depth` axes of `x` to `units` outputs."""
        initializer = self.initializer or suited_to(name_of(self.activation))
        weight = scope.parameter("weight", (*x.shape[-depth:], units), initializer, "weight")
        total = fn.matmul(x, weight, depth)
        if self.bias:
            product, bias = total, scope.parameter("bias", (units,), ZEROS, "bias")
            total = product + bias
            scope.context.biased[total] = product, bias
        return scope.activate(self.activation, total)
