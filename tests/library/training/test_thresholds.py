"""Thresholds, row weights, the curves and the held-out answers."""

import numpy as np
import pytest
from sklearn import metrics as reference
from sklearn.calibration import calibration_curve

import epochal
from epochal.evaluation.comparison import why_not_better
from epochal.pipeline import evaluate, predict_rows
from epochal.planning.selection import hints_of
from epochal.spec.threshold import ThresholdAim
from epochal.training.thresholds import fit_threshold
from tests.library.formats.runtimes import check_javascript, check_onnx
from tests.tabular import (
    LIMITS,
    codes,
    dense,
    evaluated,
    fitted,
    pets,
    plan,
    read,
    refused,
    trained,
)

QUICK = {"epochs": 15, "batch_size": 100, "optimizer": {"learning_rate": 0.1}}
JOB = {"target": "y", "network": dense(), "training": QUICK}


def events(rows, seed=0):
    generator = np.random.default_rng(seed)
    x, weights = generator.normal(size=rows), generator.integers(1, 5, rows)
    is_fraud = generator.random(rows) < 1 / (1 + np.exp(3 - 2 * x))
    return [
        {"x": a, "w": w, "y": "fraud" if b else "ok"}
        for a, w, b in zip(x.tolist(), weights.tolist(), is_fraud, strict=True)
    ]


def threshold_for(aim, is_positive, scores):
    warnings = []
    return fit_threshold(ThresholdAim(**aim), is_positive, scores, None, warnings), codes(warnings)


def test_an_aim_is_met_on_average_on_new_rows():
    generator = np.random.default_rng(0)
    recalls, precisions = [], []
    for _ in range(200):
        scores = generator.random(200)
        is_positive = generator.random(200) < scores
        # With these scores, a threshold t has the recall 1 - t² and the precision (1 + t) / 2.
        recalls.append(1 - threshold_for({"recall": 0.8}, is_positive, scores)[0] ** 2)
        precisions.append((1 + threshold_for({"precision": 0.8}, is_positive, scores)[0]) / 2)

    assert 0.795 < np.mean(recalls) < 0.82
    assert 0.79 < np.mean(precisions) < 0.82


@pytest.mark.parametrize(("power", "best"), [(1, 0.2), (2, 0.04)])
def test_costs_find_their_threshold_even_if_the_probabilities_are_off(power, best):
    generator = np.random.default_rng(0)
    chances = generator.random(20_000)
    costs = {"false_positive": 1, "false_negative": 4}

    found, _ = threshold_for({"cost": costs}, generator.random(20_000) < chances, chances**power)

    assert found == pytest.approx(best, abs=0.015)


def test_a_precision_out_of_reach_and_few_positives_are_warned_of():
    is_positive, scores = np.arange(30) % 3 == 0, np.linspace(0, 1, 30)

    _, warnings = threshold_for({"precision": 0.9}, is_positive, scores)

    assert warnings == ["threshold_uncertain", "threshold_not_met"]


def test_answers_exports_and_further_training_follow_the_threshold(node):
    model, test = trained(events(3000), threshold={"recall": 0.9}, **JOB), events(2000, 1)
    threshold = model.describe().threshold

    answer = predict_rows(model, test)

    flagged = [each["fraud"] > threshold for each in answer.probabilities]
    assert [label == "fraud" for label in answer.predictions] == flagged
    assert (model.describe().positive, model.file.metrics["threshold"]) == ("fraud", threshold)
    assert evaluated(model, test)["metrics"]["recall"] == pytest.approx(0.9, abs=0.06)
    check_onnx(model, test[:50])
    check_javascript(node, model, test[:50])
    further = trained(test, base=model, from_model="m", training={"epochs": 2})
    assert 0.9 <= further.file.metrics["recall"] < 0.95


def test_the_positive_class_can_be_the_commoner():
    model = trained(events(500), positive="OK", threshold=0.97, **JOB)

    answer = predict_rows(model, events(100, 1))

    flagged = [each["ok"] > 0.97 for each in answer.probabilities]
    assert [label == "ok" for label in answer.predictions] == flagged
    further = {"base": model, "from_model": "m"}
    assert plan(events(99, 2), positive="ok", **further).spec.threshold == 0.97
    with refused("conflicting_fields", "other class", field="threshold"):
        plan(events(99, 2), positive="fraud", **further)


