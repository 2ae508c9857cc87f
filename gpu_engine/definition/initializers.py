"""How parameters get their first values."""

import math
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
from pydantic import model_validator

from gpu_engine.definition.base import Definition, NonNegative, Number, any_of
from gpu_engine.graph.values import Array, Extents


class Filler(Definition):
    type: str

    def draw(self, shape: Extents, generator: np.random.Generator) -> Array:
        raise NotImplementedError


class Plain(Filler):
    type: Literal["zeros", "ones"]

    def draw(self, shape: Extents, generator: np.random.Generator) -> Array:
        return np.full(shape, float(self.type == "ones"))


class ConstantFiller(Filler):
    type: Literal["constant"] = "constant"
    value: Number

    def draw(self, shape: Extents, generator: np.random.Generator) -> Array:
        return np.full(shape, self.value)


class Normal(Filler):
    type: Literal["normal"] = "normal"
    mean: Number = 0
    deviation: NonNegative = 0.01

    def draw(self, shape: Extents, generator: np.random.Generator) -> Array:
        return generator.normal(self.mean, self.deviation, shape)


class Uniform(Filler):
    type: Literal["uniform"] = "uniform"
    low: Number = -0.01
    high: Number = 0.01

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.low > self.high:
            raise ValueError("low is above high")
        return self

    def draw(self, shape: Extents, generator: np.random.Generator) -> Array:
        return generator.uniform(self.low, self.high, shape)


class Scaled(Filler):
    """A spread that suits the number of inputs (and, for Glorot, outputs) of each unit."""

    type: Literal[
        "glorot_normal",
        "glorot_uniform",
        "he_normal",
        "he_uniform",
        "lecun_normal",
        "lecun_uniform",
    ]

    def draw(self, shape: Extents, generator: np.random.Generator) -> Array:
        # Weights are (..., inputs, outputs), where the leading axes are a kernel's area.
        fan_in, fan_out = math.prod(shape[:-1]), math.prod(shape[:-2]) * shape[-1]
        rule, distribution = self.type.split("_")
        variance = {"glorot": 2 / (fan_in + fan_out), "he": 2 / fan_in, "lecun": 1 / fan_in}[rule]
        if distribution == "normal":
            return generator.normal(0, math.sqrt(variance), shape)
        limit = math.sqrt(3 * variance)
        return generator.uniform(-limit, limit, shape)


if TYPE_CHECKING:
    Initializer = Filler
else:
    Initializer = any_of(Filler)

ZEROS = Plain(type="zeros")
ONES = Plain(type="ones")


def suited_to(activation: str) -> Filler:
    """The spread that keeps a deep stack's signal from fading or growing."""
    if activation in ("relu", "leaky_relu", "elu", "gelu", "mish", "hard_swish"):
        return Scaled(type="he_normal")
    return Scaled(type="lecun_normal" if activation == "selu" else "glorot_uniform")
