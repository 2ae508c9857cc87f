"""Counts and times every request. Plain ASGI, since every prediction passes here."""

from collections.abc import Awaitable
from functools import cache
from http import HTTPMethod
from time import perf_counter

from prometheus_client import Counter, Histogram
from starlette.types import ASGIApp, Message, Receive, Scope, Send

REQUEST_SECONDS = Histogram(
    "epochal_request_seconds",
    "Requests, by the time until their answer began",
    ["method", "route", "status"],
    buckets=(0.0001, 0.00025, 0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10, 60),
)
PREDICTED_ROWS = Counter("epochal_predicted_rows", "Rows that were answered")

FAST_PATH_FAULTS = Counter(
    "epochal_fast_path_faults", "Predictions that the fast path failed on, and left to the route"
)

OTHER = "other"
METHODS = frozenset(method.value for method in HTTPMethod)


class Meter:
    """A prediction leaves its `rows` in the scope and, if it met no router, its `template`."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = perf_counter()

        def send_and_measure(message: Message) -> Awaitable[None]:
            if message["type"] == "http.response.start":
                _record(scope, message["status"], perf_counter() - started)
            return send(message)

        await self.app(scope, receive, send_and_measure)


def _record(scope: Scope, status: int, seconds: float) -> None:
    # Callers choose the path and the method, so only those that we know become labels.
    route = scope.get("template") or (scope["route"].path if "route" in scope else OTHER)
    method = scope["method"]
    _series(method if method in METHODS else OTHER, route, status).observe(seconds)
    if "rows" in scope:
        PREDICTED_ROWS.inc(scope["rows"])


@cache
def _series(method: str, route: str, status: int) -> Histogram:
    return REQUEST_SECONDS.labels(method, route, status)
