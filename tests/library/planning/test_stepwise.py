"""Jobs with a target for each step of a sequence."""

import numpy as np
import pytest

from epochal.pipeline import predict_rows
from tests.tabular import codes, evaluated, fitted, plan, read, refused, trained

NETWORK = {"layers": [{"type": "gru", "units": 12, "return_sequence": True}, {"type": "dense"}]}
TRAINING = {"epochs": 25, "batch_size": 32, "optimizer": {"type": "adam", "learning_rate": 0.05}}
BRIEFLY = {"epochs": 1}
TARGETS = {
    "number": lambda before: 100 + 10 * before + 0.5,
    "numbers": lambda before: [before + 0.5, -before],
    "class": lambda before: before,
    "one_hot": lambda before: np.eye(3)[before].tolist(),
}


def echoes(kind, varying, rows=100, seed=0):
    """Each step's target follows from the step before, so it needs the layer's memory."""
    generator = np.random.default_rng(seed)
    samples = []
    for at in range(rows):
        symbols = generator.integers(3, size=2 + at % 4 if varying else 4).tolist()
        outputs = [TARGETS[kind](before) for before in [0, *symbols[:-1]]]
        samples.append({"input": np.eye(3)[symbols].tolist(), "output": outputs})
    return samples


@pytest.mark.parametrize("varying", [False, True], ids=["fixed", "varying"])
@pytest.mark.parametrize("kind", TARGETS)
def test_each_step_is_learnt_and_answered_in_the_form_of_the_target(kind, varying):
    model = trained(echoes(kind, varying), network=NETWORK, training=TRAINING)

    new = echoes(kind, varying, rows=8, seed=1)
    answer = predict_rows(model, [sample["input"] for sample in new])
    for got, sample in zip(answer.predictions, new, strict=True):
        assert np.shape(got) == np.shape(sample["output"])
        np.testing.assert_allclose(got, sample["output"], atol=3 if kind == "number" else 0.4)
    figure = "r2" if kind.startswith("number") else "accuracy"
    assert min(model.file.metrics[figure], evaluated(model, new)["metrics"][figure]) > 0.98


def test_varying_targets_need_no_network_and_are_reported_by_row():
    samples = echoes("class", varying=True, rows=12)
    samples[1]["output"] = None
    assert codes(plan(samples).warnings).count("rows_without_target") == 1
    model = trained(samples, training=BRIEFLY | {"validation": "other"}, validation=read(samples))

    worst = evaluated(model, samples)["worst_rows"][0]
    sample = samples[worst["row"] - 1]
    answer = predict_rows(model, [sample["input"]])
    assert (worst["expected"], worst["predicted"]) == (sample["output"], answer.predictions[0])
    lines = predict_rows(model, [s["input"] for s in samples[:2]]).to_csv().splitlines()
    assert [line[:3] for line in lines] == [b"row", b"1,1", b"1,2", b"2,1", b"2,2", b"2,3"]
    samples[5]["output"][1] = 7
    with refused("unknown_class", "Row 6", row=6):
        evaluated(model, samples)


def test_tokens_go_through_an_embedding():
    tokens = [[at % 5, 1, 2][: 2 + at % 2] for at in range(20)]
    samples = [{"input": own, "output": [token % 3 for token in own]} for own in tokens]
    layers = [{"type": "embedding", "vocabulary": 5, "units": 4}, *NETWORK["layers"]]
    model = trained(samples, network={"layers": layers}, training=TRAINING)
    assert predict_rows(model, tokens).predictions == [sample["output"] for sample in samples]


def test_going_on_equals_one_longer_run():
    table = read(echoes("number", varying=True, rows=12))
    resumed = fitted(table, base=trained(table, training=BRIEFLY), training=BRIEFLY).model
    assert resumed.file.networks == trained(table, training={"epochs": 2}).file.networks


def test_what_does_not_fit_the_steps_is_refused():
    samples = echoes("number", varying=True, rows=12)
    folding = {"layers": [{"type": "gru", "units": 4}, {"type": "dense"}]}
    with refused("unfit_network", "return_sequence"):
        plan(samples, network=folding)
    with refused("unfit_network", "input of its own"):
        plan(
            [sample | {"age": at / 2} for at, sample in enumerate(samples)],
            network={"layers": [{"type": "dense"}]},
        )
    samples[2]["output"].pop()
    with refused("wrong_shape", "3 steps", row=3, column="output"):
        plan(samples, network=NETWORK)
