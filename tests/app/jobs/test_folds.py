import statistics

import numpy as np
import pytest

from epochal.features import splitting
from tests import tabular
from tests.programs import eventually
from tests.service import endless_job, expect, expect_problem, line_job, on_sqlite

ROWS = [
    {"x": at * 7 % 61 / 3, "shop": f"s{at % 11}", "y": "abbbc"[at % 5], "day": f"{1900 + at}-01-01"}
    for at in range(103)
]


def plan_of_fold(fold, rows=ROWS, **training):
    return tabular.plan(rows, target="y", features=["x"], folds=4, training=training, fold=fold)


@pytest.mark.parametrize("training", [{}, {"members": 1}, {"split_by": "shop", "validation": 0}])
def test_every_row_is_tested_once_by_a_fold_that_has_not_seen_it(training):
    plans = [plan_of_fold(fold, **training) for fold in (1, 2, 3, 4)]

    assert sorted(np.concatenate([plan.rows.test.indices for plan in plans])) == [*range(103)]
    for plan in plans:
        parts = filter(None, [plan.rows.training, plan.rows.validation, plan.rows.test])
        assert sorted(np.concatenate([rows.indices for rows in parts])) == [*range(103)]


def test_folds_have_each_class_in_equal_parts():
    counts = [np.bincount(plan_of_fold(fold).rows.test.truths[0]) for fold in (1, 2, 3, 4)]

    assert np.ptp(counts, axis=0).max() == 1
    assert np.ptp(np.sum(counts, axis=1)) == 1


def test_a_group_is_never_on_two_sides():
    plan = plan_of_fold(2, split_by="shop")

    parts = (plan.rows.training, plan.rows.validation, plan.rows.test)
    shops = [{ROWS[at]["shop"] for at in rows.indices} for rows in parts]
    assert all(shops)
    assert sum(map(len, shops)) == 11


def test_whole_groups_are_spread_by_their_class():
    groups = np.arange(120) // 5

    folds = splitting.folds_by_group(groups, groups % 3 == 0, seed=1, count=4)

    assert np.bincount(folds).tolist() == [30] * 4
    assert np.bincount(folds[groups % 3 == 0]).tolist() == [10] * 4


def test_nothing_is_fitted_to_the_test_rows():
    plan = plan_of_fold(1)
    tested = set(plan.rows.test.indices)

    changed = [row | {"x": 1e6 + at} if at in tested else row for at, row in enumerate(ROWS)]

    assert (
        plan.rows.member_masks.any()
    )  # the default ensemble, which fits its encoders to all its rows
    assert plan_of_fold(1, changed).preprocessing == plan.preprocessing


def test_a_job_with_folds_ends_with_one_model_and_each_folds_figures(api):
    job = api.train(line_job(folds=3, name="folded"))

    folds = job["metrics"]["folds"]
    errors = [fold["rmse"] for fold in folds["each"]]
    assert [fold["test_rows"] for fold in folds["each"]] == [14, 13, 13]
    assert folds["mean"]["rmse"] == pytest.approx(statistics.mean(errors))
    assert folds["std"]["rmse"] == pytest.approx(statistics.stdev(errors))
    assert job["metrics"]["training_rows"] + job["metrics"]["validation_rows"] == 40
    assert (job["progress"]["folds_done"], job["progress"]["folds"]) == (3, 3)

    newest = api.items("/models", limit=2)
    assert (newest[0]["id"], newest[0]["version"]) == (job["model_id"], 1)
    assert newest[0]["metrics"] == job["metrics"]
    children = api.items("/jobs", parent=job["id"])
    assert [(child["fold"], child["model_id"]) for child in children] == [
        (fold, None) for fold in (3, 2, 1)
    ]
    assert api.items("/jobs", limit=1)[0]["id"] == job["id"]

    expect_problem(api.delete(f"/jobs/{children[0]['id']}"), 409, "in_use")
    expect(api.delete(f"/jobs/{job['id']}"), 204)
    assert api.items("/jobs", parent=job["id"]) == []


