"""Schedules: the share of the learning rate that each step (one batch) uses."""

import math
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple

from pydantic import Field

from gpu_engine.definition.base import Count, Definition, any_of
from gpu_engine.graph import functions as fn
from gpu_engine.graph.values import Operand, Value

Shrink = Annotated[float, Field(gt=0, le=1)]


class Clock(NamedTuple):
    step: Value
    """Steps that the optimizer has taken before this one, in earlier runs too."""

    progress: Value
    """The share of this run that is done."""


class BaseSchedule(Definition):
    type: str
    warmup_steps: int = Field(0, ge=0, lt=2**31, description="Rise linearly over these first steps")

    def shape(self, clock: Clock) -> Operand:
        raise NotImplementedError

    def factor(self, clock: Clock) -> Operand:
        if not self.warmup_steps:
            return self.shape(clock)
        return fn.minimum((clock.step + 1) / self.warmup_steps, 1) * self.shape(clock)


class Fixed(BaseSchedule):
    type: Literal["fixed"] = "fixed"

    def shape(self, clock: Clock) -> Operand:
        return 1


class Step(BaseSchedule):
    """Multiply the rate by `gamma` every `stepsize` steps."""

    type: Literal["step"] = "step"
    gamma: Shrink = 0.1
    stepsize: Count = 10

    def shape(self, clock: Clock) -> Operand:
        return fn.exp(fn.floor(clock.step / self.stepsize) * math.log(self.gamma))


class Exponential(BaseSchedule):
    """Multiply the rate by `gamma` every step."""

    type: Literal["exponential"] = "exponential"
    gamma: Shrink = 0.1

    def shape(self, clock: Clock) -> Operand:
        return fn.exp(clock.step * math.log(self.gamma))


class Cosine(BaseSchedule):
    """Half a cosine down to 0: over `steps` in all or, without them, over this run."""

    type: Literal["cosine"] = "cosine"
    steps: Count | None = None

    def shape(self, clock: Clock) -> Operand:
        done = fn.minimum(clock.step / self.steps, 1) if self.steps else clock.progress
        return 0.5 + 0.5 * fn.cos(math.pi * done)


class Cyclic(BaseSchedule):
    """Waves from 0 to 1 and back over this run, each twice as long as the one before."""

    type: Literal["cyclic"] = "cyclic"
    cycles: int = Field(4, ge=1, le=16)

    def shape(self, clock: Clock) -> Operand:
        waves = fn.log(1 + (2**self.cycles - 1) * clock.progress) / math.log(2)
        return 0.5 - 0.5 * fn.cos(2 * math.pi * waves)


if TYPE_CHECKING:
    Schedule = BaseSchedule
else:
    Schedule = any_of(BaseSchedule)
