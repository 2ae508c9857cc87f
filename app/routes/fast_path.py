"""Answers a few rows for a loaded model on the event loop: no FastAPI, no SQL and no thread."""

import logging
import re
from functools import lru_cache

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from epochal.app.http.requests import json_length, parse_json
from epochal.app.metrics.requests import FAST_PATH_FAULTS
from epochal.app.open_inference import replies
from epochal.app.predict.bodies import PredictRequest, answer_rows, to_json_for_each
from epochal.app.predict.cache import ModelCache
from epochal.app.predict.micro_batching import MicroBatcher
from epochal.app.predict.served import Served
from epochal.json_limits import check_json
from epochal.limits import Limits
from epochal.problems import Problem
from gpu_engine import WouldBlock

log = logging.getLogger(__name__)

_MOST_BODY_BYTES = 2**15
_PLAIN_FIELDS = 2  # `model` and `inputs`; any option is left to the route
_JSON = (b"content-type", b"application/json")
_OTHER_MEDIA = re.compile(rb"text/csv|multipart/|\.arrow\.", re.IGNORECASE)
_INFER = re.compile(r"/v2/models/([^/]+)(?:/versions/([^/]+))?/infer")

Headers = list[tuple[bytes, bytes]]


class FastPath:
    """It only ever succeeds. All else, errors included, goes on to the route as if untouched."""

    def __init__(self, app: ASGIApp, models: ModelCache, limits: Limits) -> None:
        self.app = app
        self._models = models
        self._limits = limits
        self._rows = MicroBatcher(answer_rows, to_json_for_each)
        self._tensors = MicroBatcher[replies.Question, replies.Reply](
            lambda served, questions: replies.answer(served.hurried, questions), replies.write
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope.get("path", "")
        infer = None if path == "/predict" else _INFER.fullmatch(path)
        if not (infer or path == "/predict") or not _is_small_json(scope):
            return await self.app(scope, receive, send)
        messages = [await receive()]
        body = messages[0].get("body", b"")
        while messages[-1].get("more_body"):
            messages.append(await receive())
            body += messages[-1].get("body", b"")
        try:
            if infer:
                headers, reply = await self._infer(scope, body, infer[1], infer[2])
            else:
                headers, reply = await self._predict(scope, body)
        except Exception as error:  # the route runs the request again, and reports any error
            if not isinstance(error, Problem | WouldBlock):
                FAST_PATH_FAULTS.inc()
                log.exception("the fast path failed, so the route answers")

            async def receive_again() -> Message:
                return messages.pop(0) if messages else await receive()

        else:
            headers.append((b"content-length", b"%d" % len(reply)))
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            return await send({"type": "http.response.body", "body": reply})
        return await self.app(scope, receive_again, send)

    async def _predict(self, scope: Scope, body: bytes) -> tuple[Headers, bytes]:
        check_json(body, self._limits)
        question = parse_json(PredictRequest, body)
        if (rows := question.inputs) is None or len(question.model_fields_set) > _PLAIN_FIELDS:
            raise WouldBlock
        reply = await self._rows.reply(self._loaded(question.model), rows, len(rows))
        scope["rows"], scope["template"] = len(rows), "/predict"
        return [_JSON], reply

    async def _infer(
        self, scope: Scope, body: bytes, name: str, version: str | None
    ) -> tuple[Headers, bytes]:
        length = json_length(scope, body)
        check_json(body[:length], self._limits)
        served = self._loaded(replies.reference(name, version))
        question = replies.Question(body, length, name, version)
        # The steps of an answer would be padded to those of the longest in its batch.
        rows = 0 if served.model.file.per_step else question.rows
        reply = await self._tensors.reply(served, question, rows, question.form)
        scope["rows"] = reply.rows
        scope["template"] = replies.INFER_PATH if version is None else replies.INFER_VERSION_PATH
        return reply.headers, reply.body

    def _loaded(self, reference: str) -> Served:
        if (served := self._models.loaded(reference)) is None:
            raise WouldBlock
        return served


def _is_small_json(scope: Scope) -> bool:
    """As on the route, a body counts as JSON unless it, or the answer, is to be a file."""
    if scope["method"] != "POST" or scope["query_string"]:
        return False
    is_small = False
    for name, value in scope["headers"]:
        if name == b"content-length":
            is_small = int(value) <= _MOST_BODY_BYTES
        elif name in (b"accept", b"content-type") and _names_other_media(value):
            return False
    return is_small


@lru_cache(maxsize=16)
def _names_other_media(header: bytes) -> bool:
    return _OTHER_MEDIA.search(header) is not None
