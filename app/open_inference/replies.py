"""From the body of an inference request to that of its reply."""

from typing import NamedTuple

from epochal.app.http.requests import JSON_LENGTH_HEADER
from epochal.app.ids import new_id
from epochal.app.open_inference import wire
from epochal.app.open_inference.columns import predict_tensors
from epochal.app.predict.served import Pace
from epochal.inference.answers import Answer

INFER_PATH = "/v2/models/{name}/infer"
INFER_VERSION_PATH = "/v2/models/{name}/versions/{version}/infer"


class Reply(NamedTuple):
    headers: dict[str, str]
    body: bytes
    answer: Answer


def reference(name: str, version: str | None) -> str:
    return name if version is None else f"{name}:{version}"


def reply(
    model_id: str, pace: Pace, body: bytes, json_length: int, name: str, version: str | None
) -> Reply:
    question, tensors = wire.read(body, json_length)
    answer = predict_tensors(pace.model, tensors, pace.limits, pace.most_effort)
    parameters = {"model_id": model_id}
    if answer.warnings:
        parameters["warnings"] = "\n".join(
            f"{notice.code}: {notice.detail}" for notice in answer.warnings
        )
    fields: dict[str, object] = {
        "id": new_id("request") if question.id is None else question.id,
        "model_name": name,
        **({} if version is None else {"model_version": version}),
        "parameters": parameters,
    }
    head, tails = wire.write(fields, answer.to_tensors(pace.model.file), question)
    headers = {"content-type": "application/json"}
    if tails:
        headers = {"content-type": "application/octet-stream", JSON_LENGTH_HEADER: str(len(head))}
    return Reply(headers, b"".join([head, *tails]), answer)
