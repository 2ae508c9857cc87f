"""Every error leaves as RFC 9457 problem details."""

import errno
import logging
from collections.abc import Mapping
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import Field
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Scope

from epochal.app.database.connection import OUTAGES
from epochal.app.http.statuses import status_of
from epochal.limits import too_little_memory
from epochal.problems import Cause, Problem
from epochal.spec.validation import invalid_field

log = logging.getLogger(__name__)

MEDIA_TYPE = "application/problem+json"
HEADERS_BY_STATUS = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "30"},
    503: {"Retry-After": "5"},
    500: {"Connection": "close"},  # uvicorn closes it, and a client must not send more on it
}


class ProblemDetails(Cause):
    """An error. Programs should act on `code`; `detail` is for people."""

    type: str = "about:blank"
    title: str
    status: int
    error: str | None = Field(None, description="Under /v2, `detail` again")


def problem_response(
    problem: Problem, scope: Scope, headers: Mapping[str, str] | None = None
) -> Response:
    # Clients of the Open Inference Protocol look for `error`, and KServe's only in plain JSON.
    is_v2 = scope["path"].startswith("/v2")
    status = status_of(problem)
    body = ProblemDetails(
        error=problem.detail if is_v2 else None,
        title=status.phrase,
        status=status,
        **Cause.model_validate(problem).model_dump(),
    )
    headers = headers or HEADERS_BY_STATUS.get(status)
    media_type = "application/json" if is_v2 else MEDIA_TYPE
    return Response(body.model_dump_json(exclude_none=True), status, headers, media_type)


def install_handlers(app: FastAPI) -> None:
    @app.exception_handler(Problem)
    async def refused(request: Request, problem: Problem) -> Response:
        return problem_response(problem, request.scope)

    @app.exception_handler(RequestValidationError)
    async def bad_parameter(request: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        _source, name, *_branch = first["loc"]
        return problem_response(invalid_field(name, [first]), request.scope)

    @app.exception_handler(HTTPException)
    async def not_routed(request: Request, error: HTTPException) -> Response:
        call = f"{request.method} {request.scope['path']}"
        if error.status_code == HTTPStatus.NOT_FOUND:
            problem = Problem("not_found", f"There is no {call}. See /docs.")
        elif error.status_code == HTTPStatus.METHOD_NOT_ALLOWED:
            problem = Problem("method_not_allowed", f"There is no {call}. See /docs.")
        else:
            problem = Problem("bad_request", error.detail)
        return problem_response(problem, request.scope, error.headers)

    @app.exception_handler(ClientDisconnect)
    async def cut_short(request: Request, _: Exception) -> Response:
        return problem_response(Problem("bad_request", "The body was cut short."), request.scope)

    @app.exception_handler(MemoryError)
    async def out_of_memory(request: Request, _: Exception) -> Response:
        return problem_response(too_little_memory(), request.scope)

    @app.exception_handler(OSError)
    async def system_failed(request: Request, error: OSError) -> Response:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise error
        detail = "The server's disk has no room for this request or its answer."
        return problem_response(Problem("disk_full", detail), request.scope)

    async def database_down(request: Request, error: Exception) -> Response:
        log.error("the database is unavailable: %s", error)
        detail = "The database is unreachable, busy or full. Try again; the log has the cause."
        return problem_response(Problem("database_unavailable", detail), request.scope)

    for outage in OUTAGES:
        app.add_exception_handler(outage, database_down)

    @app.exception_handler(Exception)
    async def crashed(request: Request, _: Exception) -> Response:
        detail = "Epochal failed on this request. The server's log has the cause."
        return problem_response(Problem("internal_error", detail), request.scope)