def test_weighted_metrics_and_curves_are_those_of_scikit_learn():
    model, test = trained(events(500), weight="w", threshold=0.3, **JOB), events(300, 1)
    answer, weights = predict_rows(model, [row["x"] for row in test]), [row["w"] for row in test]
    truth = np.array([row["y"] == "fraud" for row in test])
    scores = np.array([each["fraud"] for each in answer.probabilities])

    result = evaluated(model, test)
    unweighted = evaluated(model, [{"x": row["x"], "y": row["y"]} for row in test])

    assert (result["weight"], unweighted["weight"], result["positive"]) == ("w", None, "fraud")
    for name, measure, given in [
        ("auc", reference.roc_auc_score, scores),
        ("average_precision", reference.average_precision_score, scores),
        ("log_loss", reference.log_loss, scores),
        ("f1", reference.f1_score, scores > 0.3),
        ("balanced_accuracy", reference.balanced_accuracy_score, scores > 0.3),
    ]:
        expected = measure(truth, given, sample_weight=weights)
        assert result["metrics"][name] == pytest.approx(expected), name
    precisions, recalls, cuts = reference.precision_recall_curve(
        truth, scores, sample_weight=weights
    )
    assert len(result["precision_recall_curve"]) == truth.sum()
    for point in result["precision_recall_curve"]:
        at = np.abs(cuts - point["threshold"]).argmin()
        assert (point["precision"], point["recall"]) == pytest.approx((precisions[at], recalls[at]))
    observed, predicted = calibration_curve(truth, scores, n_bins=10, strategy="quantile")
    assert [each["observed"] for each in unweighted["calibration_curve"]] == pytest.approx(observed)
    assert [each["predicted"] for each in unweighted["calibration_curve"]] == pytest.approx(
        predicted
    )


def test_a_few_heavy_rows_do_not_pass_for_many():
    generator, warnings = np.random.default_rng(0), []
    model = trained(events(300), weight="w", **JOB)
    weights = np.where(np.arange(1000) < 12, 1e4, 1)
    rows = [row | {"w": w} for row, w in zip(events(1000), weights.tolist(), strict=True)]
    for at, row in enumerate(rows[:12]):
        row["y"] = ["fraud", "ok"][at % 2]

    def passes_for_better_than_a_guess():
        table = read([row | {"x": generator.normal()} for row in rows])
        noise = evaluate(model, table.columns, hints_of(table), LIMITS, explain=False)
        return "guess" not in why_not_better(noise, noise, "classification", None)

    is_positive, scores = np.arange(1000) % 2 == 0, generator.random(1000)
    fit_threshold(ThresholdAim(recall=0.8), is_positive, scores, weights, warnings)

    assert codes(warnings) == ["threshold_uncertain"]
    assert sum(passes_for_better_than_a_guess() for _ in range(30)) <= 2


def test_weights_outlast_calibration():
    rows = [{"x": at % 7, "y": at % 2 == 0, "w": 3 - at % 2 * 2} for at in range(600)]

    model = trained(rows, weight="w", **JOB | {"training": QUICK | {"calibrate": True}})

    assert predict_rows(model, [3]).probabilities[0]["true"] == pytest.approx(0.75, abs=0.04)


def test_weights_move_a_mean_and_rows_without_weight_take_no_part():
    rows = [
        {"x": at % 7, "y": [10.5, 20.5, 1e6][at % 3], "w": [3e6, 1e6, 0][at % 3]}
        for at in range(900)
    ]

    job = fitted(rows, weight="w", **JOB)

    assert predict_rows(job.model, [3]).predictions[0] == pytest.approx(13, abs=0.6)
    assert job.metrics["training_rows"] + job.metrics["validation_rows"] == 600


@pytest.mark.parametrize(
    ("fields", "code", "field"),
    [
        (
            {"threshold": {"recall": 0.9}, "training": {"validation": 0}},
            "conflicting_fields",
            "threshold",
        ),
        ({"threshold": 0.5, "target": "x"}, "conflicting_fields", "threshold"),
        ({"positive": "frod"}, "unknown_class", "positive"),
        ({"weight": "x"}, "invalid_weight", "weight"),
        ({"weight": "z"}, "unknown_column", "weight"),
        ({"weight": "w", "brainjs": {}}, "conflicting_fields", "weight"),
    ],
)
def test_what_does_not_fit_is_refused(fields, code, field):
    with refused(code, field=field):
        plan(events(60), **{"target": "y"} | fields)


def test_held_out_answers_give_the_reported_metrics():
    rows = pets(60)
    model = epochal.fit(
        rows, target="food", features=["coat"], network=dense(), training=QUICK | {"members": 5}
    )

    held = model.held_out()

    assert held["row"].to_list() == list(range(1, 61))
    assert held["expected"].to_list() == pytest.approx([row["food"] for row in rows])
    rmse = reference.root_mean_squared_error(held["expected"], held["prediction"])
    assert rmse == pytest.approx(model.metrics["rmse"], rel=1e-4)
