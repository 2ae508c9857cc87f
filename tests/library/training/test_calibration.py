"""Probabilities of a rare event, against the true risks that made the data."""

import numpy as np
import pytest

from epochal.features.calibration import fit_calibration
from epochal.pipeline import predict_rows
from epochal.planning.diagnostics import diagnose_metrics
from tests.tabular import codes, dense, trained


def events(rows, seed, intercept=-5.1):
    """By default, 1.5% of the rows are events."""
    generator = np.random.default_rng(seed)
    x = generator.normal(size=(rows, 3))
    risks = 1 / (1 + np.exp(-intercept - x @ [1.2, -0.8, 0]))
    is_event = generator.random(rows) < risks
    table = [
        dict(zip("abc", x[at].tolist(), strict=True), y=int(is_event[at])) for at in range(rows)
    ]
    return table, risks


@pytest.mark.parametrize("training", [{}, {"class_weight": "balanced"}], ids=["plain", "weighted"])
def test_a_rare_event_is_calibrated_at_both_ends(training):
    model = trained(events(4000, 2)[0], target="y", training=training)
    rows, risks = events(10_000, 1)

    answer = predict_rows(model, rows)

    given = answer.decoded[0][:, 1]
    safest, riskiest = np.argsort(given)[:5000], np.argsort(given)[-200:]
    assert given.mean() == pytest.approx(risks.mean(), rel=0.25)
    assert 0.5 < given[safest].mean() / risks[safest].mean() < 2
    assert 0.7 < given[riskiest].mean() / risks[riskiest].mean() < 1.4
    metrics = model.file.metrics
    assert metrics["average_precision"] > 4 * metrics["baseline"]["average_precision"]
    if training:  # the weights still make it answer with the event
        assert metrics["recall"] > 0.6
        assert 0.1 < np.mean(answer.predictions) < 0.4


@pytest.mark.parametrize("validation", [0, 0.3])
def test_class_weights_leave_the_probabilities_of_any_network_true(validation):
    rows, risks = events(2000, 0, intercept=-3.5)
    training = {"class_weight": "balanced", "validation": validation, "epochs": 15}
    training["optimizer"] = {"learning_rate": 0.02}

    model = trained(rows, target="y", network=dense(), training=training)

    assert predict_rows(model, rows).decoded[0][:, 1].mean() == pytest.approx(
        risks.mean(), rel=0.25
    )


def test_a_class_that_is_never_the_answer_is_named():
    rows = [{"x": at % 7, "y": "fraud" if at % 20 == 0 else "fine"} for at in range(700)]

    model = trained(rows, target="y", training={"epochs": 5})

    assert "class_never_predicted" in codes(model.file.warnings)
    assert (model.file.metrics["recall"], model.file.metrics["precision"]) == (0, None)


@pytest.mark.parametrize("classes", [2, 5, 150])
def test_calibration_undoes_smoothing_and_a_wrong_temperature(classes):
    generator = np.random.default_rng(0)
    logits = 2 * generator.normal(size=(5000, classes))
    truth = (logits + generator.gumbel(size=logits.shape)).argmax(axis=1)

    def softmax(z):
        return np.exp(z) / np.exp(z).sum(axis=1, keepdims=True)

    for given, smoothing in [
        (softmax(2 * logits), 0),
        (0.85 * softmax(logits) + 0.15 / classes, 0.15),
    ]:
        found = fit_calibration(truth, given, smoothing).apply(given)
        assert np.abs(found - softmax(logits)).sum(axis=1).mean() < 0.06


@pytest.mark.parametrize("balanced_accuracy", [0.5, 0.65], ids=["plain", "weighted"])
def test_a_lead_on_a_few_events_is_luck_and_the_same_on_many_is_not(balanced_accuracy):
    guess = {"log_loss": 0.135, "accuracy": 0.97, "balanced_accuracy": 0.5}  # for a 3% event
    scores = guess | {"log_loss": 0.131, "balanced_accuracy": balanced_accuracy, "baseline": guess}

    def warned(rows):
        return codes(diagnose_metrics(scores | {"validation_rows": rows}, "a guess"))

    assert warned(600) == ["no_better_than_guess"]
    assert warned(6000) == []
