"""Gives the room of deleted data back to the disk. Postgres's autovacuum does that by itself."""

import logging
import shutil
import sqlite3
import time
from contextlib import AbstractContextManager, closing
from pathlib import Path

from epochal.app.background import repeating
from epochal.app.database import blobs
from epochal.app.database.connection import Database
from epochal.app.database.disk import keep_spare_room

log = logging.getLogger(__name__)

PERIOD_SECONDS = 1
_INCREMENTAL = 2  # as `PRAGMA auto_vacuum` reports it
_PAGES_AT_ONCE = 384  # each moves through the log, which should not grow
_WORKING_SECONDS = 1
_PAUSE_SECONDS = 0.02  # SQLite's writers poll for the lock, and need a gap to find it free


def tidying(database: Database) -> AbstractContextManager[None]:
    def chore() -> None:
        blobs.discard_abandoned(database)
        if database.is_sqlite:
            shrink(database)
            keep_spare_room(database)

    return repeating("free the room of deleted data", chore, PERIOD_SECONDS)


def shrink(database: Database) -> None:
    """Cut free pages off the file, for about a second."""
    deadline = time.monotonic() + _WORKING_SECONDS
    with closing(database.engine.raw_connection()) as pooled:
        sqlite = pooled.driver_connection
        assert sqlite
        if _pragma(sqlite, "auto_vacuum") != _INCREMENTAL or not _pragma(sqlite, "freelist_count"):
            return
        while _pragma(sqlite, "freelist_count") and time.monotonic() < deadline:
            if not _empty_the_log(sqlite):
                return  # a long reader, such as a backup, would make it grow by all that moves
            # As a script, since `execute` would stop after the first page.
            sqlite.executescript(f"PRAGMA incremental_vacuum({_PAGES_AT_ONCE})")
            time.sleep(_PAUSE_SECONDS)
        _empty_the_log(sqlite)  # only this shortens the file


def make_shrinkable(sqlite: sqlite3.Connection, file: Path) -> None:
    """A file that was made without this ability is rewritten once, when the disk has room."""
    if _pragma(sqlite, "auto_vacuum") == _INCREMENTAL:
        return
    pages = _pragma(sqlite, "page_count") - _pragma(sqlite, "freelist_count")
    size = pages * _pragma(sqlite, "page_size")
    try:
        if shutil.disk_usage(file.parent).free < 2 * size:  # a copy, and the log
            raise sqlite3.OperationalError(f"that takes {2 * size:,} free bytes")
        log.info("rewriting %s once, so that it can shrink. Writers wait until that is done", file)
        sqlite.executescript("PRAGMA auto_vacuum = INCREMENTAL; VACUUM")
        _empty_the_log(sqlite)
    except sqlite3.OperationalError as error:
        log.warning("%s will not shrink until a later start can rewrite it: %s", file, error)


def _empty_the_log(sqlite: sqlite3.Connection) -> bool:
    is_busy, pages, copied = sqlite.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
    return not is_busy and pages == copied


def _pragma(sqlite: sqlite3.Connection, name: str) -> int:
    return int(sqlite.execute(f"PRAGMA {name}").fetchone()[0])
