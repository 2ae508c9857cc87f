"""Losses. Each gives a value for every output, or for every group of classes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from gpu_engine.definition.activations import softplus
from gpu_engine.definition.base import Definition
from gpu_engine.graph import functions as fn
from gpu_engine.graph.values import Value, element_count

LossName = Literal[
    "mse", "mae", "huber", "poisson", "cross_entropy", "binary_cross_entropy", "brainjs"
]
Link = Literal["softmax", "sigmoid", "exp"]
_TINY = 1e-30


class Quantile(Definition):
    """The pinball loss, which is least where the output has `level` of the targets below it."""

    type: Literal["quantile"] = "quantile"
    level: float = Field(gt=0, lt=1)

    def __str__(self) -> str:
        return self.type

    def measure(self, output: Value, target: Value) -> Value:
        shortfall = target - output
        return shortfall * (self.level - (shortfall < 0))


Loss = LossName | Quantile


@dataclass(frozen=True)
class LossRule:
    measure: Callable[[Value, Value], Value]
    """(outputs or, with a link, logits; targets) -> the values whose mean is the loss."""

    link: Link | None = None
    """What turns logits into the probabilities or rates that the model predicts."""


def _squared_error(output: Value, target: Value) -> Value:
    error = output - target
    return fn.with_gradient(error * error, output, lambda g, y: 2 * g * error)


def _absolute_error(output: Value, target: Value) -> Value:
    return fn.absolute(output - target)


def _huber(output: Value, target: Value) -> Value:
    """Quadratic up to an error of 1, linear beyond."""
    size = fn.absolute(output - target)
    return fn.where(size < 1, 0.5 * size * size, size - 0.5)


def _poisson(log_rate: Value, target: Value) -> Value:
    """Half the deviance: the negative log-likelihood, shifted to be 0 where the rate is right."""
    return fn.exp(log_rate) - target + target * (fn.log(fn.maximum(target, _TINY)) - log_rate)


def _cross_entropy(logits: Value, target: Value) -> Value:
    if target.shape == logits.shape:
        return fn.sum_last(target * (fn.log_sum_exp(logits) - logits))
    is_label = fn.equal(fn.positions(logits.shape[-1:]), target)
    return fn.log_sum_exp(logits) - fn.sum_last(fn.where(is_label, logits, 0))


def _binary_cross_entropy(logits: Value, target: Value) -> Value:
    return softplus(logits) - target * logits


def _brainjs(output: Value, target: Value) -> Value:
    """brain.js reports the mean squared error, but descends half the sum of the squares."""
    error = output - target
    outputs = element_count(output.shape)
    return fn.with_gradient(error * error, output, lambda g, y: outputs * g * error)


_RULES: dict[LossName, LossRule] = {
    "mse": LossRule(_squared_error),
    "mae": LossRule(_absolute_error),
    "huber": LossRule(_huber),
    "poisson": LossRule(_poisson, link="exp"),
    "cross_entropy": LossRule(_cross_entropy, link="softmax"),
    "binary_cross_entropy": LossRule(_binary_cross_entropy, link="sigmoid"),
    "brainjs": LossRule(_brainjs),
}


def rule_of(loss: Loss) -> LossRule:
    return LossRule(loss.measure) if isinstance(loss, Quantile) else _RULES[loss]
