"""Who may call what, and how much they may send.

Every prediction passes here, so this is plain ASGI that reads the headers once, as bytes.
"""

import re
from functools import lru_cache
from hmac import compare_digest
from ipaddress import ip_address
from urllib.parse import urlsplit

from pydantic import SecretStr
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from epochal.app.http.errors import problem_response
from epochal.app.settings import Settings
from epochal.problems import Problem

# These say nothing about the users' data.
OPEN_PATHS = frozenset(
    {
        "/",
        "/docs",
        "/openapi.json",
        "/health",
        "/health/ready",
        "/v2/health/live",
        "/v2/health/ready",
    }
)
STATIC_FILES = "/static/"
# /predict, and what a client of the Open Inference Protocol calls in order to infer.
PREDICT_PATH = re.compile(r"/predict|/v2/?|/v2/models/[^/]+(/versions/[^/]+)?(/ready|/infer)?")
_PREDICT_ONLY = "predict_only"


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


def takes_a_file(scope: Scope) -> bool:
    """Every other body is JSON, which takes many times its size once parsed."""
    path = scope["path"]
    return path in ("/datasets", "/models") or (path == "/predict" and bool(scope["query_string"]))


def require_api_key(scope: Scope, field: str) -> None:
    """For a field of a prediction that reads what the service has stored."""
    if scope.get(_PREDICT_ONLY):
        detail = f"This key may only predict for rows that it sends. `{field}` needs the API key."
        raise Problem("predict_only", detail, field=field)


class Gate:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self.app = app
        self._api_key = _as_bytes(settings.api_key)
        self._predict_key = _as_bytes(settings.predict_key)
        self._max_body_bytes = settings.max_body_bytes
        self._max_json_bytes = settings.max_json_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        headers = dict(scope["headers"])
        try:
            if self._api_key is None:
                _require_local_caller(headers.get(b"host", b""), headers.get(b"origin"))
            else:
                self._require_key(scope, headers.get(b"authorization", b""))
            self._check_size(scope, int(headers.get(b"content-length", 0)))
        except Problem as problem:
            return await problem_response(problem, scope)(scope, receive, send)
        if b"transfer-encoding" in headers:
            receive = self._counting(scope, receive)
        return await self.app(scope, receive, send)

    def _require_key(self, scope: Scope, authorization: bytes) -> None:
        path = scope["path"]
        scheme, _, key = authorization.partition(b" ")
        given = key.strip() if scheme.lower() == b"bearer" else b""
        if _is_key(given, self._api_key) or path in OPEN_PATHS or path.startswith(STATIC_FILES):
            return
        if not _is_key(given, self._predict_key):
            detail = "Send a valid key in the header 'Authorization: Bearer KEY'."
            raise Problem("unauthorized", detail)
        if not PREDICT_PATH.fullmatch(path):
            detail = "This key may only predict, at /predict or under /v2."
            raise Problem("predict_only", detail)
        scope[_PREDICT_ONLY] = True

    def _counting(self, scope: Scope, receive: Receive) -> Receive:
        """A chunked body declares no length, so it is measured as it arrives."""
        received = 0

        async def receive_and_count() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            self._check_size(scope, received)
            return message

        return receive_and_count

    def _check_size(self, scope: Scope, size: int) -> None:
        if size > (limit := self._max_body_bytes):
            detail = f"The body is over the limit of {limit:,} bytes (EPOCHAL_MAX_BODY_BYTES)."
            raise Problem("body_too_large", detail)
        if size > (limit := self._max_json_bytes) and not takes_a_file(scope):
            detail = (
                f"The body is over the limit of {limit:,} bytes for JSON (EPOCHAL_MAX_JSON_BYTES). "
                "Send so many rows as a file, to POST /datasets or POST /predict?model=NAME."
            )
            raise Problem("body_too_large", detail)


def _as_bytes(key: SecretStr | None) -> bytes | None:
    return None if key is None else key.get_secret_value().encode()


def _is_key(given: bytes, key: bytes | None) -> bool:
    return key is not None and compare_digest(given, key)


@lru_cache(maxsize=16)  # only callers that pass are remembered
def _require_local_caller(host_header: bytes, origin_header: bytes | None) -> None:
    """Any web page can send requests to loopback, or point a name of its own there."""
    host = host_header.decode("latin-1")
    if not is_loopback(_hostname(host)):
        detail = f"Without EPOCHAL_API_KEY the service answers as localhost only, not as {host!r}."
        raise Problem("foreign_host", detail)
    if origin_header is not None and origin_header != b"http://" + host_header:
        origin = origin_header.decode("latin-1")
        detail = f"Without EPOCHAL_API_KEY the service refuses pages from {origin!r}."
        raise Problem("foreign_origin", detail)


def _hostname(host_header: str) -> str:
    try:
        return urlsplit(f"//{host_header}").hostname or ""
    except ValueError:
        return ""
