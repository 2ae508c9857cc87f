import subprocess
import sys

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import inspect, text

from epochal.app.database.schema import metadata
from epochal.app.database.startup import open_database
from epochal.app.settings import CannotStart, Settings

# Says that it is ready, then waits for a line, so that all copies open the database together.
OPEN_ON_SIGNAL = """
from epochal.app.database.startup import open_database
from epochal.app.settings import Settings
import sys
settings = Settings(database_url=sys.argv[1])
print(flush=True)
input()
open_database(settings, upgrade=True)
"""


def test_migrations_reproduce_the_tables(database):
    with database.read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_migrations_reproduce_keys_and_checks(database):
    """Alembic's comparison leaves these out."""

    def constraints(connection):
        inspector = inspect(connection)
        return {
            table: (
                inspector.get_pk_constraint(table),
                sorted(inspector.get_check_constraints(table), key=lambda check: check["name"]),
            )
            for table in metadata.tables
        }

    with database.write() as connection:
        migrated = constraints(connection)
        metadata.drop_all(connection)
        metadata.create_all(connection)
        assert migrated == constraints(connection)


def test_concurrent_starts_migrate_once(settings):
    command = [sys.executable, "-c", OPEN_ON_SIGNAL, settings.database_url.get_secret_value()]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    starts = [subprocess.Popen(command, **pipes) for _ in range(4)]
    for start in starts:
        start.stdout.readline()
    for start in starts:
        start.stdin.write(b"\n")
    for start in starts:
        start.communicate()

    assert [start.returncode for start in starts] == [0] * 4
    database = open_database(settings, upgrade=False)
    with database.read() as connection:
        assert connection.scalar(text("SELECT count(*) FROM alembic_version")) == 1
    database.close()


@pytest.mark.parametrize("upgrade", [True, False])
def test_a_schema_from_a_later_release_is_refused(settings, database, upgrade):
    with database.write() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))

    with pytest.raises(CannotStart, match="9999"):
        open_database(settings, upgrade=upgrade)


def test_a_file_that_is_no_database_is_named_and_left_alone(tmp_path):
    file = tmp_path / "epochal.db"
    file.write_text("my notes\n" * 100)

    with pytest.raises(CannotStart, match=r"epochal\.db"):
        open_database(Settings(data_dir=tmp_path, database_url=None), upgrade=True)

    assert file.read_text() == "my notes\n" * 100


def test_an_at_sign_in_the_password_is_refused_without_showing_its_tail():
    with pytest.raises(ValueError, match="%40") as refusal:
        _ = Settings(
            database_url="postgresql://epochal:head@secret-tail@127.0.0.1/epochal"
        ).database
    assert "secret-tail" not in str(refusal.value)
