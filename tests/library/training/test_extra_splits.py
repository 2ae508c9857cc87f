"""A job says how it does on later rows and on new groups, and leads with that if it is worse."""

import numpy as np
import pytest

from epochal.pipeline import train_job
from epochal.training.ensemble import Trainer
from gpu_engine import ArrayBackend, train
from tests.tabular import BRISK, codes, dense, evaluated, plan, trained, visits


def days(trend):
    dates = np.datetime64("2024-01-01") + np.arange(300).astype("timedelta64[D]")
    x, noise = np.random.default_rng(0).normal(size=(2, 300)).tolist()
    return [
        {"day": str(dates[at]), "x": x[at], "y": x[at] + noise[at] + trend * max(0, at - 240)}
        for at in range(300)
    ]


def test_a_repeated_customer_is_also_measured_as_a_new_one():
    model = trained(visits(120), target="y", training=BRISK)

    metrics, truth = model.file.metrics, evaluated(model, visits(200, seed=1))["metrics"]["rmse"]
    assert metrics["rmse"] < 0.7 * truth
    assert metrics["new_groups"]["rmse"] == pytest.approx(truth, rel=0.25)
    assert (metrics["headline"], metrics["new_groups"]["column"]) == ("new_groups", "userId")
    assert codes(model.file.warnings) == ["random_split_flatters"]


@pytest.mark.parametrize(("trend", "headline"), [(0.1, "later_rows"), (0, None)])
def test_later_rows_lead_only_where_they_are_clearly_worse(trend, headline):
    reports, runs = [], []

    def counted(model, training, *arguments, **options):
        runs.append(training.epochs)
        return train(model, training, *arguments, **options)

    job = plan(days(trend), target="y", training=BRISK)
    model = train_job(job, job.inputs, Trainer(ArrayBackend(), reports.append, counted)).model

    metrics = model.file.metrics
    assert (metrics.get("headline"), metrics["later_rows"]["test_rows"]) == (headline, 60)
    assert ("random_split_flatters" in codes(model.file.warnings)) == bool(headline)
    assert reports[-1].epoch == reports[0].epochs == metrics["epochs"]
    assert sum(len(report.points) for report in reports) == metrics["epochs"]
    assert runs == [10] * 6  # a fifth more than the five members


def test_the_served_model_is_the_same_without_them():
    job = {"target": "y", "network": dense()}
    models = [
        trained(days(0), training={"epochs": 5, "extra_splits": each}, **job)
        for each in (True, False)
    ]

    assert models[0].file.networks == models[1].file.networks
    assert ["later_rows" in model.file.metrics for model in models] == [True, False]


def test_which_columns_are_time_and_entities():
    def found(**columns):
        rows = [
            {"x": at / 7, "y": at % 9 / 7} | {k: f(at) for k, f in columns.items()}
            for at in range(400)
        ]
        return plan(rows, target="y").extra_splits

    assert found(year=lambda at: 2000 + at % 10) == {"later_rows": "year"}
    assert found(tailnum=lambda at: f"N{at % 100}") == {"new_groups": "tailnum"}
    assert found(store=lambda at: at % 12, town=lambda at: f"t{at % 99}") == {"new_groups": "store"}
    assert found(country=lambda at: f"c{at % 30}", year_built=lambda at: 1900 + at % 90) == {}
    assert found(birth_date=lambda at: f"{1950 + at % 50}-01-01") == {}


def test_whole_number_ids_are_labels_and_quantities_are_not():
    names = ["userId", "store_no", "customerid", "paid", "number_of_users", "items"]
    rows = [dict.fromkeys(names, at % 20) | {"y": at / 7} for at in range(100)]

    def labels(**fields):
        planned = plan(rows, target="y", **fields)
        return [column.name for column in planned.columns if column.type == "category"]

    assert labels() == names[:3]
    assert labels(columns={"userId": "number"}) == names[1:3]
    assert labels(network=dense()) == []
