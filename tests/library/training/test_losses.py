"""The poisson and quantile losses, from a job to its exports."""

import numpy as np
import pytest
from scipy.stats import norm
from sklearn.metrics import mean_pinball_loss

from epochal.evaluation.comparison import judged_like
from epochal.formats.writing import WRITERS
from epochal.inference.extras import Extras
from epochal.pipeline import predict_rows
from tests.library.formats.runtimes import check_javascript, check_onnx
from tests.tabular import codes, dense, evaluated, fitted, plan, refused, trained

QUICK = {"epochs": 30, "batch_size": 100, "optimizer": {"learning_rate": 0.03}}
UPPER = {"type": "quantile", "level": 0.9}


def rows_of(x, y):
    return [{"x": a, "y": b} for a, b in zip(x.tolist(), y.tolist(), strict=True)]


def spreading(seed, rows=2000):
    generator = np.random.default_rng(seed)
    x = generator.uniform(0, 1, rows)
    return rows_of(x, generator.normal(0, 1 + 4 * x))


def test_poisson_finds_the_rate_and_exports_it(node):
    generator = np.random.default_rng(0)
    x = generator.uniform(-1, 1, 2000)
    rows = rows_of(x, generator.poisson(np.exp(2 * x)))

    model = trained(rows, target="y", network=dense(), training=QUICK | {"loss": "poisson"})

    answers = predict_rows(model, [-0.9, 0, 0.9]).predictions
    assert answers == pytest.approx(np.exp([-1.8, 0, 1.8]), rel=0.15)
    assert predict_rows(model, [-1], extras=Extras(interval=0.9)).to_lists()["intervals"][0][0] == 0
    check_onnx(model, rows[:5])
    check_javascript(node, model, rows[:5])
    with refused("cannot_export"):
        WRITERS["brainjs"].write(model, "m")
    with refused("conflicting_fields", field="training.loss"):
        plan(rows, base=model, from_model="m", training={"loss": "mse"})


def test_a_quantile_is_learnt_and_judged_as_one():
    job = fitted(spreading(0), target="y", network=dense(), training=QUICK | {"loss": UPPER})
    test = spreading(1)

    scores = evaluated(job.model, test)["metrics"]

    answers = predict_rows(job.model, [0.1, 0.9]).predictions
    assert answers == pytest.approx(norm.ppf(0.9) * np.array([1.4, 4.6]), rel=0.15)
    truth, predicted = [row["y"] for row in test], predict_rows(job.model, test).predictions
    assert scores["pinball_loss"] == pytest.approx(mean_pinball_loss(truth, predicted, alpha=0.9))
    assert scores["share_below"] == pytest.approx(0.9, abs=0.02)
    assert "no_better_than_guess" not in codes(job.warnings)  # which by its RMSE it would be


@pytest.mark.parametrize(
    ("fields", "mentions"),
    [
        ({"training": {"loss": "poisson"}}, "counts and amounts"),
        ({"training": {"loss": "poisson"}, "network": dense(activation="relu")}, "last relu"),
        ({"training": {"loss": "poisson", "transform_target": True}}, "transform_target"),
        ({"training": {"loss": UPPER}, "task": "classification"}, "is for regression"),
    ],
)
def test_what_a_loss_cannot_learn_is_refused(fields, mentions):
    with refused("unfit_loss", mentions, field="training.loss"):
        plan(spreading(0, 50), target="y", **fields)


def test_a_rival_is_scored_at_the_same_quantile():
    new, old = (
        trained(spreading(0), target="y", network=dense(), training=QUICK | {"loss": loss})
        for loss in (UPPER, UPPER | {"level": 0.99})
    )

    ours, theirs, on_its_own = (
        evaluated(each, spreading(1))["metrics"]["pinball_loss"]
        for each in (new, judged_like(old, new.file), old)
    )

    assert on_its_own < ours < theirs
