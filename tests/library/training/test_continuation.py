"""A job that goes on from a model is never scored on rows that the model has learnt."""

import numpy as np
import pytest

from epochal.pipeline import score_held_out, share_learnt
from tests.tabular import codes, dense, evaluated, plan, read, refused, trained


def noise(rows, seed):
    """Nothing can be learnt but by heart, so the true RMSE is at least 1."""
    table = np.random.default_rng(seed).normal(size=(rows, 21)).tolist()
    return [
        {"x": row[1:], "y": row[0], "shop": f"s{seed}-{at // 5}"} for at, row in enumerate(table)
    ]


OLD, NEW, NEWEST = noise(100, 0), noise(100, 1), noise(100, 2)
JOB = {"target": "y", "features": ["x"], "network": dense(64)}


def go_on(base, rows, **training):
    return trained(rows, base=base, from_model="base", training={"epochs": 1, **training})


@pytest.fixture(scope="module", params=[1, 3], ids=["one", "ensemble"])
def base(request):
    training = {"members": request.param, "validation": 0, "optimizer": {"learning_rate": 0.02}}
    model = trained(OLD, training=training | {"epochs": 20}, **JOB)
    assert evaluated(model, OLD)["metrics"]["rmse"] < 0.3
    return model


def test_old_plus_new_rows_are_scored_on_the_new(base):
    model = go_on(base, OLD + NEW, validation=0.3)

    test = evaluated(model, noise(500, 3))["metrics"]["rmse"]
    assert model.file.metrics["rmse"] == pytest.approx(test, rel=0.2)


@pytest.mark.parametrize(
    "change",
    [lambda row: {"x": np.round(row["x"], 3).tolist()}, lambda row: {"y": row["y"] * 1.01}],
    ids=["rounded", "revised target"],
)
def test_old_rows_that_were_changed_a_little_do_not_pass_for_new(base, change):
    model = go_on(base, [row | change(row) for row in OLD] + NEW, validation=0.3)

    assert "rmse" not in model.file.metrics
    assert "no_unseen_rows" in [warning.code for warning in model.file.warnings]
    changed = read([row | change(row) for row in OLD])
    assert share_learnt(base, changed) > 0.5
    assert share_learnt(base, read(NEW)) == 0
    given = {"validation": changed, "training": {"validation": "other"}}
    assert not plan(NEW, base=base, from_model="base", **given).is_measured
    assert "duplicate_rows" in codes(plan(OLD, **given, **JOB).warnings)


def test_the_rows_of_every_ancestor_count(base):
    parent = go_on(base, NEW)

    split = plan(
        NEWEST + NEW + OLD, base=parent, from_model="parent", training={"validation": 0.3}
    ).split

    held = split.validation if split.member_masks is None else split.member_masks.any(axis=0)
    assert 0 < np.flatnonzero(held).max() < len(NEWEST)


def test_a_group_with_a_learnt_row_is_not_held_out(base):
    returning = [new | {"shop": old["shop"]} for old, new in zip(OLD, NEWEST, strict=True)]
    training = {"validation": 0.4, "split_by": "shop"}

    planned = plan(NEW + OLD + returning, base=base, from_model="base", training=training)

    assert planned.rows.validation.indices.max() < len(NEW)


def test_without_new_rows_nothing_is_reported_and_the_job_says_why(base):
    forgetful = base.with_fields(learnt_rows=None)
    for start, rows in [(base, OLD), (forgetful, NEW), (go_on(forgetful, NEW), NEWEST)]:
        model = go_on(start, rows, validation=0.3)
        assert "rmse" not in model.file.metrics
        assert codes(model.file.warnings) == ["no_unseen_rows"]
    job = plan(OLD, base=base, from_model="base", training={"validation": 0.3})
    with refused("no_held_out_rows"):
        score_held_out(model, job.inputs, job)


def test_a_validation_dataset_counts_unless_it_was_learnt(base):
    for rows, is_measured in [(NEWEST, True), (OLD, False)]:
        fields = {"from_model": "base", "training": {"validation": "other"}}
        assert plan(NEW, base=base, validation=read(rows), **fields).is_measured == is_measured


@pytest.mark.parametrize("members", [1, 3])
def test_the_same_data_and_seed_are_measured_as_before(members):
    first = trained(OLD, training={"members": members, "epochs": 1}, **JOB)

    third = go_on(go_on(first, OLD), OLD)

    assert third.file.metrics["validation_rows"] == first.file.metrics["validation_rows"]
