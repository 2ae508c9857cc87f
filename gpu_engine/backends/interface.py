"""What the trainer asks of a back end."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np
from numpy.typing import DTypeLike

from gpu_engine.graph.values import Array, Program


class Runner(Protocol):
    """A program together with the data that it reads."""

    outputs: dict[str, Array]
    """Host arrays with one row for each row of the data, in the order that `run` was given."""

    def run(self, order: Array, start: int, stop: int, step: int) -> None:
        """Visit the rows `order[start:stop]` in batches, counting steps on from `step`."""


class Machine(Protocol):
    """Programs made ready to run, and the state that they share."""

    def bind(self, program: str, data: Mapping[str, Array]) -> Runner:
        """On the host, contiguous float32 arrays are read in place, so they can be refilled."""

    def read_state(self) -> dict[str, Array]:
        """A copy of every named tensor, on the host."""


class Backend(Protocol):
    @property
    def name(self) -> str: ...

    def load(
        self, programs: Mapping[str, Program], state: Mapping[str, Array], seed: int
    ) -> Machine: ...


def row_count(data: Mapping[str, Array]) -> int:
    return len(next(iter(data.values())))


def empty_outputs(program: Program, rows: int, dtype: DTypeLike = np.float32) -> dict[str, Array]:
    """Room for a runner's `outputs`."""
    return {
        name: np.empty((rows, *value.shape[1:]), dtype) for name, value in program.outputs.items()
    }
