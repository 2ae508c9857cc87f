"""Reading requests.

Routes read their own bodies. FastAPI would parse them on the event loop, and only under the right
Content-Type, which a bare `curl -d` does not send.
"""

import re
from codecs import BOM_UTF8
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import IO

from fastapi import Request
from pydantic import BaseModel, Field
from pydantic_core import from_json
from starlette.datastructures import UploadFile
from starlette.types import Scope

from epochal.app.http.spooling import spooled_body
from epochal.json_limits import check_json
from epochal.limits import Limits
from epochal.memory import reserve
from epochal.problems import Problem
from epochal.spec.validation import unknown_field, validate
from epochal.tables import ReadOptions

FORM_PARTS = 10  # one is right; a few more are read in order to name the mistake
JSON_LENGTH_HEADER = "Inference-Header-Content-Length"
_JSON_LENGTH_KEY = JSON_LENGTH_HEADER.lower().encode()
_LOOKED_AT_BYTES = 2**20


class FileParameters(ReadOptions):
    filename: str | None = Field(
        None, max_length=255, description="For a file sent as the body: its name, as in `cars.csv`"
    )

    def read_options(self) -> ReadOptions:
        return ReadOptions(**self.model_dump(include=set(ReadOptions.model_fields)))


@dataclass(frozen=True)
class Body:
    """It stays on disk until its request has its turn, so read it there: in a `Lane`."""

    file: IO[bytes]
    size: int

    def beginning(self) -> bytes:
        self.file.seek(0)
        return self.file.read(_LOOKED_AT_BYTES)

    def read(self) -> bytes:
        reserve(self.size, "The body")
        self.file.seek(0)
        return self.file.read()

    def parse[Schema: BaseModel](self, schema: type[Schema], limits: Limits) -> Schema:
        check_json(data := self.read(), limits)
        return parse_json(schema, data)


@dataclass(frozen=True)
class Upload(Body):
    filename: str | None
    is_form: bool = False

    @property
    def lost_line_breaks(self) -> bool:
        return self.is_form and not re.search(rb"[\r\n]", self.beginning())

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Name the likely cause when a file that came through `curl -d` cannot be read."""
        try:
            yield
        except Problem as problem:
            if self.lost_line_breaks:
                problem.detail += " `curl -d @FILE` removes line breaks: use `-F file=@FILE`."
            raise


def media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


def parse_json[Schema: BaseModel](schema: type[Schema], body: bytes) -> Schema:
    try:
        document = from_json(body.removeprefix(BOM_UTF8))
    except ValueError as error:
        detail = f"The body is not JSON in UTF-8: {error}." if body else "The body is empty."
        raise Problem("invalid_json", detail) from None
    return validate(schema, document)


@asynccontextmanager
async def json_body(request: Request) -> AsyncIterator[Body]:
    if request.headers.get("content-encoding", "").lower() in ("gzip", "deflate", "br", "zstd"):
        raise Problem("bad_request", "Send the body without compression.")
    async with spooled_body(request) as spool:
        yield Body(spool, spool.tell())


@asynccontextmanager
async def uploaded_file(request: Request, filename: str | None = None) -> AsyncIterator[Upload]:
    """The multipart field `file`, or else the body itself."""
    if media_type(request) != "multipart/form-data":
        async with spooled_body(request) as spool:
            is_form = media_type(request) == "application/x-www-form-urlencoded"
            yield Upload(spool, spool.tell(), filename, is_form)
        return
    async with request.form(max_files=FORM_PARTS, max_fields=FORM_PARTS) as form:
        files = form.getlist("file")
        if len(files) != 1 or not isinstance(file := files[0], UploadFile):
            detail = "Send one file in the field 'file', as `curl -F file=@FILE` does."
            raise Problem("invalid_request", detail, field="file")
        if other := next((name for name in form if name != "file"), None):
            detail = f"The form has only the field 'file'. Options go in the URL: ?{other}=..."
            raise Problem("unknown_field", detail, field=other)
        _refuse_nul("filename", file.filename or "")
        yield Upload(file.file, file.size or 0, filename or file.filename or None)


async def check_parameters(request: Request) -> None:
    """Refuse a parameter that the route does not have: a misspelt option must not pass unseen."""
    for name, value in (*request.path_params.items(), *request.query_params.multi_items()):
        _refuse_nul(name, value)
    if request.query_params:
        # The OpenAPI document is FastAPI's only public account of a route's parameters.
        operations = request.app.openapi()["paths"][request.scope["route"].path.rstrip("/")]
        operation = operations["get" if request.method == "HEAD" else request.method.lower()]
        known = [each["name"] for each in operation.get("parameters", []) if each["in"] == "query"]
        for name in request.query_params:
            if name not in known:
                raise unknown_field(name, name, known)


def json_length(scope: Scope, body: bytes) -> int:
    """All of the body, unless binary tensors of the Open Inference Protocol follow."""
    if (stated := dict(scope["headers"]).get(_JSON_LENGTH_KEY)) is None:
        return len(body)
    if not re.fullmatch(b"[0-9]{1,10}", stated) or int(stated) > len(body):
        detail = f"{JSON_LENGTH_HEADER} must be a number of bytes, up to the body's {len(body):,}."
        raise Problem("bad_request", detail)
    return int(stated)


def _refuse_nul(field: str, text: str) -> None:
    if "\0" in text:  # Postgres can neither store nor compare it
        raise Problem("invalid_request", f"{field}: A NUL character is not allowed.", field=field)
