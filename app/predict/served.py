"""A loaded model, ready to answer from compiled code."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from epochal.inference.answers import Answer
from epochal.inference.rows import RowReader
from epochal.kinds import kind_of_model
from epochal.limits import Limits
from epochal.memory import reserve
from epochal.model.document import TrainedModel
from epochal.pipeline import ROW_HINTS
from epochal.problems import Notice
from epochal.tables.columns import Array
from gpu_engine import Examples, Predictor, WouldBlock, select_backend

# What the event loop may spend on one request. Each is roughly a millisecond's work.
_MOST_EFFORT = 40
_MOST_ENCODED_BYTES = 2**18
_MOST_OPERATIONS = 20_000_000


class Pace(NamedTuple):
    """How much a request may cost before it is given up, with `WouldBlock` or at a limit."""

    model: TrainedModel
    limits: Limits
    most_effort: float


class Served:
    """`on_growth` is called whenever the model may have come to hold more memory.

    Pass each answer that is given to `count`, once nothing can make its request start again.
    """

    def __init__(
        self,
        model_id: str,
        model: TrainedModel,
        file_bytes: int,
        limits: Limits,
        on_growth: Callable[[str], None],
        count: Callable[[Answer], None] = lambda answer: None,
    ) -> None:
        self.id = model_id
        self.count = count
        self._file_bytes = file_bytes
        self._predictor = Predictor(model.members, select_backend("cpu", threads=1))
        # Not a method: the reference cycle would keep a forgotten model's memory.
        predict = partial(_predict, self._predictor, partial(on_growth, model_id))
        self.model = replace(model, compiled=predict)
        self._kind = kind_of_model(model.file)
        self.answers_each_row = self._kind.answers_each_row
        self._reader = RowReader(model.file.input_schema)
        at_once = partial(self._predictor.predict_nowait, most_operations=_MOST_OPERATIONS)
        most_bytes = min(limits.max_unpacked_bytes, _MOST_ENCODED_BYTES)
        tight = limits.model_copy(update={"max_unpacked_bytes": most_bytes})
        self.hurried = Pace(replace(model, compiled=at_once), tight, _MOST_EFFORT)
        self.patient = Pace(self.model, limits, math.inf)

    @property
    def bytes_held(self) -> int:
        return self._file_bytes + self._predictor.bytes_held

    def answer_nowait(self, rows: list[Any]) -> Answer:
        """As `predict_rows`, at the hurried pace."""
        model, limits, most_effort = self.hurried
        if not rows or not self.answers_each_row:
            raise WouldBlock
        warnings: list[Notice] = []
        columns = self._reader.read(rows, ROW_HINTS, limits, warnings, most_effort)
        return self._kind.answer(model, columns, warnings, limits)


def _predict(predictor: Predictor, on_growth: Callable[[], None], examples: Examples) -> Array:
    reserve(predictor.bytes_to_come(examples), "Running the model")
    try:
        return predictor.predict(examples)
    finally:
        on_growth()
