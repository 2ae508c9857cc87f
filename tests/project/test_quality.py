"""Real data over HTTP, with nothing but `dataset` and `target`."""

import polars as pl
import pytest

from tests.service import Deployment, expect, shared_data


@pytest.fixture(scope="module")
def answers_and_truth(tmp_path_factory):
    def train_and_test(name, target):
        train, test = shared_data(f"{name}.train.csv"), shared_data(f"{name}.test.csv")
        model_id = api.train({"dataset": api.upload(train), "target": target})["model_id"]
        table = pl.read_csv(test, infer_schema_length=None)
        unlabelled = {"file": (test.name, table.drop(target).write_csv())}
        answer = expect(api.post("/predict", params={"model": model_id}, files=unlabelled))
        return pl.Series(answer["predictions"]), table[target]

    with Deployment(tmp_path_factory.mktemp("quality")) as deployment:
        api = deployment.serve()
        yield train_and_test


def test_penguins_are_told_apart(answers_and_truth):
    answers, truth = answers_and_truth("penguins", "species")

    assert (answers != truth).mean() <= 0.03


def test_credit_with_its_gaps_is_judged_as_well_as_by_scikit_learns_network(answers_and_truth):
    answers, truth = answers_and_truth("credit", "Status")

    assert (answers != truth).mean() <= 0.217


def test_churn_is_foreseen_as_well_as_by_catboost(answers_and_truth):
    answers, truth = answers_and_truth("churn", "churn")

    assert (answers != truth).mean() <= 0.032


def test_houses_are_priced_in_the_targets_own_units(answers_and_truth):
    answers, truth = answers_and_truth("ames", "Sale_Price")

    assert ((answers - truth) ** 2).mean() ** 0.5 < 0.37 * truth.std()  # RealMLP-TD's error
