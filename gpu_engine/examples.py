"""Rows of numbers, as the engine takes them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from gpu_engine.graph.values import Array


@dataclass(frozen=True)
class Examples:
    inputs: Mapping[str, Array]
    """[rows, ...] for each of the network's inputs. Sequences are padded with zeros."""

    targets: Array | None = None
    """Shaped like the output or, for cross_entropy, whole class numbers without its last axis."""

    lengths: Mapping[str, Array] = field(default_factory=dict)
    """For each input of varying length: each row's number of steps."""

    weights: Array | None = None
    """Each row's weight in the loss."""

    def __len__(self) -> int:
        return len(next(iter(self.inputs.values())))

    @property
    def has_labels(self) -> bool:
        return self.targets is not None and np.issubdtype(self.targets.dtype, np.integer)
