"""Files are read in another process, unless they are small and plain.

A few kilobytes of xlsx or Parquet can ask for terabytes, and the libraries that read them abort
when an allocation fails. A large text holds the GIL for seconds. Neither may happen in the API.
"""

import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from io import BytesIO
from multiprocessing.connection import Connection, Pipe
from typing import IO, NamedTuple

import psutil
from pydantic_core import from_json

from epochal.app.memory.claims import Pool, check_fits, expect
from epochal.app.readers.process import Order, Outcome, socket_of
from epochal.features.schema import ColumnSchema
from epochal.limits import MEBIBYTE, Limits, too_little_memory
from epochal.memory import reserve
from epochal.problems import Problem, TooLarge
from epochal.tables import reading
from epochal.tables.options import ReadOptions
from epochal.tables.reading import Cells
from epochal.tables.summary import TableSummary
from epochal.tables.table import Table

SMALL_FILE_BYTES, SMALL_TABLE_BYTES = 2 * MEBIBYTE, 64 * MEBIBYTE

_READING = "Reading the file"
_READER_BYTES = 128 * MEBIBYTE
# Just after a file, a reader still has what its allocators return within a second or two.
_WORN_READER_BYTES = 320 * MEBIBYTE
# Memory, in times the size of a file, and of what a reader makes of it.
_LEAST_GROWTH, _USUAL_GROWTH = 3, 10
_GROWTH_OF_TABLE, _GROWTH_OF_ROWS = 5, 12
_WATCH_SECONDS = 0.005

_READER_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",
    "ARROW_DEFAULT_MEMORY_POOL": "system",  # its own pool reserves more than the cap allows
    "RUST_BACKTRACE": "0",
    # With small pages, a third of a large file's time goes on touching new memory.
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
    "POLARS_THP": "1",
}


class _Reader(NamedTuple):
    process: subprocess.Popen[bytes]
    connection: Connection

    def memory(self) -> int:
        """What it has to itself: the code of its libraries is shared with the API."""
        try:
            used = psutil.Process(self.process.pid).memory_info()
        except psutil.Error:
            return 0
        return used.rss - getattr(used, "shared", 0)


_idle_readers: list[_Reader] = []


def check_can_be_read(size: int, memory: Pool) -> None:
    """Refuse, before it is sent, a file for which there will never be memory."""
    check_fits({_READING: _LEAST_GROWTH * size}, memory)


def read_to_store(
    file: IO[bytes], filename: str | None, options: ReadOptions, limits: Limits
) -> tuple[TableSummary, bytes]:
    """A file's summary, and its table as it is stored."""
    if table := _read_here(
        file, limits, lambda data, tight: reading.read_file(data, filename, options, tight)
    ):
        return table.summary, table.to_bytes()
    order = Order(filename=filename, options=options, limits=limits)
    outcome, stored = _read_elsewhere(order, file)
    assert outcome.summary
    return outcome.summary, stored


def read_to_predict(
    file: IO[bytes],
    filename: str | None,
    options: ReadOptions,
    limits: Limits,
    schema: Sequence[ColumnSchema],
    kept: Collection[str] = (),
) -> Cells:
    """Columns that the model reads as bare numbers may come without their text, unless `kept`."""
    expected = [column.name for column in schema]
    if cells := _read_here(
        file,
        limits,
        lambda data, tight: reading.read_cells(data, filename, options, tight, expected),
    ):
        return cells
    numbers = {column.name for column in schema if column.takes_bare_numbers} - {*kept}
    order = Order(
        filename=filename, options=options, limits=limits, expected=expected, numbers=numbers
    )
    outcome, answer = _read_elsewhere(order, file)
    reserve(outcome.size * (_GROWTH_OF_ROWS if outcome.of_rows else _GROWTH_OF_TABLE), _READING)
    if outcome.of_rows:
        rows = [row for line in BytesIO(answer) for row in from_json(line)]
        return Cells([], outcome.of_rows, rows=rows)
    table = Table.from_bytes(answer)
    columns, notes = list(table.columns.values()), table.summary
    return Cells(columns, notes.reading, notes.warnings, places=table.places, page=outcome.page)


def _read_here[Result](
    file: IO[bytes], limits: Limits, read: Callable[[bytes, Limits], Result]
) -> Result | None:
    """None for a file that is not small and plain, or that turns out to make a large table."""
    if (size := file.seek(0, os.SEEK_END)) > SMALL_FILE_BYTES:
        return None
    reserve(_USUAL_GROWTH * size, _READING)
    file.seek(0)
    if (data := file.read()).startswith(reading.PACKED_FORMATS):
        return None
    allowed = min(limits.max_unpacked_bytes, SMALL_TABLE_BYTES)
    try:
        return read(data, limits.model_copy(update={"max_unpacked_bytes": allowed}))
    except TooLarge:
        if allowed == limits.max_unpacked_bytes:
            raise
        return None


def _read_elsewhere(order: Order, file: IO[bytes]) -> tuple[Outcome, bytes]:
    size = file.seek(0, os.SEEK_END)
    reserve(_READER_BYTES + _LEAST_GROWTH * size, _READING)
    expect(_READER_BYTES + _USUAL_GROWTH * size)
    descriptor = file.fileno()  # which puts a file that was in memory on the disk
    file.flush()
    os.lseek(descriptor, 0, os.SEEK_SET)
    reader = _take_reader()
    try:
        reader.connection.send_bytes(order.model_dump_json().encode())
        with socket_of(reader.connection) as line:
            socket.send_fds(line, [b"f"], [descriptor])
        # What a file will take is known only by reading it, so the claim follows the reader.
        while not reader.connection.poll(_WATCH_SECONDS):
            reserve(reader.memory(), _READING)
        outcome = Outcome.model_validate_json(reader.connection.recv_bytes())
        reserve(reader.memory() + outcome.size, _READING)
        table = reader.connection.recv_bytes()
    except EOFError, OSError:
        raise _cause_of_death(_dismiss(reader)) from None
    except BaseException:
        reader.process.kill()
        _dismiss(reader)
        raise
    _put_back(reader, is_worn=outcome.too_large)
    if outcome.cause:
        raise (TooLarge if outcome.too_large else Problem)(**dict(outcome.cause))
    return outcome, table


def _put_back(reader: _Reader, *, is_worn: bool) -> None:
    """One reader is kept ready. If it holds much it is replaced, which gives its memory back."""
    if is_worn or _idle_readers or reader.memory() > _WORN_READER_BYTES:
        reader.process.kill()
        _dismiss(reader)
        if _idle_readers:
            return
        reader = _start_reader()
    _idle_readers.append(reader)


def _take_reader() -> _Reader:
    with suppress(IndexError):
        while (reader := _idle_readers.pop()).process.poll() is not None:
            _dismiss(reader)
        return reader
    return _start_reader()


def _start_reader() -> _Reader:
    ours, theirs = Pipe()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "epochal.app.readers.process"],
            stdin=theirs.fileno(),
            env=os.environ | _READER_ENVIRONMENT,
            start_new_session=True,  # out of reach of Ctrl-C: it ends when its connection closes
        )
    return _Reader(process, ours)


def _dismiss(reader: _Reader) -> int:
    reader.connection.close()
    return reader.process.wait()


def _cause_of_death(status: int) -> Exception:
    if status in (-signal.SIGABRT, -signal.SIGKILL):  # by a failed allocation, or by the system
        return too_little_memory()
    if status < 0:
        return Problem("unreadable_file", "The file is damaged: reading it crashed the reader.")
    return RuntimeError(f"the reader of files exited with status {status}")
