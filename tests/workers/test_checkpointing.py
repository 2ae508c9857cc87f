"""Whole jobs that are stopped again and again, on a real database but in this process."""

from types import SimpleNamespace

import pytest
from sqlalchemy import select, update

from epochal.app.background import StopFlag
from epochal.app.database import schema
from epochal.app.jobs import curve, transitions
from epochal.pipeline import train_job
from epochal.training.ensemble import Trainer
from epochal.workers import checkpointing
from epochal.workers.checkpointing import Checkpointer
from epochal.workers.reporter import Reporter, WorkerStopping
from gpu_engine import ArrayBackend, trainer
from tests.app.jobs.test_transitions import CPU, queue_job
from tests.programs import PATIENCE_SECONDS
from tests.tabular import pets, plan, read, trained

pytestmark = pytest.mark.parametrize("settings", ["sqlite"], indirect=True)

PETS = read(pets(60))
ENSEMBLE = {"target": "kind", "training": {"members": 3, "epochs": 2, "batch_size": 16, "seed": 0}}
XOR = read([{"input": [a, b], "output": [a ^ b]} for a in (0, 1) for b in (0, 1)])


@pytest.fixture(autouse=True)
def report_every_step(monkeypatch):
    monkeypatch.setattr(trainer, "_CALL_SECONDS", 0)
    monkeypatch.setattr(trainer, "REPORT_SECONDS", 0)


class Job:
    def __init__(self, database, table, base=None, **fields):
        self.database = database
        self.plan = plan(table, base=base, **fields)
        with database.write() as connection:
            self.id = queue_job(connection)

    def attempt(self, stop_after=None):
        """The model and the stored curve, or None if it was stopped after so many reports."""
        with self.database.write() as connection:
            lease = transitions.claim(connection, self.id, CPU, 30)
        stopping, self.reports = StopFlag(), 0
        reporter = Reporter(self.database, lease, stopping)
        checkpointer = Checkpointer(self.database, reporter)

        def on_progress(progress):
            self.reports += 1
            if self.reports == stop_after:
                stopping.set()
            reporter.on_progress(progress)

        model = None
        try:
            here = Trainer(ArrayBackend(), on_progress, checkpointer.train)
            model = train_job(self.plan, self.plan.inputs, here).model
        except WorkerStopping:
            checkpointer.flush(PATIENCE_SECONDS)
        with reporter.transaction() as connection:
            transitions.release(connection, lease)
            return model and (model.to_json(), curve.read(connection, self.id, max_points=100))


@pytest.mark.parametrize("kind", ["ensemble", "from_model", "brainjs"])
def test_a_job_that_is_stopped_every_few_steps_ends_as_an_unbroken_one(database, kind):
    def new_job():
        if kind == "brainjs":
            return Job(database, XOR, brainjs={"iterations": 5, "seed": 0})
        if kind == "from_model":
            return Job(database, PETS, trained(PETS, **ENSEMBLE), training={"epochs": 2, "seed": 1})
        return Job(database, PETS, **ENSEMBLE)

    whole, broken = new_job().attempt(), new_job()

    results = (broken.attempt(stop_after=7) for _ in range(20))
    assert next(results) is None
    assert next(filter(None, results)) == whole
    members = [point.member for point in whole[1].points]
    assert members == ([None] * 5 if kind == "brainjs" else [1, 1, 2, 2, 3, 3])


def test_only_the_member_whose_checkpoint_is_damaged_trains_again(database, caplog):
    unbroken, job = Job(database, PETS, **ENSEMBLE), Job(database, PETS, **ENSEMBLE)
    whole = unbroken.attempt()
    job.attempt(stop_after=unbroken.reports)
    saved = schema.checkpoints.c
    second = select(saved.blob_id).where(saved.job_id == job.id, saved.run == 1).scalar_subquery()
    with database.write() as connection:
        chunks = schema.blob_chunks
        connection.execute(update(chunks).where(chunks.c.blob_id == second).values(data=b"PK"))

    assert job.attempt() == whole
    assert job.reports == unbroken.reports / 3 + 2
    assert "unreadable" in caplog.text


@pytest.mark.parametrize(("cost", "expected"), [(0.001, 29), (0.1, 6)])
def test_checkpoints_that_cost_more_come_less_often(database, monkeypatch, cost, expected):
    """By a clock on which a step takes a second, and a write its `cost`."""
    job = Job(database, XOR, brainjs={"iterations": 7, "seed": 0})
    writes = []
    clock = SimpleNamespace(monotonic=lambda: 1.001 * job.reports + cost * len(writes))
    monkeypatch.setattr(checkpointing, "time", clock)
    monkeypatch.setattr(Checkpointer, "_store", lambda _, run, checkpoint: writes.append(run))
    monkeypatch.setattr(Checkpointer, "_start_writing", Checkpointer._write)

    job.attempt()

    assert (job.reports, len(writes)) == (29, expected)