@on_sqlite
def test_a_fold_scores_as_a_job_without_its_rows_does_and_the_spec_repeats_it(api):
    request = line_job(folds=2, epochs=2)
    request["training"]["validation"] = 0
    job = api.train(request)

    rows = request["data"]
    plan = tabular.plan(rows, fold=1, **{k: v for k, v in request.items() if k != "data"})
    seen, tested = (
        [rows[at] for at in own.indices] for own in (plan.rows.training, plan.rows.test)
    )
    alone = api.train(request | {"folds": None, "data": seen})
    score = api.evaluate(alone["model_id"], data=tested)["metrics"]["rmse"]

    assert job["metrics"]["folds"]["each"][0]["rmse"] == pytest.approx(score, rel=1e-5)
    assert api.train(job["spec"])["metrics"]["folds"]["mean"] == job["metrics"]["folds"]["mean"]


@on_sqlite
def test_a_brainjs_job_keeps_the_fold_with_the_lowest_error_on_rows_it_has_not_seen(api):
    samples = [{"input": [at / 10], "output": [int(at > 4)]} for at in range(10)]

    job = api.train({"data": samples, "brainjs": {"iterations": 300}, "folds": 4})

    folds = job["metrics"]["folds"]
    stats, best = folds["stats"], folds["each"][folds["best_fold"] - 1]
    assert stats["total"] == 10
    assert (stats["truePos"] + stats["falseNeg"], stats["trueNeg"] + stats["falsePos"]) == (5, 5)
    assert stats["accuracy"] == (10 - stats["misclassified"]) / 10
    assert best["test_error"] == min(fold["test_error"] for fold in folds["each"])
    assert job["metrics"]["error"] == best["error"]


def test_cancelling_a_fold_cancels_its_job_and_the_other_folds(api):
    job_id = api.submit(endless_job(folds=2))
    eventually(lambda: api.job(job_id)["status"] == "running")
    assert [job["id"] for job in api.items("/jobs", status="running")] == [job_id]
    assert api.items("/jobs", status="queued") == []

    api.cancel(api.items("/jobs", parent=job_id)[0]["id"])

    family = [api.job(job_id), *api.items("/jobs", parent=job_id)]
    assert [job["status"] for job in family] == ["cancelled"] * 3


def test_a_failed_fold_fails_its_job(api):
    request = line_job(folds=3)
    request["training"]["optimizer"]["learning_rate"] = 1e6

    job = api.finish(api.submit(request), "failed")

    assert job["error"]["code"] == "diverged"
    assert job["error"]["detail"].startswith("Fold 1 failed: ")
    assert {fold["status"] for fold in api.items("/jobs", parent=job["id"])} <= {
        "failed",
        "cancelled",
    }


@on_sqlite
@pytest.mark.parametrize(
    ("fields", "code", "cause"),
    [
        ({"folds": 1}, "invalid_request", "2"),
        ({"data": ROWS[:3]}, "cannot_split", "too few rows (3)"),
        ({"folds": 12, "training": {"split_by": "shop"}}, "cannot_split", "too few groups"),
        (
            {
                "folds": 11,
                "training": {"split_by": "shop", "split_as": "time"},
                "data": [row | {"shop": at % 11} for at, row in enumerate(ROWS)],
            },
            "cannot_split",
            "too few times",
        ),
        ({"from_model": "any"}, "conflicting_fields", "may have learnt"),
        ({"forecast": {"time": "day", "horizon": 1}}, "conflicting_fields", "forecast"),
    ],
)
def test_folds_that_make_no_sense_are_refused(api, fields, code, cause):
    request = {"data": ROWS, "target": "y", "features": ["x"], "folds": 4} | fields

    problem = expect_problem(api.post("/jobs", json=request), 422, code)

    assert problem["field"] == "folds"
    assert cause in problem["detail"]
