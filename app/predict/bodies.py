"""What /predict takes and gives as JSON."""

from collections.abc import Iterator
from itertools import accumulate
from typing import Any

import orjson
from pydantic import BaseModel, Field

from epochal.app.predict.served import Served
from epochal.inference.answers import Answer
from epochal.kinds.forecast.answers import Forecast
from epochal.problems import Notice


class PredictRequest(BaseModel, extra="forbid"):
    model: str = Field(description="An id, a name (its serving version) or `name:version`")
    inputs: list[Any] = Field(
        description="Rows: objects of columns, or bare values for a model with one feature column"
    )


class Predictions(BaseModel):
    model_id: str
    predictions: list[Any] = Field(description="Labels, or numbers in the target's units")
    probabilities: list[Any] = Field([], description="For classification only: {class: p}")
    likely: list[str | int] = Field(
        [], description="For a brain.js model with several outputs: the largest one's key or place"
    )
    warnings: list[Notice]


def to_json(served: Served, answer: Answer | Forecast) -> bytes:
    # Not built through `Predictions`, which would check a large answer value by value.
    warnings = [warning.model_dump() for warning in answer.warnings]
    return orjson.dumps({"model_id": served.id, **_lists(served, answer), "warnings": warnings})


def to_json_in_parts(served: Served, answer: Answer, row_counts: list[int]) -> Iterator[bytes]:
    """A body for each run of rows of an answer that has no warnings."""
    lists, start = _lists(served, answer).items(), 0
    for stop in accumulate(row_counts):
        own = {name: entries[start:stop] for name, entries in lists}
        yield orjson.dumps({"model_id": served.id, **own, "warnings": ()})
        start = stop


def _lists(served: Served, answer: Answer | Forecast) -> dict[str, list[Any]]:
    lists = {"predictions": answer.predictions}
    if (probabilities := answer.probabilities) is not None:
        lists["probabilities"] = probabilities
    if served.model.file.brainjs and (likely := answer.likely) is not None:
        lists["likely"] = likely
    return lists
