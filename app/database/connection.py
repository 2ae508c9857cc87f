"""Connections and transactions that behave alike on SQLite and Postgres."""

from contextlib import AbstractContextManager
from sqlite3 import Connection as SqliteConnection
from typing import Any

from pydantic_core import from_json, to_json
from sqlalchemy import URL, Connection, Double, create_engine, event, exc
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement

from epochal.app.settings import CannotStart

SQLITE_LOCK_WAIT_SECONDS = 30
SQLITE_KEPT_LOG_BYTES = 16 * 2**20
POOL_WAIT_SECONDS = 10  # for a free connection
POSTGRES_SILENT_WRITER_SECONDS = 10

# Errors that say the database is unreachable, busy or full, rather than that a query is wrong.
OUTAGES = (exc.OperationalError, exc.InternalError, exc.TimeoutError)


class Database:
    def __init__(self, url: URL) -> None:
        self.url = url
        self.is_sqlite = url.get_backend_name() == "sqlite"
        # With `isolation_level=None` the sqlite3 module leaves BEGIN to `_begin_sqlite`.
        sqlite_options = {"isolation_level": None, "timeout": SQLITE_LOCK_WAIT_SECONDS}
        # Left to itself, psycopg gives bytes for the text of a SQL_ASCII database.
        postgres_options = {"client_encoding": "utf8"}
        try:
            self.engine = create_engine(
                url,
                connect_args=sqlite_options if self.is_sqlite else postgres_options,
                pool_pre_ping=not self.is_sqlite,
                pool_timeout=SQLITE_LOCK_WAIT_SECONDS if self.is_sqlite else POOL_WAIT_SECONDS,
                max_overflow=15,
                hide_parameters=True,  # users' data stays out of the log
                json_serializer=_serialize,
                json_deserializer=from_json,
            )
        except ImportError as error:
            raise CannotStart("Postgres needs Epochal's `postgres` extra installed") from error
        if self.is_sqlite:
            event.listen(self.engine, "connect", _configure_sqlite)
            event.listen(self.engine, "begin", _begin_sqlite)
        else:
            event.listen(self.engine, "do_connect", _connect_to_postgres)
            event.listen(self.engine, "begin", _begin_postgres)
        self._writers = {
            durable: self.engine.execution_options(writes=True, durable=durable)
            for durable in (True, False)
        }

    def __str__(self) -> str:
        """Where the database is, with no password."""
        if self.is_sqlite:
            return str(self.url.database)
        return self.url.set(query={}).render_as_string(hide_password=True)

    def read(self) -> AbstractContextManager[Connection]:
        return self.engine.connect()

    def write(self, *, durable: bool = True) -> AbstractContextManager[Connection]:
        """A transaction. Keep it short: on SQLite it holds the only write lock.

        One that is not `durable` does not wait for SQLite's disk. A power loss can then undo it,
        but only with all that came after it, and only until the next durable one.
        """
        return self._writers[durable].begin()

    def close(self) -> None:
        self.engine.dispose()


def _serialize(value: object) -> str:
    # Postgres refuses NaN in JSON.
    return to_json(value, inf_nan_mode="null").decode()


def _configure_sqlite(connection: SqliteConnection, _record: object) -> None:
    connection.execute("PRAGMA foreign_keys = ON")
    connection.execute("PRAGMA fullfsync = ON")  # on macOS, fsync alone leaves data in the drive
    # Debian's default writes zeros over deleted data, which takes as much room again in the log.
    connection.execute("PRAGMA secure_delete = FAST")
    # After a large transaction, the log shrinks back to this size.
    connection.execute(f"PRAGMA journal_size_limit = {SQLITE_KEPT_LOG_BYTES}")


def _begin_sqlite(connection: Connection) -> None:
    options = connection.get_execution_options()
    if not options.get("writes"):
        connection.exec_driver_sql("BEGIN")
        return
    connection.exec_driver_sql(f"PRAGMA synchronous = {'FULL' if options['durable'] else 'NORMAL'}")
    # A writer takes the lock before its first read. Asking for it later fails without waiting.
    connection.exec_driver_sql("BEGIN IMMEDIATE")


def _connect_to_postgres(_dialect: object, _record: object, arguments: Any, options: Any) -> Any:
    from epochal.app.database import postgres  # only the `postgres` extra has its driver

    return postgres.connect(*arguments, **options)


def _begin_postgres(connection: Connection) -> None:
    # A writer that freezes or is cut off must not keep its job locked against a takeover.
    if connection.get_execution_options().get("writes"):
        connection.exec_driver_sql(
            f"SET LOCAL idle_in_transaction_session_timeout = '{POSTGRES_SILENT_WRITER_SECONDS}s'"
        )


class Now(FunctionElement[float]):
    """Unix time by the database's clock, the one clock that all machines share."""

    type = Double()
    inherit_cache = True


@compiles(Now, "sqlite")
def _now_on_sqlite(*_: Any, **__: Any) -> str:
    return "round((julianday('now') - 2440587.5) * 86400, 3)"


@compiles(Now, "postgresql")
def _now_on_postgres(*_: Any, **__: Any) -> str:
    return "date_part('epoch', clock_timestamp())"
