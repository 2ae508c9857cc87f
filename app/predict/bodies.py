"""What /predict takes and gives as JSON, and gives as Arrow."""

import shutil
from contextlib import ExitStack
from itertools import accumulate
from tempfile import TemporaryFile
from typing import IO, Any

import orjson
from pydantic import BaseModel, Field

from epochal.app.predict.served import Served
from epochal.inference.answers import Answer
from epochal.inference.extras import Extras
from epochal.inference.placing import Placing
from epochal.memory import stop_if_abandoned
from epochal.problems import Cause, Notice


class _Question(BaseModel):
    model: str = Field(description="An id, a name (its serving version) or `name:version`")
    inputs: list[Any] | None = Field(
        None,
        description="Rows: objects of columns, or bare values for a model with one feature column. "
        "A forecast needs none",
    )
    dataset: str | None = Field(None, description="A stored dataset's id, in place of `inputs`")


# The last base's fields come first, where generated clients take them by position.
class PredictRequest(Extras, Placing, _Question):
    pass


class Predictions(BaseModel):
    model_id: str
    predictions: list[Any] = Field(description="Labels, or numbers in the target's units")
    probabilities: list[Any] = Field([], description="For classification only: {class: p}")
    intervals: list[Any] = Field([], description="With `interval`: [lower, upper] for each row")
    reasons: list[Any] = Field([], description="With `explain`: {baseline, contributions}")
    embeddings: list[Any] = Field([], description="With `layer`: its output for each row")
    likely: list[str | int] = Field(
        [], description="For a brain.js model with several outputs: the largest one's key or place"
    )
    rows: list[int] = Field([], description="For a file or dataset: each answer's row in the file")
    kept: list[dict[str, Any]] = Field([], description="Beside `rows`: the columns of `keep`")
    errors: list[Cause | None] = Field([], description="With `on_error`: why a row has no answer")
    warnings: list[Notice]


def to_json(served: Served, answer: Answer) -> bytes:
    # Not built through `Predictions`, which would check a large answer value by value.
    warnings = [warning.model_dump() for warning in answer.warnings]
    return orjson.dumps({"model_id": served.id, **answer.to_lists(), "warnings": warnings})


def write_json(served: Served, answer: Answer, body: IO[bytes]) -> None:
    """As `to_json`, in parts: as Python's objects, an answer takes many times its room."""
    if len(parts := answer.parts()) == 1:
        body.write(to_json(served, answer))
        return
    with ExitStack() as files:
        lists: dict[str, IO[bytes]] = {}
        for part in parts:
            stop_if_abandoned()
            for name, entries in part.to_lists().items():
                if name in lists:
                    lists[name].write(b",")
                else:
                    lists[name] = files.enter_context(TemporaryFile())
                lists[name].write(orjson.dumps(entries)[1:-1])
        body.write(b'{"model_id":%b' % orjson.dumps(served.id))
        for name, written in lists.items():
            body.write(b",%b:[" % orjson.dumps(name))
            written.seek(0)
            shutil.copyfileobj(written, body)
            body.write(b"]")
    body.write(b',"warnings":%b}' % orjson.dumps([each.model_dump() for each in answer.warnings]))


def answer_rows(served: Served, questions: list[list[Any]]) -> Answer:
    return served.answer_nowait([row for rows in questions for row in rows])


def to_json_for_each(served: Served, questions: list[list[Any]], answer: Answer) -> list[bytes]:
    """A body for each question's rows."""
    lists, start, bodies = answer.to_lists().items(), 0, []
    warnings = [warning.model_dump() for warning in answer.warnings]
    for stop in accumulate(map(len, questions)):
        body: dict[str, object] = {"model_id": served.id}
        for name, entries in lists:
            body[name] = entries[start:stop]
        body["warnings"] = warnings
        bodies.append(orjson.dumps(body))
        start = stop
    return bodies


def write_arrow(served: Served, answer: Answer, body: IO[bytes]) -> None:
    """An IPC stream, with `model_id` added to the schema's metadata."""
    import pyarrow as pa  # slow to import, and most services are never asked for it

    table = answer.to_arrow()
    table = table.replace_schema_metadata(table.schema.metadata | {"model_id": served.id})
    with pa.ipc.new_stream(body, table.schema) as writer:
        writer.write_table(table)
