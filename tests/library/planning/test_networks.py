"""The engine's networks and optimizers, as a client of the service gets them."""

import gzip
import json
import os
import re
from pathlib import Path

import numpy as np
import pytest

from tests.service import ROOT, expect, expect_problem, on_sqlite, shared_data
from tests.tabular import npz, pets

pytestmark = on_sqlite

FASHION = Path("/usr/share/datasets/fashion-mnist")
GRU, DENSE, FLATTEN = {"type": "gru", "units": 4}, {"type": "dense"}, {"type": "flatten"}


def last_example(page):
    text = (ROOT / "docs" / page).read_text()
    return json.loads(re.findall(r"```json\n(.*?)```", text, re.DOTALL)[-1])


def upload(api, **arrays):
    return expect(api.post("/datasets", content=npz(**arrays)), 201)["id"]


def adam(rate, **options):
    return {"optimizer": {"type": "adam", "learning_rate": rate}, **options}


def test_a_bidirectional_gru_tells_speakers_apart_whatever_else_is_in_the_batch(api):
    test = shared_data("japanesevowels.test.jsonl")
    layers = [{"type": "gru", "units": 64, "direction": "both"}, DENSE]
    request = {"network": {"layers": layers}, "training": {"validation": 0}}
    dataset = api.upload(shared_data("japanesevowels.train.jsonl"))

    model = api.train({"dataset": dataset, **request})["model_id"]

    accuracy = api.evaluate(model, dataset=api.upload(test))["metrics"]["accuracy"]
    assert accuracy >= 0.95
    inputs = sorted((json.loads(line)["input"] for line in test.read_text().splitlines()), key=len)
    together = api.predict(model, inputs)["probabilities"]
    for at in (0, 100, -1):
        (alone,) = api.predict(model, [inputs[at]])["probabilities"]
        assert alone == pytest.approx(together[at], rel=1e-4)


def test_a_small_convolutional_network_reaches_90_percent_on_fashion_mnist(api):
    if not FASHION.exists():
        is_required = "dataset-fashion-mnist" in os.getenv("REQUIRED_PROGRAMS", "").split()
        (pytest.fail if is_required else pytest.skip)("dataset-fashion-mnist is not installed")

    def dataset(part):
        images, labels = (
            gzip.decompress((FASHION / f"{part}-{kind}-ubyte.gz").read_bytes())
            for kind in ("images-idx3", "labels-idx1")
        )
        pixels = np.frombuffer(images, np.uint8, offset=16).reshape(-1, 28, 28)
        return upload(api, input=pixels, output=np.frombuffer(labels, np.uint8, offset=8))

    pool = {"type": "max_pool2d"}
    layers = [{"type": "conv2d", "filters": 16}, pool, {"type": "conv2d", "filters": 32}, pool]
    layers += [FLATTEN, {"type": "dense", "units": 128, "activation": "relu"}, DENSE]
    training = adam(0.003, epochs=4, batch_size=64, validation=0, schedule={"type": "cosine"})

    job = api.train(
        {"dataset": dataset("train"), "network": {"layers": layers}, "training": training}
    )

    accuracy = api.evaluate(job["model_id"], dataset=dataset("t10k"))["metrics"]["accuracy"]
    assert accuracy >= 0.9


def test_an_image_gives_the_same_model_with_and_without_a_channel_axis(api):
    images = np.random.default_rng(0).normal(size=(16, 5, 6))
    layers = [{"type": "conv2d", "filters": 2}, FLATTEN, DENSE]
    forms, answers = [images, images[..., None]], []
    for form in forms:
        dataset = upload(api, input=form, output=np.arange(16) / 16)
        job = api.train(
            {"dataset": dataset, "network": {"layers": layers}, "training": {"epochs": 2}}
        )
        answers += [api.predict(job["model_id"], each.tolist())["predictions"] for each in forms]

    np.testing.assert_allclose(answers, [answers[0]] * 4, atol=1e-5)


