"""From the body of an inference request to that of its reply."""

from typing import NamedTuple

import numpy as np

from epochal.app.http.requests import JSON_LENGTH_HEADER
from epochal.app.ids import new_id
from epochal.app.open_inference import wire
from epochal.app.open_inference.columns import predict_tensors
from epochal.app.predict.served import Pace, Served
from epochal.inference.answers import Answer

INFER_PATH = "/v2/models/{name}/infer"
INFER_VERSION_PATH = "/v2/models/{name}/versions/{version}/infer"


_JSON = (b"content-type", b"application/json")
_BYTES = (b"content-type", b"application/octet-stream")


class Question:
    def __init__(self, body: bytes, json_length: int, name: str, version: str | None) -> None:
        self.name, self.version = name, version
        self.request, self.tensors = wire.read(body, json_length)
        counts, form = set(), []
        for column, tensor in self.tensors.items():
            counts.add(len(tensor))
            form.append((column, tensor.dtype, tensor.shape[1:]))
        self.rows = counts.pop() if len(counts) == 1 else 0  # 0 if the tensors do not agree
        self.form = tuple(form)  # the tensors of questions of one form can be joined


class Reply(NamedTuple):
    headers: list[tuple[bytes, bytes]]
    body: bytes
    rows: int


def reference(name: str, version: str | None) -> str:
    return name if version is None else f"{name}:{version}"


def answer(pace: Pace, questions: list[Question]) -> Answer:
    """For the rows of all the questions, which are of one form."""
    tensors = questions[0].tensors
    if len(questions) > 1:
        tensors = {
            name: np.concatenate([each.tensors[name] for each in questions]) for name in tensors
        }
    return predict_tensors(pace.model, tensors, pace.limits, pace.most_effort)


def write(served: Served, questions: list[Question], answer: Answer) -> list[Reply]:
    parameters = {"model_id": served.id}
    if answer.warnings:
        parameters["warnings"] = "\n".join(
            f"{notice.code}: {notice.detail}" for notice in answer.warnings
        )
    outputs, replies, start = wire.by_name(answer.to_tensors(served.model.file)), [], 0
    for question in questions:
        request = question.request
        fields: dict[str, object] = {
            "id": new_id("request") if request.id is None else request.id,
            "model_name": question.name,
        }
        if question.version is not None:
            fields["model_version"] = question.version
        fields["parameters"] = parameters
        rows = len(answer) if len(questions) == 1 else question.rows
        head, tails = wire.write(fields, outputs, slice(start, start := start + rows), request)
        headers = [_BYTES, (JSON_LENGTH_HEADER.encode(), b"%d" % len(head))] if tails else [_JSON]
        replies.append(Reply(headers, b"".join([head, *tails]), rows))
    return replies
