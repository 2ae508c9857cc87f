"""Real processes that lose Redis, the database, their disk or their memory."""

import sys
import time

import psutil
import pytest
from sqlalchemy import text

from epochal.app.jobs.queue import JobQueue
from epochal.app.jobs.reconciler import GRACE_SECONDS
from tests.programs import eventually, running_postgres
from tests.service import Deployment, expect, expect_problem, line_job
from tests.workers.faults import (
    LEASE_SECONDS,
    assert_nothing_is_left,
    job_of_some_seconds,
    wait_for_log,
    worker_in_attempt,
    writing_to,
)

needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="limits a running process")

REFUSE_CHUNKS_ON_POSTGRES = """
CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END';
CREATE TRIGGER no_room BEFORE INSERT ON blob_chunks FOR EACH ROW
WHEN (length(NEW.data) > 1000000) EXECUTE FUNCTION refuse()
"""


def assert_curve_is_whole(api, job):
    epochs = [point["epoch"] for point in api.curve(job["id"], max_points=1_000_000)]
    assert epochs == list(range(1, job["progress"]["epoch"] + 1))


def limit_files(pids, size):
    for pid in pids:
        psutil.Process(pid).rlimit(psutil.RLIMIT_FSIZE, (size, psutil.RLIM_INFINITY))


@pytest.fixture
def with_redis(tmp_path, postgres, redis_server):
    urls = {"database_url": postgres.create_database(), "redis_url": redis_server.url}
    with Deployment(tmp_path, **urls) as deployment:
        yield deployment


@needs_linux
def test_a_model_that_does_not_fit_on_the_disk_fails_its_job_clearly(deployment):
    deployment.settings["lease_seconds"] = LEASE_SECONDS
    api = deployment.serve()
    if "redis_url" in deployment.settings:
        with writing_to(deployment) as connection:
            connection.execute(text(REFUSE_CHUNKS_ON_POSTGRES))
    else:
        [worker] = eventually(lambda: api.items("/workers"))
        limit_files([worker["pid"]], 3_500_000)
    request = line_job(training={"epochs": 1})
    request["network"]["layers"][:0] = [{"type": "dense", "units": 600}] * 2

    job = api.finish(api.submit(request), "failed")

    assert (job["error"]["code"], job["attempt"]) == ("storage_full", 1)
    assert api.items("/models") == []
    assert_nothing_is_left(deployment)
    api.train(line_job())


@needs_linux
def test_on_a_full_disk_nothing_is_accepted_and_a_trained_model_waits_for_room(tmp_path):
    url = f"sqlite:///{tmp_path / 'epochal.db'}"
    with Deployment(tmp_path, database_url=url, lease_seconds=LEASE_SECONDS) as deployment:
        api = deployment.serve()
        job_id = api.submit(job_of_some_seconds())
        api.wait_for_training(job_id)
        pids = [api.process.pid, worker_in_attempt(api, job_id, 1)["pid"]]

        limit_files(pids, 30_000)  # room for the log, but SQLite is past it
        expect_problem(api.post("/jobs", json=line_job()), 503, "database_unavailable")
        wait_for_log(deployment, f"{job_id}: waiting for the database")
        time.sleep(LEASE_SECONDS + GRACE_SECONDS)
        limit_files(pids, psutil.RLIM_INFINITY)

        job = api.finish(job_id)
        assert job["attempt"] == 1
        assert [each["id"] for each in api.items("/jobs")] == [job_id]
        assert_curve_is_whole(api, job)
        assert_nothing_is_left(deployment)


@needs_linux
def test_running_out_of_memory_fails_the_job_and_spares_the_worker(tmp_path):
    with Deployment(tmp_path) as deployment:
        api = deployment.serve()
        api.train(line_job())
        worker = psutil.Process(api.items("/workers")[0]["pid"])
        worker.rlimit(psutil.RLIMIT_DATA, (worker.memory_info().data + 200 * 2**20, -1))
        request = line_job()
        request["network"]["layers"][:0] = [{"type": "dense", "units": 9000}] * 2

        job = api.finish(api.submit(request), "failed")

        assert (job["error"]["code"], job["attempt"]) == ("out_of_memory", 1)
        api.train(line_job())
        assert [each["pid"] for each in api.items("/workers")] == [worker.pid]


def test_a_job_delivered_again_and_again_trains_once(with_redis, redis_server):
    api = with_redis.serve(workers=2)
    eventually(lambda: len(api.items("/workers")) == 2)
    queue = JobQueue(redis_server.url)
    job_id = api.submit(job_of_some_seconds())
    api.wait_for_training(job_id)

    queue.offer([job_id], "auto")  # while it runs
    job = api.finish(job_id)
    queue.offer([job_id], "auto")  # and after it has ended
    later = api.train(line_job())

    assert api.job(job_id) == job
    assert job["attempt"] == 1
    assert [model["job_id"] for model in api.items("/models")] == [later["id"], job_id]
    eventually(lambda: not redis_server.client.keys("rq:job:*"))


def test_jobs_flushed_from_redis_still_run(with_redis, redis_server):
    api = with_redis.serve(workers=0)
    job_ids = [api.submit(line_job()) for _ in range(3)]
    assert redis_server.client.llen("rq:queue:epochal") >= 3

    redis_server.client.flushall()
    with_redis.worker()

    assert [api.finish(job_id)["attempt"] for job_id in job_ids] == [1, 1, 1]


def test_while_redis_is_down_jobs_are_accepted_and_run(with_redis, redis_server):
    api = with_redis.serve(workers=0)
    with_redis.worker()
    running = api.submit(job_of_some_seconds())
    api.wait_for_training(running)

    redis_server.stop()
    waiting = api.submit(line_job())
    api.finish(running)

    readiness = expect(api.get("/health/ready"))
    assert (readiness["status"], readiness["redis"]) == ("degraded", "unreachable")
    assert api.finish(waiting)["attempt"] == 1
    redis_server.start()
    eventually(lambda: redis_server.client.keys("rq:worker:*"))
    api.train(line_job())


@pytest.mark.parametrize(
    "refusal", ["CONFIG SET requirepass unknown", "ACL SETUSER default -blmove -lmove"]
)
def test_jobs_run_though_redis_wants_a_password_or_lacks_a_command(
    with_redis, redis_server, refusal
):
    redis_server.client.execute_command(*refusal.split())

    with_redis.serve(workers=1).train(line_job())

    assert with_redis.log.read_text().count("Traceback") < 10


def test_a_job_that_ends_while_postgres_is_down_is_published_when_it_is_back(
    tmp_path, redis_server
):
    settings = {"redis_url": redis_server.url, "lease_seconds": LEASE_SECONDS}
    with (
        running_postgres() as postgres,
        Deployment(tmp_path, database_url=postgres.create_database(), **settings) as deployment,
    ):
        api = deployment.serve()
        job_id, waiting = api.submit(job_of_some_seconds()), api.submit(line_job())
        api.wait_for_training(job_id)

        postgres.stop()
        expect_problem(api.get("/health/ready"), 503, "database_unavailable")
        expect(api.get("/health"))
        wait_for_log(deployment, f"{job_id}: waiting for the database")
        time.sleep(LEASE_SECONDS)
        postgres.start()

        job = api.finish(job_id)
        assert (job["attempt"], api.finish(waiting)["attempt"]) == (1, 1)
        assert [model["job_id"] for model in api.items("/models")] == [waiting, job_id]
        assert_curve_is_whole(api, job)
        assert_nothing_is_left(deployment)
