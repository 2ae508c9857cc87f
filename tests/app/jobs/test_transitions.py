from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from sqlalchemy import insert, select, update

from epochal.app.database import schema
from epochal.app.database.schema import jobs
from epochal.app.fleet import store as fleet
from epochal.app.fleet.store import Worker
from epochal.app.ids import new_id
from epochal.app.jobs import checkpoints, curve, reconciler, store, transitions
from epochal.app.jobs.transitions import LeaseLost
from epochal.problems import Problem
from gpu_engine import CurvePoint

CPU = Worker(id="cpu", host="a", pid=1, device="cpu", gpu=None, threads=1)
GPU = Worker(id="gpu", host="b", pid=1, device="cuda", gpu="a GPU", threads=1)


@pytest.fixture
def connection(database):
    with database.write() as connection:
        yield connection


def queue_job(connection, device="auto", **columns):
    job_id = new_id("job")
    blank = {"spec": {}, "column_uses": [], "warnings": [], "progress": {"epochs": 9}} | columns
    connection.execute(
        insert(jobs).values(
            id=job_id, status="queued", requested_device=device, attempt=0, created_at=0, **blank
        )
    )
    return job_id


def lose_worker(connection):
    connection.execute(update(jobs).where(jobs.c.status == "running").values(lease_expires_at=0))
    transitions.expire_leases(connection, transitions.find_overdue(connection))


def points(first, last):
    return [CurvePoint(epoch, 1 / epoch, None) for epoch in range(first, last + 1)]


def epochs(connection, job_id, **options):
    read = curve.read(connection, job_id, **{"max_points": 100, **options})
    return [point.epoch for point in read.points]


def test_of_many_claims_at_once_one_wins(database):
    with database.write() as connection:
        job_id = queue_job(connection)

    def claim(_):
        with database.write() as connection:
            return transitions.claim(connection, job_id, CPU, 30)

    with ThreadPoolExecutor(8) as threads:
        assert [lease.attempt for lease in threads.map(claim, range(8)) if lease] == [1]


def test_only_a_worker_with_a_gpu_claims_a_cuda_job(connection):
    cuda_job, other_job = queue_job(connection, "cuda"), queue_job(connection)

    assert transitions.oldest_claimable(connection, CPU) == other_job
    assert transitions.oldest_claimable(connection, GPU) == cuda_job
    assert transitions.claim(connection, cuda_job, CPU, 30) is None
    assert transitions.claim(connection, cuda_job, GPU, 30).attempt == 1


def test_a_large_job_is_left_to_a_gpu_worker_only_while_one_is_alive(connection):
    large, small = queue_job(connection, prefers_gpu=True), queue_job(connection)
    fleet.announce(connection, CPU, 30)
    assert transitions.oldest_claimable(connection, CPU) == large

    fleet.announce(connection, GPU, 30)
    assert transitions.oldest_claimable(connection, CPU) == small
    assert transitions.oldest_claimable(connection, GPU) == large
    assert transitions.claim(connection, large, CPU, 30) is None

    fleet.announce(connection, GPU, -1)
    assert transitions.claim(connection, large, CPU, 30).attempt == 1


@pytest.mark.parametrize(
    "write",
    [
        transitions.renew,
        transitions.release,
        lambda *held: transitions.fail(*held, Problem("diverged", "")),
        lambda *held: transitions.succeed(
            *held, model_id=None, metrics={}, stop_reason="epochs", warnings=[]
        ),
    ],
    ids=["renew", "release", "fail", "succeed"],
)
def test_a_stale_worker_cannot_write_to_a_retried_job(connection, write):
    job_id = queue_job(connection)
    stale = transitions.claim(connection, job_id, CPU, 30)
    lose_worker(connection)
    transitions.claim(connection, job_id, CPU, 30)
    before = store.get(connection, job_id)

    with pytest.raises(LeaseLost):
        write(connection, stale)

    assert store.get(connection, job_id) == before
    assert (before.status, before.attempt) == ("running", 2)


