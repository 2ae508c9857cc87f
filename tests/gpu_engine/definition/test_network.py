import json

import numpy as np
import pytest
from pydantic import ValidationError

from gpu_engine import (
    Adam,
    Cosine,
    DefinitionError,
    Model,
    Network,
    Sgd,
    Training,
    differentiate,
    summarize,
    train,
)
from tests.gpu_engine.cases import BACKENDS, assert_close, by_name, dense, layer, make_case


def test_named_inputs_nesting_and_skip_connections_compute_what_they_say():
    block = layer(
        "sequential",
        name="block",
        inputs=["left", "b"],
        input_names=["x", "extra"],
        layers=[layer("concat"), dense(3, "tanh", name="mix"), layer("add", inputs=["mix", "x"])],
    )
    layers = [
        dense(3, inputs=["a"], outputs=["left"]),
        layer("relu", inputs=["left"], outputs=["left"]),
        block,
    ]
    model, examples = make_case(layers, {"a": (4,), "b": (2,)})
    weights, inputs = model.parameters, examples.inputs

    left = np.maximum(inputs["a"] @ weights["0.weight"] + weights["0.bias"], 0)
    mixed = np.hstack([left, inputs["b"]]) @ weights["block.mix.weight"] + weights["block.mix.bias"]
    np.testing.assert_allclose(model.predict(examples), np.tanh(mixed) + left, atol=1e-6)


def test_a_definition_survives_a_round_trip_with_all_that_was_written():
    params = [{"name": "w", "share_mode": "permissive", "lr_mult": 0.5, "decay_mult": 0}]
    params.append({"share_mode": "strict", "initializer": {"type": "constant", "value": 2}})
    inner = dense(3, {"type": "elu", "alpha": 2}, bias=True, params=params, propagate_down=[False])
    written = {
        "inputs": [{"name": "x", "shape": [None, 4]}],
        "force_backward": True,
        "layers": [
            layer(
                "sequential",
                name="s",
                inputs=["x"],
                outputs=["y"],
                force_backward=False,
                layers=[inner],
            )
        ],
    }
    network = Network.model_validate(written)
    assert json.loads(network.model_dump_json()) == written
    assert Network.model_validate_json(network.model_dump_json()) == network


def test_a_shared_parameter_is_one_tensor_and_may_be_reshaped_if_permitted():
    tied = {"name": "w", "share_mode": "permissive"}
    layers = [dense(3, params=[{"name": "w"}], bias=False), dense(4, params=[tied], bias=False)]
    model, examples = make_case(layers)
    (weight,) = model.parameters.values()
    expected = examples.inputs["input"] @ weight @ weight.reshape(3, 4)
    np.testing.assert_allclose(model.predict(examples), expected, atol=1e-6)
    assert summarize(model.network, model.inputs, "mse").parameters == 12


@pytest.mark.parametrize("backend", BACKENDS, ids=by_name)
def test_a_shared_parameter_is_updated_even_if_reshaping_it_takes_a_copy(backend):
    tied = [{"name": "w", "share_mode": "permissive"}]
    model, examples = make_case([dense(12, params=tied), dense(4, params=tied)])
    training = Training(epochs=1, optimizer={"type": "sgd", "learning_rate": 1})
    gradients = differentiate(model, examples).parameters
    expected = {name: old - gradients[name] for name, old in model.parameters.items()}
    assert_close(train(model, training, examples, backend=backend).model.parameters, expected, 1e-6)


@pytest.mark.parametrize("backend", BACKENDS, ids=by_name)
def test_multipliers_scale_each_parameters_step_and_decay(backend):
    first = dense(3, params=[{"lr_mult": 0}, {"lr_mult": 2}])
    model, examples = make_case([first, dense(2, params=[{"decay_mult": 0}, {"decay_mult": 3}])])
    training = Training(epochs=1, optimizer={"type": "sgd", "learning_rate": 0.1}, weight_decay=0.5)
    old, gradients = model.parameters, differentiate(model, examples).parameters
    expected = {
        "0.weight": old["0.weight"],
        "0.bias": old["0.bias"] - 0.2 * (gradients["0.bias"] + 0.5 * old["0.bias"]),
        "1.weight": old["1.weight"] - 0.1 * gradients["1.weight"],
        "1.bias": old["1.bias"] - 0.1 * (gradients["1.bias"] + 1.5 * old["1.bias"]),
    }
    assert_close(train(model, training, examples, backend=backend).model.parameters, expected, 1e-6)


@pytest.mark.parametrize("backend", BACKENDS, ids=by_name)
def test_blocked_and_unused_layers_are_left_alone_even_by_weight_decay(backend):
    layers = [dense(3, name="blocked"), dense(3, name="unused")]
    layers.append(dense(2, name="last", inputs=["blocked"], propagate_down=[False]))
    model, examples = make_case(layers)
    trained = train(model, Training(epochs=2, weight_decay=0.1), examples, backend=backend).model
    changed = {n for n, old in model.parameters.items() if (trained.parameters[n] != old).any()}
    assert changed == trained.optimizer.tensors.keys() == {"last.weight", "last.bias"}


def test_a_tensor_is_blocked_only_if_all_its_readers_block_it():
    layers = [dense(3, name="a"), layer("add", inputs=["a", "a"], propagate_down=[False, True])]
    half = differentiate(*make_case(layers))
    whole = differentiate(*make_case(layers, force_backward=True))
    assert_close(half.parameters, {name: g / 2 for name, g in whole.parameters.items()}, 1e-6)
    assert (list(half.inputs), list(whole.inputs)) == ([], ["input"])


