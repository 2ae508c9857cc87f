import csv
import json

import numpy as np
import pytest

from epochal.pipeline import predict_rows
from gpu_engine import Diverged
from tests.service import shared_data
from tests.tabular import (
    codes,
    dense,
    fitted,
    npz,
    pets,
    predict_file,
    read,
    refused,
    trained,
)

PETS = read(pets())


@pytest.mark.parametrize("training", [{}, {"seed": 1}, {"seed": 2}])
def test_penguins_have_at_most_three_percent_test_error(training):
    model = trained(
        shared_data("penguins.train.csv").read_bytes(), target="species", training=training
    )
    test = shared_data("penguins.test.csv").read_bytes()
    truth = [row["species"] for row in csv.DictReader(test.decode().splitlines())]
    answer = predict_file(model, test)
    assert np.mean(np.array(answer.predictions) != truth) <= 0.03


def test_sequences_of_different_lengths_are_learnt_with_no_options():
    model = trained(shared_data("japanesevowels.train.jsonl").read_bytes())
    lines = shared_data("japanesevowels.test.jsonl").read_text().splitlines()
    samples = [json.loads(line) for line in lines]
    answer = predict_rows(model, [sample["input"] for sample in samples])
    assert np.mean(np.array(answer.predictions) == [sample["output"] for sample in samples]) >= 0.95


def test_regression_answers_in_the_targets_units_and_reports_on_held_out_rows():
    result = fitted(PETS, target="food")
    new = pets(30, seed=1)
    answer = predict_rows(result.model, new)
    assert answer.probabilities is None
    errors = np.subtract(answer.predictions, [row["food"] for row in new])
    assert np.sqrt(np.mean(errors**2)) < 12
    assert (result.metrics["training_rows"], result.metrics["validation_rows"]) == (120, 120)
    assert result.metrics["rmse"] < 15 < 200 < result.metrics["baseline"]["rmse"]


def test_a_bounded_last_layer_still_reaches_the_target():
    model = trained(PETS, target="food", network=dense(16, activation="sigmoid"))
    dog = pets()[1]
    assert predict_rows(model, [dog]).predictions == pytest.approx([dog["food"]], abs=60)


def test_four_rows_of_xor_are_all_trained_on():
    rows = [{"input": [a, b], "output": [a ^ b]} for a in (0, 1) for b in (0, 1)]
    answer = predict_rows(trained(rows), [row["input"] for row in rows])
    assert np.round(answer.predictions).tolist() == [row["output"] for row in rows]


def test_several_targets_are_answered_and_scored_by_name():
    result = fitted(PETS, target=["kind", "coat"])
    answer = predict_rows(result.model, [pets()[2]])
    assert answer.predictions == [{"kind": "fish", "coat": "scales"}]
    assert sum(answer.probabilities[0]["coat"].values()) == pytest.approx(1)
    assert result.metrics["targets"]["kind"]["accuracy"] == 1


def test_labels_and_one_hot_arrays_train_the_same_network():
    x, labels = np.random.default_rng(0).normal(size=(64, 5)), np.arange(64) % 4
    job = {"preprocess": "none", "network": dense(8), "training": {"epochs": 2, "validation": 0}}
    by_label = trained(npz(input=x, output=labels), **job)
    by_array = trained(npz(input=x, output=np.eye(4)[labels]), **job)
    chances = [list(row.values()) for row in predict_rows(by_label, x.tolist()).probabilities]
    np.testing.assert_allclose(predict_rows(by_array, x.tolist()).predictions, chances, atol=1e-6)


@pytest.mark.parametrize(
    ("options", "answer", "probability"),
    [
        ({}, "usual", 0.1),
        ({"class_weight": {"rare": 81}}, "rare", 0.1),
        ({"class_weight": {"rare": 81}, "calibrate": False}, "rare", 0.9),
    ],
)
def test_class_weights_move_the_answers(options, answer, probability):
    rows = [{"x": at % 2, "output": "rare" if at < 10 else "usual"} for at in range(100)]
    model = trained(rows, training={"validation": 0, "batch_size": 100, **options})
    result = predict_rows(model, [0])
    assert result.predictions == [answer]
    assert result.probabilities[0]["rare"] == pytest.approx(probability, abs=0.03)


