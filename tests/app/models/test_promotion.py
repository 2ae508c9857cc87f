"""A worse model, or one that would break callers, does not come to serve by default."""

import numpy as np

from tests.service import expect, expect_problem, line_job, on_sqlite

pytestmark = on_sqlite


def events(seed, rows=1500, shuffled=False):
    """About one row in twenty is an event, and `x` detects them with an AUC near 0.9."""
    generator = np.random.default_rng(seed)
    is_event = generator.random(rows) < 0.05
    x, z = generator.normal(1.8 * is_event), generator.normal(size=(rows, 8))
    labels = generator.permutation(is_event) if shuffled else is_event
    return [{"x": x[at], "z": z[at].tolist(), "y": bool(labels[at])} for at in range(rows)]


def detector(name, rows, training=None, **fields):
    options = {"epochs": 10, "optimizer": {"learning_rate": 0.05}} | (training or {})
    network = {"layers": [{"type": "dense"}]}
    request = {"name": name, "data": rows, "target": "y", "network": network}
    return request | {"training": options} | fields


def upload(api, rows):
    return expect(api.post("/datasets", json=rows), 201)["id"]


def why_not_serving(job):
    return next((each["detail"] for each in job["warnings"] if each["code"] == "not_serving"), None)


def test_noise_does_not_replace_a_detector_though_it_is_more_accurate(api):
    dataset = upload(api, events(0))
    first = api.train(detector("alarm", events(1), {"class_weight": "balanced"}))
    noise = events(2, shuffled=True)
    inverted = [row | {"x": -row["x"]} for row in events(2)]

    for rows, promote, cause in [
        (inverted, {"dataset": dataset, "metric": "accuracy"}, "not clearly better than a guess"),
        (noise, True, "no better than a guess"),
        (noise, {"dataset": dataset}, "auc"),
    ]:
        job = api.train(detector("alarm", rows, promote=promote))
        assert cause in why_not_serving(job)

    accuracies = [
        api.evaluate(each["model_id"], dataset=dataset)["metrics"]["accuracy"]
        for each in (first, job)
    ]
    assert accuracies[0] < accuracies[1]
    assert expect(api.get("/models/alarm"))["id"] == first["model_id"]


def test_the_named_metric_decides(api):
    dataset = upload(api, events(0))
    api.train(detector("by-metric", events(1), {"class_weight": "balanced"}))

    def challenge(metric):
        return detector("by-metric", events(2), promote={"dataset": dataset, "metric": metric})

    assert "balanced_accuracy" in why_not_serving(api.train(challenge("balanced_accuracy")))
    assert why_not_serving(api.train(challenge("accuracy"))) is None
    refusal = expect_problem(api.post("/jobs", json=challenge("rmse")), 422, "conflicting_fields")
    assert refusal["field"] == "promote.metric"


def test_a_dataset_that_either_version_trains_on_is_refused(api):
    old, new, fresh = (events(seed, 200) for seed in range(3))
    api.train(detector("fair", old))

    def rounded(rows):
        return [
            row | {"x": round(row["x"], 3), "z": np.round(row["z"], 3).tolist()} for row in rows
        ]

    for rows, who in [
        (old[::-1], "serving version"),
        (fresh + new[:100], "This job"),
        (rounded(old), "serving version"),
        (rounded(fresh + new[:100]), "This job"),
    ]:
        request = detector("fair", new, promote={"dataset": upload(api, rows)})
        refusal = expect_problem(api.post("/jobs", json=request), 422, "trained_on_dataset")
        assert (who in refusal["detail"], refusal["field"]) == (True, "promote.dataset")


def test_a_version_with_other_columns_serves_only_by_force(api):
    api.train(line_job(name="columns"))
    rows = [{"z": row["x"], "y": row["y"]} for row in line_job()["data"]]
    other = line_job(name="columns", data=rows, features=["z"])

    job = api.train(other | {"promote": True})
    assert "also needs 'z'" in why_not_serving(job)
    response = api.put("/models/columns/serving", json={"version": 2})
    expect_problem(response, 409, "incompatible_version")
    imported = {"content": api.get("/models/columns:2/export").content}
    response = api.post("/models?name=columns&promote=true", **imported)
    expect_problem(response, 409, "incompatible_version")
    assert expect(api.get("/models/columns"))["version"] == 1

    assert why_not_serving(api.train(other | {"promote": {"force": True}})) is None
    assert expect(api.put("/models/columns/serving", json={"version": 1, "force": True}))["serving"]
    response = api.post("/models?name=columns&promote=true&force=true", **imported)
    assert expect(response, 201)["serving"]
