"""Large bodies wait on disk, so that neither a queue nor a slow client holds memory."""

from collections.abc import AsyncIterator, Callable, Mapping
from tempfile import SpooledTemporaryFile
from typing import IO

from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse

from epochal.limits import MEBIBYTE

_MOST_BYTES_IN_MEMORY = MEBIBYTE


def new_spool() -> IO[bytes]:
    return SpooledTemporaryFile(_MOST_BYTES_IN_MEMORY)


async def spool_body(request: Request, spool: IO[bytes]) -> None:
    pending = bytearray()
    async for chunk in request.stream():
        pending += chunk
        if len(pending) > _MOST_BYTES_IN_MEMORY:
            await run_in_threadpool(spool.write, pending)
            pending.clear()
    spool.write(pending)


def spooled_response(
    write: Callable[[IO[bytes]], object],
    media_type: str | None = None,
    headers: Mapping[str, str] | None = None,
) -> Response:
    """What `write` puts in a file. Call it off the event loop."""
    spool = new_spool()
    try:
        write(spool)
        size = spool.tell()
        spool.seek(0)
    except BaseException:
        spool.close()
        raise
    if size > _MOST_BYTES_IN_MEMORY:
        headers = {**(headers or {}), "Content-Length": str(size)}
        return StreamingResponse(_drain(spool), headers=headers, media_type=media_type)
    with spool:
        return Response(spool.read(), headers=headers, media_type=media_type)


async def _drain(spool: IO[bytes]) -> AsyncIterator[bytes]:
    with spool:
        while chunk := await run_in_threadpool(spool.read, _MOST_BYTES_IN_MEMORY):
            yield chunk
