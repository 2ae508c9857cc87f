"""A process that reads files for the pool. Its standard input is its connection to the API."""

import os
import resource
import socket
import sys
import threading
import traceback
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection

from pydantic import BaseModel
from pydantic_core import to_json

from epochal.app.collector import spare_the_collector
from epochal.app.memory.system import give_back_free_memory, volunteer_to_be_killed
from epochal.limits import MEBIBYTE, Limits, too_little_memory
from epochal.problems import Cause, Problem, TooLarge
from epochal.tables import reading
from epochal.tables.options import Reading, ReadOptions
from epochal.tables.page import Page
from epochal.tables.plain import read_plain
from epochal.tables.summary import TableSummary
from epochal.tables.table import Table

# A reader's memory beyond the limit: the interpreter, each thread's stack and heap, and copies of
# the file on its way to becoming columns.
BASE_BYTES, THREAD_BYTES, COPIES_OF_FILE = 768 * MEBIBYTE, 64 * MEBIBYTE, 16
ROWS_A_LINE = 500  # the API parses a line at a time, and lets other threads run in between


class Order(BaseModel):
    filename: str | None
    options: ReadOptions
    limits: Limits
    expected: list[str] | None = None  # the columns of the model to predict with, if any
    numbers: set[str] = set()  # columns that a model reads as numbers, whose text can stay here


class Outcome(BaseModel):
    cause: Cause | None = None
    too_large: bool = False
    of_rows: Reading | None = None  # set if lines of JSON rows follow, and not a table
    summary: TableSummary | None = None  # of a table to store
    page: Page = Page()  # of a table to predict for
    size: int = 0  # of the bytes that follow


def socket_of(connection: Connection) -> socket.socket:
    """For passing the open file, whose bytes then need never be in the API's memory."""
    return socket.socket(fileno=os.dup(connection.fileno()))


def _serve() -> None:
    """The reader's life. It keeps listening as it works, to end at once if the API does."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    spare_the_collector()
    volunteer_to_be_killed(1000)
    api = Connection(sys.stdin.fileno())
    with suppress(EOFError, OSError):
        while True:
            order = Order.model_validate_json(api.recv_bytes())
            _cap_memory(sys.maxsize)
            with socket_of(api) as line:
                _, descriptors, *_ = socket.recv_fds(line, 1, 1)
            if not descriptors:
                break
            threading.Thread(target=_answer, args=(api, order, *descriptors)).start()
    os._exit(0)


def _answer(api: Connection, order: Order, descriptor: int) -> None:
    size = os.fstat(descriptor).st_size
    overhead = BASE_BYTES + THREAD_BYTES * (os.cpu_count() or 1) + COPIES_OF_FILE * size
    _cap_memory(order.limits.max_unpacked_bytes + overhead)
    try:
        with open(descriptor, "rb") as file:
            outcome, table = _read(order, file.read())
    except (Problem, MemoryError) as error:
        problem = error if isinstance(error, Problem) else too_little_memory()
        outcome, table = (
            Outcome(cause=Cause.model_validate(problem), too_large=isinstance(problem, TooLarge)),
            b"",
        )
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    outcome.size = len(table)
    if size + len(table) > MEBIBYTE:
        give_back_free_memory()  # before the API takes as much again for the table
    with suppress(OSError):
        api.send_bytes(outcome.model_dump_json().encode())
        api.send_bytes(table)


def _read(order: Order, data: bytes) -> tuple[Outcome, bytes]:
    arguments = data, order.filename, order.options, order.limits
    if order.expected is None:
        table = reading.read_file(*arguments)
        return Outcome(summary=table.summary), table.to_bytes()
    cells = reading.read_cells(*arguments, order.expected)
    if (rows := cells.rows) is not None:
        batches = (rows[at : at + ROWS_A_LINE] for at in range(0, len(rows), ROWS_A_LINE))
        return Outcome(of_rows=cells.reading), b"\n".join(map(to_json, batches))
    notes = TableSummary(
        rows=len(cells), columns=[], warnings=cells.warnings, reading=cells.reading
    )
    columns = {column.name: column for column in cells.columns}
    wanted = [column for column in cells.columns if column.name in order.numbers]
    for name, column in read_plain(wanted, order.options.decimal).items():
        columns[name] = replace(column, text=None)
    return Outcome(page=cells.page), Table(columns, notes, cells.places).to_bytes()


def _cap_memory(size: int) -> None:
    _, hard = resource.getrlimit(resource.RLIMIT_DATA)
    ceiling = sys.maxsize if hard == resource.RLIM_INFINITY else hard
    with suppress(ValueError, OSError):  # macOS refuses; the readers' own limits still hold
        resource.setrlimit(resource.RLIMIT_DATA, (min(size, ceiling), hard))


if __name__ == "__main__":
    _serve()
