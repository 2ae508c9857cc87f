"""Open the database and see to it that its schema is the one this release knows."""

import sqlite3
import stat
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from filelock import FileLock
from sqlalchemy import Connection, func, select
from sqlalchemy.exc import DBAPIError

from epochal.app.database.connection import Database
from epochal.app.database.space import make_shrinkable
from epochal.app.settings import CannotStart, Settings

POSTGRES_MIGRATION_LOCK = int.from_bytes(b"epochal")


def open_database(settings: Settings, *, upgrade: bool) -> Database:
    """Connect, and create the tables if there are none.

    Only `epochal serve` may `upgrade`: a new worker must not change the schema under an old API.
    """
    database = Database(settings.database)
    try:
        with _migration_lock(database, upgrade=upgrade) as connection:
            check_encoding(connection)
            _migrate(connection, upgrade=upgrade)
    except (DBAPIError, sqlite3.Error, OSError) as error:
        cause = error.orig if isinstance(error, DBAPIError) else error
        raise CannotStart(f"cannot open the database {database}: {cause}") from error
    return database


def check_encoding(connection: Connection) -> None:
    """In any other encoding, Postgres would refuse some of the users' labels and names."""
    if connection.dialect.name != "postgresql":
        return
    if (encoding := connection.exec_driver_sql("SHOW server_encoding").scalar()) != "UTF8":
        raise CannotStart(
            f"the database's encoding is {encoding}, and Epochal needs UTF8. Make one with: "
            "createdb --encoding=UTF8 --template=template0 NAME"
        )


def alembic_config(connection: Connection) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "epochal.migrations:.")
    return config


def schema_revisions(connection: Connection) -> tuple[str | None, list[str]]:
    """The database's schema, if it has one, and those that this release knows, newest first."""
    scripts = ScriptDirectory.from_config(alembic_config(connection))
    found = MigrationContext.configure(connection).get_current_revision()
    return found, [script.revision for script in scripts.walk_revisions()]


def _migrate(connection: Connection, *, upgrade: bool) -> None:
    found, (newest, *older) = schema_revisions(connection)
    if found == newest:
        return
    if found is not None and not (upgrade and found in older):
        raise CannotStart(
            f"the database has schema {found}, but this release of Epochal needs {newest}. "
            "Run the same release everywhere; `epochal serve` upgrades an older schema."
        )
    command.upgrade(alembic_config(connection), "head")


def _make_private(file: Path) -> None:
    """SQLite's default lets every user read. Any other mode is the operator's choice, and stays."""
    for each in (file, Path(f"{file}-wal"), Path(f"{file}-shm")):
        with suppress(FileNotFoundError, PermissionError):
            if stat.S_IMODE(each.stat().st_mode) == 0o644:
                each.chmod(0o600)


@contextmanager
def _migration_lock(database: Database, *, upgrade: bool) -> Iterator[Connection]:
    """A transaction that one starting process has at a time."""
    if not database.is_sqlite:
        with database.write() as connection:
            connection.execute(select(func.pg_advisory_xact_lock(POSTGRES_MIGRATION_LOCK)))
            yield connection
        return
    file = Path(str(database.url.database))
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # The switch to WAL cannot be in a transaction, and fails at once if two processes try it.
    with FileLock(f"{file}.lock"):
        if not file.exists():
            file.touch(mode=0o600)  # SQLite gives its log the same mode
        _make_private(file)
        with closing(database.engine.raw_connection()) as pooled:
            sqlite = pooled.driver_connection
            assert sqlite
            # Both of these apply to a new file only. Most of it will be blobs.
            sqlite.executescript("PRAGMA page_size = 16384; PRAGMA auto_vacuum = INCREMENTAL")
            sqlite.executescript("PRAGMA journal_mode = WAL")
            if upgrade:
                make_shrinkable(sqlite, file)
        with database.write() as connection:
            yield connection
