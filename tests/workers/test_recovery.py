"""Real processes that die, freeze and stop."""

import os
import signal
import sys

import psutil
from sqlalchemy import select

from epochal.app.database import schema
from tests.programs import PATIENCE_SECONDS, eventually
from tests.service import endless_job, line_job, warning_codes
from tests.workers.faults import (
    LEASE_SECONDS,
    assert_nothing_is_left,
    job_of_some_seconds,
    wait_for_log,
    worker_in_attempt,
    writing_to,
)

# Preparing a job named "stuck" never ends, and reports nothing, like a long compile.
WORKER_THAT_STICKS = """
import threading
from epochal.app.cli import main
from epochal.workers import runner

def train_job(plan, *others, train_job=runner.train_job):
    if plan.spec.name == "stuck":
        print(f"stuck with seed {plan.spec.training.seed}", flush=True)
        threading.Event().wait()
    return train_job(plan, *others)

runner.train_job = train_job
main(["worker", "--device", "cpu"])
"""


def assert_resumed_and_unaltered(deployment, api, job):
    """The job has one model, and that of an undisturbed run of as many epochs."""
    assert [model["job_id"] for model in api.items("/models")].count(job["id"]) == 1
    assert f"{job['id']}: network 1 resumes" in deployment.log.read_text()
    assert "training anew" not in deployment.log.read_text()
    assert job["stop_reason"] == "timeout"
    options = job["spec"]["training"] | {"epochs": job["metrics"]["epochs"], "timeout_s": None}
    assert api.result(job) == api.result(api.train(job["spec"] | {"training": options}))
    assert_nothing_is_left(deployment)


def wait_for_checkpoint(deployment):
    def has_one():
        with writing_to(deployment) as connection:
            return connection.execute(select(schema.checkpoints)).first()

    eventually(has_one)


def freeze_between_writes(deployment, process):
    """Frozen inside a write, a worker would hold SQLite's only write lock."""
    with writing_to(deployment) as connection:
        connection.execute(select(schema.jobs.c.id).with_for_update())
        process.send_signal(signal.SIGSTOP)
        eventually(lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED)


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
