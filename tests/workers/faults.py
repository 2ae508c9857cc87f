"""What the tests of dying processes and of outages share."""

from contextlib import closing, contextmanager

from sqlalchemy import select

from epochal.app.database import schema
from epochal.app.database.connection import Database
from epochal.app.settings import Settings
from tests.programs import eventually
from tests.service import endless_job

LEASE_SECONDS = 3


def job_of_some_seconds(**fields):
    request = endless_job(**fields)
    request["network"]["layers"][1] = {"type": "dropout"}
    request["training"] |= {"timeout_s": 3, "optimizer": {"type": "adam"}}
    request["data"] = [{"x": x / 2000, "y": x / 1000} for x in range(2000)]
    return request


def assert_nothing_is_left(deployment):
    with writing_to(deployment) as connection:
        owners = (schema.models, schema.datasets)
        owned = {blob for table in owners for blob in connection.scalars(select(table.c.blob_id))}
        assert set(connection.scalars(select(schema.blobs.c.id))) == owned


@contextmanager
def writing_to(deployment):
    url = Settings(**deployment.settings).database
    with closing(Database(url)) as database, database.write() as connection:
        yield connection


def wait_for_log(deployment, words):
    eventually(lambda: words in deployment.log.read_text())


def worker_in_attempt(api, job_id, attempt):
    def busy_workers():
        job = api.job(job_id)
        assert job["status"] in ("queued", "running"), job
        is_that_attempt = (job["status"], job["attempt"]) == ("running", attempt)
        return is_that_attempt and [each for each in api.items("/workers") if each["job"] == job_id]

    return eventually(busy_workers)[0]
