"""The options of a training run."""

from pydantic import Field

from gpu_engine.definition.base import Count, Definition, NonNegative, Positive
from gpu_engine.definition.optimizers import Adam, Optimizer
from gpu_engine.definition.schedules import Fixed, Schedule


class Training(Definition):
    optimizer: Optimizer = Adam()
    schedule: Schedule = Fixed()
    epochs: Count = 100
    batch_size: Count = 32
    shuffle: bool = True
    seed: int = Field(0, ge=0, lt=2**32)
    weight_decay: NonNegative | None = Field(
        None, description="On every parameter. Default: none, or with adamw its own"
    )
    l1: NonNegative = Field(0, description="Penalty l1 * sum(|w|), on weights only")
    l2: NonNegative = Field(0, description="Penalty l2 / 2 * sum(w * w), on weights only")
    clip_norm: Positive | None = Field(None, description="Limit on the norm of all gradients")
    patience: Count | None = Field(
        None, description="Stop after this many epochs without a better loss"
    )
    error_threshold: NonNegative | None = Field(
        None, description="Stop once an epoch's training loss is at most this"
    )
    timeout_s: Positive | None = Field(
        None, description="Stop after the epoch during which this time runs out"
    )
