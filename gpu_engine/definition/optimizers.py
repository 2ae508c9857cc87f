"""Optimizers: element-wise rules from a gradient and saved state to a parameter update."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Literal

from gpu_engine.definition.base import Definition, Fraction, NonNegative, Positive, any_of
from gpu_engine.graph import functions as fn
from gpu_engine.graph.values import Value

Rule = Callable[..., tuple[Value, ...]]
"""(gradient, *state) -> (the amount to take from the parameter, *next state)."""


class BaseOptimizer(Definition):
    type: str
    learning_rate: Positive

    @property
    def state_names(self) -> tuple[str, ...]:
        """The tensors kept for each parameter. They start at zero."""
        raise NotImplementedError

    def rule(self, rate: Value, step: Value) -> Rule:
        """The rule at this scheduled rate and step (from 1), for all parameters alike."""
        raise NotImplementedError

    def for_biases(self) -> "BaseOptimizer":
        return self


class Sgd(BaseOptimizer):
    """Gradient descent with classical momentum (Polyak, 1964), or a moving average if dampened."""

    type: Literal["sgd"] = "sgd"
    learning_rate: Positive = 0.01
    momentum: Fraction = 0
    dampened: bool = False

    @property
    def state_names(self) -> tuple[str, ...]:
        return ("velocity",) if self.momentum else ()

    def rule(self, rate: Value, step: Value) -> Rule:
        def with_momentum(gradient: Value, velocity: Value) -> tuple[Value, ...]:
            # The rate stays out of the velocity, so a schedule takes full effect at once.
            if self.dampened:
                velocity = _average(velocity, gradient, self.momentum)
            else:
                velocity = self.momentum * velocity + gradient
            return rate * velocity, velocity

        return with_momentum if self.momentum else lambda gradient: (rate * gradient,)


class BrainjsMomentum(BaseOptimizer):
    """brain.js's rule: classical momentum on the last change, for weights and not for biases."""

    type: Literal["brainjs"] = "brainjs"
    learning_rate: Positive = 0.3
    momentum: Fraction = 0.1

    @property
    def state_names(self) -> tuple[str, ...]:
        return ("change",)

    def rule(self, rate: Value, step: Value) -> Rule:
        def update(gradient: Value, change: Value) -> tuple[Value, ...]:
            change = rate * gradient + self.momentum * change
            return change, change

        return update

    def for_biases(self) -> BaseOptimizer:
        return Sgd(learning_rate=self.learning_rate)


class _AdamFamily(BaseOptimizer):
    learning_rate: Positive = 0.001
    beta1: Fraction = 0.9
    beta2: Fraction = 0.999
    epsilon: Positive = 1e-8

    @property
    def state_names(self) -> tuple[str, ...]:
        return ("mean", "mean_square")

    def rule(self, rate: Value, step: Value) -> Rule:
        # Both bias corrections move into two scalars, which leaves one division an element.
        root = fn.sqrt(_warmed_up(self.beta2, step))
        step_size = rate * root / _warmed_up(self.beta1, step)
        floor = self.epsilon * root

        def update(gradient: Value, mean: Value, mean_square: Value) -> tuple[Value, ...]:
            mean = _average(mean, gradient, self.beta1)
            mean_square = _average(mean_square, gradient * gradient, self.beta2)
            return step_size * mean / (fn.sqrt(mean_square) + floor), mean, mean_square

        return update


class Adam(_AdamFamily):
    """Kingma and Ba, 2015, with epsilon outside the root."""

    type: Literal["adam"] = "adam"


class AdamW(_AdamFamily):
    """Adam whose weight decay bypasses the moments (Loshchilov and Hutter, 2019)."""

    type: Literal["adamw"] = "adamw"
    weight_decay: NonNegative = 0.01


class RmsProp(BaseOptimizer):
    """Tieleman and Hinton, 2012, with epsilon outside the root."""

    type: Literal["rmsprop"] = "rmsprop"
    learning_rate: Positive = 0.001
    decay: Fraction = 0.9
    epsilon: Positive = 1e-8

    @property
    def state_names(self) -> tuple[str, ...]:
        return ("mean_square",)

    def rule(self, rate: Value, step: Value) -> Rule:
        def update(gradient: Value, mean_square: Value) -> tuple[Value, ...]:
            mean_square = _average(mean_square, gradient * gradient, self.decay)
            return rate * gradient / (fn.sqrt(mean_square) + self.epsilon), mean_square

        return update


class AdaDelta(BaseOptimizer):
    """Zeiler, 2012. It needs no rate; `learning_rate` only scales the step."""

    type: Literal["adadelta"] = "adadelta"
    learning_rate: Positive = 1
    decay: Fraction = 0.95
    epsilon: Positive = 1e-6

    @property
    def state_names(self) -> tuple[str, ...]:
        return ("mean_square", "mean_square_change")

    def rule(self, rate: Value, step: Value) -> Rule:
        def update(gradient: Value, mean_square: Value, changes: Value) -> tuple[Value, ...]:
            mean_square = _average(mean_square, gradient * gradient, self.decay)
            change = gradient * fn.sqrt((changes + self.epsilon) / (mean_square + self.epsilon))
            return rate * change, mean_square, _average(changes, change * change, self.decay)

        return update


def _average(old: Value, new: Value, decay: float) -> Value:
    return decay * old + (1 - decay) * new


def _warmed_up(decay: float, step: Value) -> Value:
    """1 - decay**step: the bias correction for a moving average that starts at zero."""
    return -fn.expm1(step * (math.log(decay) if decay else -math.inf))


if TYPE_CHECKING:
    Optimizer = BaseOptimizer
else:
    Optimizer = any_of(BaseOptimizer, default="adam")
