"""A job that waits says why, and so does readiness."""

import shutil
from contextlib import closing

import psutil
import pytest
from sqlalchemy import text
from sqlalchemy.exc import OperationalError

from epochal.app.database import postgres as watched
from epochal.app.database.connection import Database
from epochal.app.database.disk import why_unwritable
from epochal.app.database.startup import open_database
from epochal.app.jobs.queue import JobQueue
from epochal.app.settings import CannotStart, Settings
from tests.programs import RedisServer, eventually, running, running_postgres
from tests.service import Deployment, expect, line_job, warning_codes


def test_a_queued_job_and_readiness_name_what_is_in_the_way(tmp_path, redis_server):
    with Deployment(tmp_path, redis_url=redis_server.url) as deployment:
        api = deployment.serve(workers=0)
        assert expect(api.get("/health/ready")) == {"status": "ok", "redis": "ok", "warnings": []}
        first, _, third = (api.submit(line_job()) for _ in range(3))
        assert [job["jobs_ahead"] for job in api.items("/jobs")] == [2, 1, 0]

        redis_server.client.config_set("maxmemory", 1)
        assert api.cancel(first)["jobs_ahead"] is None

        eventually(lambda: warning_codes(api.job(third)) == ["no_worker", "redis_unusable"])
        readiness = expect(api.get("/health/ready"))
        assert api.job(third)["jobs_ahead"] == 1
        assert readiness["status"] == "degraded"
        assert readiness["warnings"] == api.job(third)["warnings"]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("CONFIG SET requirepass unknown", "password"),
        ("CONFIG SET maxmemory 1", "maxmemory"),
        ("CONFIG SET min-replicas-to-write 1", "replicas"),
        ("CLIENT PAUSE 10000", "does not answer"),
    ],
)
def test_the_fault_of_redis_is_named(redis_server, command, cause):
    assert JobQueue(redis_server.url).why_unusable() is None
    redis_server.client.execute_command(*command.split())

    assert cause in JobQueue(redis_server.url).why_unusable()


def test_a_redis_without_the_commands_of_6_2_is_called_too_old(tmp_path):
    with running(RedisServer(tmp_path, "--rename-command", "LMOVE", "")) as server:
        assert "older than 6.2" in JobQueue(server.url).why_unusable()


def test_a_database_that_takes_no_writes_is_noticed(database, monkeypatch, tmp_path):
    assert why_unwritable(database) is None
    if database.is_sqlite:
        usage = shutil.disk_usage(tmp_path)
        monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=4096))
    else:
        with database.write() as connection:
            setting = "SET default_transaction_read_only = on"
            connection.execute(text(f"ALTER DATABASE {database.url.database} {setting}"))
        database.close()

    assert "full" in why_unwritable(database)


def test_a_slow_query_is_waited_for_and_a_frozen_postgres_is_not(monkeypatch):
    monkeypatch.setattr(watched, "SILENT_SECONDS", 0.1)
    with running_postgres() as server:
        url = Settings(database_url=server.create_database() + "?connect_timeout=2").database
        with closing(Database(url)) as database, database.read() as connection:
            assert connection.scalar(text("SELECT 7 FROM pg_sleep(0.5)")) == 7
            backend = psutil.Process(connection.scalar(text("SELECT pg_backend_pid()")))
            frozen = [backend, backend.parent()]
            try:
                for process in frozen:
                    process.suspend()
                with pytest.raises(OperationalError, match="stopped answering"):
                    connection.scalar(text("SELECT 7"))
            finally:
                for process in frozen:
                    process.resume()
            with database.read() as later:
                assert later.scalar(text("SELECT 7")) == 7


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "LATIN1"])
def test_a_database_that_is_not_in_utf8_is_refused_with_the_remedy(postgres, encoding):
    name = encoding.lower()
    postgres.execute(f"CREATE DATABASE {name} ENCODING '{encoding}' TEMPLATE template0")

    with pytest.raises(CannotStart, match=f"{encoding}.*createdb"):
        open_database(Settings(database_url=postgres.url(name)), upgrade=True)
