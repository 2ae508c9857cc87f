"""Who may call what, and how much they may send. Plain ASGI, which costs almost nothing."""

from hmac import compare_digest
from ipaddress import ip_address
from urllib.parse import urlsplit

from pydantic import SecretStr
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.http.errors import problem_response
from app.problems import Problem
from app.settings import Settings

# These say nothing about the users' data.
OPEN_PATHS = frozenset({"/health", "/health/ready", "/docs", "/openapi.json"})
PREDICT_PATHS = frozenset({"/predict"})


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


class Gate:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self.app = app
        self.settings = settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        headers = Headers(scope=scope)
        try:
            if self.settings.api_key is None:
                _require_local_caller(headers)
            elif scope["path"] not in OPEN_PATHS:
                self._require_key(scope["path"], headers)
            self._check_size(int(headers.get("content-length", 0)))
        except Problem as problem:
            challenge = {"WWW-Authenticate": "Bearer"} if problem.status == 401 else None
            return await problem_response(problem, challenge)(scope, receive, send)
        return await self.app(scope, self._counting(receive), send)

    def _require_key(self, path: str, headers: Headers) -> None:
        scheme, _, key = headers.get("authorization", "").partition(" ")
        given = key.strip() if scheme.lower() == "bearer" else ""
        if _is_key(given, self.settings.api_key):
            return
        if not _is_key(given, self.settings.predict_key):
            detail = "Send a valid key in the header 'Authorization: Bearer KEY'."
            raise Problem("unauthorized", detail, status=401)
        if path not in PREDICT_PATHS:
            raise Problem("predict_only", "This key may only call /predict.", status=403)

    def _counting(self, receive: Receive) -> Receive:
        """A chunked body declares no length, so it is measured as it arrives."""
        received = 0

        async def receive_and_count() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            self._check_size(received)
            return message

        return receive_and_count

    def _check_size(self, size: int) -> None:
        if size > (limit := self.settings.max_body_bytes):
            detail = f"The body is over the limit of {limit:,} bytes (EPOCHAL_MAX_BODY_BYTES)."
            raise Problem("body_too_large", detail, status=413)


def _is_key(given: str, key: SecretStr | None) -> bool:
    return key is not None and compare_digest(given.encode(), key.get_secret_value().encode())


def _require_local_caller(headers: Headers) -> None:
    """Any web page can send requests to loopback, or point a name of its own there."""
    host = headers.get("host", "")
    if not is_loopback(_hostname(host)):
        detail = f"Without EPOCHAL_API_KEY the service answers as localhost only, not as {host!r}."
        raise Problem("foreign_host", detail, status=403)
    origin = headers.get("origin")
    if origin is not None and origin != f"http://{host}":
        detail = f"Without EPOCHAL_API_KEY the service refuses pages from {origin!r}."
        raise Problem("foreign_origin", detail, status=403)


def _hostname(host_header: str) -> str:
    try:
        return urlsplit(f"//{host_header}").hostname or ""
    except ValueError:
        return ""
