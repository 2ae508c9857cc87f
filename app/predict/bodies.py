"""What /predict takes and gives as JSON, and gives as Arrow."""

import io
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

import orjson
from pydantic import BaseModel, Field

from epochal.app.predict.served import Served
from epochal.inference.answers import Answer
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


def to_json(served: Served, answer: Answer) -> bytes:
    # Not built through `Predictions`, which would check a large answer value by value.
    warnings = [warning.model_dump() for warning in answer.warnings]
    return orjson.dumps({"model_id": served.id, **answer.to_lists(), "warnings": warnings})


def to_json_in_parts(served: Served, answer: Answer, row_counts: list[int]) -> Iterator[bytes]:
    """A body for each run of rows of an answer that has no warnings."""
    lists, start = answer.to_lists().items(), 0
    for stop in accumulate(row_counts):
        part = {name: entries[start:stop] for name, entries in lists}
        yield orjson.dumps({"model_id": served.id, **part, "warnings": ()})
        start = stop


def to_arrow(served: Served, answer: Answer) -> bytes:
    """An IPC stream, with `model_id` added to the schema's metadata."""
    import pyarrow as pa  # slow to import, and most services are never asked for it

    table = answer.to_arrow()
    table = table.replace_schema_metadata(table.schema.metadata | {"model_id": served.id})
    sink = io.BytesIO()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue()
