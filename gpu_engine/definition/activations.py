"""Activation functions. Keyword parameters are the settings that users may change."""

import inspect
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Discriminator, Tag, model_validator

from gpu_engine.definition.base import OMIT_IF_NONE, Definition, Number, Positive
from gpu_engine.graph import functions as fn
from gpu_engine.graph.values import Value

FUNCTIONS: dict[str, Callable[..., Value]] = {}


def activation(function: Callable[..., Value]) -> Callable[..., Value]:
    FUNCTIONS[function.__name__] = function
    return function


@activation
def linear(x: Value, alpha: float = 1, beta: float = 0) -> Value:
    return x if (alpha, beta) == (1, 0) else alpha * x + beta


@activation
def sigmoid(x: Value) -> Value:
    return fn.with_gradient(1 / (1 + fn.exp(-x)), x, lambda g, y: g * y * (1 - y))


@activation
def tanh(x: Value) -> Value:
    return fn.tanh(x)


@activation
def relu(x: Value) -> Value:
    return fn.with_gradient(fn.maximum(x, 0), x, lambda g, y: fn.where(y > 0, g, 0))


@activation
def leaky_relu(x: Value, alpha: float = 0.01) -> Value:
    result = fn.where(x > 0, x, alpha * x)
    if alpha < 0:  # the result's sign no longer tells the two sides apart
        return result
    return fn.with_gradient(result, x, lambda g, y: fn.where(y > 0, g, alpha * g))


@activation
def elu(x: Value, alpha: float = 1) -> Value:
    result = fn.where(x > 0, x, alpha * fn.expm1(x))
    return fn.with_gradient(result, x, lambda g, y: fn.where(x > 0, g, g * (y + alpha)))


@activation
def selu(x: Value) -> Value:
    """Klambauer et al., 2017."""
    return 1.0507009873554805 * elu(x, 1.6732632423543772)


@activation
def softplus(x: Value, steepness: float = 1) -> Value:
    z = linear(x, steepness)
    result = linear(fn.maximum(z, 0) + fn.log(1 + fn.exp(-fn.absolute(z))), 1 / steepness)
    return fn.with_gradient(result, x, lambda g, y: g * sigmoid(z))


@activation
def mish(x: Value) -> Value:
    """x tanh(softplus(x)) (Misra, 2019), rearranged to need one exponential."""
    grown = fn.exp(fn.minimum(x, 20))  # the gate is 1 from there on
    square = grown * (grown + 2)
    gate = square / (square + 2)
    derivative = gate + x * (1 - gate * gate) * grown / (1 + grown)
    return fn.with_gradient(x * gate, x, lambda g, y: g * derivative)


@activation
def gelu(x: Value) -> Value:
    """x times the normal distribution function, by Abramowitz and Stegun 26.2.17 (within 1e-7)."""
    density = fn.exp(-0.5 * x * x) * (1 / math.sqrt(2 * math.pi))
    t = 1 / (1 + 0.2316419 * fn.absolute(x))
    series = 1.330274429 * t
    for coefficient in (-1.821255978, 1.781477937, -0.356563782, 0.319381530):
        series = (series + coefficient) * t
    tail = density * series
    below = fn.where(x > 0, 1 - tail, tail)
    return fn.with_gradient(x * below, x, lambda g, y: g * (below + x * density))


@activation
def clamp(x: Value, min_value: float = -math.inf, max_value: float = math.inf) -> Value:
    return fn.minimum(fn.maximum(x, min_value), max_value)


@activation
def hard_sigmoid(x: Value, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return clamp(linear(x, alpha, beta), 0, 1)


@activation
def hard_swish(x: Value) -> Value:
    return x * hard_sigmoid(x, 1 / 6, 0.5)


@activation
def softmax(x: Value) -> Value:
    grown = fn.exp(x - fn.max_last(x))
    result = grown / fn.sum_last(grown)
    return fn.with_gradient(result, x, lambda g, y: y * (g - fn.sum_last(g * y)))


@activation
def log_softmax(x: Value) -> Value:
    return x - fn.log_sum_exp(x)


if TYPE_CHECKING:
    ActivationName = str
else:
    ActivationName = Literal[tuple(FUNCTIONS)]


class ActivationSettings(Definition):
    """An activation with settings, such as {"type": "leaky_relu", "alpha": 0.2}."""

    type: ActivationName
    alpha: Annotated[Number | None, OMIT_IF_NONE] = None
    beta: Annotated[Number | None, OMIT_IF_NONE] = None
    min_value: Annotated[Number | None, OMIT_IF_NONE] = None
    max_value: Annotated[Number | None, OMIT_IF_NONE] = None
    steepness: Annotated[Positive | None, OMIT_IF_NONE] = None

    @property
    def settings(self) -> dict[str, float]:
        return self.model_dump(include=set(ActivationSettings.model_fields) - {"type"})

    @model_validator(mode="after")
    def _check_settings(self) -> Self:
        for name in self.settings:
            if name not in inspect.signature(FUNCTIONS[self.type]).parameters:
                raise ValueError(f"{self.type} has no setting {name}")
        if self.settings.get("min_value", -math.inf) > self.settings.get("max_value", math.inf):
            raise ValueError("min_value is above max_value")
        return self


def _form(given: Any) -> str:
    return "by-name" if isinstance(given, str) else "with-settings"


Activation = Annotated[
    Annotated[ActivationName, Tag("by-name")] | Annotated[ActivationSettings, Tag("with-settings")],
    Discriminator(_form),
]


def name_of(chosen: Activation) -> str:
    return chosen if isinstance(chosen, str) else chosen.type


def activate(chosen: Activation, x: Value) -> Value:
    return FUNCTIONS[name_of(chosen)](x, **({} if isinstance(chosen, str) else chosen.settings))
