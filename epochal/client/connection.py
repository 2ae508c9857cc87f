"""Calls to the service. Whatever goes wrong with one leaves as a `Problem`."""

import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote

import httpx

from epochal.interface import Json
from epochal.problems import Cause, Problem

log = logging.getLogger(__name__)

DEFAULT_URL = "http://127.0.0.1:8000"
CONNECT_SECONDS = 10
OUTAGE_SECONDS = 300
RETRY_SECONDS = 0.5
LARGEST_PAGE = 1000


class Refusal(Problem):
    """An error that the service sent. `body` is the whole of it."""

    body: Json | None = None


class ServiceUnavailable(Refusal):
    """No service answers, or its database is down."""


class InvalidArgument(Problem):
    """A mistake that is found before anything is sent."""


class Connection:
    def __init__(self, url: str | None, api_key: str | None) -> None:
        self._http = httpx.Client(
            base_url=_parse_url(url or default_url()),
            headers=_authorization(api_key),
            # A large file can take the service any time to read.
            timeout=httpx.Timeout(None, connect=CONNECT_SECONDS),
            # No proxy can reach this machine's own service, so none is shown its data.
            mounts={f"all://{host}": None for host in ("127.0.0.1", "localhost", "[::1]")},
        )
        self._has_answered = False
        self.address = str(self._http.base_url.copy_with(userinfo=b"")).rstrip("/")

    def close(self) -> None:
        self._http.close()

    @contextmanager
    def stream(
        self, method: str, path: str, query: Json | None = None, **request: Any
    ) -> Iterator[httpx.Response]:
        given = {name: value for name, value in (query or {}).items() if value is not None}
        try:
            with self._http.stream(method, path, params=given, **request) as response:
                if not response.is_success:
                    response.read()
                    raise self._refusal(response)
                self._has_answered = True
                yield response
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise _unavailable(
                f"No service answers at {self.address} ({error}). Start one with "
                "`epochal serve`, or name another with `url` or EPOCHAL_URL."
            ) from None
        except httpx.TransportError as error:
            raise _unavailable(f"The connection to {self.address} broke off: {error}") from None

    def call(self, method: str, path: str, query: Json | None = None, **request: Any) -> Json:
        """Any call of the API that answers with JSON. `request` is passed on to httpx."""
        with self.stream(method, path, query, **request) as response:
            if not response.read():
                return {}
            if response.headers.get("content-type") != "application/json":
                raise self._refusal(response)
            answer: Json = response.json()
            return answer

    def newest(self, path: str, limit: int, **query: object) -> Json:
        """A list's first `limit` items, however many pages they fill."""
        items: list[Json] = []
        after = None
        while True:
            size = min(limit - len(items), LARGEST_PAGE)
            page = self.call("GET", path, {**query, "limit": size, "after": after})
            items += page["items"]
            after = page["next"]
            if after is None or len(items) == limit:
                return {"items": items, "next": after}

    def retry_on_outage(self, call: Callable[[], Json]) -> Json:
        """Repeat a call that is safe to repeat, for as long as a restart may take."""
        deadline = None
        while True:
            try:
                return call()
            except ServiceUnavailable:
                if not self._has_answered:  # then the address is more likely to be wrong
                    raise
                if deadline is None:
                    deadline = time.monotonic() + OUTAGE_SECONDS
                    self._report_outage(
                        f"The service is away. Waiting up to {OUTAGE_SECONDS} s for it."
                    )
                if time.monotonic() > deadline:
                    raise
            time.sleep(RETRY_SECONDS)

    def _report_outage(self, message: str) -> None:
        log.warning(message)

    def _refusal(self, response: httpx.Response) -> Refusal:
        if response.headers.get("content-type") != "application/problem+json":
            return _unavailable(
                f"{self.address} answered {response.status_code} {response.reason_phrase}, and "
                "not as Epochal does. Check `url` or EPOCHAL_URL."
            )
        body = response.json()
        is_down = response.status_code == httpx.codes.SERVICE_UNAVAILABLE
        refusal = (ServiceUnavailable if is_down else Refusal)(**dict(Cause.model_validate(body)))
        refusal.body = body
        if refusal.code == "unauthorized":
            refusal.detail = f"The service at {self.address} needs its key in EPOCHAL_API_KEY."
            if "authorization" in response.request.headers:
                refusal.detail = f"The service at {self.address} does not accept this API key."
        return refusal


def default_url() -> str:
    return os.getenv("EPOCHAL_URL") or DEFAULT_URL


def path_of(*segments: str) -> str:
    """A URL's path, in which a name can never be taken for more than one segment."""
    if unfit := [each for each in segments if each in ("", ".", "..") or "/" in each]:
        raise InvalidArgument("invalid_request", f"{unfit[0]!r} is neither an id nor a name.")
    return "".join(f"/{quote(segment, safe='')}" for segment in segments)


def _unavailable(detail: str) -> ServiceUnavailable:
    return ServiceUnavailable("service_unavailable", detail)


def _parse_url(text: str) -> httpx.URL:
    expected = f"`url` or EPOCHAL_URL must be an address such as {DEFAULT_URL}."
    try:
        url = httpx.URL(text)
    except httpx.InvalidURL:
        raise InvalidArgument("invalid_request", expected) from None
    if url.scheme not in ("http", "https") or not url.host or (url.port or 0) > 65535:
        raise InvalidArgument("invalid_request", expected)
    return url


def _authorization(api_key: str | None) -> dict[str, str]:
    key = (
        api_key or os.getenv("EPOCHAL_API_KEY") or os.getenv("EPOCHAL_PREDICT_KEY") or ""
    ).strip()
    if not (key.isascii() and key.isprintable()):
        raise InvalidArgument(
            "invalid_request", "The API key has a character that no key can have."
        )
    return {"Authorization": f"Bearer {key}"} if key else {}
