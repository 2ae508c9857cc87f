"""A loaded model, ready to answer from compiled code."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from app.limits import Limits
from app.models.document import TrainedModel
from app.predict.answers import ROW_HINTS, Answer, answer_bound
from app.predict.rows import RowReader
from app.tables.columns import Array
from gpu_engine import Examples, NotAtOnce, Predictor, select_backend

# What the event loop may spend on one request. Each is roughly a millisecond's work.
_MOST_EFFORT = 40
_MOST_ENCODED_BYTES = 2**18
_MOST_OPERATIONS = 20_000_000


class Served:
    """`on_growth` is called whenever the model may have come to hold more memory."""

    def __init__(
        self,
        model_id: str,
        model: TrainedModel,
        file_bytes: int,
        limits: Limits,
        on_growth: Callable[[str], None],
    ) -> None:
        self.id = model_id
        self.model = replace(model, compiled=self._predict)
        self._file_bytes = file_bytes
        self._on_growth = on_growth
        self._predictor = Predictor(model.members, select_backend("cpu", threads=1))
        self._reader = RowReader(model.file.input_schema)
        at_once = partial(self._predictor.predict_at_once, most_operations=_MOST_OPERATIONS)
        self._hurried_model = replace(model, compiled=at_once)
        most_bytes = min(limits.max_unpacked_bytes, _MOST_ENCODED_BYTES)
        self._hurried_limits = limits.model_copy(update={"max_unpacked_bytes": most_bytes})

    @property
    def bytes_held(self) -> int:
        return self._file_bytes + self._predictor.bytes_held

    def answer_at_once(self, rows: list[Any]) -> Answer:
        """As `predict_rows`, but gives up early: with `NotAtOnce`, or at a tighter limit."""
        if not rows or self.model.file.forecaster:
            raise NotAtOnce
        columns = self._reader.read(rows, ROW_HINTS, self._hurried_limits, _MOST_EFFORT)
        return answer_bound(self._hurried_model, columns, [], self._hurried_limits)

    def _predict(self, examples: Examples) -> Array:
        try:
            return self._predictor.predict(examples)
        finally:
            self._on_growth(self.id)