def test_class_weights_also_apply_to_a_list_of_one_zero_or_one():
    rows = [{"x": at % 2, "output": [int(at < 10)]} for at in range(100)]
    model = trained(rows, training={"class_weight": {"1": 9}, "validation": 0, "batch_size": 100})
    assert predict_rows(model, [0]).predictions[0] == pytest.approx([0.5], abs=0.03)


def test_an_input_declared_to_vary_takes_lengths_that_training_never_had():
    layers = [{"type": "gru", "units": 2}, {"type": "dense"}]
    data = npz(input=np.random.default_rng(0).normal(size=(8, 3, 2)), output=np.arange(8) / 8)
    job = {"training": {"epochs": 1}}
    fixed = trained(data, network={"layers": layers}, **job)
    inputs = [{"name": "input", "shape": [None, 2]}]
    varying = trained(data, network={"inputs": inputs, "layers": layers}, **job)
    usual, longer = [[1, 2]] * 3, [[1, 2]] * 5
    (expected,) = predict_rows(fixed, [usual]).predictions
    assert predict_rows(varying, [usual, longer]).predictions[0] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("target", "layers"),
    [
        (np.ones((8, 3, 3)), [{"type": "conv2d", "filters": 1, "kernel": 1}]),
        (np.arange(8) % 2, [{"type": "conv2d", "filters": 1}, {"type": "global_avg_pool"}]),
    ],
)
def test_a_network_need_not_end_with_a_dense_layer(target, layers):
    images = np.random.default_rng(0).normal(size=(8, 3, 3))
    job = {"network": {"layers": layers}, "training": {"epochs": 1}}
    model = trained(npz(input=images, output=target), **job)
    assert np.shape(predict_rows(model, images.tolist()).predictions) == target.shape


def test_a_validation_dataset_is_read_as_the_training_data_was():
    other = [{name.upper(): value for name, value in row.items()} for row in pets(30, seed=1)]
    job = {"target": "kind", "training": {"validation": "other"}}
    metrics = fitted(PETS, validation=read(other), **job).metrics
    assert (metrics["training_rows"], metrics["validation_rows"], metrics["accuracy"]) == (
        120,
        30,
        1,
    )
    other[4]["KIND"] = "newt"
    with refused("unknown_class", "validation dataset", row=5, field="training.validation"):
        fitted(PETS, validation=read(other), **job)


@pytest.mark.parametrize("share", [0, 0.2])
def test_going_on_from_a_model_equals_one_longer_run(share):
    def job(epochs):
        return {"target": "kind", "training": {"epochs": epochs, "seed": 5, "validation": share}}

    resumed = trained(PETS, base=trained(PETS, **job(2)), training={"epochs": 3})
    whole = trained(PETS, **job(5))
    assert resumed.file.networks == whole.file.networks
    assert resumed.file.preprocessing == whole.file.preprocessing


@pytest.mark.parametrize(
    "change",
    [{"target": "food"}, {"network": dense(3)}, {"preprocess": "none"}, {"ignore": ["coat"]}],
)
def test_going_on_from_a_model_cannot_change_what_its_weights_mean(change):
    base = trained(PETS, target="kind", training={"epochs": 1})
    with refused("conflicting_fields", field=next(iter(change))):
        fitted(PETS, base=base, **change)


def test_a_model_that_learnt_nothing_says_so():
    generator = np.random.default_rng(0)
    result = fitted(npz(x=generator.normal(size=500), output=generator.normal(size=500)))
    assert codes(result.warnings) == ["no_better_than_guess"]
    assert fitted(PETS, target="kind").warnings == []


def test_divergence_passes_through():
    training = {"optimizer": {"type": "sgd", "learning_rate": 1e6}, "epochs": 20}
    with pytest.raises(Diverged):
        fitted(PETS, target="food", preprocess="none", network=dense(), training=training)
