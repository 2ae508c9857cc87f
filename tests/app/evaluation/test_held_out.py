import numpy as np
import pytest

from tests.service import expect, expect_problem, line_job, on_sqlite

pytestmark = on_sqlite


@pytest.mark.parametrize(
    "training",
    [{"members": 1}, {"members": 3}, {"members": 2, "split_by": "island"}],
    ids=["one network", "members with their own rows", "members with the same rows"],
)
def test_held_out_rows_give_the_metrics_that_the_job_reported(api, penguins, training):
    job = api.train({"dataset": penguins, "target": "sex", "training": {"epochs": 3, **training}})

    result = api.evaluate(job["model_id"], held_out=True)

    reported = job["metrics"]
    assert result["rows"] == reported["validation_rows"] < 333
    for name in ("accuracy", "log_loss"):
        assert result["metrics"][name] == pytest.approx(reported[name], rel=1e-4)
    for name, guess in reported["baseline"].items():
        assert result["metrics"]["baseline"][name] == (guess and pytest.approx(guess, rel=1e-4))
    counts = np.array(result["confusion_matrix"]["counts"])
    assert counts.trace() / counts.sum() == pytest.approx(reported["accuracy"])
    assert result["feature_importance"][0]["importance"] > 0
    assert result["sample"] is None


def test_the_sample_holds_held_out_rows_in_the_units_of_the_target(api):
    request = line_job(slope=300)
    request["training"]["validation"] = 0.25
    model = api.train(request)["model_id"]

    sample = api.evaluate(model, held_out=True)["sample"]

    rows = [request["data"][each["row"] - 1] for each in sample]
    assert len(sample) == 10
    assert [each["expected"] for each in sample] == pytest.approx([row["y"] for row in rows])
    predictions = api.predict(model, rows)["predictions"]
    assert [each["predicted"] for each in sample] == pytest.approx(predictions, rel=1e-4)


def test_a_model_without_held_out_rows_says_why(api):
    request = line_job()
    request["training"]["validation"] = 0
    job = api.train(request)

    def refusal(model=job["model_id"], code="no_held_out_rows", **more):
        response = api.post(f"/models/{model}/evaluate", json={"held_out": True, **more})
        return expect_problem(response, 422, code)["detail"]

    assert "every row" in refusal()
    assert "imported" in refusal(
        expect(api.post("/models", json=api.export(job["model_id"])), 201)["id"]
    )
    assert "`data`" in refusal(code="conflicting_fields", data=[])
    expect(api.delete(f"/datasets/{job['spec']['dataset']}"), 204)
    assert "deleted" in refusal()
