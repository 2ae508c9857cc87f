"""Whether the database can be written to, and how to delete when its disk is full."""

import os
import shutil
from contextlib import AbstractContextManager
from pathlib import Path

from sqlalchemy import Connection

from epochal.app.database.connection import SQLITE_KEPT_LOG_BYTES, Database
from epochal.limits import MEBIBYTE
from epochal.problems import Problem

_MOST_SPARE_BYTES = 32 * MEBIBYTE


def check_room(database: Database, size: int) -> None:
    """Refuse an upload that would fill the disk on its way to failing."""
    if not database.is_sqlite or (free := _free_bytes(database)) > size + SQLITE_KEPT_LOG_BYTES:
        return
    with database.read() as connection:
        unused = "SELECT * FROM pragma_freelist_count, pragma_page_size"
        pages, page_bytes = connection.exec_driver_sql(unused).one()
    needed = size + min(size, SQLITE_KEPT_LOG_BYTES)  # it passes through the log
    if needed > (free := free + pages * page_bytes):
        detail = (
            f"Storing this takes {needed:,} bytes, and the database's disk has {free:,} free. "
            "Delete data, or give the disk more room."
        )
        raise Problem("disk_full", detail)


def deleting(database: Database, *, durable: bool = True) -> AbstractContextManager[Connection]:
    """A transaction that works on a full disk too, by taking the spare room."""
    if database.is_sqlite and _free_bytes(database) < _MOST_SPARE_BYTES:
        _spare_file(database).unlink(missing_ok=True)
    return database.write(durable=durable)


def why_unwritable(database: Database) -> str | None:
    if database.is_sqlite:
        return "The database's disk is full." if _free_bytes(database) < MEBIBYTE else None
    with database.read() as connection:
        if connection.exec_driver_sql("SHOW transaction_read_only").scalar() == "on":
            return "The database is read-only, as a standby is, or a hosted one whose disk is full."
    return None


def keep_spare_room(database: Database) -> None:
    """A deletion is written to the log before it frees anything. This file holds room for that."""
    spare = _spare_file(database)
    wanted = min(Path(str(database)).stat().st_size, _MOST_SPARE_BYTES)
    missing = wanted - (spare.stat().st_size if spare.exists() else 0)
    if missing > 0 and _free_bytes(database) > 2 * wanted:
        with spare.open("ab") as file:
            file.write(os.urandom(missing))  # a file system that compresses would not store zeros


def _spare_file(database: Database) -> Path:
    return Path(f"{database}.spare")


def _free_bytes(database: Database) -> int:
    return shutil.disk_usage(Path(str(database)).parent).free
