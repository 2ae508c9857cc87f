"""A file as the body of a request. It is read as it is sent, so its size costs no memory."""

import io
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial
from os import PathLike
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

from epochal.interface import Data, Json
from epochal.progress import transfer_bar

CHUNK_BYTES = 1 << 20


class Body(NamedTuple):
    request: Json  # the arguments for httpx
    filename: str | None


@contextmanager
def sending(data: Data, named: Collection[str] | None, show_progress: bool) -> Iterator[Body]:
    """`data` may also be a file's bytes, or a stream of them."""
    stream, size, filename = _open(data, named)
    with stream, transfer_bar(size, show_progress) as bar:

        def chunks() -> Iterator[bytes]:
            for chunk in iter(partial(stream.read, CHUNK_BYTES), b""):
                yield chunk
                bar.update(len(chunk))
            bar.close()

        # With its length known, a file past the service's limit is refused before it is sent.
        length = {} if size is None else {"Content-Length": str(size)}
        headers = {"Content-Type": "application/octet-stream", **length}
        yield Body({"content": chunks(), "headers": headers}, filename)


def _open(data: Data, named: Collection[str] | None) -> tuple[BinaryIO, int | None, str | None]:
    if isinstance(data, str | PathLike):
        path = Path(data)
        size = path.stat().st_size if path.is_file() else None
        return path.open("rb"), size, os.fsencode(path.name).decode(errors="replace")
    if isinstance(data, bytes):
        return io.BytesIO(data), len(data), None
    if isinstance(data, io.BufferedIOBase):
        return cast(BinaryIO, data), None, None
    from epochal.frames import Source  # the command line sends only files, and starts without it

    source = Source.of(data, named)
    content = source.to_file()
    return io.BytesIO(content), len(content), source.filename
