import json
import logging

from epochal.app.cli.logs import JsonLines
from tests.programs import PATIENCE_SECONDS
from tests.service import Deployment, line_job


def test_the_log_is_json_lines_that_name_the_job_and_no_secret(tmp_path, postgres):
    settings = {
        "api_key": "secret-api",
        "predict_key": "secret-predict",
        "database_url": postgres.create_database().replace("epochal@", "epochal:secret-sql@"),
    }
    with Deployment(tmp_path, **settings) as deployment:
        api = deployment.serve()
        job = api.train(line_job())
        api.get("/jobs?key=secret-api", headers={"Authorization": "Bearer secret-wrong"})
        api.process.terminate()
        api.process.wait(PATIENCE_SECONDS)

        entries = [json.loads(line) for line in deployment.log.read_text().splitlines()]

    *_, last = (entry for entry in entries if entry.get("job_id") == job["id"])
    assert (last["level"], last["model_id"]) == ("info", job["model_id"])
    assert "secret-" not in str(entries)


def test_a_failure_to_connect_shows_no_password(tmp_path, redis_server):
    redis_url = redis_server.url.replace("//", "//nobody:secret-redis@")
    with Deployment(tmp_path, redis_url=redis_url) as deployment:
        deployment.serve(workers=0).submit(line_job())

        assert "Redis" in deployment.log.read_text()
        assert "secret-" not in deployment.log.read_text()


def test_a_traceback_and_users_line_breaks_stay_on_one_line():
    error = ValueError("two\nlines")
    record = logging.makeLogRecord(
        {
            "msg": "%s",
            "args": ("a\n{}",),
            "levelname": "ERROR",
            "exc_info": (ValueError, error, None),
        }
    )

    [line] = JsonLines().format(record).splitlines()

    assert json.loads(line)["message"] == "a\n{}"
    assert json.loads(line)["exception"] == "ValueError: two\nlines"
