"""Large bodies wait on disk, so that neither a queue nor a slow client holds memory."""

import os
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from functools import partial
from tempfile import SpooledTemporaryFile
from typing import IO

from anyio import CancelScope, CapacityLimiter, to_thread
from fastapi import Request, Response
from fastapi.responses import StreamingResponse

from epochal.limits import MEBIBYTE

_MOST_BYTES_IN_MEMORY = MEBIBYTE
_disk_threads = CapacityLimiter(8)  # apart from those that a slow database can fill


def new_spool() -> IO[bytes]:
    return SpooledTemporaryFile(_MOST_BYTES_IN_MEMORY)


@asynccontextmanager
async def spooled_body(request: Request) -> AsyncIterator[IO[bytes]]:
    """The file is at its end."""
    async with _closed_afterwards(new_spool()) as spool:
        pending = bytearray()
        async for chunk in request.stream():
            pending += chunk
            if len(pending) > _MOST_BYTES_IN_MEMORY:
                await to_thread.run_sync(spool.write, pending, limiter=_disk_threads)
                pending.clear()
        spool.write(pending)
        yield spool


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
    async with _closed_afterwards(spool):
        read = partial(spool.read, _MOST_BYTES_IN_MEMORY)
        while chunk := await to_thread.run_sync(read, limiter=_disk_threads):
            yield chunk


@asynccontextmanager
async def _closed_afterwards(spool: IO[bytes]) -> AsyncIterator[IO[bytes]]:
    """Closing deletes the file, which for a large one would stall the event loop for a second."""
    try:
        yield spool
    finally:
        if spool.closed or spool.seek(0, os.SEEK_END) <= _MOST_BYTES_IN_MEMORY:
            spool.close()
        else:
            with CancelScope(shield=True):
                await to_thread.run_sync(spool.close, limiter=_disk_threads)
