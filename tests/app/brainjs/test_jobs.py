import numpy as np
import pytest

from epochal.pipeline import predict_rows
from gpu_engine import Diverged
from tests.app.brainjs.helpers import COLOURS, XOR, exported
from tests.service import expect, expect_problem, on_sqlite
from tests.tabular import codes, evaluated, fitted, pets, plan, read, refused, trained

BRIEFLY = {"iterations": 3}


@on_sqlite
def test_xor_is_learnt_with_no_options_and_the_spec_repeats_the_run(api):
    job = api.train({"data": XOR, "brainjs": {}})

    answer = api.predict(job["model_id"], [sample["input"] for sample in XOR])
    assert np.round(answer["predictions"]).tolist() == [sample["output"] for sample in XOR]
    assert (job["stop_reason"], job["warnings"]) == ("error_threshold", [])
    curve = api.curve(job["id"], max_points=20_000)
    assert curve[-2]["loss"] > 0.005 >= curve[-1]["loss"] == job["metrics"]["error"]
    assert job["spec"]["brainjs"]["hiddenLayers"] == [3]
    again = api.train(job["spec"])
    assert again["spec"] == job["spec"]
    assert api.export(again["model_id"]) == api.export(job["model_id"])


@on_sqlite
def test_the_curve_has_callbacks_and_a_log_and_answers_name_the_likeliest(api):
    options = {"iterations": 9, "callbackPeriod": 4, "log": True, "logPeriod": 3}
    job = api.train({"data": COLOURS, "brainjs": options})

    curve = expect(api.get(f"/jobs/{job['id']}/curve"))
    statuses = [{"iterations": p["epoch"], "error": p["loss"]} for p in curve["points"]]
    assert (len(statuses), curve["callbacks"], curve["log"]) == (9, statuses[3::4], statuses[2::3])
    answer = api.predict(job["model_id"], [{"r": 1}])
    (outputs,) = answer["predictions"]
    assert answer["likely"] == [max(outputs, key=outputs.get)]


@on_sqlite
def test_an_invalid_option_is_refused_by_name(api):
    invalid = [
        *[("activation", "gelu"), ("iterations", 0), ("iterations", "9"), ("iterations", True)],
        *[("errorThresh", 0), ("errorThresh", 1), ("learningRate", 1), ("learningRate", "0.1")],
        *[("momentum", 1), ("momentum", -0.1), ("leakyReluAlpha", 0), ("praxis", "sgd")],
        *[("beta1", 1), ("beta2", 0), ("epsilon", 0), ("log", 1), ("logPeriod", 0)],
        *[("callbackPeriod", 0), ("timeout", 0), ("hiddenLayers", 3), ("mode", "tpu")],
    ]
    for name, value in invalid:
        response = api.post("/jobs", json={"data": XOR, "brainjs": {name: value}})
        assert expect_problem(response, 422, "invalid_request")["field"] == f"brainjs.{name}"
    response = api.post("/jobs", json={"data": XOR, "brainjs": {"learning_rate": 0.1}})
    assert "'learningRate'" in expect_problem(response, 422, "unknown_field")["detail"]


@pytest.mark.parametrize(
    "other",
    [
        {"training": {"epochs": 1}},
        {"network": {"layers": [{"type": "dense"}]}},
        {"preprocess": "auto"},
    ],
)
def test_the_options_do_not_mix_with_the_usual_ones(other):
    with refused("conflicting_fields", field=next(iter(other))):
        plan(XOR, brainjs={}, **other)


@pytest.mark.parametrize("name", ["inputSize", "outputSize"])
def test_a_declared_size_must_fit_the_data(name):
    plan(XOR, brainjs={"inputSize": 2, "outputSize": 1})
    with refused("unfit_network", field=f"brainjs.{name}"):
        plan(XOR, brainjs={name: 5})


def test_weights_and_biases_start_uniform_within_a_fifth():
    options = {"hiddenLayers": [300], "iterations": 1, "learningRate": 1e-12, "momentum": 0}
    parameters = trained(XOR, brainjs=options).network.parameters
    for name in ("0.weight", "0.bias", "1.weight"):
        assert -0.2 <= parameters[name].min() < -0.19 < 0.19 < parameters[name].max() <= 0.2


def test_no_hidden_layer_and_a_timeout():
    result = fitted(XOR, brainjs={"hiddenLayers": [], "timeout": 1, "iterations": 1e99})
    assert (exported(result.model)["sizes"], result.stop_reason) == ([2, 1], "timeout")


