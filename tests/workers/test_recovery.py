"""Real processes that die, freeze and stop, and lose Redis, the database or their disk."""

import os
import signal
import sys
import time
from contextlib import closing, contextmanager

import psutil
import pytest
from sqlalchemy import select, text

from app.database import schema
from app.database.connection import Database
from app.jobs.queue import JobQueue
from app.jobs.reconciler import GRACE_SECONDS
from app.settings import Settings
from tests.programs import PATIENCE_SECONDS, eventually, running_postgres
from tests.service import Deployment, endless_job, expect, expect_problem, line_job, warning_codes

LEASE_SECONDS = 3

needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="limits a running process")

# Preparing a job named "stuck" never ends, and reports nothing, like a long compile.
WORKER_THAT_STICKS = """
import threading
from app.cli import main
from workers import runner

def prepare(spec, *others, prepare=runner.prepare, **options):
    if spec.name == "stuck":
        print(f"stuck with seed {spec.training.seed}", flush=True)
        threading.Event().wait()
    return prepare(spec, *others, **options)

runner.prepare = prepare
main(["worker", "--device", "cpu"])
"""

REFUSE_CHUNKS_ON_POSTGRES = """
CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END';
CREATE TRIGGER no_room BEFORE INSERT ON blob_chunks FOR EACH ROW
WHEN (length(NEW.data) > 1000000) EXECUTE FUNCTION refuse()
"""


def job_of_some_seconds(**fields):
    request = endless_job(**fields)
    request["network"]["layers"][1] = {"type": "dropout"}
    request["training"] |= {"timeout_s": 3, "optimizer": {"type": "adam"}}
    request["data"] = [{"x": x / 2000, "y": x / 1000} for x in range(2000)]
    return request


def assert_curve_is_whole(api, job):
    epochs = [point["epoch"] for point in api.curve(job["id"], max_points=1_000_000)]
    assert epochs == list(range(1, job["progress"]["epoch"] + 1))


def assert_resumed_and_unaltered(deployment, api, job):
    """The job has one model, and that of an undisturbed run of as many epochs."""
    assert [model["job_id"] for model in api.items("/models")].count(job["id"]) == 1
    assert f"{job['id']}: network 1 resumes" in deployment.log.read_text()
    assert "training anew" not in deployment.log.read_text()
    assert job["stop_reason"] == "timeout"
    options = job["spec"]["training"] | {"epochs": job["metrics"]["epochs"], "timeout_s": None}
    assert api.result(job) == api.result(api.train(job["spec"] | {"training": options}))
    assert_nothing_is_left(deployment)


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


def wait_for_checkpoint(deployment):
    def has_one():
        with writing_to(deployment) as connection:
            return connection.execute(select(schema.checkpoints)).first()

    eventually(has_one)


def wait_for_log(deployment, words):
    eventually(lambda: words in deployment.log.read_text())


def worker_in_attempt(api, job_id, attempt):
    def busy_workers():
        job = api.job(job_id)
        assert job["status"] in ("queued", "running"), job
        is_that_attempt = (job["status"], job["attempt"]) == ("running", attempt)
        return is_that_attempt and [each for each in api.items("/workers") if each["job"] == job_id]

    return eventually(busy_workers)[0]


def freeze_between_writes(deployment, process):
    """Frozen inside a write, a worker would hold SQLite's only write lock."""
    with writing_to(deployment) as connection:
        connection.execute(select(schema.jobs.c.id).with_for_update())
        process.send_signal(signal.SIGSTOP)
        eventually(lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED)


def limit_files(pids, size):
    for pid in pids:
        psutil.Process(pid).rlimit(psutil.RLIMIT_FSIZE, (size, psutil.RLIM_INFINITY))


@pytest.fixture
def with_redis(tmp_path, postgres, redis_server):
    urls = {"database_url": postgres.create_database(), "redis_url": redis_server.url}
    with Deployment(tmp_path, **urls) as deployment:
        yield deployment


