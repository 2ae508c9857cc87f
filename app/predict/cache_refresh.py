"""Keeps the model cache as fresh as what clients have been told."""

from contextlib import suppress
from http import HTTPStatus

from fastapi.concurrency import run_in_threadpool
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from epochal.app.database.connection import OUTAGES
from epochal.app.predict.cache import ModelCache

_TELL_OF_VERSIONS = ("/jobs", "/models", "/sweeps")


class CacheRefresh:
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
