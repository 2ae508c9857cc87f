"""Real worker processes that die, freeze, stop and lose Redis."""

import os
import signal
import sys

import psutil
import pytest
from sqlalchemy import select

from app.database import schema
from app.database.startup import open_database
from app.jobs.queue import JobQueue
from app.settings import Settings
from tests.programs import PATIENCE_SECONDS, eventually
from tests.service import Deployment, endless_job, expect, expect_problem, line_job, warning_codes

LEASE_SECONDS = 3


def job_of_some_seconds(**fields):
    request = endless_job(**fields)
    request["training"]["timeout_s"] = 2.5
    return request


def assert_curve_is_whole(api, job):
    epochs = [point["epoch"] for point in api.curve(job["id"], max_points=1_000_000)]
    assert epochs == list(range(1, job["progress"]["epoch"] + 1))


def freeze_between_writes(deployment, process):
    """Frozen inside a write, a worker would hold SQLite's only write lock."""
    database = open_database(Settings(**deployment.settings), upgrade=False)
    with database.write() as connection:
        connection.execute(select(schema.jobs.c.id).with_for_update())
        process.send_signal(signal.SIGSTOP)
        eventually(lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED)
    database.close()


@pytest.fixture
def with_redis(tmp_path, postgres, redis_server):
    urls = {"database_url": postgres.create_database(), "redis_url": redis_server.url}
    with Deployment(tmp_path, **urls) as deployment:
        yield deployment


def test_a_killed_worker_is_replaced_and_its_job_ends_with_one_model_and_one_curve(deployment):
    deployment.settings["lease_seconds"] = LEASE_SECONDS
    api = deployment.serve()
    job_id = api.submit(job_of_some_seconds())
    api.wait_for_training(job_id)
    [worker] = api.items("/workers")

    os.kill(worker["pid"], signal.SIGKILL)

    job = api.finish(job_id)
    assert job["attempt"] == 2
    assert [model["id"] for model in api.items("/models")] == [job["model_id"]]
    assert_curve_is_whole(api, job)
    assert worker["id"] not in [worker["id"] for worker in api.items("/workers")]


def test_a_frozen_worker_that_wakes_after_a_takeover_changes_nothing(deployment):
    deployment.settings["lease_seconds"] = LEASE_SECONDS
    api = deployment.serve(workers=0)
    stale = deployment.worker()
    job_id = api.submit(job_of_some_seconds())
    api.wait_for_training(job_id)
    freeze_between_writes(deployment, stale)
    successor = deployment.worker()
    api.wait_for_training(job_id, attempt=2)

    stale.send_signal(signal.SIGCONT)  # past its timeout, so it goes straight on to publish

    job = api.finish(job_id)
    successor.terminate()
    successor.wait(PATIENCE_SECONDS)
    later = api.train(line_job())  # only the woken worker is left to do it
    assert job["attempt"] == 2
    assert f"{job_id}: cancelled, or taken over" in deployment.log.read_text()
    assert [model["job_id"] for model in api.items("/models")] == [later["id"], job_id]


def test_a_job_that_outlasts_its_lease_keeps_it(deployment):
    deployment.settings["lease_seconds"] = LEASE_SECONDS
    request = endless_job()
    request["training"]["timeout_s"] = LEASE_SECONDS + 2

    assert deployment.serve().train(request)["attempt"] == 1


def test_sigterm_hands_the_job_back_without_spending_an_attempt(deployment):
    api = deployment.serve(workers=0)
    worker = deployment.worker()
    job_id = api.submit(job_of_some_seconds())
    api.wait_for_training(job_id)

    worker.terminate()

    assert worker.wait(PATIENCE_SECONDS) == 0
    assert "no_worker" in warning_codes(api.job(job_id))
    idle = deployment.worker()
    job = api.finish(job_id)
    assert job["attempt"] == 1
    assert "no_worker" not in warning_codes(job)
    idle.terminate()
    assert idle.wait(PATIENCE_SECONDS) == 0


@pytest.mark.skipif(sys.platform != "linux", reason="caps the memory of a running process")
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

    queue.offer(job_id, "auto")  # while it runs
    job = api.finish(job_id)
    queue.offer(job_id, "auto")  # and after it has ended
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


def test_while_redis_is_down_jobs_end_and_are_accepted_and_workers_live(with_redis, redis_server):
    api = with_redis.serve(workers=0)
    with_redis.worker()
    running = api.submit(job_of_some_seconds())
    api.wait_for_training(running)

    redis_server.stop()
    waiting = api.submit(line_job())
    api.finish(running)

    assert expect(api.get("/health/ready")) == {"status": "degraded", "redis": "unreachable"}
    assert api.job(waiting)["status"] == "queued"
    redis_server.start()
    assert api.finish(waiting)["attempt"] == 1


def test_a_job_goes_on_through_an_outage_of_the_database(with_redis, postgres):
    name = with_redis.settings["database_url"].rpartition("/")[2]
    api = with_redis.serve()
    job_id = api.submit(endless_job())
    api.wait_for_training(job_id)

    postgres.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
    postgres.execute(
        f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = '{name}'"
    )
    expect_problem(api.get("/health/ready"), 503, "database_unavailable")
    expect(api.get("/health"))
    eventually(lambda: f"cannot report on {job_id}" in with_redis.log.read_text())
    postgres.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")

    epoch = api.job(job_id)["progress"]["epoch"]
    eventually(lambda: api.job(job_id)["progress"]["epoch"] > epoch)
    job = api.cancel(job_id)
    assert job["attempt"] == 1
    assert_curve_is_whole(api, job)