def test_a_job_goes_on_after_its_worker_and_then_everything_is_killed(deployment):
    deployment.settings["lease_seconds"] = LEASE_SECONDS
    api = deployment.serve()
    job_id = api.submit(job_of_some_seconds())
    worker = worker_in_attempt(api, job_id, 1)
    wait_for_checkpoint(deployment)

    os.kill(worker["pid"], signal.SIGKILL)
    worker_in_attempt(api, job_id, 2)
    os.killpg(api.process.pid, signal.SIGKILL)

    api = deployment.serve()
    job = api.finish(job_id)
    assert job["attempt"] == 3
    assert_resumed_and_unaltered(deployment, api, job)
    assert worker["id"] not in [worker["id"] for worker in api.items("/workers")]


def test_a_job_that_loses_three_workers_fails_and_says_so(deployment):
    deployment.settings["lease_seconds"] = LEASE_SECONDS
    api = deployment.serve(workers=0)
    job_id = api.submit(endless_job())

    for attempt in (1, 2, 3):
        worker = deployment.worker()
        worker_in_attempt(api, job_id, attempt)
        wait_for_checkpoint(deployment)
        worker.kill()

    job = api.finish(job_id, "failed")
    assert (job["error"]["code"], job["attempt"], job["model_id"]) == ("worker_lost", 3, None)
    assert_nothing_is_left(deployment)


def test_a_frozen_worker_that_wakes_after_a_takeover_changes_nothing(deployment):
    deployment.settings["lease_seconds"] = LEASE_SECONDS
    api = deployment.serve(workers=0)
    stale = deployment.worker()
    job_id = api.submit(job_of_some_seconds())
    wait_for_checkpoint(deployment)
    freeze_between_writes(deployment, stale)
    successor = deployment.worker()
    worker_in_attempt(api, job_id, 2)

    stale.send_signal(signal.SIGCONT)  # past its timeout, so it goes straight on to publish

    job = api.finish(job_id)
    successor.terminate()
    successor.wait(PATIENCE_SECONDS)
    assert job["attempt"] == 2
    assert_resumed_and_unaltered(deployment, api, job)  # only the woken worker is left for this
    assert f"{job_id}: cancelled, or taken over" in deployment.log.read_text()


def test_a_job_that_outlasts_its_lease_keeps_it(deployment):
    deployment.settings["lease_seconds"] = LEASE_SECONDS
    request = endless_job()
    request["training"]["timeout_s"] = LEASE_SECONDS + 2

    assert deployment.serve().train(request)["attempt"] == 1


def test_sigterm_spends_no_attempt_and_a_worker_needs_no_api(deployment):
    api = deployment.serve(workers=0)
    worker = deployment.worker()
    job_id = api.submit(job_of_some_seconds())
    api.wait_for_training(job_id)

    worker.terminate()

    assert worker.wait(PATIENCE_SECONDS) == 0
    assert "no_worker" in warning_codes(api.job(job_id))
    epoch = api.job(job_id)["progress"]["epoch"]
    successor = deployment.worker()
    api.process.kill()
    wait_for_log(deployment, f"{job_id}: succeeded")
    assert f"resumes after {epoch} epochs" in deployment.log.read_text()
    api = deployment.serve(workers=0)
    job = api.job(job_id)
    assert job["attempt"] == 1
    assert "no_worker" not in warning_codes(job)
    assert_resumed_and_unaltered(deployment, api, job)
    successor.terminate()
    assert successor.wait(PATIENCE_SECONDS) == 0


def test_a_worker_gets_free_of_work_that_cannot_be_broken_off(deployment):
    api = deployment.serve(workers=0)
    worker = deployment.start([sys.executable, "-c", WORKER_THAT_STICKS])

    def get_stuck(seed):
        job_id = api.submit(line_job(name="stuck", training={"seed": seed}))
        wait_for_log(deployment, f"stuck with seed {seed}")
        return job_id

    api.cancel(get_stuck(1))
    api.train(line_job())
    assert [each["pid"] for each in api.items("/workers")] == [worker.pid]

    job_id = get_stuck(2)
    worker.terminate()
    assert worker.wait(PATIENCE_SECONDS) == 0
    assert (api.job(job_id)["status"], api.job(job_id)["attempt"]) == ("queued", 0)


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
