import os
import signal
import socket
import subprocess
import sys

import psutil
import pytest
from sqlalchemy import text

from epochal.app.database.startup import open_database
from epochal.app.settings import Settings
from gpu_engine import usable_cores
from tests.programs import PATIENCE_SECONDS, eventually, free_port
from tests.service import EPOCHAL, Deployment, endless_job, line_job


def has_ended(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", EPOCHAL, "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)

    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "serve" in result.stdout
    assert "typer" in imported
    assert not imported & {"fastapi", "httpx", "numpy", "polars", "pydantic", "rich", "sqlalchemy"}


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"lease_seconds": "soon"}, "EPOCHAL_LEASE_SECONDS"),
        ({"max_columns": 0}, "EPOCHAL_MAX_COLUMNS"),
        ({"api_key": "a secret"}, "EPOCHAL_API_KEY"),
        ({"predict_key": "secret"}, "EPOCHAL_API_KEY"),
        ({"database_url": "sqlite://"}, "EPOCHAL_DATABASE_URL"),
        ({"redis_url": "secret"}, "EPOCHAL_REDIS_URL"),
    ],
)
def test_a_bad_setting_is_named_and_its_value_is_not_shown(tmp_path, settings, named):
    with Deployment(tmp_path, **settings) as deployment:
        output = deployment.refusal("serve", "--port", "0")

    assert named in output
    assert "secret" not in output


def test_a_database_that_refuses_is_named_without_its_password(tmp_path, postgres):
    url = postgres.url("absent").replace("@", ":secret@")
    with Deployment(tmp_path, database_url=url) as deployment:
        output = deployment.refusal("serve", "--port", "0")

    assert "absent" in output
    assert "secret" not in output


def test_only_loopback_is_served_without_a_key(tmp_path):
    with Deployment(tmp_path) as deployment:
        assert "EPOCHAL_API_KEY" in deployment.refusal("serve", "--host", "0.0.0.0", "--port", "0")


def test_a_worker_refuses_a_schema_that_it_does_not_know(deployment):
    database = open_database(Settings(**deployment.settings), upgrade=True)
    with database.write() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    database.close()

    assert "9999" in deployment.refusal("worker")


def test_a_cuda_worker_does_not_start_without_a_gpu(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with Deployment(tmp_path) as deployment:
        assert "GPU" in deployment.refusal("worker", "--device", "cuda")


def test_a_port_in_use_ends_the_server_and_its_workers(tmp_path):
    port = free_port()
    with socket.create_server(("127.0.0.1", port)), Deployment(tmp_path) as deployment:
        server = deployment.start([EPOCHAL, "serve", "--port", str(port)])

        assert server.wait(PATIENCE_SECONDS) != 0
        assert "in use" in deployment.log.read_text()
        with pytest.raises(ProcessLookupError):
            os.killpg(server.pid, 0)


def test_workers_share_the_cores_and_import_nothing_from_the_current_directory(tmp_path):
    for package in ("app", "workers", "migrations", "gpu_engine", "numpy"):
        (tmp_path / package).mkdir()
        (tmp_path / package / "__init__.py").write_text("raise SystemExit('the wrong package')")
    with Deployment(tmp_path) as deployment:
        api = deployment.serve(workers=2)
        eventually(lambda: len(api.items("/workers")) == 2)

        api.train(line_job())
        threads = [worker["threads"] for worker in api.items("/workers")]

    assert threads == [max(1, usable_cores() // 2)] * 2


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL], ids=lambda stop: stop.name)
def test_a_stopped_server_leaves_no_process_and_its_job_waits_for_the_next(deployment, stop):
    api = deployment.serve()
    model_id = api.train(line_job())["model_id"]
    job_id = api.submit(endless_job())
    api.wait_for_training(job_id)
    [worker] = psutil.Process(api.process.pid).children(recursive=True)

    with api.stream("GET", f"/jobs/{job_id}/events"):
        api.process.send_signal(stop)
        assert api.process.wait(PATIENCE_SECONDS) == (0 if stop == signal.SIGTERM else -stop)
    eventually(lambda: has_ended(worker))

    api = deployment.serve(workers=0)
    job = api.job(job_id)
    assert (job["status"], job["attempt"]) == ("queued", 0)
    assert api.predict(model_id, [1])["predictions"] == [pytest.approx(2, abs=0.01)]
    assert "Traceback" not in deployment.log.read_text()