def test_the_documented_tanh_trainer_learns_xor(api):
    samples = [{"input": [a, b], "output": [a ^ b]} for a in (0, 1) for b in (0, 1)]

    job = api.train({"data": samples, **last_example("training.md")})

    answer = api.predict(job["model_id"], [sample["input"] for sample in samples])
    np.testing.assert_allclose(answer["predictions"], [s["output"] for s in samples], atol=0.1)


def histories(rows, seed=0):
    generator = np.random.default_rng(seed)
    return [generator.normal(size=(2 + at % 3, 2)).tolist() for at in range(rows)]


def test_the_documented_wiring_learns_from_both_named_inputs(api):
    rows = [{"history": own, "age": 20 + at % 50} for at, own in enumerate(histories(320))]
    truth = [row["history"][-1][0] + row["age"] / 15 for row in rows]
    data = [row | {"output": y} for row, y in zip(rows, truth, strict=True)]

    job = api.train({"data": data[:300], "network": last_example("networks.md")})

    assert api.predict(job["model_id"], rows[300:])["predictions"] == pytest.approx(
        truth[300:], abs=0.4
    )


def test_a_recurrent_layer_starts_from_a_second_input(api):
    """With `both` the state has a row for each direction, and is flattened; the sequence is not."""
    states = np.random.default_rng(1).normal(size=(200, 2, 4)).tolist()
    data = [
        {"steps": own, "start": state, "output": state[0][0] - state[1][3]}
        for own, state in zip(histories(200), states, strict=True)
    ]
    network = {"inputs": ["steps", "start"], "layers": [GRU | {"direction": "both"}, DENSE]}

    job = api.train({"data": data, "network": network, "training": adam(0.03, epochs=40)})

    assert job["metrics"]["r2"] > 0.95


@pytest.mark.parametrize(
    ("layers", "at", "words"),
    [
        (
            [{"type": "dense", "units": 5}, FLATTEN, GRU, DENSE],
            2,
            ["gru", "[30]", "[steps, features]"],
        ),
        (
            [{"type": "conv2d", "filters": 2, "kernel": 7}, FLATTEN, DENSE],
            0,
            ["conv2d", "[6, 2", "7"],
        ),
        ([GRU, {"type": "dense", "units": 3}], 1, ["dense", "[3]", "[1]"]),
        ([GRU | {"return_sequence": True}, DENSE], 1, ["dense", "[6, 1]", "[1]"]),
    ],
)
def test_a_wrong_definition_is_refused_with_the_layer_and_both_shapes(api, layers, at, words):
    data = [{"input": [[row, 1]] * 6, "output": row / 2} for row in range(4)]

    response = api.post("/jobs", json={"data": data, "network": {"layers": layers}})

    problem = expect_problem(response, 422, "unfit_network")
    assert problem["field"] == f"network.layers.{at}"
    assert [word for word in words if word not in problem["detail"]] == []


@pytest.mark.parametrize("validation", [{"validation": 0}, {}], ids=["all_rows", "default_split"])
@pytest.mark.parametrize(
    "optimizer",
    [
        {"type": "sgd", "momentum": 0.9},
        {"type": "sgd", "momentum": 0.9, "dampened": True},
        *({"type": name} for name in ("adam", "adamw", "rmsprop", "adadelta")),
    ],
    ids=lambda optimizer: "-".join(map(str, optimizer.values())),
)
def test_going_on_for_m_epochs_after_n_equals_one_run(api, optimizer, validation):
    layers = [{"type": "dense", "units": 8, "activation": "relu"}, {"type": "dropout"}, DENSE]
    schedule = {"type": "exponential", "gamma": 0.99, "warmup_steps": 3}
    training = {
        "optimizer": optimizer,
        "schedule": schedule,
        "class_weight": {"cat": 2},
        **validation,
    }

    def train(epochs, **base):
        request = {"data": pets(), "target": "kind", "network": {"layers": layers}, **base}
        return api.train(request | {"training": training | {"epochs": epochs}})["model_id"]

    resumed, whole = train(3, from_model=train(2)), train(5)

    assert api.export(resumed)["networks"] == api.export(whole)["networks"]
