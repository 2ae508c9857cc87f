"""`epochal doctor`: a report on the machine, its GPU, the database and Redis. It changes none."""

import sqlite3
import sys
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from epochal.app.database.connection import Database
from epochal.app.database.startup import check_encoding, schema_revisions
from epochal.app.fleet import store as fleet
from epochal.app.jobs.queue import JobQueue
from epochal.app.settings import CannotStart, Settings
from gpu_engine.doctor import Examination, print_report


def examine(settings: Settings, gpu: int | None) -> None:
    """Print the report, and exit with 1 if a check failed."""
    examination = Examination(gpu)
    print_report(
        {
            "Machine": examination.machine(),
            "Service": _service(settings, examination.failures),
            "Training": examination.training(),
            "Result": examination.verdict(),
        }
    )
    sys.exit(bool(examination.failures))


def _service(settings: Settings, failures: list[str]) -> Iterator[str]:
    checks: dict[str, Callable[[Settings], str]] = {"Database": _database, "Redis": _redis}
    for name, check in checks.items():
        try:
            finding = check(settings)
        except (CannotStart, DBAPIError, OSError, sqlite3.Error) as error:
            cause = error.orig if isinstance(error, DBAPIError) else error
            failures.append(f"{name}: {' '.join(str(cause).split())}")
            finding = "FAILED"
        yield f"- {name}: {finding}"


def _database(settings: Settings) -> str:
    with closing(Database(settings.database)) as database:
        if database.is_sqlite and not Path(str(database)).exists():
            return f"none yet. `epochal serve` would create {database}"
        with database.read() as connection:
            check_encoding(connection)
            version = ".".join(map(str, connection.dialect.server_version_info or ()))
            product = "SQLite" if database.is_sqlite else "Postgres"
            return f"{product} {version} at {database}, {_contents(connection)}"


def _contents(connection: Connection) -> str:
    found, (newest, *older) = schema_revisions(connection)
    if found is None:
        return "with no tables yet"
    if found in older:
        return f"with schema {found}, which `epochal serve` would upgrade to {newest}"
    if found != newest:
        raise CannotStart(f"It has schema {found}, but this release of Epochal needs {newest}.")
    alive = fleet.count_alive(connection)
    return f"with schema {found}. Live workers: {alive['cpu']} on a CPU, {alive['cuda']} on a GPU"


def _redis(settings: Settings) -> str:
    if (url := settings.redis_url) is None:
        return "not set, so workers poll the database"
    with (queue := JobQueue(url)).redis:
        if cause := queue.why_unusable():
            raise CannotStart(cause)
    return f"answers at {url.host}:{url.port}"
