"""A job is planned once. Later code reads that plan, whatever it would decide itself."""

import numpy as np
import pytest
from sqlalchemy import func, select

from epochal.app.database import schema
from epochal.app.jobs import inputs, plans, submission
from epochal.features import splitting
from epochal.pipeline import score_held_out, train_job
from epochal.spec.job import JobSpec
from epochal.training.ensemble import Trainer
from gpu_engine import ArrayBackend
from tests.tabular import LIMITS, dense, pets, plan, refused


def job(**fields):
    return {"target": "food", "network": dense(), "training": {"epochs": 2}} | fields


def trained_from(planned, loaded):
    return train_job(planned, loaded, Trainer(ArrayBackend())).model


def shift_the_split(monkeypatch):
    """As a later release might."""
    uniform = splitting._uniform
    monkeypatch.setattr(splitting, "_uniform", lambda count, seed: uniform(count, seed + 1))


def test_training_and_scoring_keep_to_the_rows_chosen_at_submission(database, monkeypatch):
    job_id = submission.submit(database, JobSpec(data=pets(), **job()), LIMITS, None)
    chosen = plan(pets(), **job()).rows.validation.indices
    shift_the_split(monkeypatch)
    assert set(plan(pets(), **job()).rows.validation.indices) != set(chosen)

    with database.read() as connection:
        stored = plans.read(connection, job_id)
        loaded = inputs.load(connection, stored.spec, LIMITS)
    model = trained_from(stored, loaded)
    evaluation = score_held_out(model, loaded, stored)

    assert [each.row - 1 for each in evaluation.sample] == chosen.tolist()
    assert evaluation.metrics["rmse"] == pytest.approx(model.file.metrics["rmse"])


def test_without_a_stored_plan_other_rows_are_never_taken_for_the_held_out_ones(monkeypatch):
    planned = plan(pets(), **job())
    model = trained_from(planned, planned.inputs)
    assert score_held_out(model, planned.inputs, None).rows == 24

    shift_the_split(monkeypatch)

    with refused("no_held_out_rows", "earlier release"):
        score_held_out(model, planned.inputs, None)


def test_accepting_a_job_splits_as_often_for_a_hundred_folds_as_for_two(database, monkeypatch):
    calls, stratified = [], splitting.stratified
    monkeypatch.setattr(splitting, "stratified", lambda *a: calls.append(a) or stratified(*a))

    def splits_for(folds):
        calls.clear()
        submission.submit(database, JobSpec(data=pets(600), **job(folds=folds)), LIMITS, None)
        return len(calls)

    assert splits_for(100) == splits_for(2)
    with database.read() as connection:
        assert connection.scalar(select(func.count()).select_from(schema.jobs)) == 101 + 3


def test_a_plan_is_read_back_whole():
    rows = pets(101)
    rows[7]["food"] = None

    planned = plan(rows, target="food", folds=3)

    assert planned.split.folds[7] == 0
    assert np.bincount(planned.split.folds).tolist() == [1, 34, 33, 33]
    assert planned.split.member_masks.sum(axis=0).tolist() == [1] * 7 + [0] + [1] * 93
