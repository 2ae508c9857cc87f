"""A job's `threshold`: a probability, or the aim that decides one."""

from typing import Annotated, Self

from pydantic import Field, Strict, model_validator

from gpu_engine import Definition
from gpu_engine.definition.base import OMIT_IF_NONE

_Share = Annotated[float, Strict(), Field(gt=0, le=1)]
_Price = Annotated[float, Strict(), Field(gt=0, le=1e15)]


class Costs(Definition):
    false_positive: _Price
    false_negative: _Price


class ThresholdAim(Definition):
    recall: Annotated[_Share | None, OMIT_IF_NONE] = Field(
        None, description="The share of positive rows to find."
    )
    precision: Annotated[_Share | None, OMIT_IF_NONE] = Field(
        None, description="The share of positive answers that are to be right."
    )
    cost: Annotated[Costs | None, OMIT_IF_NONE] = Field(None, description="Of each mistake.")

    @model_validator(mode="after")
    def _is_one_aim(self) -> Self:
        if sum(aim is not None for aim in (self.recall, self.precision, self.cost)) != 1:
            raise ValueError("Give exactly one of `recall`, `precision` and `cost`")
        return self


Threshold = Annotated[float, Strict(), Field(gt=0, lt=1)] | ThresholdAim
