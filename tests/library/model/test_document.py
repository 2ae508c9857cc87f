import json
import pickle
import random

import pytest

from epochal.app.http.statuses import status_of
from epochal.formats.reading import read_model
from epochal.limits import Limits
from epochal.model.document import TrainedModel
from epochal.pipeline import predict_rows
from epochal.problems import Problem
from tests.tabular import LIMITS, dense, fitted, npz, pets, refused

ROWS = [
    pet
    | {
        "day": f"2024-01-{at % 28 + 1:02}",
        "old": at % 2 == 0,
        "steps": [at] * (at % 3 + 1),
        "toys": {"ball": at},
    }
    for at, pet in enumerate(pets(40))
]


@pytest.fixture(scope="module")
def model():
    return fitted(ROWS, target="kind", network=dense(2), training={"epochs": 1}).model


def load(document):
    return TrainedModel.from_json(json.dumps(document).encode(), LIMITS)


def test_a_saved_model_answers_and_saves_the_same(model):
    loaded = TrainedModel.from_json(model.to_json(), LIMITS)
    assert predict_rows(loaded, ROWS).probabilities == predict_rows(model, ROWS).probabilities
    assert loaded.to_json() == model.to_json()


def test_the_summary_tells_what_to_send(model):
    summary = model.describe()
    assert (summary.target, summary.classes) == ("kind", ["cat", "dog", "fish"])
    inputs = {each.name: each for each in summary.inputs}
    assert sorted(inputs["coat"].levels) == ["long", "scales", "short"]
    assert (inputs["steps"].shape, inputs["toys"].keys) == ([None], ["ball"])


def test_foreign_newer_cut_and_oversized_files_are_refused_with_the_cause(model):
    with refused("foreign_model"):
        load({"type": "NeuralNetwork"})
    with refused("newer_model", "version 3"):
        load(json.loads(model.to_json()) | {"version": 3, "novelty": True})
    with refused("damaged_model", "not complete JSON"):
        TrainedModel.from_json(model.to_json()[:-9], LIMITS)
    with refused("limit_exceeded"):
        TrainedModel.from_json(model.to_json(), Limits(max_parameters=5))


def places(node):
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


def test_a_damaged_model_is_refused_or_still_answers(model):
    generator, outcomes = random.Random(0), set()
    for _ in range(300):
        document = json.loads(model.to_json())
        parent, key = generator.choice(list(places(document)))
        parent[key] = generator.choice([None, 0, -1, 7, 10**12, 1e300, "x", [], [1], {}, True])
        if generator.random() < 0.2:
            del parent[key]
        try:
            loaded = load(document)
            loaded.describe()
            outcomes.add(len(predict_rows(loaded, ROWS[:2]).predictions))
        except Problem as problem:
            outcomes.add(status_of(problem))
    assert outcomes == {2, 422}


@pytest.mark.parametrize(
    ("data", "kind"),
    [
        (b'{"class_name": "Sequential", "config": {}}', "Keras"),
        (b'{"format": "layers-model", "modelTopology": {}}', "TensorFlow.js"),
        (b"\x89HDF\r\n\x1a\n", "HDF5"),
        (npz(weights=[1]), "zip"),
        (pickle.dumps({}), "pickle"),
        (b'[{"x": 1}]', "/datasets"),
        (b'{"x": 1}\n{"x": 2}\n', "/datasets"),
        (b"x,y\n1,2\n", "not a JSON object"),
    ],
)
def test_a_foreign_file_is_named_for_what_it_is(data, kind):
    with refused("foreign_model", kind):
        read_model(data, LIMITS)


def test_an_unknown_layer_may_be_from_a_later_release(model):
    document = json.loads(model.to_json())
    document["networks"][0]["network"]["layers"][0]["type"] = "attention"
    with refused("damaged_model", "a later one", field="networks.0.network.layers.0"):
        load(document)