def test_an_error_that_is_not_finite_fails_the_job():
    with pytest.raises(Diverged):
        fitted([{"input": [1e30], "output": [1]}], brainjs={"activation": "leaky-relu"})


def test_keys_are_numbered_in_the_order_of_javascript():
    first = dict.fromkeys(["b", "10", "02", "4294967295", "2"], 0)
    samples = [{"input": keys, "output": [1]} for keys in (first, {"a": 1, "1": 1, "b": 1})]
    lookup = exported(trained(samples, brainjs=BRIEFLY))["inputLookup"]
    assert sorted(lookup, key=lookup.get) == ["2", "10", "b", "02", "4294967295", "1", "a"]


@pytest.mark.parametrize("odd", [True, None, "0.5", "x", [1]])
@pytest.mark.parametrize("side", ["input", "output"])
@pytest.mark.parametrize("keyed", [False, True])
def test_a_non_number_is_refused_in_training_and_in_prediction(odd, side, keyed):
    def value(last):
        return {"a": 1, "b": last} if keyed else [1, last]

    good = {"input": value(0), "output": value(0)}
    with refused("unreadable_value", row=2, column=side):
        plan([good, good | {side: value(odd)}], brainjs={})
    with refused("unreadable_value", row=2):
        predict_rows(trained([good], brainjs=BRIEFLY), [value(0), value(odd)])


@pytest.mark.parametrize("odd", [{"a": 1, "b": "x"}, ["x"], "x"])
def test_text_in_the_first_sample_is_refused_too(odd):
    with refused("unreadable_value", row=1):
        plan([{"input": odd, "output": [1]}], brainjs={})


def test_lists_must_have_one_width():
    with refused("wrong_shape", row=5, column="input"):
        plan([*XOR, {"input": [1], "output": [1]}], brainjs={})
    with refused("wrong_shape", row=5, column="output"):
        plan([*XOR, {"input": [1, 1], "output": [1, 1]}], brainjs={})
    with refused("wrong_shape", row=1):
        predict_rows(trained(XOR, brainjs=BRIEFLY), [[1, 2, 3]])


def test_new_names_are_ignored_in_later_training_and_in_prediction():
    base = trained(COLOURS, brainjs=BRIEFLY)
    wider = [{side: row[side] | {"new": 1} for side in row} for row in COLOURS]
    model = trained(wider, base=base)
    # The profile describes the data, with whatever names it has.
    assert model.file == trained(COLOURS, base=base).with_fields(profile=model.file.profile).file
    answer = predict_rows(model, [{"new": 5}, {}])
    assert answer.predictions[0] == answer.predictions[1]
    assert evaluated(model, wider)["error"] == evaluated(model, COLOURS)["error"]


@pytest.mark.parametrize("options", [{"momentum": 0.8}, {"praxis": "adam", "learningRate": 0.01}])
def test_going_on_keeps_the_options_and_the_state_of_the_optimizer(options):
    base = trained(XOR, brainjs=options | {"iterations": 2})
    resumed = trained(XOR, base=base, brainjs={"iterations": 3})
    assert resumed.file.networks == trained(XOR, brainjs=options | {"iterations": 5}).file.networks


def test_a_changed_activation_or_praxis_takes_effect_but_the_layers_cannot_change():
    base = trained(XOR, brainjs=BRIEFLY | {"praxis": "adam"})
    network = trained(XOR, base=base, brainjs={"activation": "tanh", "praxis": None}).network
    assert {layer.activation for layer in network.network.layers} == {"tanh"}
    assert (base.network.optimizer.type, network.optimizer.type) == ("adam", "brainjs")
    with refused("conflicting_fields", field="brainjs.hiddenLayers"):
        plan(XOR, base=base, brainjs={"hiddenLayers": [9]})
    with refused("conflicting_fields", field="brainjs"):
        plan(XOR, base=trained(XOR, training={"epochs": 1}), brainjs={})


def test_other_members_of_a_sample_mean_nothing():
    planned = plan([sample | {"note": at / 2} for at, sample in enumerate(XOR)], brainjs={})
    assert (planned.spec.features, codes(planned.warnings)) == (["input"], [])


def test_a_table_needs_number_features_but_may_have_labels_to_predict():
    table = read(pets(30))
    with refused("unreadable_value", column="coat"):
        plan(table, target="kind", brainjs={})
    model = trained(table, target="kind", features=["weight"], brainjs={"iterations": 200})
    assert predict_rows(model, [1, 20]).predictions == ["fish", "dog"]
