"""What /predict takes and gives as JSON."""

from typing import Any

import orjson
from pydantic import BaseModel, Field

from app.forecasts.answers import Forecast
from app.predict.answers import Answer
from app.predict.served import Served
from app.problems import Notice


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
    body: dict[str, object] = {"model_id": served.id, "predictions": answer.predictions}
    if (probabilities := answer.probabilities) is not None:
        body["probabilities"] = probabilities
    if served.model.file.brainjs and (likely := answer.likely) is not None:
        body["likely"] = likely
    body["warnings"] = [warning.model_dump() for warning in answer.warnings]
    return orjson.dumps(body)
