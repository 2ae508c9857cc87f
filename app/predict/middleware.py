"""The two things that prediction needs ahead of FastAPI, in plain ASGI."""

from contextlib import suppress
from http import HTTPStatus

from fastapi.concurrency import run_in_threadpool
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.database.connection import OUTAGES
from app.http.requests import parse_json
from app.json_limits import check_json
from app.limits import Limits
from app.predict.bodies import PredictRequest, to_json
from app.predict.cache import ModelCache
from app.problems import Problem
from gpu_engine import NotAtOnce

_MOST_BODY_BYTES = 2**15
_JSON = (b"content-type", b"application/json")
_TELL_OF_VERSIONS = ("/jobs", "/models", "/sweeps")


class Shortcut:
    """Answers a few rows for a loaded model on the event loop, with no routing and no thread.

    It only ever succeeds. All else, errors included, goes on to the route as if untouched.
    """

    def __init__(self, app: ASGIApp, models: ModelCache, limits: Limits) -> None:
        self.app = app
        self._models = models
        self._limits = limits

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("path") != "/predict" or not _is_small_json(scope):
            return await self.app(scope, receive, send)
        messages = [await receive()]
        body = messages[0].get("body", b"")
        while messages[-1].get("more_body"):
            messages.append(await receive())
            body += messages[-1].get("body", b"")
        try:
            check_json(body, self._limits)
            question = parse_json(PredictRequest, body)
            if (served := self._models.loaded(question.model)) is None:
                raise NotAtOnce
            reply = to_json(served, served.answer_at_once(question.inputs))
        except (NotAtOnce, Problem):
            pass
        else:
            scope["rows"] = len(question.inputs)
            headers = [_JSON, (b"content-length", b"%d" % len(reply))]
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            return await send({"type": "http.response.body", "body": reply})

        async def receive_again() -> Message:
            return messages.pop(0) if messages else await receive()

        return await self.app(scope, receive_again, send)


def _is_small_json(scope: Scope) -> bool:
    """As on the route, a body counts as JSON unless it is declared to be a file."""
    if scope["method"] != "POST" or scope["query_string"]:
        return False
    is_small = False
    for name, value in scope["headers"]:
        if name == b"content-length":
            is_small = int(value) <= _MOST_BODY_BYTES
        elif name in (b"accept", b"content-type"):
            media = value.lower()
            if media.find(b"text/csv") >= 0 or media.find(b"multipart/") >= 0:
                return False
    return is_small


class FreshNames:
    """Refreshes the cache before any answer that may tell of a switch, a job's success included.

    So whatever a client has been told by this process holds for its next prediction.
    """

    def __init__(self, app: ASGIApp, models: ModelCache) -> None:
        self.app = app
        self._models = models

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not scope.get("path", "").startswith(_TELL_OF_VERSIONS):
            return await self.app(scope, receive, send)

        async def refresh_and_send(message: Message) -> None:
            is_event = message.get("more_body", False)
            if is_event or message.get("status", HTTPStatus.BAD_REQUEST) < HTTPStatus.BAD_REQUEST:
                with suppress(*OUTAGES):
                    await run_in_threadpool(self._models.refresh)
            await send(message)

        return await self.app(scope, receive, refresh_and_send)
