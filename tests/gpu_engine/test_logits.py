"""Networks whose loss would squash their outputs a second time are refused."""

from dataclasses import replace

import numpy as np
import pytest

from gpu_engine import DefinitionError, Model, Training, differentiate, estimate_memory, train
from tests.gpu_engine.cases import dense, layer, make_case

BINARY, CATEGORICAL = "binary_cross_entropy", "cross_entropy"
SIGMOID, SOFTMAX = dense(4, "sigmoid"), dense(4, "softmax")


def joined(kind, first, second):
    return [first, second | {"inputs": ["input"]}, layer(kind, inputs=["0", "1"])]


REFUSED = {
    "dropout": (BINARY, [SIGMOID, layer("dropout")], (3,)),
    "average pooling": (BINARY, [SIGMOID, layer("avg_pool2d")], (2, 2, 3)),
    "mean over steps": (BINARY, [SIGMOID, layer("global_avg_pool")], (None, 3)),
    "another activation": (BINARY, [SIGMOID, layer("clamp", max_value=0.9)], (3,)),
    "sum of heads": (BINARY, joined("add", SIGMOID, SIGMOID), (3,)),
    "concat with logits": (BINARY, joined("concat", SIGMOID, dense(2)), (3,)),
    "rnn": (BINARY, [layer("rnn", units=2, activation="sigmoid", direction="both")], (None, 3)),
    "gru": (BINARY, [layer("gru", units=2, activations=["sigmoid", "sigmoid"])], (2, 3)),
    "softmax and dropout": (CATEGORICAL, [SOFTMAX, layer("dropout")], (3,)),
    "split softmax": (CATEGORICAL, [SOFTMAX, layer("reshape", shape=[2, 2])], (3,)),
    "flattened softmaxes": (CATEGORICAL, [SOFTMAX, layer("flatten")], (2, 3)),
    "concat of softmaxes": (CATEGORICAL, joined("concat", SOFTMAX, SOFTMAX), (3,)),
    "pooled softmax": (CATEGORICAL, [SOFTMAX, layer("max_pool2d")], (2, 2, 3)),
}


@pytest.mark.parametrize(("loss", "layers", "shape"), REFUSED.values(), ids=REFUSED)
def test_a_second_squashing_is_refused(loss, layers, shape):
    model, examples = make_case(layers, shape)
    for attempt in (
        lambda: Model.create(model.network, model.inputs, loss, seed=0),
        lambda: estimate_memory(model.network, model.inputs, loss, Training()),
        lambda: train(replace(model, loss=loss), Training(), examples),
    ):
        with pytest.raises(DefinitionError, match="a second time"):
            attempt()


@pytest.mark.parametrize("ending", [[], [layer("flatten")]], ids=["last", "flattened"])
def test_binary_cross_entropy_cannot_follow_softmax(ending):
    with pytest.raises(DefinitionError, match="cannot follow softmax"):
        make_case([SOFTMAX, *ending], (2, 3), loss=BINARY)


def test_a_stored_model_with_softmax_last_and_binary_cross_entropy_is_refused():
    document = replace(make_case([SOFTMAX])[0], loss=BINARY).to_document()
    with pytest.raises(DefinitionError, match="cannot follow softmax"):
        Model.from_document(document)


def test_a_stored_model_that_cannot_be_trained_predicts_as_it_was_fitted():
    model, examples = make_case([SIGMOID, layer("global_avg_pool")], (2, 3))
    stored = Model.from_document(replace(model, loss=BINARY).to_document())

    expected = 1 / (1 + np.exp(-model.predict(examples)))
    np.testing.assert_allclose(stored.predict(examples), expected, rtol=1e-6)


def test_a_saturated_sigmoid_before_a_reshape_keeps_its_loss_and_gradient():
    layers = [dense(1, "sigmoid"), layer("reshape", shape=[1, 1])]
    model, examples = make_case(layers, (1,), loss=BINARY, rows=1)
    certain = replace(model, parameters={"0.weight": np.zeros((1, 1)), "0.bias": np.full(1, 200.0)})

    found = differentiate(certain, replace(examples, targets=np.zeros((1, 1, 1))))

    assert (found.loss, found.parameters["0.bias"].item()) == (200, 1)
