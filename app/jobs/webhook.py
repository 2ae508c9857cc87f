"""Sends the outbox to the operator's address, signed as https://www.standardwebhooks.com has it."""

import asyncio
import logging
from contextlib import AbstractContextManager
from datetime import UTC, datetime
from functools import partial

import httpx
from pydantic import SecretStr
from standardwebhooks import Webhook

from epochal.app.background import StopFlag, repeating
from epochal.app.database.connection import Database
from epochal.app.jobs import outbox
from epochal.app.jobs.outbox import Message
from epochal.app.settings import Settings

log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 15
PERIOD_SECONDS, DISCARD_PERIOD_SECONDS = 0.5, 10
MESSAGES_AT_ONCE = 16
_STOP_POLL_SECONDS = 0.1


def announcing(
    database: Database, settings: Settings, stopping: StopFlag
) -> AbstractContextManager[None]:
    if settings.webhook_url is None or settings.webhook_secret is None:
        discard = partial(outbox.discard_unwanted, database)
        return repeating("empty the outbox", discard, DISCARD_PERIOD_SECONDS)
    sender = Sender(database, settings.webhook_url, settings.webhook_secret, stopping)
    return repeating("announce jobs", sender.send_due, PERIOD_SECONDS)


class Sender:
    def __init__(
        self,
        database: Database,
        url: SecretStr,
        secret: SecretStr,
        stopping: StopFlag,
        timeout_seconds: float = TIMEOUT_SECONDS,
    ) -> None:
        self._database = database
        self._url = url.get_secret_value()
        self._signer = Webhook(secret.get_secret_value())
        self._stopping = stopping
        self._timeout_seconds = timeout_seconds
        self._tls = httpx.create_ssl_context()

    def send_due(self) -> None:
        if messages := outbox.claim(self._database, MESSAGES_AT_ONCE, self._timeout_seconds + 5):
            asyncio.run(self._send_all(messages))

    async def _send_all(self, messages: list[Message]) -> None:
        # Straight to the address: no proxy from the environment, and no redirect.
        async with httpx.AsyncClient(verify=self._tls, trust_env=False, timeout=None) as client:
            await asyncio.gather(*(self._deliver(client, message) for message in messages))

    async def _deliver(self, client: httpx.AsyncClient, message: Message) -> None:
        failure = await self._attempt(client, message)
        if failure:
            text = "%s: attempt %d at the webhook failed, and will be repeated: %s"
            log.warning(text, message.id, message.attempts, failure)
        with self._database.write(durable=False) as connection:
            (outbox.retry_later if failure else outbox.remove)(connection, message)

    async def _attempt(self, client: httpx.AsyncClient, message: Message) -> str | None:
        """What went wrong, if anything. It never holds the address, which may hold a token."""
        try:
            # One deadline for it all: httpx's own timeouts start again with each byte.
            async with asyncio.timeout(self._timeout_seconds):
                posting = asyncio.create_task(self._post(client, message))
                while not (posting.done() or self._stopping.is_set):
                    await asyncio.wait([posting], timeout=_STOP_POLL_SECONDS)
            if not posting.done():
                return "the service is stopping"
            status = posting.result()
        except TimeoutError:
            return f"no answer within {self._timeout_seconds:g} s"
        except httpx.HTTPError as error:
            return type(error).__name__
        finally:
            posting.cancel()
        return None if httpx.codes.is_success(status) else f"status {status}"

    async def _post(self, client: httpx.AsyncClient, message: Message) -> int:
        now = datetime.now(UTC)
        headers = {
            "content-type": "application/json",
            "webhook-id": message.id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": self._signer.sign(message.id, now, message.body),
        }
        # As a stream, so that the answer's body is never read, however large.
        async with client.stream("POST", self._url, content=message.body, headers=headers) as reply:
            return reply.status_code
