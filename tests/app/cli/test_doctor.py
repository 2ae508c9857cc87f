import os

import pytest
from sqlalchemy import text
from typer.testing import CliRunner

from epochal.app.cli import main
from epochal.app.fleet import store as fleet
from epochal.app.fleet.store import Worker
from gpu_engine import doctor
from gpu_engine.backends.cuda import discovery


@pytest.fixture
def examine(monkeypatch, tmp_path):
    """Runs `epochal doctor` with these settings, on one network and where there is no CuPy."""
    monkeypatch.setattr(doctor, "PROBES", doctor.PROBES[:1])
    monkeypatch.setattr(doctor, "_TIMED_SECONDS", 0)
    monkeypatch.setattr(discovery, "find_spec", lambda name: None)
    monkeypatch.chdir(tmp_path)

    def run(**settings):
        variables = dict.fromkeys(name for name in os.environ if name.startswith("EPOCHAL_"))
        variables |= {f"EPOCHAL_{name.upper()}": value for name, value in settings.items()}
        result = CliRunner().invoke(main, ["doctor"], env=variables, catch_exceptions=False)
        return result.exit_code, result.output

    return run


def test_a_new_machine_without_a_gpu_passes_and_is_left_as_it_was(examine, tmp_path):
    status, report = examine()

    assert status == 0, report
    assert "CuPy is not installed" in report
    assert "| small dense | CPU |" in report
    assert list(tmp_path.iterdir()) == []


def test_it_reports_the_workers_and_redis(examine, settings, database, redis_server):
    with database.write() as connection:
        worker = Worker(id="gpu", host="a", pid=1, device="cuda", gpu="a GPU", threads=1)
        fleet.announce(connection, worker, 3600)

    url = settings.database_url.get_secret_value()
    status, report = examine(database_url=url, redis_url=redis_server.url)

    assert status == 0, report
    assert "0 on a CPU, 1 on a GPU" in report
    assert f"127.0.0.1:{redis_server.port}" in report


@pytest.mark.parametrize(("schema", "expected"), [("0001", 0), ("9999", 1)])
def test_only_a_schema_that_serve_cannot_upgrade_fails(
    examine, settings, database, schema, expected
):
    with database.write() as connection:
        connection.execute(text(f"UPDATE alembic_version SET version_num = '{schema}'"))

    status, report = examine(database_url=settings.database_url.get_secret_value())

    assert status == expected
    assert f"schema {schema}" in report


def test_servers_that_refuse_fail_it_and_no_password_is_shown(examine, postgres, redis_server):
    status, report = examine(
        database_url=postgres.url("absent").replace("@", ":secret@"),
        redis_url=redis_server.url.replace("//", "//nobody:secret@"),
    )

    assert status == 1
    assert "FAILED: Database" in report
    assert "FAILED: Redis" in report
    assert "| small dense | CPU |" in report
    assert "secret" not in report
