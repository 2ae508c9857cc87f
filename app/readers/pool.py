"""Files are read in another process, unless they are small and plain.

A few kilobytes of xlsx or Parquet can ask for terabytes, and the libraries that read them abort
when an allocation fails. A large text holds the GIL for seconds. Neither may happen in the API.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from io import BytesIO
from multiprocessing.connection import Connection, Pipe
from typing import NamedTuple

from pydantic_core import from_json

from epochal.app.readers.process import Order, Outcome
from epochal.features.schema import ColumnSchema
from epochal.limits import MEBIBYTE, Limits, too_little_memory
from epochal.problems import Problem, TooLarge
from epochal.tables import reading
from epochal.tables.options import ReadOptions
from epochal.tables.reading import Cells
from epochal.tables.summary import TableSummary
from epochal.tables.table import Table

SMALL_FILE_BYTES, SMALL_TABLE_BYTES = 2 * MEBIBYTE, 64 * MEBIBYTE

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


_idle_readers: list[_Reader] = []


def read_to_store(
    data: bytes, filename: str | None, options: ReadOptions, limits: Limits
) -> tuple[TableSummary, bytes]:
    """A file's summary, and its table as it is stored."""
    if table := _read_here(
        data, limits, lambda tight: reading.read_file(data, filename, options, tight)
    ):
        return table.summary, table.to_bytes()
    order = Order(filename=filename, options=options, limits=limits)
    _, stored = _read_elsewhere(order, data)
    return Table.from_bytes(stored).summary, stored


def read_to_predict(
    data: bytes,
    filename: str | None,
    options: ReadOptions,
    limits: Limits,
    schema: Sequence[ColumnSchema],
) -> Cells:
    """Columns that the model reads as bare numbers may come without their text."""
    expected = [column.name for column in schema]
    if cells := _read_here(
        data, limits, lambda tight: reading.read_cells(data, filename, options, tight, expected)
    ):
        return cells
    numbers = {column.name for column in schema if column.takes_bare_numbers}
    order = Order(
        filename=filename, options=options, limits=limits, expected=expected, numbers=numbers
    )
    outcome, answer = _read_elsewhere(order, data)
    if outcome.of_rows:
        rows = [row for line in BytesIO(answer) for row in from_json(line)]
        return Cells([], outcome.of_rows, rows=rows)
    table = Table.from_bytes(answer)
    return Cells(list(table.columns.values()), table.summary.reading, table.summary.warnings)


def _read_here[Result](
    data: bytes, limits: Limits, read: Callable[[Limits], Result]
) -> Result | None:
    """None for a file that is not small and plain, or that turns out to make a large table."""
    if len(data) > SMALL_FILE_BYTES or data.startswith(reading.PACKED_FORMATS):
        return None
    allowed = min(limits.max_unpacked_bytes, SMALL_TABLE_BYTES)
    try:
        return read(limits.model_copy(update={"max_unpacked_bytes": allowed}))
    except TooLarge:
        if allowed == limits.max_unpacked_bytes:
            raise
        return None


def _read_elsewhere(order: Order, data: bytes) -> tuple[Outcome, bytes]:
    reader = _take_reader()
    try:
        reader.connection.send_bytes(order.model_dump_json().encode())
        reader.connection.send_bytes(data)
        outcome = Outcome.model_validate_json(reader.connection.recv_bytes())
        table = reader.connection.recv_bytes()
    except EOFError, OSError:
        raise _cause_of_death(_dismiss(reader)) from None
    # A reader that has held much is replaced, which gives its memory back.
    if outcome.too_large or len(data) + len(table) > SMALL_TABLE_BYTES:
        _dismiss(reader)
        reader = _start_reader()
    _idle_readers.append(reader)
    if outcome.cause:
        raise (TooLarge if outcome.too_large else Problem)(**dict(outcome.cause))
    return outcome, table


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
