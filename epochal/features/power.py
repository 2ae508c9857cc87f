"""A logarithm or square root of a target whose values span orders of magnitude."""

from typing import Literal, Self

import numpy as np
from pydantic import PositiveFloat

from epochal.tables.columns import Array
from gpu_engine import Definition

PowerFunction = Literal["log", "sqrt"]
_GAINS = 0.5, 20


class Power(Definition):
    """z = f(sign * y + shift). Above `top`, its inverse goes on as a straight line."""

    function: PowerFunction
    sign: Literal[1, -1]
    shift: PositiveFloat
    top: float
    gain: PositiveFloat = 1

    @classmethod
    def fit(cls, values: Array, function: PowerFunction) -> Self:
        """For values of one sign. The shift keeps zeros and specks from becoming outliers."""
        sizes = np.abs(values[values != 0], dtype=np.float64)
        shift = float(np.quantile(sizes, 0.01)) / 2
        power = cls(function=function, sign=1 if values.max() > 0 else -1, shift=shift, top=0)
        return power.model_copy(update={"top": float(power.apply(values).max())})

    def apply(self, values: Array) -> Array:
        sizes = np.maximum(self.sign * values.astype(np.float64), 0) + self.shift
        return np.asarray(np.log(sizes) if self.function == "log" else np.sqrt(sizes))

    def invert(self, z: Array) -> Array:
        inner = np.minimum(z, self.top)
        sizes = np.exp(inner) if self.function == "log" else np.square(np.maximum(inner, 0))
        sizes += self.slope_at_top * (z - inner)
        return np.asarray((sizes - self.shift) * (self.sign * self.gain))

    @property
    def slope_at_top(self) -> float:
        return float(np.exp(self.top)) if self.function == "log" else 2 * self.top

    def unbiased(self, truth: Array, answers: Array, weights: Array | None = None) -> Self:
        """With the gain under which these answers add up to the truth.

        The inverse of a mean logarithm lies below the mean, so without it totals would be too low.
        """
        total, answered = (
            np.average(each.astype(np.float64).ravel(), weights=weights)
            for each in (truth, answers)
        )
        if not total * answered > 0:
            return self
        return self.model_copy(
            update={"gain": float(np.clip(self.gain * total / answered, *_GAINS))}
        )