def test_a_lease_that_was_handed_back_stays_void_when_its_attempt_is_reused(connection):
    job_id = queue_job(connection)
    void = transitions.claim(connection, job_id, CPU, 30)
    transitions.release(connection, void)

    assert transitions.claim(connection, job_id, GPU, 30).attempt == void.attempt
    with pytest.raises(LeaseLost):
        transitions.renew(connection, void)


def test_a_lease_that_an_outage_ended_can_still_be_renewed(database, monkeypatch):
    with database.write() as connection:
        live, dead = (transitions.claim(connection, queue_job(connection), CPU, -1) for _ in "ab")
    watch = reconciler.LeaseWatch(database)

    watch.expire_overdue()
    with database.write() as connection:
        transitions.renew(connection, replace(live, seconds=30))
    monkeypatch.setattr(reconciler, "GRACE_SECONDS", 0)
    watch.expire_overdue()

    with database.read() as connection:
        statuses = [store.status(connection, lease.job_id) for lease in (live, dead)]
    assert statuses == ["running", "queued"]


@pytest.mark.parametrize(
    "end",
    [
        lambda connection, lease: transitions.cancel(connection, lease.job_id),
        lambda *held: transitions.fail(*held, Problem("diverged", "")),
    ],
    ids=["cancel", "fail"],
)
def test_a_job_takes_its_own_checkpoints_and_half_written_blobs_with_it(connection, end):
    ending, other = queue_job(connection), queue_job(connection)
    owners = {"old": ending, "new": ending, "half": ending, "other": other, "upload": None}
    for blob_id, job_id in owners.items():
        connection.execute(insert(schema.blobs).values(id=blob_id, created_at=0, job_id=job_id))
    for blob_id in ("old", "new", "other"):
        checkpoints.put(connection, owners[blob_id], 0, blob_id)
    stored = select(schema.blobs.c.id)
    assert set(connection.scalars(stored)) == owners.keys() - {"old"}

    end(connection, transitions.claim(connection, ending, CPU, 30))

    assert set(connection.scalars(stored)) == {"other", "upload"}


def test_a_live_lease_does_not_expire(connection):
    job_id = queue_job(connection)
    transitions.claim(connection, job_id, CPU, 30)

    transitions.expire_leases(connection, [job_id])

    assert store.status(connection, job_id) == "running"


def test_a_job_fails_after_losing_three_workers_however_often_it_was_handed_back(connection):
    job_id = queue_job(connection)
    statuses = []
    for _ in range(3):
        transitions.release(connection, transitions.claim(connection, job_id, CPU, 30))
        transitions.claim(connection, job_id, CPU, 30)
        lose_worker(connection)
        statuses.append(store.status(connection, job_id))

    assert statuses == ["queued", "queued", "failed"]
    assert store.get(connection, job_id).error.code == "worker_lost"


def test_a_cancelled_job_is_neither_claimed_nor_written_to(connection):
    queued, running = queue_job(connection), queue_job(connection)
    lease = transitions.claim(connection, running, CPU, 30)

    for job_id in (queued, running):
        transitions.cancel(connection, job_id)

    assert transitions.claim(connection, queued, CPU, 30) is None
    with pytest.raises(LeaseLost):
        transitions.renew(connection, lease)


def test_a_repeated_write_doubles_no_point(connection):
    job_id = queue_job(connection)

    curve.append(connection, job_id, points(1, 3))
    curve.append(connection, job_id, points(1, 5))

    assert epochs(connection, job_id) == [1, 2, 3, 4, 5]
    assert epochs(connection, job_id, after_epoch=2) == [3, 4, 5]


def test_a_curve_is_thinned_only_above_the_limit_and_keeps_its_ends(connection):
    job_id = queue_job(connection)
    curve.append(connection, job_id, points(1, 4))
    curve.append(connection, job_id, points(5, 9))

    assert epochs(connection, job_id, max_points=9) == list(range(1, 10))
    assert epochs(connection, job_id, max_points=3) == [1, 5, 9]
