"""Jobs that are split by time."""

import numpy as np
import pytest

from epochal.pipeline import predict_rows, score_held_out
from tests.tabular import dense, fitted, plan, refused


def sales(rows=200):
    """Prices jump in the last fifth, which only a model that trains on it can know."""
    days = np.datetime64("2024-01-01") + np.arange(rows).astype("timedelta64[D]")
    x = np.random.default_rng(0).normal(size=rows).tolist()
    return [
        {
            "day": str(days[at]),
            "year": 2000 + at // 20,
            "x": x[at],
            "y": x[at] + 10 * (at >= 0.8 * rows),
        }
        for at in range(rows)
    ]


ROWS = sales()


@pytest.mark.parametrize(("column", "members"), [("day", 3), ("year", 1)])
def test_the_latest_rows_are_measured_and_then_learnt(column, members):
    training = {"split_by": column, "members": members, "epochs": 20}
    training["optimizer"] = {"learning_rate": 0.02}
    job, reports = {"target": "y", "features": ["x", column], "bins": 10}, []

    model = fitted(ROWS, training=training, on_progress=reports.append, **job).model
    unrefitted = fitted(ROWS, training=training | {"refit": False}, **job).model

    assert model.file.metrics == unrefitted.file.metrics | {"training_rows": 200}
    assert model.file.metrics["rmse"] > 9
    latest = [ROWS[-1] | {"x": 0}]
    assert predict_rows(model, latest).predictions == pytest.approx([10], abs=1.5)
    assert predict_rows(unrefitted, latest).predictions == pytest.approx([0], abs=1.5)
    assert sum(len(report.points) for report in reports) == 20 * members
    epochs = [report.epoch for report in reports]
    assert epochs == sorted(epochs)
    assert epochs[-1] == reports[-1].epochs > 20 * members


def test_a_refitted_model_is_not_scored_on_what_it_then_learnt():
    fields = {"target": "y", "network": dense(), "training": {"split_by": "day", "epochs": 1}}
    job, model = plan(ROWS, **fields), fitted(ROWS, **fields).model

    with refused("no_held_out_rows", "refit"):
        score_held_out(model, job.inputs, job)
    assert not plan(ROWS, base=model, from_model="model").is_measured


def test_a_year_splits_as_time_unless_it_is_called_groups():
    def held_out(**training):
        planned = plan(ROWS, target="y", training={"split_by": "year", **training})
        years = {ROWS[at]["year"] for at in planned.rows.validation.indices}
        return years, planned.spec.training.refit, "year" in planned.spec.features

    assert held_out() == ({2008, 2009}, True, True)
    assert held_out(split_as="groups")[0] != {2008, 2009}
    assert held_out(split_as="groups")[1:] == (False, False)


@pytest.mark.parametrize("column", ["day", "year"])
def test_folds_by_time_are_a_rolling_backtest(column):
    for fold in range(1, 5):
        training = {"split_by": column}
        rows = plan(ROWS[::-1], target="y", folds=4, fold=fold, training=training).rows

        assert sorted(199 - rows.training.indices) == [*range(40 * fold)]
        assert sorted(199 - rows.test.indices) == [*range(40 * fold, 40 * fold + 40)]