def test_the_last_dense_layer_takes_its_size_from_the_target():
    network = Network(layers=[dense(5), layer("sequential", layers=[dense()]), layer("softmax")])
    summary = summarize(network.with_outputs(3), {"input": (None, 4)}, "cross_entropy")
    assert [(entry.name, entry.shape, entry.parameters) for entry in summary.layers] == [
        ("0", (None, 5), 25),
        ("1.0", (None, 3), 18),
        ("2", (None, 3), 0),
    ]


def test_a_declared_input_shape_reshapes_rows_of_the_same_size():
    network = Network(inputs=[{"name": "x", "shape": [4, 4, 1]}], layers=[layer("max_pool2d")])
    assert summarize(network, {"x": (16,)}, "mse").output_shape == (2, 2, 1)
    with pytest.raises(DefinitionError, match=r"\[15\] but needs \[4, 4, 1\]"):
        summarize(network, {"x": (15,)}, "mse")


def test_a_type_alone_stands_for_its_defaults():
    network = Network(layers=[layer("reshape", shape=[2, -1]), "relu"])
    assert summarize(network, {"input": (6,)}, "mse").output_shape == (2, 3)
    assert Training(optimizer="sgd", schedule="cosine") == Training(
        optimizer=Sgd(), schedule=Cosine()
    )
    assert Training(optimizer={"learning_rate": 0.1}).optimizer == Adam(learning_rate=0.1)


W = [{"name": "w"}]


@pytest.mark.parametrize(
    ("layers", "shape", "message"),
    [
        (
            [layer("gru", units=2)],
            (4,),
            r"Layer 0 \(gru\) got rows of shape \[4\] but needs \[steps, f",
        ),
        ([layer("conv2d", filters=2, name="c")], (4,), r"Layer c \(conv2d\).*\[height, width, ch"),
        (
            [layer("conv2d", filters=2, kernel=5)],
            (4, 6, 1),
            r"\[4, 6, 1\] but needs at least \[5, 5,",
        ),
        ([layer("flatten")], (None, 3), r"\[varying, 3\] but needs a fixed shape"),
        ([dense(2)], (None,), r"\[varying\] but needs \[\.\.\., features\]"),
        ([layer("reshape", shape=[2, 3])], (4,), r"\[4\] but needs 6 values"),
        (
            [dense(3, name="a"), layer("add", inputs=["a", "input"])],
            (4,),
            r"\[4\] but needs.*\[3\]",
        ),
        ([layer("reshape", shape=[-1, 3])], (4,), "a multiple of 3 values"),
        ([layer("max_pool2d", size=99, padding="same")], (6, 6), r"window of \[99, 99\]"),
        ([layer("add")], (4,), "got 1 inputs but needs 2 to"),
        ([dense(2, inputs=["nowhere"])], (4,), r"reads 'nowhere', which is not one of \['input'\]"),
        ([dense(2, name="a"), dense(2, name="a")], (4,), "same name"),
        ([dense(2, outputs=["h"]), dense(2), dense(2, outputs=["h"])], (4,), "writes 'h'"),
        ([dense(2, propagate_down=[True, False])], (4,), "propagate_down flag for each of 1"),
        ([dense(3, params=W), dense(4, params=W)], (4,), r"w of shape \[4, 3\] but needs \[3, 4\]"),
        ([dense(4, params=[W[0] | {"lr_mult": n}]) for n in (1, 2)], (4,), "another lr_mult"),
        ([layer("relu", params=W)], (4,), "more `params` than its 0"),
        ([dense(2), layer("embedding", vocabulary=3, units=2)], (4,), "must read an input"),
        ([layer("max_pool2d", padding=2)], (4, 4, 1), "less padding"),
        ([dense()], (4,), "needs `units`"),
    ],
)
def test_a_network_that_cannot_work_is_refused_naming_the_layer(layers, shape, message):
    with pytest.raises(DefinitionError, match=message) as caught:
        summarize(Network(layers=layers), {"input": shape}, "mse")
    assert caught.value.field == f"network.layers.{len(layers) - 1}"


@pytest.mark.parametrize(
    "entry",
    [
        layer("dropout", rate=1),
        layer("relu", alpha=1),
        layer("clamp", min_value=2, max_value=1),
        layer("gru", units=2, activations=["softmax", "tanh"]),
        dense(2, name="a.b"),
        dense(2, initializer={"type": "uniform", "low": 1, "high": 0}),
    ],
)
def test_impossible_settings_are_refused(entry):
    with pytest.raises(ValidationError):
        Network(layers=[entry])


@pytest.mark.parametrize(
    ("initializer", "mean", "variance"),
    [
        ("ones", 1, 0),
        ({"type": "constant", "value": 3}, 3, 0),
        ("normal", 0, 1e-4),
        ({"type": "uniform", "low": 1, "high": 4}, 2.5, 0.75),
        ("glorot_uniform", 0, 2 / (6 * 40 + 6 * 100)),
        ("he_normal", 0, 2 / (6 * 40)),
        ("lecun_uniform", 0, 1 / (6 * 40)),
    ],
)
def test_initializers_have_their_stated_spread(initializer, mean, variance):
    network = Network(layers=[layer("conv2d", filters=100, kernel=[2, 3], initializer=initializer)])
    parameters = Model.create(network, {"input": (3, 3, 40)}, "mse", 0).parameters
    assert parameters["0.weight"].mean() == pytest.approx(mean, abs=variance**0.5 / 30)
    assert parameters["0.weight"].var() == pytest.approx(variance, rel=0.03)
    assert not parameters["0.bias"].any()
