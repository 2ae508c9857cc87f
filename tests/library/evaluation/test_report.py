import math
from collections import Counter

import numpy as np
import pytest

from epochal.pipeline import predict_rows, score_held_out
from epochal.planning import job_rows
from tests.service import PENGUINS, expect_problem, line_job, on_sqlite
from tests.tabular import evaluated, pets, plan, refused, trained

BRIEFLY = {"training": {"epochs": 5}}


def test_a_classifier_is_scored_on_the_answers_that_it_gives():
    model, rows = trained(pets(), target="kind", **BRIEFLY), pets(30, seed=1)
    rows[7]["kind"] = "cat"  # it is a dog

    result = evaluated(model, rows)

    answer = predict_rows(model, rows)
    pairs = Counter(zip([row["kind"] for row in rows], answer.predictions, strict=True))
    labels = result["confusion_matrix"]["labels"]
    assert result["confusion_matrix"]["counts"] == [[pairs[a, b] for b in labels] for a in labels]
    assert result["metrics"]["accuracy"] == pytest.approx(sum(pairs[a, a] for a in labels) / 30)
    assert result["metrics"]["baseline"]["accuracy"] == pytest.approx(11 / 30)
    loss = pytest.approx(-math.log(answer.probabilities[7]["cat"]))
    assert result["worst_rows"][0] == {
        "row": 8,
        "expected": "cat",
        "predicted": "dog",
        "loss": loss,
    }
    assert "misclasses" not in result


def test_regression_leaves_out_rows_without_a_target_but_counts_them_in_row_numbers():
    model, rows = trained(pets(), target="food", **BRIEFLY), pets(30, seed=1)
    rows[0]["food"], rows[20]["food"] = None, 9000

    result = evaluated(model, rows)

    truth = np.array([row["food"] for row in rows[1:]])
    errors = predict_rows(model, rows[1:]).predictions - truth
    assert result["metrics"]["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert result["metrics"]["baseline"]["rmse"] == pytest.approx(truth.std())
    assert (result["rows"], result["confusion_matrix"]) == (29, None)
    assert [result["worst_rows"][0][name] for name in ("row", "expected")] == [21, 9000]
    assert [warning["code"] for warning in result["warnings"]] == ["rows_without_target"]


def test_several_targets_are_reported_by_name_and_a_new_class_is_refused():
    model, rows = trained(pets(), target=["kind", "coat"], **BRIEFLY), pets(9)
    result = evaluated(model, rows)
    worst = result["worst_rows"][0]
    assert worst["expected"] == {name: rows[worst["row"] - 1][name] for name in ("kind", "coat")}
    assert result["metrics"]["targets"].keys() == {"kind", "coat"}
    rows[3]["kind"] = "newt"
    with refused("unknown_class", row=4, column="kind"):
        evaluated(model, rows)


@on_sqlite
def test_a_dataset_and_inline_rows_give_the_same_result(api):
    request = line_job()
    job = api.train(request)
    model, path = job["model_id"], f"/models/{job['model_id']}/evaluate"

    result = api.evaluate(model, dataset=job["spec"]["dataset"])

    assert result == api.evaluate(model, data=request["data"])
    assert result["metrics"]["r2"] > 0.99
    for body, code in [
        ({}, "missing_data"),
        ({"data": []}, "no_rows"),
        ({"data": [{"x": 1}]}, "missing_column"),
        ({"data": [1]}, "invalid_row"),
        ({"dataset": api.upload(PENGUINS)}, "missing_column"),
        ({"dataset": "nothing"}, "dataset_not_found"),
    ]:
        expect_problem(api.post(path, json=body), 422, code)
    expect_problem(api.post("/models/nobody/evaluate", json={"data": []}), 404, "model_not_found")


def test_too_many_held_out_answers_are_sampled_alike_in_training_and_afterwards(monkeypatch):
    monkeypatch.setattr(job_rows, "MOST_SCORED_NUMBERS", 1000)
    rows = [{"x": at % 20 + at / 1000, "y": f"c{at % 20}"} for at in range(1000)]
    fields = {"target": "y", "training": {"members": 2, "epochs": 2, "seed": 0}}
    model, job = trained(rows, **fields), plan(rows, **fields)

    evaluation = score_held_out(model, job.inputs, job)

    assert "scored_on_sample" in [warning.code for warning in model.file.warnings]
    assert evaluation.rows == model.file.metrics["validation_rows"] == 50
    assert evaluation.metrics["log_loss"] == pytest.approx(model.file.metrics["log_loss"])
